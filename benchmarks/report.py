"""Results as the rows of a Markdown table, and as a chart."""

import math
from html import escape

HEADER = "| Work | Against | Ours | Theirs | Ratio | Target |\n|---|---|--:|--:|--:|--:|"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def amount(value, unit):
    return f"{number(value * 1000)} ms" if unit == "s" and value < 1 else f"{number(value)} {unit}"


def table_row(result):
    ratio, target = result.theirs / result.ours, result.target
    verdict = "" if target is None or ratio >= target else " (missed)"
    if target is not None and target < 1:  # a bound on growth reads better the other way up
        ratios = [f"grows {number(1 / ratio)}x", f"at most {number(1 / target)}x{verdict}"]
    else:
        ratios = [f"{number(ratio)}x", f"{number(target)}x{verdict}" if target else ""]
    amounts = [amount(value, result.unit) for value in (result.ours, result.theirs)]
    return f"| {' | '.join([result.work, result.peer, *amounts, *ratios])} |"


def chart(results):
    """The speed ratios that have a target, as SVG bars on a log scale."""
    shown = [result for result in results if result.unit == "s" and (result.target or 0) >= 1]
    left, decade, step = 250, 150, 36
    bottom = 40 + step * len(shown)

    def x(ratio):
        return round(left + decade * math.log10(max(ratio, 1)))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{left}" y="22">Times faster than the peer; the black mark is the target</text>',
    ]
    for tick in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(tick)} 34V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for row, result in enumerate(shown):
        y, ratio = 40 + step * row, result.theirs / result.ours
        parts += [
            f'<g text-anchor="end"><text x="{left - 10}" y="{y + 11}">{escape(result.work)}</text>',
            f'<text x="{left - 10}" y="{y + 25}" font-size="11" fill="#666">',
            f"{escape(result.peer)}</text></g>",
            f'<path d="M{left} {y + 13}H{x(ratio)}" stroke="#4a86c5" stroke-width="20"/>',
            f'<path d="M{x(result.target)} {y}v26" stroke="#000" stroke-width="2"/>',
            f'<text x="{x(max(ratio, result.target)) + 8}" y="{y + 18}">{number(ratio)}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
