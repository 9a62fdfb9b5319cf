"""Which of a CSV file's records are rows. The user is warned of any other that is not blank."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat

from sparsewire.core.names import folded
from sparsewire.errors import DataError
from sparsewire.formats.csv.bulk import parse_with_arrow
from sparsewire.formats.csv.layout import Layout, is_word
from sparsewire.formats.csv.syntax import LINE, has_blank_line, strip_cell
from sparsewire.formats.read_plan import ReadPlan
from sparsewire.formats.text.lines import (
    BLANKS,
    Text,
    drop_last_blanks,
    last_line_end,
    stripped_length,
)

logger = logging.getLogger(__name__)

_EMPTY = (
    "passing over lines whose cells are all empty. If they are rows, give missing= (--missing), "
    "such as nan."
)
_REPEATED = "passing over a line that repeats the header. Were files joined?"
_LIKE_HEADER = "a line is the same as the header, and is read as a row. Were files joined?"
_TOTALS = "the last line looks like a spreadsheet's totals, and is read as a row. If so, remove it."
_HIDDEN = (
    "a quoted cell spans lines that look like whole rows. If the file's quotes are only text, "
    "give quote=\"\" (--quote ''). If it is one cell, give quote='\"' (--quote '\"')."
)
_TOTAL = re.compile(rb'[ "]*(?:(?:grand )?totals?|sum):?[ "]*', re.I)


@dataclass
class RowRule:
    """One file's rows. Each warning is given once."""

    plan: ReadPlan
    uri: str
    layout: Layout
    warned: set[str] = field(default_factory=set)

    def iter_rows(self, data: bytes) -> Iterator[tuple[int, list[str]]]:
        """Each row's start and cells."""
        for start, _, cells in self.layout.syntax.records(data):
            if self._is_row(cells) and not self._repeats_header(cells, start):
                yield start, cells or [""]

    def sample_columns(self, data: bytes) -> list[set[str]]:
        """The distinct cells of each column, in the sound rows. Faults are left for the parser."""
        data, width = data.rstrip(b"\r\n"), len(self.layout.names)
        types, table = dict.fromkeys(range(width), "string"), None
        if data and self.suits_bulk(data):
            table = parse_with_arrow(data, self.layout, types, ".", ())
        if table is not None:
            columns = [set(column.unique().to_pylist()) for column in table.columns]
            # A line that is no row would leave its trace in every column.
            traces, fewest = {"", *self._header_set}, min(columns, key=len)
            if traces.isdisjoint(map(_fold, fewest)):
                return columns
        columns = [set() for _ in range(width)]
        with suppress(DataError):
            for _, cells in replace(self, warned={_EMPTY, _REPEATED}).iter_rows(data):
                if not self.describe_width(cells):
                    for column, cell in zip(columns, chain(cells, repeat("")), strict=False):
                        column.add(cell)
        return columns

    def record_ends(self, data: bytes) -> list[int]:
        """Raises for a fault that spoils more than one row, which must not be marked as one."""
        ends = []
        for start, end, cells in self.layout.syntax.records(data):
            self._repeats_header(cells, start)
            ends.append(end)
        return ends

    def suits_bulk(self, data: bytes) -> bool:
        """Whether the fast parsers would find the same rows as `iter_rows`."""
        if len(self.layout.names) == 1 and has_blank_line(data):
            return False  # they pass over blank lines, which in one column are its empty cells
        # Signs that files were joined. One byte is found many times faster than three.
        has_mark = codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data
        return not (has_mark or (self._folded_header and self._hides_header(data)))

    def _hides_header(self, data: bytes) -> bool:
        """Whether the header comes again, and has names such as 2024 that would parse as cells."""
        if not (self._header_numbers and self._header_numbers in data):
            return False
        return self.layout.header_line.lower() in data.lower().splitlines()

    @cached_property
    def _header_numbers(self) -> bytes:
        """The header's longest stretch without letters. It is empty if every name is a word."""
        if all(map(is_word, filter(None, self.layout.names))):
            return b""
        return max(re.split(rb"[A-Za-z]+", self.layout.header_line), key=len)

    def describe_width(self, cells: list[str]) -> str | None:
        """What is wrong with the number of a row's cells."""
        width = len(self.layout.names)
        if len(cells) >= self._least_cells and not any(map(strip_cell, cells[width:])):
            return None
        return (
            f"it has {len(cells):,} cell(s), but there are {width:,} columns. Check its "
            "quotes, and delimiter= (--delimiter) and header= (--header)."
        )

    @cached_property
    def _least_cells(self) -> int:
        return max((at for at, name in enumerate(self.layout.names) if name), default=0) + 1

    def _is_row(self, cells: list[str]) -> bool:
        reading, width = self.plan.reading, len(self.layout.names)
        if width == 1 or "".join(cells).strip():
            return True
        if len(cells) != width:
            return False
        # Text may well be empty. Without ids, to pass over such a row would shift the others.
        is_text = self.plan.is_table and (any(cells) or reading.id_column is None)
        if is_text or reading.missing is not None:
            return True
        self._warn(_EMPTY)
        return False

    def _repeats_header(self, cells: list[str], start: int) -> bool:
        """Whether another file begins here, as after `cat`."""
        header = self._folded_header
        if len(cells) != len(header) or not header or _fold(cells[-1]) not in self._header_set:
            return False
        names = list(map(_fold, cells))
        if set(names) != self._header_set:
            return False
        if names != header:
            cause = "the header comes again, in another order. Read the joined files apart."
            raise DataError(cause, offset=start)
        if len(header) > 1:
            self._warn(_REPEATED)
            return True
        if self.plan.reading.header is None and _strip(cells[0]) == _strip(self.layout.header[0]):
            raise DataError(
                "it may be the header again, or a row. Remove it, or if it is a row, give the "
                "header's line with header= (--header).",
                offset=start,
            )
        return False

    @cached_property
    def _folded_header(self) -> list[str]:
        """Empty for a header of only numbers, since a row may hold those too."""
        header = self.layout.header
        return list(map(_fold, header)) if any(map(is_word, self.layout.names)) else []

    @cached_property
    def _header_set(self) -> set[str]:
        return set(self._folded_header)

    def check_text(self, text: Text) -> None:
        """Warn of lines that parse well, but put the number of rows in doubt."""
        syntax, width = self.layout.syntax, len(self.layout.names)
        # Under a header of one or two numbers, such as 0,1, equal rows are too common to tell of.
        if width > 2 and not self._folded_header and self._hides_header(text.data):
            self._warn(_LIKE_HEADER)
        if self.plan.reading.quote is not None or _HIDDEN in self.warned:
            return
        if (at := syntax.find_hidden_rows(text.data, width)) is None:
            return
        _, cell = text.split(at)
        line = "" if cell.line is None else f"line {cell.line:,}: "
        if syntax.delimiter == "\t":  # tabs are rare in text, so here there is little doubt
            raise DataError(line + _HIDDEN, offset=cell.offset)
        self._warn(_HIDDEN, line)

    def check_last_row(self, data: bytes, rows_follow: Callable[[bytes], bool]) -> None:
        """Warn of a row of totals. It may be data, so it stays a row."""
        delimiter = self.layout.syntax.delimiter.encode()
        start = last_line_end(data, stripped_length(data, BLANKS + delimiter))
        first, has_more, _ = data[start : start + 100].lstrip(delimiter).partition(delimiter)
        if has_more and _TOTAL.fullmatch(first) and not rows_follow(BLANKS + delimiter):
            self._warn(_TOTALS)

    def drop_padding(
        self, texts: Iterable[Text], rows_follow: Callable[[bytes], bool]
    ) -> Iterator[Text]:
        """Leave out the empty lines that end a file, which further up would be rows.

        `rows_follow` says whether the file goes on after these texts, with other bytes than those.
        """
        syntax, reading = self.layout.syntax, self.plan.reading
        delimiter = syntax.delimiter.encode() if len(self.layout.names) > 1 else b""
        if delimiter and (reading.missing is not None or reading.id_column is not None):
            yield from texts
            return

        def find_rows_end(data: bytes) -> int:
            last = stripped_length(data, BLANKS + delimiter)
            end = line.end() if last and (line := LINE.match(data, last)) else 0
            escaped = 0 < end < len(data) and syntax.last_end(data[:end] + b" ") != end
            return len(data) if escaped else end

        dropped = yield from drop_last_blanks(
            texts, find_rows_end, partial(rows_follow, BLANKS + delimiter)
        )
        if delimiter and any(delimiter in text.data for text in dropped):
            self._warn(_EMPTY)

    def _warn(self, warning: str, place: str = "") -> None:
        if warning not in self.warned:
            self.warned.add(warning)
            logger.warning("%s: %s%s", self.uri, place, warning)


def _strip(cell: str) -> str:
    return strip_cell(cell.removeprefix("\ufeff"))


def _fold(cell: str) -> str:
    return folded(_strip(cell)) if len(cell) < 1000 else cell
