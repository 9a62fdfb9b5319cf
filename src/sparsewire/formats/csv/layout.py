"""How one CSV file is laid out, told from its first lines. What they leave open is refused."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from sparsewire.core.names import folded
from sparsewire.core.reading import Reading
from sparsewire.errors import DataError
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.csv.syntax import MISSING, Syntax, bare, is_utf8
from sparsewire.formats.lines import ENCODING_REMEDY, iter_text
from sparsewire.formats.tabular import chosen_columns, side_columns

SAMPLE_BYTES = 64 << 10
SAMPLE_LINES = 10
MOST_BLANK_BYTES = 1 << 20
HEADER_REMEDY = "Give the header's line with header= (--header), or 0 if there is none."

_DELIMITERS = "\t;|,"  # the comma loses ties, as it may be a decimal mark
_NUMERIC = re.compile(
    r"[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)|true|false", re.I
)
_FAILED_FORMULA = re.compile(r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_FRACTION = re.compile(r"[-+\u2212]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class Line(NamedTuple):
    number: int  # from 1
    end: int  # in bytes
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    names: list[str]  # positions from 0, as text, if there is no header
    has_header: bool
    padded: bool  # spaces were put around the cells, and are not part of them
    data_start: int
    titles: int  # lines with text above the header
    sample: list[Line]  # the first rows

    def spare(self, reading: Reading) -> list[int]:
        """Columns without a name, unless the options choose the columns and so ignore the rest."""
        chosen = chosen_columns(reading) is not None
        return [] if chosen else [at for at, name in enumerate(self.names) if not name]


def read_layout(read: Callable[[int], bytes], reading: Reading) -> Layout | None:
    """The layout, or None if the file has only blank lines."""
    sample = _read_sample(read, reading)
    if b"\0" in sample[:4]:
        raise DataError(f"this is not UTF-8 text. If it is UTF-16: {ENCODING_REMEDY}")
    syntax = Syntax(reading.delimiter or _delimiter(sample))
    lines = [line for line in _lines(syntax, sample) if any(map(bare, line.cells))]
    if not lines:
        for _ in syntax.records(sample):  # raises if it was a stray quote that hid them
            pass
        return None
    at = _header_at(lines, reading)
    if at is None:
        names = [str(position) for position in range(len(lines[0].cells))]
        if reading.missing is None and not any(bare(line.cells[-1]) for line in lines):
            names[-1] = ""  # every line ends with a delimiter
        return Layout(syntax, names, False, False, 0, 0, lines)
    header = lines[at]
    if not all(map(is_utf8, header.cells)):
        raise DataError(f"line {header.number:,} is not UTF-8. {ENCODING_REMEDY}")
    names = list(map(bare, header.cells))
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    padded = sum(cell != cell.strip() for cell in header.cells) >= max(1, len(names) - 1)
    return Layout(syntax, names, True, padded, header.end, at, lines[at + 1 :])


def _read_sample(read: Callable[[int], bytes], reading: Reading) -> bytes:
    sample = b""
    for text in iter_text(read, reading.encoding, size=SAMPLE_BYTES):
        sample += text.data
        enough = count_lines(sample) >= SAMPLE_LINES + (reading.header or 0)
        if enough and sample.strip():
            break
        if enough and len(sample) > MOST_BLANK_BYTES:
            raise DataError(
                f"it starts with over {MOST_BLANK_BYTES >> 20} MiB of blank lines. Remove them."
            )
    return sample


def _lines(syntax: Syntax, sample: bytes, most: int | None = None) -> list[Line]:
    lines, number = [], 1
    with suppress(DataError):  # the sample may end inside a quoted cell
        for start, end, cells in islice(syntax.records(sample), most):
            lines.append(Line(number, end, cells))
            number += len(sample[start:end].splitlines())
    return lines


def _delimiter(sample: bytes) -> str:
    """The one that gives the greatest share of lines the same number of cells."""

    def agreeing(delimiter: str) -> float:
        lines = _lines(Syntax(delimiter), sample, 50) if delimiter.encode() in sample else []
        widths = [len(line.cells) for line in lines if any(map(bare, line.cells))]
        counts = Counter(width for width in widths if width > 1)
        most = max(counts.values(), default=0)
        return most / len(widths) if most and most >= widths.count(1) else 0

    shares = {delimiter: agreeing(delimiter) for delimiter in _DELIMITERS}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] else ","


def _trimmed(cells: Sequence[str]) -> list[str]:
    kept = list(map(bare, cells))
    while kept and not kept[-1]:
        kept.pop()
    return kept


def is_word(cell: str) -> bool:
    """Whether a bare cell is neither a number, with either decimal mark, nor a sign for none."""
    return cell not in MISSING and not _NUMERIC.fullmatch(cell)


def _header_at(lines: list[Line], reading: Reading) -> int | None:
    if reading.header == 0:
        return None
    if reading.header is not None:
        for at, line in enumerate(lines):
            if line.number == reading.header:
                return at
        raise DataError(f"line {reading.header:,} cannot be the header: no row starts there.")
    rows = [_trimmed(line.cells) for line in lines[:50]]
    named = [*(chosen_columns(reading) or ()), *side_columns(reading)]
    words = {folded(name) for name in named if is_word(name)}
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    # A title is narrower than the table, and is not a row of numbers.
    at = next(n for n, row in enumerate(rows) if len(row) >= width or not any(map(is_word, row)))
    for naming, row in enumerate(rows):
        if words and words <= set(map(folded, row)) and (naming >= at or len(row) > 1):
            if all(any(map(is_word, above)) for above in rows[:naming]):
                return naming
            break
    verdict = _is_header(rows[at], rows[at + 1 : at + 2], named)
    if verdict:
        return at
    if verdict is None or at:
        raise DataError(
            f"line {lines[0 if verdict is False else at].number:,} may be the header, or not. "
            + HEADER_REMEDY
        )
    return None


def _is_header(row: list[str], below: list[list[str]], named: list[str]) -> bool | None:
    """None if it could be either."""
    words = [position for position, cell in enumerate(row) if is_word(cell)]
    if {str(position) for position in words} <= set(named):
        return None if _counts_columns(row, below) else False
    by_position = named and set(named) <= set(map(str, range(len(row))))
    if by_position or any(map(_FAILED_FORMULA.fullmatch, row)):
        return None
    return True if 2 * len(words) > sum(map(bool, row)) else None


def _counts_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of numbers is like pandas' default names, or like years above fractions."""
    cells = row if row[0] else row[1:]
    if len(cells) < 2 or not re.fullmatch(r"[0-9]{1,9}", cells[0]):
        return False
    first = int(cells[0])
    consecutive = cells == [str(first + step) for step in range(len(cells))]
    fractions = any(_FRACTION.fullmatch(cell) for cells in below for cell in cells)
    return consecutive and (first == 0 or first >= 1000 or fractions)


def decimal_mark(layout: Layout, positions: Sequence[int]) -> str:
    """The mark that these columns prove, or else the one that goes with the delimiter."""
    usual = "," if layout.syntax.delimiter == ";" else "."
    doubt = None
    for line in layout.sample:
        for position in positions:
            cell = bare(line.cells[position]) if position < len(line.cells) else ""
            if fraction := _FRACTION.fullmatch(cell):
                if not _THOUSANDS.fullmatch(cell):
                    return fraction[1]
                if usual == "," or fraction[1] == ",":
                    doubt = doubt or (line.number, layout.names[position], cell)
    if doubt:
        raise DataError(
            "line {:,}, column {!r}: the mark in {!r} may be a decimal one, or group thousands. "
            "Give decimal= (--decimal); numbers must have no other mark.".format(*doubt)
        )
    return usual
