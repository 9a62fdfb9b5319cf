"""Data in memory as a Table: a DataFrame, a Series, an Arrow table, strings or dicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np

from sparsewire.batch.ids import as_ids
from sparsewire.batch.names import listed, with_spaces
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Array, Rows, is_frame
from sparsewire.batch.series import cells_to_arrow, noted_field, null_name, series_to_arrow
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS, Table, with_gaps
from sparsewire.errors import DataError

TEXT = "text"  # the name of a column that came without one


def is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow")


def as_indexable(data: Any) -> Any:
    """Polars' data as Arrow, and a generator or a view of strings, dicts or paths as a list."""
    if type(data).__module__.startswith("polars") and hasattr(data, "to_arrow"):
        return data.to_arrow()
    if isinstance(data, Iterator | ValuesView):
        items = iter(data)
        first = list(islice(items, 1))
        if all(isinstance(item, str | Mapping | PathLike) for item in first):
            return [*first, *items]
    return data


def is_tabular(data: Any, signature: Signature | None) -> bool:
    """Whether data in memory is for `as_table`, not a matrix. `signature` is None if unknown."""
    wants_table = signature is not None and signature.kind != "matrix"
    if is_frame(data):
        dtypes = list(data.dtypes)
        if all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return False  # sparse stays sparse
        has_text = any(dtype.kind not in "biuf" for dtype in dtypes)
        return wants_table or (signature is None and has_text)
    if is_arrow(data):
        return True
    if isinstance(data, list | tuple):
        first = data[0] if data else 0
        if isinstance(first, list | tuple | np.ndarray):
            return any(isinstance(cell, str) for row in data for cell in row)
        return any(isinstance(item, str | bytes | Mapping) for item in data)
    if isinstance(data, Rows) or not hasattr(data, "__array__") or not hasattr(data, "dtype"):
        return False
    if data.ndim == 1:
        return wants_table or data.dtype.kind not in "biuf"
    return data.ndim == 2 and data.dtype.kind in "OSU" and (wants_table or signature is None)


def as_table(
    data: Any, signature: Signature | None, reading: Reading | None = None, *, ids: Any = None
) -> Table:
    """The columns that the model uses, and those to which `reading` gives a part."""
    reading = reading or Reading()
    if isinstance(data, list | tuple) and not data:  # nothing shows what its columns are
        raise DataError("there are no rows to score.")
    columns = _open_columns(data, signature)
    sides = [name for name in (reading.id_column, reading.label_column) if name is not None]
    chosen = [reading.text_column] if reading.text_column is not None else reading.columns
    for name in (*sides, *(chosen or ())):
        if name not in columns.names:
            raise DataError(f"the {type(data).__name__} has no column {name!r}.")
    if reading.text_column is not None and (signature is None or signature.kind != "table"):
        features = _one_column(columns.values(reading.text_column), reading.text_column)
    elif columns.whole and not chosen:
        features = columns.whole(sides)
    else:
        names = chosen or [name for name in columns.names if name not in sides]
        if (
            signature is not None
            and signature.kind == "matrix"
            and not (chosen or signature.columns)
        ):
            names = [name for name in names if name not in (reading.keep or ())]
        refuse_repeats(
            names if signature is None else set(signature.columns or names), columns.names
        )
        if signature is not None and signature.kind == "text" and len(names) > 1:
            if not signature.any_cell:
                names = [name for name in names if _is_text(columns.values(name))] or names
            if len(names) > 1:
                names = [name for name in names if name not in (reading.keep or ())] or names
        features = _join_columns(
            [columns.convert(name) for name in choose_columns(signature, names)]
        )
    if reading.id_column is not None:
        ids = _as_cells(columns.values(reading.id_column))
    labels = None if reading.label_column is None else columns.values(reading.label_column)
    return Table(
        features,
        None if ids is None else as_ids(ids, len(data)),
        None if labels is None else as_labels(labels),
        kept_columns(data, reading.keep),
    )


