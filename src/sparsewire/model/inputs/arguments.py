"""A Table's features as a model's argument, in some form: a DataFrame, a Series, a list, an array.

Columns from memory come back as the user had them. Those of files are as pandas reads them,
except where pandas would let one row's null change the other rows' types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from sparsewire.core.rows import Array
from sparsewire.core.series import (
    arrow_to_cells,
    arrow_to_series,
    note_of,
    object_series,
)
from sparsewire.core.table import OBJECTS, has_gaps
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_text, pa, pc
from sparsewire.formats.json.tensors import parse_json
from sparsewire.model.inputs.category_types import parse_as_known
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.usage import Usage

_NULLABLE = ("Int", "UInt", "Float", "boolean")  # pandas' dtypes with pd.NA


def forms_for(usage: Usage, features: Any, *, reads_arrow: bool = False) -> list[str]:
    """The forms that the model may want these features in, the likeliest first."""
    takes, names = usage.takes, features.column_names
    given = note_of(features.field(0)).get("form")
    if names == [OBJECTS] or (takes.kind == "dicts" and given in ("list", "series", "vector")):
        forms = ["list", "series", "records"]
    elif takes.kind == "dicts":
        forms = ["dicts"]
    elif takes.kind == "text":
        plain = is_text(features.field(0).type) and not note_of(features.field(0)).get("packed")
        forms = ["arrow"] if reads_arrow and plain else ["list", "series", "vector"]
    elif takes.columns:
        forms = ["frame"]
    elif takes.kind == "matrix":
        forms = ["array", "frame"]
    else:
        unnamed = names == list(map(str, range(len(names))))
        forms = ["array", "frame"] if unnamed and usage.opaque else ["frame", "array"]
        if not takes.by_position:
            forms += ["list", "series", "vector", "dicts"] if len(names) == 1 else ["dicts"]
    if not usage.opaque:
        return forms[:1]
    return sorted(forms, key=lambda form: form != given)


def build_argument(form: str, usage: Usage, features: Any) -> Any:
    try:
        return _BUILDERS[form](usage, features)
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, OverflowError, pa.ArrowException) as error:
        raise DataError(
            f"the columns cannot be given to the model in the dtypes noted for them "
            f"({type(error).__name__}). Write the data again."
        ) from None


def columns_of(usage: Usage, features: Any) -> list[Column]:
    """What the model tells of each of these features."""
    by_place = usage.takes.by_position or usage.takes.kind == "text"
    keys = map(str, range(features.num_columns)) if by_place else features.column_names
    return [usage.columns.get(key) or Column() for key in keys]


def find_nulls(column: Any) -> Array:
    """Which cells are null or NaN."""
    return np.asarray(pc.is_null(column, nan_is_null=True))


def split_by_nulls(usage: Usage, features: Any) -> list[Array]:
    """The rows in groups to score apart, or none if they can go together.

    A null turns a column of integers into floats, and one of bools into objects. Where the model
    could notice, and no such null was foreseen, only the rows that hold one get that dtype.
    """
    nulls = [
        find_nulls(column)
        for field, column, told in _iter_columns(usage, features)
        if column.null_count
        and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type))
        and not (note_of(field) or _nullable_dtype(features, field))
        and _foreseen_dtype(field, told) is None
        and told.type != "number"
        and told.categories is None
    ]
    if not (nulls and usage.opaque):
        return []
    groups = np.unique(np.column_stack(nulls), axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if groups.any() else []


def _iter_columns(usage: Usage, features: Any) -> Iterator[tuple[Any, Any, Column]]:
    return zip(features.schema, features.columns, columns_of(usage, features), strict=True)


def _nullable_dtype(features: Any, field: Any) -> Any:
    """The dtype with pd.NA that pandas noted in a Parquet file, as its reader would restore it."""
    import pandas as pd

    with suppress(ValueError, LookupError, TypeError):
        for noted in features.schema.pandas_metadata["columns"]:
            name = noted["numpy_type"]
            if noted["name"] == field.name and (name == "string" or name.startswith(_NULLABLE)):
                return pd.api.types.pandas_dtype(name)
    return None


def _foreseen_dtype(field: Any, told: Column) -> Any:
    """The dtype of a file's integers or bools in every batch, if it is not their own."""
    if pa.types.is_boolean(field.type):
        return object if has_gaps(field) or told.type == "bool" == told.spelled else None
    if told.type == "integer":
        return object
    spelled_as_float = told.spelled == "float" or (has_gaps(field) and told.spelled != "integer")
    return np.float64 if spelled_as_float else None


