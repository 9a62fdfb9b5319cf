"""Where CSV records end, and what their cells spell.

pyarrow parses the bulk of a file, but cannot say where a record starts or which line a cell is on.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sparsewire.errors import DataError
from sparsewire.formats.lines import last_line_end

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "?", r"\N"})
BOOLEANS = {"true": 1.0, "false": 0.0}

# Possessive groups end with an empty choice: before Python 3.11.5, one that fails loses its place.
_QUOTED = rb'"(?:[^"]++|""|)*+"'


def bare(cell: str) -> str:
    """A cell without the spaces around it, or quotes that came after such spaces."""
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def number(cell: str, decimal: str) -> float | None:
    """What a bare cell spells, or None if that is not a number."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    # float() also takes 1_000 and the digits of other scripts.
    if text.isascii() and "_" not in text and (decimal == "." or "." not in text):
        try:
            return float(text.replace(decimal, "."))
        except ValueError:
            pass
    return BOOLEANS.get(cell.lower())


@dataclass(frozen=True)
class Syntax:
    delimiter: str

    def _compile(self, pattern: bytes) -> re.Pattern[bytes]:
        mark = b"\\x%02x" % ord(self.delimiter)
        return re.compile(pattern.replace(b"Q", _QUOTED).replace(b"D", mark))

    @cached_property
    def _closed(self) -> re.Pattern[bytes]:
        # A quote opens a cell only at the cell's start. Elsewhere, as in 5", it is just text.
        return self._compile(rb'(?:[^"]++|(?<![^D\r\n])Q|(?<=[^D\r\n])"|)*+')

    @cached_property
    def _well_quoted(self) -> re.Pattern[bytes]:
        return self._compile(rb'(?:[^"]++|(?<![^D\r\n])Q(?![^D\r\n])|(?<=[^D\r\n])"|)*+')

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        return self._compile(rb'(?:(Q) *?|(?!")([^D\r\n]*+))(?:(D)|\r\n|\n|\r|\Z)')

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        end = last_line_end(data)
        while b'"' in data and (closed := self._closed.match(data, 0, end)) and closed.end() < end:
            end = last_line_end(data, closed.end())
        return end

    def is_well_quoted(self, data: bytes) -> bool:
        """pyarrow forgives a stray quote by joining lines, which would lose rows."""
        return b'"' not in data or self._well_quoted.fullmatch(data) is not None

    def records(self, data: bytes) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's start, end and cells. A blank line has no cells."""
        start = 0
        while start < len(data):
            line = LINE.match(data, start)
            assert line is not None, "the pattern matches any text"
            if b'"' in line[1]:
                end, cells = self._quoted_record(data, start)
            else:
                end = line.end()
                cells = decode_cells(line[1]).split(self.delimiter) if line[1] else []
            yield start, end, cells
            start = end

    def _quoted_record(self, data: bytes, start: int) -> tuple[int, list[str]]:
        cells, end = [], start
        while cell := self._cell.match(data, end):
            cells.append(decode_cells(cell[1][1:-1].replace(b'""', b'"') if cell[1] else cell[2]))
            end = cell.end()
            if not cell[3]:
                return end, cells
        raise DataError(
            'a quoted cell is not closed, or text follows its closing quote. Write "" for a quote.',
            offset=start,
        )

    def record_ends(self, data: bytes) -> list[int]:
        return [end for _, end, _ in self.records(data)]


LINE = re.compile(rb"([^\r\n]*+)(?:\r\n|\n|\r|\Z)")


def decode_cells(text: bytes) -> str:
    # Bytes that are not UTF-8 matter only in a cell that is used, and are refused there.
    return text.decode("utf-8", "surrogateescape")


def is_utf8(cell: str) -> bool:
    return cell.isascii() or not re.search("[\udc80-\udcff]", cell)