def kept_columns(data: Any, keep: Sequence[str] | None) -> Any:
    """Those columns of a DataFrame, an Arrow table or a list of dicts, with their types."""
    if not keep:
        return None
    import pyarrow as pa

    columns, kept = _open_columns(data, None), {}
    refuse_repeats(keep, columns.names)
    for name in keep:
        if name not in columns.names:
            raise DataError(f"the {type(data).__name__} has no column {name!r}.")
        values = columns.values(name)
        try:
            kept[name] = values if is_arrow(values) else pa.array(values, from_pandas=True)
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            raise DataError(
                f"column {name!r} cannot be kept, as its cells have no one type. "
                "Convert it first, as with astype(str)."
            ) from None
    return pa.table(kept)


def choose_columns(signature: Signature | None, names: Sequence[str]) -> list[str]:
    """Which of the input's columns the model gets, in its order."""
    if signature is not None and signature.kind == "text" and len(names) != 1:
        raise DataError(
            "the model takes one column of text. Say which with text_column= (--text-column). "
            f"The columns are {listed(names)}."
        )
    if not names:
        raise DataError("no column is left for the model.")
    if signature is None or signature.columns is None:
        return list(names)
    present = set(names)
    if signature.kind == "dicts":
        keys = set(signature.columns)
        return [name for name in names if name.partition("=")[0] in keys] or list(names)
    wanted = (
        with_spaces(signature.columns, names) if signature.underscores else list(signature.columns)
    )
    found = [name for name in wanted if name in present]
    if list(names) == [str(place) for place in range(len(wanted))]:
        return found if found == wanted else list(names)  # pandas' numbers for unnamed columns
    if list(names) == [TEXT] and len(wanted) == 1:
        return [TEXT]
    if not (signature.optional and found):
        require_columns(wanted, present)
    return found


def require_columns(wanted: Sequence[str], present: Container[str]) -> None:
    if missing := [name for name in wanted if name not in present]:
        raise DataError(
            f"the model needs columns that the input lacks: {listed(missing)}. "
            "Add them, or rename the input's columns to the names that the model was fitted with."
        )


def refuse_repeats(wanted: Container[str], names: Sequence[str]) -> None:
    counts = Counter(names)
    if repeated := [name for name in counts if counts[name] > 1 and name in wanted]:
        raise DataError(
            f"the input has several columns named {listed(repeated)}. Keep one of each."
        )


@dataclass
class _Columns:
    """Each kind of data, seen as columns by name."""

    names: list[str]
    values: Callable[[str], Any]  # a Series, an Arrow array or a list
    convert: Callable[[str], tuple[Any, Any]]  # to an Arrow field and array
    # For data that the model takes as it is, less the columns that are named.
    whole: Callable[[Sequence[str]], Any] | None = None


def _open_columns(data: Any, signature: Signature | None) -> _Columns:
    if is_frame(data):
        return _frame_columns(data)
    if is_arrow(data) and hasattr(data, "schema"):
        return _Columns(data.schema.names, data.column, lambda name: _arrow_column(data, name))
    if getattr(data, "ndim", 1) == 2 or _is_list_of_rows(data, signature):
        return _array_columns(data)
    if isinstance(data, list | tuple) and all(isinstance(item, Mapping) for item in data):
        return _dict_columns(data, signature)
    name = getattr(data, "name", None)
    if not isinstance(name, str) or (
        signature and signature.columns and name not in signature.columns
    ):
        name = TEXT
    return _Columns([name], lambda _: data, lambda _: _convert_column(data, name))


def _is_list_of_rows(data: Any, signature: Signature | None) -> bool:
    """As opposed to a list of documents, each a list of its words."""
    rows = isinstance(data, list | tuple) and isinstance(data[0], list | tuple | np.ndarray)
    return rows and signature is not None and _knows_columns(signature)


def _knows_columns(signature: Signature) -> bool:
    return bool(signature.by_position or signature.columns)


def _frame_columns(frame: Any) -> _Columns:
    places = {str(label): place for place, label in enumerate(frame.columns)}

    def convert(name: str) -> tuple[Any, Any]:
        column, note = series_to_arrow(frame.iloc[:, places[name]], name)
        if isinstance(label := frame.columns[places[name]], int | np.integer):
            note["label"] = int(label)
        return noted_field(name, column, note | {"form": "frame"} | _note_index(frame)), column

    return _Columns(
        list(map(str, frame.columns)), lambda name: frame.iloc[:, places[name]], convert
    )