def _convert_to_series(features: Any, field: Any, column: Any, told: Column) -> Any:
    import pandas as pd

    note, kind = note_of(field), field.type
    wants_text = bool(told.types & {"text", "category"})
    if wants_text and not is_text(kind) and find_nulls(column).all():
        column, kind, note = pa.chunked_array([pa.nulls(len(column), pa.string())]), pa.string(), {}
    if note:
        return arrow_to_series(column, note)
    if parsed := parse_as_known(field, column, told.known):
        return pd.Series(parsed)
    has_nulls, cells = column.null_count > 0, {"null": told.null}
    if not pa.types.is_dictionary(kind) and (dtype := _nullable_dtype(features, field)) is not None:
        return pd.Series(pd.array(column.to_pylist(), dtype))
    if pa.types.is_null(kind):  # how pandas stores a column of objects that are all missing
        return object_series(arrow_to_cells(column, cells))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        dtype = _foreseen_dtype(field, told)
        # Objects that are all there would only be slower, and spell the same.
        if dtype is object and not has_nulls and told.type in ("integer", "bool"):
            dtype = None
        if dtype is object or (has_nulls and pa.types.is_boolean(kind)):
            return object_series(arrow_to_cells(column, cells))
        return column.to_pandas() if dtype is None else column.to_pandas().astype(dtype)
    series = column.to_pandas()
    if told.float32 and pa.types.is_floating(kind):
        return series.astype(np.float32)
    other_null = told.null != "nan" or (has_nulls and series.dtype == object)
    if other_null and is_text(kind) and not pa.types.is_dictionary(kind):
        return object_series(arrow_to_cells(column, cells))
    return series


def _with_categories(series: Any, categories: Sequence[Any]) -> Any:
    """As boosters want it. One that they have not seen is missing, as LightGBM itself has it."""
    import pandas as pd

    known = pd.Index(categories)
    return pd.Series(pd.Categorical.from_codes(known.get_indexer(series.astype(object)), known))


def _find_categories(usage: Usage, features: Any) -> dict[int, Sequence[Any]]:
    """The booster's categories, by the place of their column."""
    told = {
        place: column.categories
        for place, column in enumerate(columns_of(usage, features))
        if column.categories is not None
    }
    own = [
        place
        for place, field in enumerate(features.schema)
        if is_text(field.type)
        or pa.types.is_dictionary(field.type)
        or note_of(field).get("dtype") == "category"
    ]
    lists = usage.ordered_categories
    return dict(zip(own, lists, strict=True)) if lists and len(own) == len(lists) else told


def _build_frame(usage: Usage, features: Any) -> Any:
    import pandas as pd

    columns = [_convert_to_series(features, *each) for each in _iter_columns(usage, features)]
    for place, told in enumerate(columns_of(usage, features)):
        if told.objects and told.type != "category" and columns[place].dtype.kind in "biuf":
            columns[place] = columns[place].astype(object)
    for place, categories in _find_categories(usage, features).items():
        if len(categories):
            columns[place] = _with_categories(columns[place], categories)
        elif columns[place].dtype != "category":
            raise DataError(
                f"the model takes column {features.column_names[place]!r} as a pandas category, "
                "and does not tell its categories. Give a DataFrame, or Parquet that pandas wrote, "
                "in which the column has the dtype that it had in training."
            )
    frame = pd.DataFrame(dict(enumerate(columns)))
    labels = [note_of(field).get("label", field.name) for field in features.schema]
    if usage.takes.columns:
        frame.columns = features.column_names
    elif not usage.takes.by_position or (usage.opaque and note_of(features.field(0))):
        frame.columns = labels
    return frame


def _convert_to_cells(field: Any, column: Any, told: Column) -> list[Any]:
    """Python objects. It needs no pandas, which the image of a text or dict model may lack."""
    note = note_of(field)
    if field.name == OBJECTS and not note:
        return [None if text is None else parse_json(text.encode()) for text in column.to_pylist()]
    if note:
        return arrow_to_cells(column, note)
    if pa.types.is_integer(field.type) and _foreseen_dtype(field, told) is np.float64:
        column = column.cast(pa.float64(), safe=False)
    return parse_as_known(field, column, told.known) or arrow_to_cells(column, {"null": told.null})


def _build_list(usage: Usage, features: Any) -> list[Any]:
    return _convert_to_cells(*next(_iter_columns(usage, features)))


def _build_series(usage: Usage, features: Any) -> Any:
    field, column, told = next(_iter_columns(usage, features))
    if field.name == OBJECTS:
        return object_series(_build_list(usage, features))
    return _convert_to_series(features, field, column, told).rename(field.name)


def _build_vector(usage: Usage, features: Any) -> Array:
    cells = _build_list(usage, features)
    return np.fromiter(cells, object, len(cells))


def _build_array(usage: Usage, features: Any) -> Any:
    columns = [_convert_to_cells(*each) for each in _iter_columns(usage, features)]
    array = np.column_stack([np.fromiter(cells, object, len(cells)) for cells in columns])
    kinds = set(map(type, array.flat))
    spells = any(told.spelled in ("integer", "bool") for told in columns_of(usage, features))
    is_numeric = kinds <= {bool, int, float} and not (spells and len(kinds) > 1)
    return np.array(array.tolist()) if is_numeric else array


def _build_dicts(usage: Usage, features: Any) -> list[dict[str, Any]]:
    """A null is NaN, as in a DataFrame's records. DictVectorizer passes over it among strings."""
    columns = [_convert_to_cells(*each) for each in _iter_columns(usage, features)]
    names = features.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


_BUILDERS: dict[str, Callable[[Usage, Any], Any]] = {
    "arrow": lambda _, features: features.column(0),
    "list": _build_list,
    "series": _build_series,
    "vector": _build_vector,
    "frame": _build_frame,
    "array": _build_array,
    "dicts": _build_dicts,
    "records": lambda usage, features: import_module("pandas").DataFrame(
        _build_list(usage, features)
    ),
}
