"""Where CSV records end, and what their cells spell."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from sparsewire._native.text import quotes
from sparsewire.formats.text.lines import last_line_end

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "?", r"\N"})
MINUS = "\N{MINUS SIGN}"
BOOLEANS = {"true": 1.0, "false": 0.0}
# As a number, it would lose its leading zeros or its last digits.
CODE = re.compile(r"0[0-9]+|-?[0-9]{19,}")
# Python's csv module, on Windows, ends lines with CR CR LF unless it is told otherwise.
LINE = re.compile(rb"([^\r\n]*+)(?:\r{0,2}\n|\r|\Z)")

# A record's flags, as quotes.pyx sets them.
BROKEN = 1  # a quoted cell is not closed, or text follows its closing quote
UNTIDY = 2  # pyarrow would misread it: it drops every escape, and keeps spaces after a quote
STRAY_QUOTE = 4  # a quote that is only text, as in 5"
LONG_CELL = 8  # a quoted cell of several lines
UNFINISHED = 16  # it has no line end

BROKEN_QUOTES = (
    'a quoted cell is not closed, or text follows its closing quote. Write "" for a quote. If the '
    'file has \\" for one, as Spark writes it, give escape="\\\\" (--escape \'\\\'). If its quotes '
    "are only text, give quote=\"\" (--quote '')."
)


class Index(NamedTuple):
    """The records of some text. Record n is its bytes from bounds[n] to bounds[n + 1]."""

    bounds: NDArray[Any]
    widths: NDArray[Any]  # an empty line has no cells
    flags: NDArray[Any]


class Syntax(NamedTuple):
    delimiter: str
    quote: str = '"'  # this and the next may be "", for none
    escape: str = ""

    def is_plain(self, data: bytes) -> bool:
        """Whether it has no quote and no escape."""
        quoted = self.quote and self.quote.encode() in data
        return not (quoted or (self.escape and self.escape.encode() in data))

    def scan(self, data: bytes) -> Index:
        """The text must start with a record."""
        return Index(*quotes.scan(data, self))

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        end = last_line_end(data)
        return end if self.is_plain(data) else quotes.last_end(data, end, self)

    def guess_start(self, lines: bytes) -> int:
        """Where a record most likely starts, in whole lines from the middle of a file.

        The first line may be inside a quoted cell. Read as if it were not, the cell's closing quote
        is out of place. The guess is proved only if the span before ends at the same place.
        """

        def is_sound(index: Index) -> bool:
            finished = index.flags[index.flags & UNFINISHED == 0]  # the lines may end inside a cell
            return not (finished & BROKEN).any() and not (index.flags & STRAY_QUOTE).any()

        if is_sound(self.scan(lines)):
            return 0
        inside = self.scan(self.quote.encode() + lines)
        closes = not inside.flags[0] & UNFINISHED
        return int(inside.bounds[1]) - 1 if closes and is_sound(inside) else 0

    def split(self, record: bytes) -> list[str]:
        """One record's cells. This is slow, and only for first lines and irregular records."""
        text = decode_cells(record)
        if self.is_plain(record):
            return text.split(self.delimiter) if (text := text.rstrip("\r\n")) else []
        cells = []
        for cell in _compile_cell(self).finditer(text):
            quoted = cell[1] is not None
            cells.append(self._unescape(cell[1] if quoted else cell[2], quoted))
            if not cell[3]:
                break
        return cells

    def _unescape(self, cell: str, quoted: bool) -> str:
        quote, escape = self.quote, self.escape
        if not escape or escape not in cell:
            return cell.replace(quote * 2, quote) if quoted else cell
        hidden = quote + escape * quoted if quote else self.delimiter + escape + '"\r\n'
        pattern = f"{re.escape(escape)}([{re.escape(hidden)}])"
        doubled = f"|({re.escape(quote)}){{2}}" if quoted else ""
        return re.sub(pattern + doubled, lambda found: found[0][1], cell)

    def join(self, cells: Iterable[str]) -> bytes:
        """A record that pyarrow reads as these cells."""
        quote, escape = self.quote, self.escape
        special = re.compile(f"[{re.escape(''.join(self))}\r\n]")

        def spell(cell: str) -> str:
            if not special.search(cell):
                return cell
            return quote + special.sub(hide, cell) + quote

        def hide(mark: re.Match[str]) -> str:
            return (escape or quote * (mark[0] == quote)) + mark[0]

        return (self.delimiter.join(map(spell, cells)) + "\r\n").encode("utf-8", "surrogateescape")


@lru_cache(maxsize=64)
def _compile_cell(syntax: Syntax) -> re.Pattern[str]:
    """Its groups are the text in quotes, or else the bare text, and then the delimiter."""
    d, q, e = map(re.escape, syntax)
    # Each possessive group may match nothing: before Python 3.11.5, one that fails loses its place.
    if not q:  # as Hive and MySQL write
        return re.compile(rf"(?:(?!)()|((?:[^{d}{e}\r\n]++|{e}.?+|)*+))({d})?", re.S)
    escaped = f"{e}[{q}{e}]?+|" if e else ""  # as Spark writes
    inside = f"(?:[^{q}{e}]++|{q}{q}|{escaped})*+"
    return re.compile(rf"(?:{q}({inside}){q} *?(?![^{d}\r\n])|([^{d}\r\n]*+))({d})?")


def strip_cell(cell: str) -> str:
    """A cell without the spaces around it, or quotes that came after such spaces."""
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def parse_number(cell: str, decimal: str, missing: float | None = None) -> float | None:
    """What a stripped cell spells, or None if that is not a number. A gap is `missing`."""
    if cell in MISSING:
        return missing
    text = cell.replace(MINUS, "-")
    # float() also takes 1_000 and the digits of other scripts.
    if text.isascii() and "_" not in text and (decimal == "." or "." not in text):
        try:
            return float(text.replace(decimal, "."))
        except ValueError:
            pass
    return BOOLEANS.get(cell.lower())


def grouped_pattern(thousands: str) -> str:
    """Matches a number with this mark between thousands, or between India's lakhs."""
    mark, decimal = f"[{thousands}]", ".,".replace(thousands, "")
    return rf"^ *[-+{MINUS}]?[1-9]\d?\d?({mark}\d\d\d?)*{mark}\d\d\d([{decimal}]\d*)? *$"


def ungroup(cell: str, thousands: str | None) -> str:
    """A number without its marks for thousands. Any other cell stays as it is."""
    if thousands and thousands in cell and re.match(grouped_pattern(thousands), cell):
        return cell.replace(thousands, "")
    return cell


def decode_cells(text: bytes) -> str:
    # Bytes that are not UTF-8 matter only in a cell that is used, and are refused there.
    return text.decode("utf-8", "surrogateescape")


def is_utf8(cell: str) -> bool:
    return cell.isascii() or not re.search("[\udc80-\udcff]", cell)
