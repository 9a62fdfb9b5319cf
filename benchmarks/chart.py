"""Draws docs/performance.svg from the table in docs/performance.md, so that the two agree."""

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
# Work, peer, our time, and a ratio or a range of them.
ROW = re.compile(r"^\| (.+?) \| (.+?) \| .+ \| ([\d.]+)(?: to ([\d.]+))? \|$", re.MULTILINE)
LEFT, DECADE, STEP = 230, 165, 36


def x(ratio):
    return round(LEFT + DECADE * math.log10(max(float(ratio), 1)))


def draw_chart(page):
    """The ratios as SVG bars on a log scale. The pale end of a bar is its range."""
    rows = ROW.findall(page.replace("`", ""))
    bottom = 40 + STEP * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LEFT}" y="22">Times as fast; a pale end is the range between runs</text>',
    ]
    for tick in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(tick)} 34V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for number, (work, peer, least, most) in enumerate(rows):
        y = 40 + STEP * number
        parts += [
            f'<g text-anchor="end"><text x="{LEFT - 10}" y="{y + 11}">{escape(work)}</text>',
            f'<text x="{LEFT - 10}" y="{y + 25}" font-size="11" fill="#666">'
            f"{escape(peer)}</text></g>",
            f'<path d="M{LEFT} {y + 13}H{x(most or least)}" stroke="#b5cfea" stroke-width="20"/>',
            f'<path d="M{LEFT} {y + 13}H{x(least)}" stroke="#4a86c5" stroke-width="20"/>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(draw_chart(PAGE.read_text()))
