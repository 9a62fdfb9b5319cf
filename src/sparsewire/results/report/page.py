"""A job's report: one HTML file that needs no network and runs no script."""

from __future__ import annotations

import logging
from contextlib import suppress
from importlib.resources import files
from importlib.util import find_spec

from sparsewire import __version__, storage
from sparsewire.common.wording import format_count, format_name, format_number, format_share
from sparsewire.errors import UsageError
from sparsewire.results.metrics import OTHER_LABELS
from sparsewire.results.report.names import name_in_html
from sparsewire.results.report.shift import find_movers, find_shifts
from sparsewire.results.summary import Outcome, Summary, headline_metrics
from sparsewire.storage.files import refuse_existing

logger = logging.getLogger(__name__)

SUFFIXES = (".html", ".htm")
CLASSES_SHOWN = 8


def check_report(uri: str, *, overwrite: bool) -> None:
    if not uri.lower().endswith(SUFFIXES):
        raise UsageError(f"a report is an HTML file, so {uri} must end in .html.")
    if not overwrite:
        refuse_existing(uri)


def is_report(uri: str) -> bool:
    with suppress(storage.NotFound, storage.Denied), storage.open_raw(uri) as stream:
        return b'<meta name="generator" content="sparsewire">' in stream.read(1024)
    return False


def write_report(
    outcome: Outcome,
    uri: str,
    older: Outcome | None = None,
    *,
    overwrite: bool = False,
    kms_key: str | None = None,
) -> None:
    check_report(uri, overwrite=overwrite)
    page = render_report(outcome, older).encode(errors="backslashreplace")
    storage.write_bytes(uri, page, overwrite=overwrite, kms_key=kms_key)


def render_report(outcome: Outcome, older: Outcome | None = None) -> str:
    import jinja2

    statistics, summary = outcome.statistics, _summarize_without_cells(outcome)
    before = older.statistics if older else None
    plots = None
    if find_spec("matplotlib"):
        from sparsewire.results.report.plots import draw_plots

        plots = draw_plots(statistics, before)
    else:
        logger.warning("The report has no plots. For them, run: pip install matplotlib")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        share=format_share,
        number=format_number,
        counted=format_count,
        name=name_in_html,
        count="{:,}".format,
    )
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        outcome=outcome,
        summary=summary,
        figures=_find_figures(summary),
        origins=_describe_origins(outcome, summary),
        plots=plots,
        headline_metrics=headline_metrics,
        weakest=_find_weakest(summary),
        older=older,
        earlier=_find_figures(older.summarize()) if older else {},
        shifts=find_shifts(before, statistics) if before else [],
        movers=find_movers(before, statistics)[:CLASSES_SHOWN] if before else [],
        version=__version__,
    )


def _summarize_without_cells(outcome: Outcome) -> Summary:
    """A label that is none of the model's classes is a cell of the input, so it is not named."""
    summary: Summary = outcome.summarize() | {"warnings": outcome.list_warnings()}
    if (metrics := summary["metrics"]) and (confusion := outcome.statistics.confusion):
        for label in confusion.unknown:
            metrics["classes"].pop(label, None)
        for mistake in metrics["mistakes"]:
            if mistake["label"] in confusion.unknown:
                mistake["label"] = OTHER_LABELS
    return summary


def _find_figures(summary: Summary) -> dict[str, str]:
    """The few numbers at the top of the page."""
    rows, figures = summary["rows"], {"Rows": f"{summary['rows']:,}"}
    figures["Marked"] = format_share(summary["marked"], rows)
    if summary["empty_rows"] is not None:
        figures["No known feature"] = format_share(summary["empty_rows"], rows)
    if summary["metrics"]:
        figures |= {n[0].upper() + n[1:]: v for n, v in headline_metrics(summary["metrics"])}
    if scores := summary["scores"]:
        figures[f"Median {scores['kind']}"] = format_number(scores["percentiles"]["50"], 3)
    if rate := summary["time"]["rows_per_second"]:
        figures["Rows a second"] = f"{rate:,.0f}"
    return figures


def _describe_origins(outcome: Outcome, summary: Summary) -> dict[str, str]:
    """What it takes to get these answers again. Jobs of earlier releases noted less."""
    model, settings, data = (summary.get(key) or {} for key in ("model", "settings", "input"))
    lines = {
        "Model": model and outcome.about.get("Model"),
        "Its digest": model.get("digest"),
        "Settings": ", ".join(
            f"{name}={format_name(repr(v), 200)}" for name, v in settings.items()
        ),
        "Input": data.get("name") and f"{data['name']} ({format_count(data['files'], 'file')})",
        "Its snapshot": data.get("snapshot"),
    }
    return {heading: line for heading, line in lines.items() if line}


def _find_weakest(summary: Summary) -> list[tuple[str, Summary]]:
    """The classes with the most rows missed."""
    classes = (summary["metrics"] or {}).get("classes", {}).items()
    return sorted(classes, key=lambda c: c[1]["support"] * (c[1]["recall"] - 1))[:CLASSES_SHOWN]
