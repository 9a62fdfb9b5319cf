"""Which of a CSV file's records are rows.

pyarrow needs every record to be a row of the header's width. So `tidy` first takes out or rewrites
the others, which a native scan finds. The user is warned of a dropped line that is not blank.
"""

from __future__ import annotations

import logging
import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsewire._native.text import quotes
from sparsewire.batch.names import folded
from sparsewire.errors import DataError
from sparsewire.formats.csv.layout import Layout, is_word
from sparsewire.formats.csv.syntax import (
    BROKEN,
    BROKEN_QUOTES,
    LINE,
    LONG_CELL,
    MISSING,
    UNTIDY,
    Index,
    Syntax,
    strip_cell,
)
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
TOTALS_CAUSE = (
    "the last row looks like a spreadsheet's totals. If so, give footer={0} (--footer {0}). If it "
    "is data, give footer=0."
)
_HIDDEN = (
    "a quoted cell spans lines that look like whole rows. If the file's quotes are only text, "
    "give quote=\"\" (--quote ''). If it is one cell, give quote='\"' (--quote '\"')."
)
TOTAL = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale) ?(?::|\(.*\):?)?", re.I
)
_MOST_FOOTER_BYTES = 4 << 10


class Tidy(NamedTuple):
    """The rows that have the header's width, and what is known of the others."""

    data: bytes  # with several columns, it may still have empty lines
    n_rows: int
    errors: dict[int, str]  # by their positions among all rows
    first_cells: list[str]  # of the rows in `errors`, whose other cells may have shifted
    is_row: Any = None  # for each record, if they were scanned


