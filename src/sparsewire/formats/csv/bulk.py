"""The fast ways to parse whole CSV records. Each returns None rather than say what is wrong."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from sparsewire._native.text import plain_csv
from sparsewire.formats.arrow import pa, pcsv
from sparsewire.formats.chunks import count_lines
from sparsewire.formats.csv.layout import Layout

# A float64 matrix, and the cells of each text column by its position.
Cells = tuple[NDArray[Any], dict[int, list[str]]]


def parse_plain(
    data: bytes, delimiter: str, width: int, numbers: Any, texts: Sequence[int] = ()
) -> Cells | None:
    """Records of `width` cells, with numbers at these positions. Only numbers may be quoted."""
    if delimiter not in ",;\t| \x01":
        return None
    parsed = plain_csv.parse(data, ord(delimiter), width, numbers, [*texts], count_lines(data) + 1)
    if parsed is None:
        return None
    try:
        cells = parsed[1].decode().split("\n")[:-1]
    except UnicodeDecodeError:
        return None
    return parsed[0], {at: cells[n :: len(texts)] for n, at in enumerate(texts)}


def parse_with_arrow(
    data: bytes, layout: Layout, types: dict[int, Any], decimal: str, gaps: Collection[str]
) -> Any:
    """A `pyarrow.Table` of the columns in `types`, each named by its position.

    `gaps` are the cells that stand for null, in a column that is not text.
    """
    syntax, named = layout.syntax, {str(at): kind for at, kind in types.items()}
    if not syntax.suits_arrow(data):
        return None
    reading = pcsv.ReadOptions(
        column_names=list(map(str, range(len(layout.names)))),
        use_threads=False,  # callers run a chunk on each thread
        block_size=2**30,
    )
    parsing = pcsv.ParseOptions(
        delimiter=syntax.delimiter,
        quote_char=syntax.quote or False,
        escape_char=syntax.escape or False,
        newlines_in_values=True,
    )
    converting = pcsv.ConvertOptions(
        column_types=named,
        include_columns=list(named),
        null_values=sorted(gaps),
        decimal_point=decimal,
    )
    try:
        return pcsv.read_csv(pa.BufferReader(data), reading, parsing, converting)
    except pa.ArrowInvalid:
        return None
