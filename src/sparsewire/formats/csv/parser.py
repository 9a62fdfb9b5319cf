"""Tidy CSV records to Arrow columns, by pyarrow."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Mapping
from typing import Any

from sparsewire.formats.arrow import pa, pcsv
from sparsewire.formats.csv.layout import Layout
from sparsewire.formats.csv.rows import Tidy
from sparsewire.formats.csv.syntax import decode_cells


def parse_columns(
    rows: Tidy, layout: Layout, types: Mapping[int, Any], decimal: str, gaps: Iterable[str]
) -> dict[int, Any]:
    """The columns at these positions in these types, with null for `gaps`.

    If any cell does not fit, they all come as text. Text is not checked to be UTF-8.
    """
    if not (types and rows.n_rows):
        return {at: pa.chunked_array([], pa.string()) for at in types}
    if pa.int64() in types.values() and _has_hexadecimal(rows.data):  # pyarrow would parse it
        types = {at: pa.string() if kind == pa.int64() else kind for at, kind in types.items()}
    syntax, names = layout.syntax, list(map(str, range(len(layout.names))))
    # pyarrow drops a byte-order mark at the start, where ours is part of a cell.
    data = codecs.BOM_UTF8 + rows.data if rows.data.startswith(codecs.BOM_UTF8) else rows.data
    # Callers run a chunk on each thread.
    reading = pcsv.ReadOptions(column_names=names, use_threads=False, block_size=2**30)
    parsing = pcsv.ParseOptions(
        delimiter=syntax.delimiter,
        quote_char=syntax.quote or False,
        escape_char=syntax.escape or False,
        newlines_in_values=True,
        ignore_empty_lines=len(names) > 1,
    )
    converting = pcsv.ConvertOptions(
        check_utf8=False,
        column_types={str(at): kind for at, kind in types.items()},
        include_columns=list(map(str, types)),
        null_values=sorted(gaps),
        decimal_point=decimal,
        true_values=["True", "TRUE", "true"],  # by default 1 and 0 count too
        false_values=["False", "FALSE", "false"],
    )
    try:
        table = pcsv.read_csv(pa.BufferReader(data), reading, parsing, converting)
    except pa.ArrowInvalid:
        converting.column_types = dict.fromkeys(names, pa.string())
        table = pcsv.read_csv(pa.BufferReader(data), reading, parsing, converting)
    assert len(table) == rows.n_rows, "the scan and pyarrow must find the same rows"
    return dict(zip(types, table.columns, strict=True))


def _has_hexadecimal(data: bytes) -> bool:
    return any(letter in data and b"0" + letter in data for letter in (b"x", b"X"))


def list_cells(column: Any) -> list[str]:
    """An Arrow column of text as a list, even if it is not UTF-8."""
    try:
        cells: list[str] = column.to_pylist()
    except UnicodeDecodeError:
        cells = list(map(decode_cells, column.cast(pa.binary()).to_pylist()))
    return cells