@dataclass
class RowRule:
    """One file's rows. Each warning is given once."""

    plan: ReadPlan
    uri: str
    layout: Layout
    quiet: bool = False  # for a first look at rows that will be read again
    warned: set[str] = field(default_factory=set)

    def tidy(self, data: bytes) -> Tidy:
        """Raises for a fault that could shift or hide other rows."""
        syntax, width = self.layout.syntax, len(self.layout.names)
        index = syntax.scan(data)
        is_row = (index.widths > 0) | (width == 1)
        irregular = (index.widths != width) & (index.widths > 0) | (index.flags & UNTIDY > 0)
        parts, done, faults, first_cells = [], 0, {}, []
        for record, cells in self._split_doubtful(data, index, irregular):
            if cells is not None and not irregular[record]:
                continue
            before, done = data[done : index.bounds[record]], index.bounds[record + 1]
            # A CR must not pair up with the LF of an empty line further on.
            parts.append(before + b"\n" if before.endswith(b"\r") else before)
            if cells is None:
                is_row[record] = False
            elif fault := self._describe_width(cells):
                faults[record] = fault
                first_cells.append(cells[0])
            else:
                parts.append(syntax.join([*cells, *[""] * width][:width]))
        rows = (np.cumsum(is_row)[list(faults)] - 1).tolist() if faults else []
        errors = dict(zip(rows, faults.values(), strict=True))
        n_rows = int(np.count_nonzero(is_row)) - len(errors)
        data = b"".join([*parts, data[done:]]) if parts else data
        return Tidy(data, n_rows, errors, first_cells, is_row)

    def record_ends(self, data: bytes) -> list[int]:
        """Raises as `tidy` does, so that such a fault is not marked as one bad row."""
        index = self.layout.syntax.scan(data)
        for _ in self._split_doubtful(data, index, False):
            pass
        ends: list[int] = index.bounds[1:].tolist()
        return ends

    def _split_doubtful(
        self, data: bytes, index: Index, also: NDArray[Any] | bool
    ) -> Iterator[tuple[int, list[str] | None]]:
        """Each record that may not be a row or is in `also`, with its cells if it is a row."""
        weights, header = self._weights
        sums = quotes.weigh(data, index.bounds, weights, header)
        blank_or_header = ((sums == 0) | (sums == header)) & (index.widths > 0)
        for record in np.flatnonzero(blank_or_header | also | index.flags & BROKEN).tolist():
            start, stop = index.bounds[record : record + 2].tolist()
            if index.flags[record] & BROKEN:
                raise DataError(BROKEN_QUOTES, offset=start)
            cells = self.layout.syntax.split(data[start:stop]) or [""]
            is_row = self._is_row(cells) and not self._repeats_header(cells, start)
            yield record, cells if is_row else None

    @cached_property
    def _weights(self) -> tuple[NDArray[Any], int]:
        """A weight for each byte, and their sum over the header.

        A blank record weighs 0. The header weighs the same in any order, letter case and quoting,
        and a row seldom does. So only records of those two weights need a closer look.
        """
        header = "".join(self.layout.header).encode() if self._folded_header else b""
        weights = _weigh_bytes(frozenset(header), self.layout.syntax)
        return weights, int(weights[np.frombuffer(header, np.uint8)].sum())

    def _describe_width(self, cells: list[str]) -> str | None:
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
        # Without ids, to pass over such a row would shift the others.
        is_text = self.plan.is_table and any(cells)
        if is_text or reading.id_column is None or reading.missing is not None:
            return True
        self._warn(_EMPTY)
        return False

    def _repeats_header(self, cells: list[str], start: int) -> bool:
        """Whether another file begins here, as after `cat`."""
        header = self._folded_header
        if len(cells) != len(header) or sorted(names := list(map(_fold, cells))) != sorted(header):
            return False
        if not any(map(is_word, self.layout.names)):  # a row may hold the same numbers
            if names == header:
                self._warn(_LIKE_HEADER)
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
        """Empty for one or two numbers, such as 0,1. Rows too often equal those."""
        names = self.layout.names
        telling = len(names) > 2 or any(map(is_word, names))
        return list(map(_fold, self.layout.header)) if telling else []

    def check_long_cells(self, text: Text) -> None:
        """Refuse a cell of several lines that look like whole rows.

        Two stray quotes in a file that has no quoting make such a cell of all that lies between.
        """
        syntax, width, data = self.layout.syntax, len(self.layout.names), text.data
        if (
            self.plan.reading.quote is not None
            or syntax.escape
            or width < 2
            or syntax.is_plain(data)
        ):
            return
        bounds, _, flags = syntax.scan(data)
        records = np.flatnonzero(flags & (LONG_CELL | BROKEN) == LONG_CELL)
        if not len(records):
            return
        unquoted = Syntax(syntax.delimiter, "")
        lines = unquoted.scan(data)
        ragged = np.cumsum(np.r_[0, (lines.widths != width) & (lines.widths > 0)])
        first, stop = (np.searchsorted(lines.bounds, bounds[at]) for at in (records, records + 1))
        for record in records[ragged[first] == ragged[stop]].tolist():
            if data.find(b'""', bounds[record], bounds[record + 1]) >= 0:
                continue  # a writer that doubles quotes also closes them
            hidden = data[bounds[record] : bounds[record + 1]].splitlines()
            if hidden[-1].startswith(b'"'):
                continue  # the cell ends with a line end, as whole texts do
            rows = [unquoted.split(line) for line in [*hidden[:-1][:20], hidden[-1]] if line]
            # Tabs are rare in text, but a comma on each line is not.
            if syntax.delimiter == "\t" or _are_alike(rows):
                _, found = text.split(int(bounds[record]))
                line = "" if found.line is None else f"line {found.line:,}: "
                raise DataError(line + _HIDDEN, offset=found.offset)

    def refuse_totals(
        self, texts: Iterable[Text], rows_follow: Callable[[bytes], bool]
    ) -> Iterator[Text]:
        """Hand the texts on, and then refuse a last row of totals. Notes may stand below it."""
        syntax, footer, data = self.layout.syntax, self.plan.reading.footer, b""
        for text in texts:
            yield text
            data = (
                text.data
                if len(text.data) > _MOST_FOOTER_BYTES
                else data[-_MOST_FOOTER_BYTES:] + text.data
            )
        if footer == 0 or len(self.layout.names) < 2:
            return
        padding = BLANKS + syntax.delimiter.encode()
        start = last_line_end(data, max(0, stripped_length(data, padding) - _MOST_FOOTER_BYTES))
        lines = data[start:].replace(b"\r\r\n", b"\n").splitlines()
        for count, line in enumerate(reversed(lines), 1):
            cells = syntax.split(line[:_MOST_FOOTER_BYTES])
            filled = list(filter(None, map(strip_cell, cells)))
            if (
                len(cells) > 1
                and filled
                and TOTAL.fullmatch(filled[0])
                and not rows_follow(padding)
            ):
                raise DataError(TOTALS_CAUSE.format(count + (footer or 0)))
            if len(filled) > 1:
                return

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

    def _warn(self, warning: str) -> None:
        if not (self.quiet or warning in self.warned):
            self.warned.add(warning)
            logger.warning("%s: %s", self.uri, warning)


def _are_alike(rows: list[list[str]]) -> bool:
    """Whether each column holds one kind of cell, but for the column with the stray quotes."""

    def classify(cell: str) -> str:
        if not is_word(cell):
            return "number"
        return "code" if " " not in cell and re.search(r"\d", cell) else "text"

    columns = [
        [classify(cell) for cell in map(strip_cell, cells) if cell not in MISSING]
        for cells in zip(*rows, strict=False)
        if not (cells[0].startswith('"') or cells[-1].endswith('"'))
    ]
    filled = any(len(kinds) == len(rows) for kinds in columns)
    return filled and all(len(set(kinds)) < 2 for kinds in columns)


@lru_cache(maxsize=64)
def _weigh_bytes(header: frozenset[int], syntax: Syntax) -> NDArray[Any]:
    letters = np.array(list(bytes(range(256)).lower()))
    letters[0xC0:] = 0xC0  # beyond ASCII, only the number of characters counts
    # A letter that the header lacks outweighs it, which ends the sum early.
    weights = np.where(np.isin(letters, letters[list(header)]), letters**3, 1 << 56)
    weights[list("".join([*syntax, '"\ufeff', string.whitespace]).encode())] = 0
    weights[0x80:0xC0] = 0
    return weights


def _strip(cell: str) -> str:
    return strip_cell(cell.removeprefix("\ufeff"))


def _fold(cell: str) -> str:
    return folded(_strip(cell)) if len(cell) < 1000 else cell
