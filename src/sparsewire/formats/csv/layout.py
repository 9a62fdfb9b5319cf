"""How one CSV file is laid out, inferred from its first lines. If they are ambiguous, it asks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from sparsewire.batch.names import folded
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.errors import DataError
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.columns.selection import chosen_columns, id_and_label
from sparsewire.formats.csv.syntax import (
    BOOLEANS,
    BROKEN,
    BROKEN_QUOTES,
    MISSING,
    Syntax,
    is_utf8,
    strip_cell,
    ungroup,
)
from sparsewire.formats.read_plan import ReadPlan
from sparsewire.formats.text.lines import ENCODING_REMEDY, drop_footer, iter_text

SAMPLE_BYTES = 64 << 10
SAMPLE_LINES = 10
MOST_BLANK_BYTES = 1 << 20
LONG_LINE_BYTES = 1 << 20
HEADER_REMEDY = "Give the header's line with header= (--header), or 0 if there is none."

_DELIMITERS = "\t;|,"
_NUMERIC = re.compile(
    r"[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)|true|false", re.I
)
_FAILED_FORMULA = re.compile(r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_FRACTION = re.compile(r"[-+\u2212]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_FLOAT = re.compile(rf"{_FRACTION.pattern}|-?\d[eE][-+]?\d+|nan|-?inf")
_R_HEADER = re.compile(rb'(?:"[^"\r\n]++" )++"[^"\r\n]++"\r?\n')  # as write.table spaces it
OWN_NAMES = {"id", "text", "predicted_label"}
_FLAGS = {"0", "1", "0.0", "1.0"}
_UNCLEAR_MARK = (
    "column {!r}: the mark in a number like {!r} may be a decimal one, or group thousands. "
    "Give decimal= (--decimal) or thousands= (--thousands)."
)
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class Line(NamedTuple):
    number: int  # from 1
    end: int  # in bytes
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    names: list[str]  # positions from 0, as text, if there is no header
    sample: list[Line]  # the first rows
    header: Sequence[str] = ()  # its cells as they are written
    data_start: int = 0
    titles: int = 0  # lines with text above the header
    row_names: bool = False  # whether each row starts with a cell that the header lacks, as in R

    @cached_property
    def padded(self) -> bool:
        """Whether spaces were put around the cells, and are not part of them."""
        return sum(cell != cell.strip() for cell in self.header) >= max(1, len(self.names) - 1)

    def sample_column(self, at: int) -> Iterator[str]:
        """The stripped cells of one column in the first rows."""
        return (strip_cell(line.cells[at]) for line in self.sample if at < len(line.cells))

    def find_unnamed(self, reading: Reading) -> list[int]:
        """Columns that must be empty: those without a name, unless the options choose columns."""
        if chosen_columns(reading) is not None:
            return []
        return [at for at, name in enumerate(self.names) if not name and at >= self.row_names]


def read_layout(read: Callable[[int], bytes], plan: ReadPlan) -> Layout | None:
    """The layout, or None if the file has only blank lines."""
    reading = plan.reading
    sample = _read_sample(read, reading)
    if b"\0" in sample[:4]:
        raise DataError(f"this is not UTF-8 text. If it is UTF-16: {ENCODING_REMEDY}")
    syntax = _find_syntax(sample, plan)
    lines = _split_lines(syntax, sample)
    if not lines:
        bounds, _, flags = syntax.scan(sample)
        if (broken := flags & BROKEN).any():  # it was a stray quote that hid them
            raise DataError(BROKEN_QUOTES, offset=int(bounds[broken.argmax()]))
        return None
    if syntax.delimiter == " " and lines[0].cells[0] == "#":  # as numpy.savetxt writes a header
        del lines[0].cells[0]
    if reading.thousands:
        lines = [
            line._replace(cells=[ungroup(cell, reading.thousands) for cell in line.cells])
            for line in lines
        ]
    row_names = reading.header in (None, lines[0].number) and _has_row_names(syntax, lines, sample)
    at = 0 if row_names else find_header(lines, plan)
    if syntax.delimiter == " ":
        _refuse_aligned(lines if at is None else lines[at:])
    if at is None:
        names = [str(position) for position in range(len(lines[0].cells))]
        if reading.missing is None and not any(strip_cell(line.cells[-1]) for line in lines):
            names[-1] = ""  # every line ends with a delimiter
        return Layout(syntax, names, lines)
    header = lines[at]
    if not all(map(is_utf8, header.cells)):
        raise DataError(f"line {header.number:,} is not UTF-8. {ENCODING_REMEDY}")
    names = [""] * row_names + _read_names(header)
    return Layout(syntax, names, lines[at + 1 :], header.cells, header.end, at, row_names)


def _has_row_names(syntax: Syntax, lines: list[Line], sample: bytes) -> bool:
    """Whether every row has one cell more than the first line, as R's write.table writes them.

    A comma within text also makes a further cell. So unless there are tabs, R's quotes are needed.
    """
    header, *rows = lines
    if not rows or any(len(row.cells) != len(header.cells) + 1 for row in rows):
        return False
    if not any(row.cells[-1] for row in rows) or len({row.cells[0] for row in rows}) < len(rows):
        return False
    if sample[:1] == b'"' and all(sample.startswith(b'"', line.end) for line in lines[:-1]):
        first, *others = [row.cells for row in rows]
        if first[0] == "1":  # R's default names count from 1
            return True
        # The first line could also be a title, and the second the header.
        has_numbers = not all(map(is_word, first[1:]))
        return (
            has_numbers and len(header.cells) > 1 and not (others and _heads_numbers(first, others))
        )
    numbers = not any(is_word(cell) for row in rows for cell in row.cells[1:])
    return (
        syntax.delimiter in "\t "
        and numbers
        and len(header.cells) > 1
        and all(map(is_word, header.cells))
    )


def _read_names(line: Line) -> list[str]:
    first, *others = map(strip_cell, line.cells)
    return [first.removeprefix("# "), *others]  # as numpy.savetxt writes a header


def _refuse_aligned(lines: list[Line]) -> None:
    """Refuse runs of spaces. With `missing`, each space in one would make a column."""
    if "" in lines[0].cells[1:-1] or not lines[0].cells[0]:
        columns = zip(*(line.cells[:-1] for line in lines), strict=False)
        if len({len(line.cells) for line in lines}) > 1 or not all(map(any, columns)):
            raise DataError(
                "its columns are lined up with runs of spaces. Save it with one delimiter between "
                "cells, as numpy.savetxt does with fmt='%.17g'."
            )


def _read_sample(read: Callable[[int], bytes], reading: Reading) -> bytes:
    """The first lines. It ends before a very long one, which every span would have to read."""
    sample, taken = b"", 0

    def read_on(size: int) -> bytes:
        nonlocal taken
        has_header = count_lines(sample) >= (reading.header or 1) and not sample.isspace()
        if has_header and taken > LONG_LINE_BYTES + 8 * len(sample):
            raise EOFError
        taken += len(block := read(size))
        return block

    texts = iter_text(read_on, reading.encoding, size=SAMPLE_BYTES)
    with suppress(EOFError):
        for text in drop_footer(texts, reading.footer):
            sample += text.data
            enough = count_lines(sample) >= SAMPLE_LINES + (reading.header or 0)
            if enough and sample.strip():
                break
            if enough and len(sample) > MOST_BLANK_BYTES:
                raise DataError(
                    f"it starts with over {MOST_BLANK_BYTES >> 20} MiB of blank lines. Remove them."
                )
    return sample


def _split_lines(syntax: Syntax, sample: bytes, most: int | None = None) -> list[Line]:
    """The records that are not blank."""
    lines, number = [], 1
    bounds, _, flags = syntax.scan(sample)
    for (start, end), flag in zip(pairwise(bounds.tolist()), flags[:most].tolist(), strict=False):
        if flag & BROKEN:  # the sample may end inside a quoted cell
            break
        if any(map(strip_cell, cells := syntax.split(sample[start:end]))):
            lines.append(Line(number, end, cells))
        number += len(sample[start:end].replace(b"\r\r\n", b"\n").splitlines())
    return lines


def _find_syntax(sample: bytes, plan: ReadPlan) -> Syntax:
    reading = plan.reading
    quote = '"' if reading.quote is None else reading.quote
    escape = "" if reading.escape in (None, quote) else reading.escape or ""
    if reading.delimiter:
        return Syntax(reading.delimiter, quote, escape)
    if quote == '"' and _R_HEADER.match(sample):
        return Syntax(" ", quote, escape)
    tried = {
        mark: _split_lines(Syntax(mark, quote, escape), sample, 50)
        for mark in _DELIMITERS
        if mark not in (quote, escape) and (mark == "," or mark.encode() in sample)
    }
    return Syntax(_choose_delimiter(tried, plan), quote, escape)


def _choose_delimiter(tried: dict[str, list[Line]], plan: ReadPlan) -> str:
    """The one that shows the columns' names, or else gives most lines one number of cells."""
    names = _list_header_names(plan)

    def share(mark: str) -> float:
        widths = [len(line.cells) for line in tried[mark]]
        most = max(Counter(width for width in widths if width > 1).values(), default=0)
        return most / len(widths) if most and most >= widths.count(1) else 0

    def has_names(line: Line) -> bool:
        return bool(names) and names <= set(map(folded, _read_names(line)))

    commas = tried.get(",", [])
    naming = [
        mark
        for mark, lines in tried.items()
        if any(len(line.cells) > 1 and has_names(line) for line in lines)
    ]
    if len(naming) == 1:
        return naming[0]
    if not naming and any(map(has_names, commas)):
        return ","  # there is one column, so the other marks are part of its text
    best = max(map(share, naming or tried))
    if not best:
        if plan.reading.thousands != " ":
            _refuse_other_delimiters(commas)
        return ","
    first, *others = [mark for mark in naming or tried if share(mark) == best]
    # Text seldom holds a tab, and a comma between digits is a decimal mark.
    rows = [cell for line in tried[first][1:] or tried[first] for cell in line.cells]
    decimal = others == [","] and not any(
        "," in cell and is_word(strip_cell(cell)) for cell in rows
    )
    if others and first != "\t" and not decimal:
        raise DataError(
            f"its cells may be separated by {first!r} or by {others[0]!r}. "
            "Say which with delimiter= (--delimiter)."
        )
    return first


