"""The report's plots, as SVG whose text is real text, which the browser sets in its own fonts."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sparsewire.common.wording import format_name, format_number, format_share
from sparsewire.results.curves import Curves
from sparsewire.results.metrics import Confusion, in_class_order
from sparsewire.results.report.names import name_in_plot
from sparsewire.results.sketches import Histogram
from sparsewire.results.statistics import Statistics, Worker

INK, FAINT, LINE, BLUE, GREY = "#1d2733", "#5d6b7a", "#dde3ea", "#2f6fb5", "#b4bdc8"
STAGE_COLOURS = ("#8db6e2", BLUE, "#e3a24a", "#5ba88a", GREY)
HALF, FULL = 4.7, 9.9  # inches
MOST_BARS, MOST_CONFUSED, BINS = 12, 12, 40
LINE_HEIGHT, LETTER_WIDTH = 0.155, 0.07  # inches

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sparsewire",
    "text.parse_math": False,  # a class may be named "$5 to $10"
    "text.color": INK,
    "font.size": 9,
    "axes.edgecolor": LINE,
    "axes.labelcolor": FAINT,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": LINE,
    "legend.frameon": False,
    "xtick.color": LINE,
    "ytick.color": LINE,
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": INK,
}


def draw_plots(statistics: Statistics, older: Statistics | None) -> dict[str, Markup]:
    """Each plot that these statistics have something for, by name."""
    before = older or Statistics()
    plots = {}
    if statistics.labels.counts:
        plots["classes"] = _render_svg(
            _draw_classes, statistics.labels.ranked(), before.labels.counts
        )
    if len(statistics.labels.counts) > MOST_BARS:
        plots["ranks"] = _render_svg(_draw_ranks, statistics.labels.counts, before.labels.counts)
    if statistics.scores.keys:
        comparable = before.scores.keys and before.score_kind == statistics.score_kind
        alike = before.scores if comparable else None
        plots["scores"] = _render_svg(_draw_scores, statistics.scores, alike, statistics.score_kind)
    if statistics.confusion and statistics.confusion.known:
        plots["confusion"] = _render_svg(_draw_confusion, statistics.confusion)
    if statistics.curves and statistics.curves.has_both_classes:
        plots["roc"] = _render_svg(_draw_roc, statistics.curves)
        plots["precision"] = _render_svg(_draw_precision, statistics.curves)
    if statistics.workers:
        plots["workers"] = _render_svg(_draw_workers, statistics.workers)
    return plots


def _render_svg(draw: Callable[..., None], *data: Any) -> Markup:
    text = io.StringIO()
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # the user's own settings may ask for TeX
        mpl.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure((HALF, 2.7), layout="constrained")
        draw(figure, figure.add_subplot(), *data)
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=unsigned, transparent=True)
    head, _, body = text.getvalue().partition("<svg ")[2].partition(">")
    box = re.findall(r'viewBox="[^"]*"', head)[0]
    return Markup(f'<svg {box} role="img">{body}')  # Matplotlib has escaped the text


def _make_room(figure: Any, labels: list[str], least_lines: float = 1) -> None:
    """Size the figure for a row to each label, with the same width beside them however long."""
    lines = [label.split("\n") for label in labels]
    longest, most = max(len(line) for each in lines for line in each), max(map(len, lines))
    height = 0.7 + len(labels) * (0.1 + LINE_HEIGHT * max(most, least_lines))
    figure.set_size_inches(HALF + LETTER_WIDTH * max(0, longest - 22), max(2.7, height))


def _add_legend(figure: Any, columns: int = 2) -> None:
    figure.legend(loc="outside upper right", ncols=columns, handlelength=1, borderaxespad=0)


def _draw_classes(figure: Any, axes: Any, counts: dict[str, int], older: dict[str, int]) -> None:
    names = [*counts, *(name for name in older if name not in counts)][:MOST_BARS]
    series = [("this job", counts, BLUE)] + [("older job", older, GREY)] * bool(older)
    labels = list(map(name_in_plot, names))
    _make_room(figure, labels, least_lines=0.85 * len(series))
    height = min(0.74, 0.3 + 0.1 * len(names)) / len(series)
    for place, (title, found, colour) in enumerate(series):
        total, rows = sum(found.values()), [found.get(name, 0) for name in names]
        places = np.arange(len(names)) + (place - (len(series) - 1) / 2) * height
        bars = axes.barh(places, np.divide(rows, total), height, color=colour, label=title)
        texts = [f"{format_share(count, total)}  ({count:,})" for count in rows]
        axes.bar_label(bars, texts, padding=4, fontsize=8, color=FAINT if place else INK)
    axes.set_yticks(range(len(names)), labels)
    axes.set(xticks=[], xlim=(0, axes.get_xlim()[1] * 1.5), ylim=(len(names) - 0.4, -0.6))
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)
    if older:
        _add_legend(figure)


def _draw_ranks(figure: Any, axes: Any, counts: dict[str, int], older: dict[str, int]) -> None:
    for title, found, colour in (("older job", older, GREY), ("this job", counts, BLUE)):
        if found:
            totals = np.cumsum([0, *sorted(found.values(), reverse=True)])
            axes.plot(totals / totals[-1], color=colour, linewidth=2, label=title)
    axes.set(xlabel="classes, commonest first", ylabel="share of rows", xlim=0, ylim=(0, 1.02))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    if older:
        _add_legend(figure)


def _draw_scores(
    figure: Any, axes: Any, scores: Histogram, older: Histogram | None, kind: str
) -> None:
    # A few far values would squeeze all others into one bar, so the end bars take them in.
    ends = np.array([each.quantiles([0, 0.005, 0.995, 1]) for each in (scores, older) if each])
    (least, low), (high, most) = ends[:, :2].min(axis=0), ends[:, 2:].max(axis=0)
    if kind == "confidence" or most - least <= 2 * (high - low) or low == high:
        low, high = least, most
    if low == high:
        low, high = low - max(abs(low) / 20, 0.01), high + max(abs(high) / 20, 0.01)
    edges = np.linspace(low, high, BINS + 1)

    def shares(found: Histogram) -> Any:
        return np.diff([0, *found.count_up_to(edges[1:-1]) / sum(found.counts), 1])

    width = (high - low) / BINS
    axes.bar(edges[:-1] + width / 2, shares(scores), width * 0.88, color=BLUE, label="this job")
    if older:
        axes.stairs(shares(older), edges, color=INK, linewidth=1.1, label="older job")
        _add_legend(figure)
    axes.set(xlabel=kind, ylabel="share of rows")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")


def _draw_confusion(figure: Any, axes: Any, confusion: Confusion) -> None:
    table = confusion.known
    # With many classes, those of the commonest mistakes.
    pairs = [(-n, a, b) for a, row in table.items() for b, n in row.items() if a != b]
    involved = [name for _, *pair in sorted(pairs) for name in pair]
    names = in_class_order(list(dict.fromkeys([*involved, *table]))[:MOST_CONFUSED])
    counts = np.array([[table.get(label, {}).get(name, 0) for name in names] for label in names])
    shares = counts / [[sum(table.get(label, {}).values()) or 1] for label in names]
    shades = LinearSegmentedColormap.from_list("", ["#f4f7fb", BLUE])
    axes.pcolormesh(np.sqrt(shares), cmap=shades, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    crowded = len(names) > 5
    for (row, column), count in np.ndenumerate(counts):
        if count or not crowded:
            text = _abbreviate(int(count)) if crowded else f"{count:,}"
            style = {"color": "white" if shares[row, column] > 0.5 else INK, "va": "center"}
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", size=7 if crowded else 10, **style
            )
    middles, labels = np.arange(len(names)) + 0.5, list(map(name_in_plot, names))
    columns = labels
    if len(labels) * max(map(len, labels)) > 36:  # they do not fit side by side
        columns = [str(number) for number in range(1, len(labels) + 1)]
        labels = [f"{label}  ({number})" for label, number in zip(labels, columns, strict=True)]
    axes.set_xticks(middles, columns, color=INK)
    axes.set_yticks(middles, labels)
    axes.set(xlabel="predicted", ylabel="true label", ylim=(len(names), 0), frame_on=False)
    axes.tick_params(length=0, labelsize=8 if crowded else 9)
    _make_room(figure, labels)


def _draw_roc(figure: Any, axes: Any, curves: Curves) -> None:
    false_rate, recall, _ = curves.points()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    axes.plot(false_rate, recall, color=BLUE, linewidth=2)
    axes.set(xlabel="false positive rate", ylabel="recall", xlim=(-0.01, 1), ylim=(0, 1.02))
    axes.grid()


def _draw_precision(figure: Any, axes: Any, curves: Curves) -> None:
    _, recall, precision = curves.points()
    axes.axhline(precision[-1], color=GREY, linestyle="--")
    axes.step(recall, precision, color=BLUE, linewidth=2)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    axes.grid()


def _abbreviate(count: int) -> str:
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 1000)):
        if count >= size:
            return f"{count / size:.{int(count < 10 * size)}f}{unit}"
    return str(count)


def _draw_workers(figure: Any, axes: Any, workers: Mapping[str, Worker]) -> None:
    ranked = sorted(workers, key=lambda name: -sum(workers[name].seconds.values()))
    stages = list(dict.fromkeys(stage for each in workers.values() for stage in each.seconds))
    named = len(ranked) <= MOST_BARS
    figure.set_size_inches(FULL, 0.9 + 0.28 * min(len(ranked), MOST_BARS))
    done = np.zeros(len(ranked))
    for place, stage in enumerate(stages):
        seconds = [workers[name].seconds.get(stage, 0) for name in ranked]
        style = {"color": STAGE_COLOURS[place % len(STAGE_COLOURS)], "label": stage}
        if named:
            bars = axes.barh(range(len(ranked)), seconds, 0.66, done, **style)
        else:
            steps = np.arange(len(ranked) + 1)
            axes.stairs(done + seconds, steps, baseline=done, fill=True, **style)
        done = done + seconds
    if named and stages:
        texts = [
            f"{format_number(t, 3)} s, {workers[n].rows:,} rows"
            for n, t in zip(ranked, done, strict=True)
        ]
        axes.bar_label(bars, texts, padding=4, fontsize=8, color=FAINT)
        axes.set_yticks(range(len(ranked)), [format_name(name, 22) for name in ranked])
        axes.set(xlabel="seconds", xlim=(0, done.max() * 1.25 or 1), ylim=(len(ranked) - 0.4, -0.6))
    else:
        axes.set(xlabel="workers, busiest first", ylabel="seconds", xlim=(0, len(ranked)))
    _add_legend(figure, len(stages) or 1)
