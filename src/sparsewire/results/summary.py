"""A job's summary: its statistics as a dict for JSON, as lines to read, and as warnings."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sparsewire.batch.names import listed
from sparsewire.common.wording import format_count, format_name, format_number, format_share
from sparsewire.results.agreement import Agreement
from sparsewire.results.metrics import in_class_order
from sparsewire.results.sketches import Histogram
from sparsewire.results.statistics import Statistics

Summary = dict[str, Any]

OTHER_CAUSES = "other causes"
PERCENTILES = (5, 25, 50, 75, 95)
NAMES_SHOWN = 5
# Fewer rows than this may well be of one class.
ONE_CLASS_ROWS = 1000

MATRIX_ADVICE = "Was the data made with the vectorizer that the model was trained with?"


def summarize(statistics: Statistics, advice: str = MATRIX_ADVICE) -> Summary:
    """`advice` names the likely cause of rows that the model knows nothing of."""
    causes = statistics.causes
    others = {OTHER_CAUSES: causes.others} if causes.others else {}
    knows_empty = statistics.inspected or statistics.rows == causes.total
    also = {name: _describe_further(each) for name, each in statistics.further.items()}
    return {
        "rows": statistics.rows,
        "marked": causes.total,
        "marked_by_cause": causes.ranked() | others,
        "first_marked": [
            {"row": row, "id": name, "cause": cause} for row, name, cause in statistics.first_errors
        ],
        "empty_rows": statistics.empty if knows_empty else None,
        "unseen": {
            column: {"rows": values.total, "values": values.ranked()}
            for column, values in sorted(
                statistics.unseen.items(), key=lambda c: (-c[1].total, c[0])
            )
        },
        "labels": statistics.labels.ranked(),
        "scores": _describe_scores(statistics.scores, statistics.score_kind),
        "metrics": _find_metrics(statistics),
        "agreement": {name: each.pop("agreement") for name, each in also.items()},
        "also": also,
        "warnings": _list_warnings(statistics, advice, quote=True),
    }


def _describe_further(statistics: Statistics) -> Summary:
    return {
        "labels": statistics.labels.ranked(),
        "scores": _describe_scores(statistics.scores, statistics.score_kind),
        "metrics": _find_metrics(statistics),
        **(statistics.agreement or Agreement()).describe(),
    }


def _find_metrics(statistics: Statistics) -> Summary | None:
    against_labels = statistics.confusion or statistics.tags or statistics.residuals
    metrics = against_labels.metrics() if against_labels else None
    return metrics | statistics.curves.metrics() if metrics and statistics.curves else metrics


def _describe_scores(scores: Histogram, kind: str) -> Summary | None:
    if not scores.keys:
        return None
    found = scores.quantiles([share / 100 for share in PERCENTILES]).tolist()
    return {
        "kind": kind,
        "min": scores.low,
        "max": scores.high,
        "mean": float(scores.total / sum(scores.counts)),
        "percentiles": dict(zip(map(str, PERCENTILES), found, strict=True)),
    }


def _list_warnings(statistics: Statistics, advice: str, *, quote: bool) -> list[str]:
    return [*find_doubts(statistics, advice, quote=quote), *_find_label_doubts(statistics, quote)]


def find_doubts(statistics: Statistics, advice: str, *, quote: bool = False) -> list[str]:
    """What suggests that the input is not what the model expects. `quote` adds cells' values."""

    def some(count: int) -> str:
        total = format_count(statistics.rows, "row")
        return f"All {total}" if count == statistics.rows else f"{count:,} of {total}"

    doubts, marked = [], statistics.causes.total
    if marked > statistics.rows / 2:
        cause = next(iter(statistics.causes.ranked())).rstrip(".")
        doubts.append(
            f"{some(marked)} are marked, and have no answer. The commonest cause: {cause}. "
            "So many bad rows usually mean a wrong or empty column, or the wrong file. To make "
            "such a job fail, set max_errors (--max-errors)."
        )
    if statistics.empty > statistics.rows / 2:
        doubts.append(
            f"{some(statistics.empty)} hold nothing that the model knows, so they just get "
            f"its default answer. {advice}"
        )
    for column, values in sorted(statistics.unseen.items()):
        if values.total > statistics.rows / 2:
            examples = f", such as {listed(islice(values.ranked(), 3))}" if quote else ""
            doubts.append(
                f"{some(values.total)} have a category in column {column!r} that the model never "
                f"saw{examples}. Check its spelling, letter case and type against the training "
                "data."
            )
    if not doubts and len(statistics.labels.counts) == 1 and statistics.rows >= ONE_CLASS_ROWS:
        ((label, count),) = statistics.labels.counts.items()
        doubts.append(
            f"{some(count)} got the same answer, {listed([label])}. If you expected others too, "
            f"check the input. {advice}"
        )
    return doubts