def _refuse_other_delimiters(lines: list[Line]) -> None:
    """Refuse \\x01 and spaces. Read as one column, the first row would pass for a header."""
    rows = [line.cells[0] for line in lines if len(line.cells) == 1]
    if rows and all("\x01" in row for row in rows):
        raise DataError(
            r"its cells seem to be separated by the byte \x01, as Athena and Hive write them. "
            r"""If so, give delimiter="\x01" (--delimiter '\x01')."""
        )
    words = [row.split() for row in rows[1:] or rows if not row.startswith("#")]
    if words and all(len(row) > 1 and not any(map(is_word, row)) for row in words):
        raise DataError(
            "its numbers seem to be separated by spaces, as numpy.savetxt writes them. If so, give "
            "delimiter=' ' (--delimiter space). If they group thousands, give thousands=' '."
        )


def list_named_columns(reading: Reading) -> list[str]:
    return [*(chosen_columns(reading) or ()), *id_and_label(reading), *(reading.keep or ())]


def _list_header_names(plan: ReadPlan) -> set[str]:
    """The names that a header must hold, folded. A number may be a position, and is left out."""
    named = list_named_columns(plan.reading)
    if plan.signature and plan.signature.kind != "dicts" and chosen_columns(plan.reading) is None:
        named += plan.signature.columns or ()
    in_paths = set(map(folded, plan.partitions))
    return {folded(name) for name in named if is_word(name)} - in_paths