def _note_index(data: Any) -> dict[str, bool]:
    """The index stays behind, which may matter if it is more than row numbers."""
    index = data.index
    return {} if index.names == [None] and index.dtype.kind in "iu" else {"index": True}


def _arrow_column(table: Any, name: str) -> tuple[Any, Any]:
    column, field = table.column(name), table.schema.field(name)
    return with_gaps(field) if column.null_count else field, column


def _array_columns(rows: Any) -> _Columns:
    if not isinstance(rows, np.ndarray) and len(set(map(len, rows))) > 1:
        raise DataError("the rows differ in length. Give each the same columns.")
    array = np.asarray(rows, object)

    def convert(name: str) -> tuple[Any, Any]:
        column, note = cells_to_arrow(array[:, int(name)].tolist(), name)
        return noted_field(name, column, note | {"form": "array"}), column

    return _Columns(list(map(str, range(array.shape[1]))), lambda at: array[:, int(at)], convert)


def _dict_columns(rows: Sequence[Mapping[Any, Any]], signature: Signature | None) -> _Columns:
    names = [name for name in {key: 0 for row in rows for key in row} if isinstance(name, str)]

    def values(name: str) -> list[Any]:
        return [row.get(name) for row in rows]

    def convert(name: str) -> tuple[Any, Any]:
        if signature is not None and signature.kind == "text":
            return _convert_column(values(name), name)
        import pandas as pd

        column, note = series_to_arrow(pd.Series([row.get(name, np.nan) for row in rows]), name)
        return noted_field(name, column, note), column

    def whole(sides: Sequence[str]) -> Any:
        dicts = [{key: value for key, value in row.items() if key not in sides} for row in rows]
        return _one_column(dicts, OBJECTS)

    return _Columns(
        names, values, convert, whole if signature is None or takes_dicts(signature) else None
    )


def takes_dicts(signature: Signature) -> bool:
    """Whether dicts go to the model as they are, and not as columns."""
    unknown = signature.kind == "table" and not _knows_columns(signature)
    return signature.kind == "dicts" or signature.any_cell or unknown


def _convert_column(values: Any, name: str) -> tuple[Any, Any]:
    """One column that is the model's whole input."""
    if is_arrow(values):
        import pyarrow as pa

        return pa.field(name, values.type), values
    if hasattr(values, "iloc"):
        column, note = series_to_arrow(values, name)
        return noted_field(name, column, note | {"form": "series"} | _note_index(values)), column
    column, note = cells_to_arrow(_as_cells(values), name)
    form = "list" if isinstance(values, list | tuple) else "vector"
    return noted_field(name, column, note | {"form": form}), column


def _one_column(values: Any, name: str) -> Any:
    return _join_columns([_convert_column(values, name)])


def _join_columns(columns: Sequence[tuple[Any, Any]]) -> Any:
    import pyarrow as pa

    fields, arrays = zip(*columns, strict=True)
    return pa.table(list(arrays), schema=pa.schema(fields))


def _as_cells(values: Any) -> list[Any]:
    if is_arrow(values):
        return list(values.to_pylist())
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _is_text(values: Any) -> bool:
    """Its first cells tell, unless they are all null."""
    cells = _as_cells(values[:1000])
    if all(map(null_name, cells)):
        cells = _as_cells(values)
    return any(isinstance(cell, str) for cell in cells)


def as_labels(values: Any) -> Array | None:
    """Masked where there is none. A job only compares its answers with them."""
    cells = _as_cells(values)
    absent = [null_name(cell) is not None for cell in cells]
    known = next((cell for cell, gap in zip(cells, absent, strict=True) if not gap), None)
    if not isinstance(known, str | int | float):
        return None
    filled = [known if gap else cell for cell, gap in zip(cells, absent, strict=True)]
    labels = np.array(filled, object if isinstance(known, str) else None)
    return np.ma.array(labels, mask=absent) if any(absent) else labels
