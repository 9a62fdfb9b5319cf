"""Where CSV records end, and what their cells spell.

pyarrow parses the bulk of a file, but cannot say where a record starts or which line a cell is on.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import NamedTuple

from sparsewire._native.text import quotes
from sparsewire.errors import DataError
from sparsewire.formats.text.lines import last_line_end

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "?", r"\N"})
BOOLEANS = {"true": 1.0, "false": 0.0}
# As a number, it would lose its leading zeros or its last digits.
CODE = re.compile(r"0[0-9]+|-?[0-9]{19,}")


def strip_cell(cell: str) -> str:
    """A cell without the spaces around it, or quotes that came after such spaces."""
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def parse_number(cell: str, decimal: str) -> float | None:
    """What a stripped cell spells, or None if that is not a number."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    # float() also takes 1_000 and the digits of other scripts.
    if text.isascii() and "_" not in text and (decimal == "." or "." not in text):
        try:
            return float(text.replace(decimal, "."))
        except ValueError:
            pass
    return BOOLEANS.get(cell.lower())


# Python's csv module, on Windows, ends lines with CR CR LF unless it is told otherwise.
_LINE_END = rb"(?:\r{0,2}\n|\r)"
LINE = re.compile(rb"([^\r\n]*+)(?:%s|\Z)" % _LINE_END)

# Here D is the delimiter, Q the quote, E the escape, N a line end, and {name} another pattern.
# Possessive groups end with an empty choice: before Python 3.11.5, one that fails loses its place.
_WITH_QUOTES = {
    "inside": rb"(?:[^Q]++|QQ|)*+",
    "quoted": rb"Q{inside}Q",
    "unquoted": rb"(?!Q)[^D\r\n]*+",
    # A quote opens a cell only at the cell's start. Elsewhere, as in 5", it is just text.
    "mark": rb"(?<![^D\r\n]){quoted}|(?<=[^D\r\n])Q",
    "record": rb"(?:[^Q\r\n]++|{mark}|)*+N",
    "cell": rb"(?:({quoted}) *?|({unquoted}))(?:(D)|N|\Z)",
    "whole_cell": rb"(?<![^D\r\n]){quoted}(?![^D\r\n])",
    # No quote but those of quoted cells. The last cell may be cut off.
    "strict": rb"(?:[^Q]++|{whole_cell}|)*+(?:(?<![^D\r\n])Q{inside})?",
    "opened": rb"(?<![^D\r\n])(?:({quoted})|Q[\s\S]*+)",  # a quoted cell, or all that follows
    "rest_of_record": rb"{inside}Q(?![^D\r\n]){record}",
}
# As Spark writes: an escape before anything else is only text, as in C:\temp.
_WITH_BOTH = _WITH_QUOTES | {
    "inside": rb"(?:[^QE]++|E[QE]?+|QQ|)*+",
    "strict": rb"(?:[^QE]++|EQ?+|{whole_cell}|)*+(?:(?<![^D\r\n])Q{inside})?",
}
# As Hive and MySQL write.
_WITH_ESCAPES = {
    "closed": rb"(?:[^E]++|E[^\r\n]|E[\r\n](?!\Z)|)*+",
    "record": rb"(?:[^E\r\n]++|E[\s\S]|)*+N",
    "records": rb"(?:{record}|)*+",
    "cell": rb"()((?:[^DE\r\n]++|E[\s\S]?+|)*+)(?:(D)|N|\Z)",
    "for_arrow": rb'(?:[^E]++|E[DE"\r\n]|)*+',
}

QUOTES_REMEDY = (
    'Write "" for a quote. If the file has \\" for one, as Spark writes it, give escape="\\\\" '
    "(--escape '\\'). If its quotes are only text, give quote=\"\" (--quote '')."
)


@lru_cache(maxsize=256)
def _pattern(syntax: Syntax, name: str) -> re.Pattern[bytes]:
    table = _WITH_ESCAPES if not syntax.quote else _WITH_BOTH if syntax.escape else _WITH_QUOTES
    pattern = table[name]
    while b"{" in pattern:
        pattern = re.sub(rb"\{(\w+)\}", lambda part: table[part[1].decode()], pattern)
    for letter, mark in zip("DQE", astuple(syntax), strict=True):
        pattern = pattern.replace(letter.encode(), b"\\x" + mark.encode().hex().encode())
    return re.compile(pattern.replace(b"N", _LINE_END))