def _trim_row(cells: Sequence[str]) -> list[str]:
    kept = list(map(strip_cell, cells))
    while kept and not kept[-1]:
        kept.pop()
    return kept


def is_word(cell: str) -> bool:
    """Whether a stripped cell is neither a number, with either decimal mark, nor a gap."""
    return cell not in MISSING and not _NUMERIC.fullmatch(cell)


def find_header(lines: list[Line], plan: ReadPlan) -> int | None:
    """Its place among the lines: by the option, else by the names wanted, else by its words."""
    reading = plan.reading
    if reading.header == 0:
        return None
    if reading.header is not None:
        for at, line in enumerate(lines):
            if line.number == reading.header:
                return at
        raise DataError(f"line {reading.header:,} cannot be the header: no row starts there.")
    rows = [_trim_row(line.cells) for line in lines[:50]]
    words = _list_header_names(plan)
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    # A title is narrower than the table, and is not a row of numbers.
    at = next(n for n, row in enumerate(rows) if len(row) >= width or not any(map(is_word, row)))
    naming = [n for n, row in enumerate(rows) if words and words <= set(map(folded, row))]
    # A title may be a column's name too, so a line of that alone is the last resort.
    for found in [n for n in naming if n >= at or len(rows[n]) > 1][:1] or naming[:1]:
        if all(any(map(is_word, above)) for above in rows[:found]):
            return found
    models = set(plan.signature.columns or ()) if plan.signature else set()
    if len(models) > 1 and models <= set(rows[at]):
        return at  # the model's columns have numbers for names
    verdict = _is_header(rows[at], rows[at + 1 :], list_named_columns(reading))
    if verdict and plan.is_table and not words and not _heads_numbers(rows[at], rows[at + 1 :]):
        # Words above words may be data, unless they are names that sparsewire itself writes.
        verdict = not OWN_NAMES.isdisjoint(map(folded, rows[at])) or None
    if verdict:
        return at
    if verdict is None or at:
        raise DataError(
            f"line {lines[0 if verdict is False else at].number:,} may be the header, or not. "
            + HEADER_REMEDY
        )
    return None


