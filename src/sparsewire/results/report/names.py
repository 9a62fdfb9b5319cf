"""Class names on the page and in its plots, where a line may end only between two words."""

from __future__ import annotations

import re

from markupsafe import Markup

from sparsewire.common.wording import format_name

MOST_CHARACTERS, LINE_LENGTH, LONGEST_WORD, MOST_LINES = 120, 24, 40, 3
# After a space or a joining mark, but not inside a number such as 3.5.
_BETWEEN_WORDS = re.compile(r"(?<=[ _/\\|:;>-])(?=\w)|(?<=[.,])(?=[^\W\d])")


def _split(name: str) -> list[str]:
    return _BETWEEN_WORDS.split(format_name(name, MOST_CHARACTERS))


def name_in_html(name: str) -> Markup:
    return Markup("<wbr>").join(_split(name))


def name_in_plot(name: str) -> str:
    """A few short lines. Of a very long name, the middle is left out."""
    lines = [""]
    for word in _split(name):
        if lines[-1] and len(lines[-1] + word.rstrip()) > LINE_LENGTH:
            lines.append("")
        lines[-1] += word
    lines = [format_name(line.rstrip(), LONGEST_WORD) for line in lines]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 1 :] = [f"… {lines[-1]}"]
    return "\n".join(lines)
