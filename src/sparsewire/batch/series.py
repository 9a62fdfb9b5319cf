"""One column, from pandas to Arrow and back, exactly.

Arrow and Parquet have one null and lose unused categories, and models tell None from NaN. So a
note in the field's metadata keeps the rest. Cells that Arrow has no type for travel as JSON,
never as a pickle: a server reads these notes from whatever Parquet it is sent.
"""

from __future__ import annotations

import base64
import datetime
import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from importlib import import_module
from typing import Any

import numpy as np

from sparsewire.common.documents import load_json
from sparsewire.errors import DataError

_NOTE = b"sparsewire.pandas"


def note_of(field: Any) -> dict[str, Any]:
    """What was noted of a column in memory. One from a user's file has no note."""
    noted = (field.metadata or {}).get(_NOTE)
    try:
        return {} if noted is None else load_json(noted, dict[str, Any])
    except ValueError:
        raise DataError(f"what is noted of column {field.name!r} is damaged.") from None


def noted_field(name: str, column: Any, note: dict[str, Any]) -> Any:
    import pyarrow as pa

    # Stored jobs recognise their input by a digest of these bytes, spaces included.
    return pa.field(name, column.type, metadata={_NOTE: json.dumps(note)})


def _parse_null(name: str) -> Any:
    """None, NaN, pd.NA or pd.NaT, from what `str` makes of it."""
    if name in ("None", "nan"):
        return None if name == "None" else np.nan
    return getattr(import_module("pandas"), name.strip("<>"))


def null_name(cell: Any) -> str | None:
    """What `str` makes of a null, or None if the cell is not one."""
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return str(cell)
    return "nan" if isinstance(cell, float | np.floating) and cell != cell else None


def series_to_arrow(series: Any, name: str) -> tuple[Any, dict[str, Any]]:
    """A Series or an Index as an Arrow array, and the note that brings it back."""
    import pandas as pd
    import pyarrow as pa

    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _categorical_to_arrow(series.array, name)
    if isinstance(dtype, pd.SparseDtype):
        column, note = series_to_arrow(pd.Series(series).sparse.to_dense(), name)
        return column, note | {"fill": _tag_cell(dtype.fill_value, name)}
    if isinstance(dtype, np.dtype) and dtype.kind in "OSU":
        return cells_to_arrow(series.tolist(), name)
    try:
        column = pa.array(series.to_numpy() if isinstance(dtype, np.dtype) else series.array)
    except pa.ArrowException:
        raise DataError(f"column {name!r} holds {dtype}, which Arrow has no type for.") from None
    if isinstance(column.type, pa.ExtensionType):  # periods and intervals
        column = column.storage
    note = {"dtype": "arrow" if isinstance(dtype, pd.ArrowDtype) else str(dtype)}
    return column, note | ({"storage": dtype.storage} if note["dtype"] == "string" else {})


def _categorical_to_arrow(values: Any, name: str) -> tuple[Any, dict[str, Any]]:
    """Text and numbers as themselves, and other categories, such as intervals, as their text."""
    import pyarrow as pa

    categories, inner = series_to_arrow(values.categories, name)
    categories = pa.chunked_array(categories if hasattr(categories, "chunks") else [categories])
    labels = categories.combine_chunks()
    if values.categories.inferred_type not in ("string", "integer", "floating", "boolean"):
        labels = pa.array(map(repr, values.categories), pa.string())
    schema = pa.schema([noted_field("", categories, inner), ("label", labels.type)])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(pa.table([categories, labels], schema=schema))
    note = {"dtype": "category", "ordered": bool(values.ordered)}
    note["categories"] = base64.b64encode(sink.getvalue()).decode()
    return labels.take(pa.array(values.codes, mask=values.codes < 0)), note


def cells_to_arrow(cells: Sequence[Any], name: str) -> tuple[Any, dict[str, Any]]:
    """Python objects as strings, if that is all they are but for one kind of null. Else as JSON."""
    import pyarrow as pa

    nulls = {null_name(cell) for cell in cells if not isinstance(cell, str)}
    if len(nulls) <= 1 and None not in nulls:
        texts = [cell if isinstance(cell, str) else None for cell in cells] if nulls else cells
        try:
            column = pa.array(texts, pa.large_string())
        except UnicodeEncodeError:  # a lone surrogate
            pass
        else:
            return column, {"dtype": "object", "null": min(map(str, nulls), default="nan")}
    packed = [json.dumps(_tag_cell(cell, name)) for cell in cells]
    return pa.array(packed, pa.large_string()), {"dtype": "object", "packed": True}