def _is_header(row: list[str], below: list[list[str]], named: list[str]) -> bool | None:
    """Whether the row is a header, or None if it could also be data."""
    words = [position for position, cell in enumerate(row) if is_word(cell)]
    if {str(position) for position in words} <= set(named):
        return None if _counts_columns(row, below[:1]) or _differs_in_kind(row, below) else False
    by_position = named and set(named) <= set(map(str, range(len(row))))
    if by_position or any(map(_FAILED_FORMULA.fullmatch, row)):
        return None
    return True if 2 * len(words) > sum(map(bool, row)) else None


def _pair_with_values(row: list[str], below: list[list[str]]) -> list[tuple[str, set[str]]]:
    """Each cell of a row that has values below it, and those values."""
    values = ({cells[at] for cells in below if at < len(cells)} - MISSING for at in range(len(row)))
    return [(cell, under) for cell, under in zip(row, values, strict=True) if cell and under]


def _heads_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether some word in the row has only numbers below it."""
    columns = _pair_with_values(row, below)
    alone = len(row) > 1 and not below  # a table without rows
    return alone or any(is_word(cell) and not any(map(is_word, under)) for cell, under in columns)


def _differs_in_kind(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of distinct numbers is of another kind than all the rows below it."""
    columns = [(cell, under) for cell, under in _pair_with_values(row, below) if not is_word(cell)]
    columns = [(cell, under) for cell, under in columns if cell not in MISSING]
    cells = [cell for cell, _ in columns]
    if not cells or len(set(cells)) < len(cells):
        return False
    for cell, under in columns:
        if cell.lower() not in BOOLEANS and {value.lower() for value in under} <= BOOLEANS.keys():
            return True
    values = {value for _, under in columns for value in under}
    if len(below) > 1 and len(set(cells) - _FLAGS) > 1 and values <= _FLAGS:
        return True
    # What writes 2.0 further down would have written it in the first row too.
    return all(map(str.isdigit, cells)) and all(map(_FLOAT.fullmatch, values))


def _counts_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of numbers is like pandas' default names, or like years above fractions."""
    cells = row if row[0] else row[1:]
    if len(cells) < 2 or not re.fullmatch(r"[0-9]{1,9}", cells[0]):
        return False
    first = int(cells[0])
    consecutive = cells == [str(first + step) for step in range(len(cells))]
    fractions = any(_FRACTION.fullmatch(cell) for cells in below for cell in cells)
    return consecutive and (first == 0 or first >= 1000 or fractions)


def name_columns(layout: Layout, plan: ReadPlan) -> list[str]:
    """Without a header, the chosen columns or else the free ones are the model's, in order."""
    signature, reading = plan.signature or Signature(), plan.reading
    positional = not layout.header and set(reading.columns or ()) <= set(layout.names)
    if not (positional and signature.kind == "table" and signature.columns):
        return layout.names
    taken = {"", *id_and_label(reading), *(reading.keep or ())}
    wanted = [name for name in signature.columns if name not in plan.partitions]
    free = reading.columns or [name for name in layout.names if name not in taken]
    if len(free) != len(wanted):
        raise DataError(
            f"no header was found, and there are {len(free):,} columns for the {len(wanted):,} "
            f"that the model uses. {HEADER_REMEDY}"
        )
    renamed = dict(zip(free, wanted, strict=True))
    return [renamed.get(name, name) for name in layout.names]


def find_decimal_mark(layout: Layout, positions: Sequence[int], unsure: Sequence[int] = ()) -> str:
    """The mark that these columns prove, or else the one that goes with the delimiter.

    Columns that may be text are `unsure`. There "3,10" can be two tags, and proves nothing.
    """
    usual = "," if layout.syntax.delimiter == ";" else "."
    doubt = None
    for line in layout.sample:
        for position in [*positions, *(unsure if usual == "," else ())]:
            cell = strip_cell(line.cells[position]) if position < len(line.cells) else ""
            if fraction := _FRACTION.fullmatch(cell):
                if not _THOUSANDS.fullmatch(cell):
                    return fraction[1]
                if usual == "," or fraction[1] == ",":
                    doubt = doubt or (line.number, layout.names[position], cell)
    if doubt:
        raise DataError(f"line {doubt[0]:,}, " + _UNCLEAR_MARK.format(*doubt[1:]))
    return usual


def has_fraction(columns: Iterable[Iterable[str]]) -> bool:
    return any(_FRACTION.fullmatch(strip_cell(cell)) for cells in columns for cell in cells)


def refuse_unclear_commas(columns: Mapping[str, Iterable[str]]) -> None:
    """Refuse a number such as 1,234 in these cells, unless another proves the decimal comma."""
    found = [
        (name, cell)
        for name, cells in columns.items()
        for cell in map(strip_cell, cells)
        if "," in cell and _FRACTION.fullmatch(cell)
    ]
    if found and all(_THOUSANDS.fullmatch(cell) for _, cell in found):
        raise DataError(_UNCLEAR_MARK.format(found[0][0], "1,234"))