def _find_label_doubts(statistics: Statistics, quote: bool) -> list[str]:
    if statistics.residuals and (count := statistics.residuals.unknown):
        return [
            f"The metrics leave out {format_count(count, 'label')} that the model's numbers "
            "cannot be compared with. Is label_column (--label-column) the right column?"
        ]
    confusion = statistics.confusion
    if confusion is None or not confusion.unknown:
        return []
    count = sum(sum(row.values()) for row in (*confusion.unknown.values(), confusion.others))
    found = listed(islice(sorted(confusion.unknown), NAMES_SHOWN))
    if confusion.known:
        return [
            f"The metrics count {format_count(count, 'row')} as wrong for a label that is not one "
            f"of the model's classes" + (f", such as {found}." if quote else ".")
        ]
    classes = listed(in_class_order(statistics.labels.counts), NAMES_SHOWN)
    # So many different labels may be the input's free text, which a summary must not hold.
    kinds = f"of {'over ' * bool(confusion.others)}{format_count(len(confusion.unknown), 'kind')}"
    labels = f"such as {found}" if quote and not confusion.others else kinds
    return [
        f"There are no metrics, as none of the input's labels is one of the model's classes. The "
        f"labels are {labels}, and the model answers {classes}. Is label_column "
        "(--label-column) the right column, and spelled as in training?"
    ]


def describe_summary(summary: Summary) -> list[tuple[str, str]]:
    """A few headings, each with a line, which leave out the warnings."""
    rows, lines = summary["rows"], []
    answered = rows - summary["marked"]

    def first(entries: list[str], total: int) -> str:
        return ", ".join(entries) + (f" and {total - len(entries):,} more" * (total > len(entries)))

    rate = (summary.get("time") or {}).get("rows_per_second")
    lines.append(("Rows", f"{rows:,}" + (f", at {rate:,.0f} a second" if rate else "")))
    for cause, count in islice(summary["marked_by_cause"].items(), 3):
        lines.append(("Marked", f"{count:,} ({format_share(count, rows)}): {cause}"))
    if labels := summary["labels"]:
        shown = islice(labels.items(), NAMES_SHOWN)
        shares = [
            f"{format_name(label, 30)} {format_share(count, answered)}" for label, count in shown
        ]
        lines.append(("Classes", first(shares, len(labels))))
    if scores := summary["scores"]:
        low, median, high = (format_number(scores["percentiles"][at]) for at in ("5", "50", "95"))
        spread = f"median {median}, with 90% from {low} to {high}"
        lines.append((scores["kind"].capitalize(), spread))
    if empty := summary["empty_rows"]:
        how_many = f"{format_count(empty, 'row')} ({format_share(empty, rows)})"
        lines.append(("Empty", f"{how_many} with no known feature"))
    if unseen := summary["unseen"]:
        shown = islice(unseen.items(), NAMES_SHOWN)
        columns = [
            f"{format_name(name)} in {format_count(found['rows'], 'row')}" for name, found in shown
        ]
        lines.append(("Unseen", f"categories of {first(columns, len(unseen))}"))
    if metrics := summary["metrics"]:
        figures = ", ".join(f"{name} {value}" for name, value in headline_metrics(metrics))
        lines.append(("Metrics", f"{figures}, on {format_count(metrics['rows'], 'labelled row')}"))
    for name, share in summary.get("agreement", {}).items():  # older pickles have none
        lines.append(("Also", f"{name} {_word_further(share, summary['also'][name]['metrics'])}"))
    return lines


def _word_further(share: float | None, metrics: Summary | None) -> str:
    agrees = "cannot be compared" if share is None else f"agrees on {format_share(share, 1)}"
    return ", ".join([agrees, *map(" ".join, headline_metrics(metrics) if metrics else ())])


def headline_metrics(metrics: Summary) -> list[tuple[str, str]]:
    if "accuracy" in metrics:
        return [
            ("accuracy", format_share(metrics["accuracy"], 1)),
            ("macro F1", f"{metrics['macro_f1']:.3f}"),
            *([("ROC AUC", f"{metrics['roc_auc']:.3f}")] if "roc_auc" in metrics else []),
        ]
    errors = [(name.upper(), format_number(metrics[name])) for name in ("mae", "rmse")]
    return [*errors, ("R²", format_number(metrics["r2"]))]


def format_summary(summary: Summary) -> str:
    return "\n".join(f"  {heading:<12}{line}" for heading, line in describe_summary(summary))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    job: str
    statistics: Statistics
    about: dict[str, str] = field(default_factory=dict)  # for the report's heading
    provenance: dict[str, Any] | None = None  # its model, settings and input
    advice: str = MATRIX_ADVICE
    seconds: float | None = None  # from the launch to the last answer
    scoring_seconds: float | None = None  # the part of that from the first row on
    timed_rows: int = 0  # those that were scored in that time, and not before a resumption

    def list_warnings(self) -> list[str]:
        """Those of the summary without any cell's value, for a log or a report."""
        return _list_warnings(self.statistics, self.advice, quote=False)

    def summarize(self) -> Summary:
        summary = summarize(self.statistics, self.advice)
        stages: dict[str, float] = {}
        for worker in self.statistics.workers.values():
            for stage, seconds in worker.seconds.items():
                stages[stage] = stages.get(stage, 0) + seconds
        summary |= self.provenance or dict.fromkeys(("model", "settings", "input"))
        scoring = self.scoring_seconds
        summary["time"] = {
            "seconds": self.seconds,
            "scoring_seconds": scoring,
            "rows_per_second": self.timed_rows / scoring if scoring else None,
            "workers": len(self.statistics.workers) or None,
            "stages": stages,
        }
        return summary