def arrow_to_cells(column: Any, note: dict[str, Any]) -> list[Any]:
    """The objects that `cells_to_arrow` was given."""
    cells: list[Any] = column.to_pylist()
    if note.get("packed"):
        decode = json.JSONDecoder(object_hook=_untag_cell).decode
        return [None if cell is None else decode(cell) for cell in cells]
    null = _parse_null(note.get("null", "nan"))
    return [null if cell is None else cell for cell in cells] if column.null_count else cells


def object_series(cells: Sequence[Any]) -> Any:
    import pandas as pd

    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object, copy=False)


def arrow_to_series(column: Any, note: dict[str, Any]) -> Any:
    """The Series that `series_to_arrow` was given, or these rows of it."""
    import pandas as pd

    name = note["dtype"]
    if "fill" in note:
        dense = arrow_to_series(column, {"dtype": name})
        return dense.astype(pd.SparseDtype(dense.dtype, note["fill"]))
    if name == "category":
        return pd.Series(_arrow_to_categorical(column, note))
    if name == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    dtype = (
        pd.StringDtype(note["storage"]) if "storage" in note else pd.api.types.pandas_dtype(name)
    )
    if isinstance(dtype, np.dtype) and dtype.kind in "OU":  # before pandas 3, "str" means objects
        return object_series(arrow_to_cells(column, note))
    if hasattr(dtype, "__from_arrow__") and dtype.kind != "M":
        return pd.Series(dtype.__from_arrow__(column))
    return column.to_pandas().astype(dtype)


def _arrow_to_categorical(column: Any, note: dict[str, Any]) -> Any:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    stored = pa.ipc.open_stream(base64.b64decode(note["categories"])).read_all()
    categories = arrow_to_series(stored.column(0), note_of(stored.field(0)))
    labels = stored["label"].combine_chunks()
    codes = pc.index_in(column.cast(labels.type), labels).fill_null(-1).to_numpy()
    index = pd.Index(categories.array, dtype=categories.dtype, tupleize_cols=False)
    return pd.Categorical.from_codes(codes, index, note["ordered"])


# What JSON lacks, by the name of its type: to a value that JSON has, and back.
_TAGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "dict": (lambda cell: list(map(list, cell.items())), dict),
    "tuple": (list, tuple),
    "set": (list, set),
    "frozenset": (list, frozenset),
    "ndarray": (lambda cell: [cell.tolist(), cell.dtype.str], lambda pair: np.array(*pair)),
    "bytes": (bytes.hex, bytes.fromhex),
    "Decimal": (str, Decimal),
    "date": (str, datetime.date.fromisoformat),
    "time": (str, datetime.time.fromisoformat),
    "datetime": (str, datetime.datetime.fromisoformat),
    "Timestamp": (str, lambda text: import_module("pandas").Timestamp(text)),
    "NAType": (str, _parse_null),
    "NaTType": (str, _parse_null),
}


def _tag_cell(cell: Any, name: str) -> Any:
    """The cell as JSON can hold it, with {"$": [type, value]} for each part that it lacks."""
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, np.generic) and cell.dtype.kind in "biuf":
        return cell.item()
    if isinstance(cell, list):
        return [_tag_cell(item, name) for item in cell]
    if isinstance(cell, dict) and "$" not in cell and all(isinstance(key, str) for key in cell):
        return {key: _tag_cell(value, name) for key, value in cell.items()}
    tag = next((kind.__name__ for kind in type(cell).mro() if kind.__name__ in _TAGS), None)
    if tag is None:
        raise DataError(
            f"column {name!r} holds a {type(cell).__name__}, which cannot be sent to a server. "
            "Turn it into text, numbers, dates, lists or dicts first."
        )
    return {"$": [tag, _tag_cell(_TAGS[tag][0](cell), name)]}


def _untag_cell(item: dict[str, Any]) -> Any:
    return _TAGS[item["$"][0]][1](item["$"][1]) if "$" in item else item