class Quoting(NamedTuple):
    """What the quotes of some text, which starts with a record, make of it."""

    last_end: int  # of a whole record, or 0
    suits_arrow: bool
    long_cell: int | None  # where the first cell of several lines opens


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str = '"'  # this and the next may be "", for none
    escape: str = ""

    def is_plain(self, data: bytes) -> bool:
        """Whether every delimiter and line end in it is one."""
        mark = self.quote or self.escape
        return not mark or mark.encode() not in data

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        end = last_line_end(data)
        if self.is_plain(data):
            return end
        if self.quote:
            return self._scan(data, end).last_end
        closed = self._reach("closed", data, 0, end)
        return end if closed == end else self._reach("records", data, 0, closed)

    def first_start(self, data: bytes) -> int:
        """Where a record most likely starts, in whole lines from the middle of a file.

        The first line may be inside a quoted cell. Read as if it were not, the cell's closing quote
        is out of place. This is no proof: that is the reader of the bytes before ending here too.
        """
        if not self.quote or _pattern(self, "strict").fullmatch(data):
            return 0
        rest = _pattern(self, "rest_of_record").match(data)
        return rest.end() if rest and _pattern(self, "strict").fullmatch(data, rest.end()) else 0

    def first_end(self, data: bytes) -> int:
        """Where the first record ends, or 0 if it does not."""
        record = _pattern(self, "record").match(data, 0, last_line_end(data))
        return record.end() if record else 0

    def _scan(self, data: bytes, stop: int) -> Quoting:
        escape = ord(self.escape) if self.escape else -1
        return Quoting(*quotes.scan(data, stop, ord(self.delimiter), ord(self.quote), escape))

    def _reach(self, name: str, data: bytes, start: int, stop: int) -> int:
        found = _pattern(self, name).match(data, start, stop)
        assert found is not None, "the pattern may match nothing"
        return found.end()

    def suits_arrow(self, data: bytes) -> bool:
        """pyarrow forgives a stray quote by joining lines, and drops every escape."""
        if self.quote:
            return self._scan(data, len(data)).suits_arrow
        return self.is_plain(data) or _pattern(self, "for_arrow").fullmatch(data) is not None

    def find_hidden_rows(self, data: bytes, width: int) -> int | None:
        """Where a quoted cell opens that holds what look like rows, if all of several lines do.

        Two stray quotes in a file that has no quoting make such a cell of all that lies between.
        """
        if width < 2 or not self.quote or self.is_plain(data):
            return None
        first, delimiter = self._scan(data, len(data)).long_cell, self.delimiter.encode()
        if first is None:
            return None
        found = None
        for cell in _pattern(self, "opened").finditer(data, first):
            counts = [line.count(delimiter) for line in (cell[1] or b"").splitlines() if line]
            if len(counts) > 1:
                if {counts[0] + counts[-1], *counts[1:-1]} != {width - 1}:
                    return None
                found = cell.start() if found is None else found
        return found

    def records(self, data: bytes) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's start, end and cells. A blank line has no cells."""
        start, quote, escape = 0, self.quote.encode(), self.escape.encode()
        while start < len(data):
            line = LINE.match(data, start)
            assert line is not None, "the pattern matches any text"
            if (quote and quote in line[1]) or (escape and escape in line[1]):
                end, cells = self._marked_record(data, start)
            else:
                end = line.end()
                cells = decode_cells(line[1]).split(self.delimiter) if line[1] else []
            yield start, end, cells
            start = end

    def _marked_record(self, data: bytes, start: int) -> tuple[int, list[str]]:
        cells, end, pattern = [], start, _pattern(self, "cell")
        while cell := pattern.match(data, end):
            quoted = bool(cell[1])
            cells.append(self._unescape(decode_cells(cell[1][1:-1] if quoted else cell[2]), quoted))
            end = cell.end()
            if not cell[3]:
                return end, cells
        raise DataError(
            f"a quoted cell is not closed, or text follows its closing quote. {QUOTES_REMEDY}",
            offset=start,
        )

    def _unescape(self, cell: str, quoted: bool) -> str:
        quote, escape = self.quote, self.escape
        if not escape or escape not in cell:
            return cell.replace(quote * 2, quote) if quoted else cell
        hidden = quote + escape * quoted if quote else self.delimiter + escape + '"\r\n'
        pattern = f"{re.escape(escape)}([{re.escape(hidden)}])"
        doubled = f"|({re.escape(quote)}){{2}}" if quoted else ""
        return re.sub(pattern + doubled, lambda found: found[0][1], cell)


def has_blank_line(data: bytes) -> bool:
    if data[:1] in b"\r\n" or b"\n\n" in data:
        return True
    return b"\r" in data and (b"\n\r" in data or b"\r\r" in data)


def decode_cells(text: bytes) -> str:
    # Bytes that are not UTF-8 matter only in a cell that is used, and are refused there.
    return text.decode("utf-8", "surrogateescape")


def is_utf8(cell: str) -> bool:
    return cell.isascii() or not re.search("[\udc80-\udcff]", cell)
