"""A Table's features as a model's argument, in some form: a DataFrame, a Series, a list, an array.

Columns from memory come back as the user had them. Those of files are as pandas reads them,
except where pandas would let one row's null change the other rows' types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from sparsewire.batch.rows import Array
from sparsewire.batch.series import arrow_to_cells, arrow_to_series, note_of, object_series
from sparsewire.batch.table import OBJECTS, has_gaps
from sparsewire.errors import DataError
from sparsewire.formats.arrow import is_text, pa, pc
from sparsewire.formats.json.tensors import parse_json
from sparsewire.model.inputs.category_types import parse_as_known
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.lazy_frame import LazyFrame, Strings
from sparsewire.model.inputs.usage import Usage

_NULLABLE = ("Int", "UInt", "Float", "boolean")  # pandas' dtypes with pd.NA


def forms_for(usage: Usage, features: Any, *, reads_arrow: bool = False) -> list[str]:
    """The forms that the model may want these features in, the likeliest first."""
    signature, names = usage.signature, features.column_names
    given = note_of(features.field(0)).get("form")
    if names == [OBJECTS] or (signature.kind == "dicts" and given in ("list", "series", "vector")):
        forms = ["list", "series", "records"]
    elif signature.kind == "dicts":
        forms = ["dicts"]
    elif signature.kind == "text":
        plain = is_text(features.field(0).type) and not note_of(features.field(0)).get("packed")
        forms = ["arrow"] if reads_arrow and plain else ["list", "series", "vector"]
    elif signature.columns:
        forms = ["frame"]
    elif signature.kind == "matrix":
        forms = ["array", "frame"]
    else:
        unnamed = names == list(map(str, range(len(names))))
        forms = ["array", "frame"] if unnamed and usage.opaque else ["frame", "array"]
        if not signature.by_position:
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
    by_place = usage.signature.by_position or usage.signature.kind == "text"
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
    if not usage.opaque:
        return []
    nullable = _read_nullable_dtypes(features)
    nulls = [
        find_nulls(column)
        for field, column, told in _iter_columns(usage, features)
        if column.null_count
        and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type))
        and not (note_of(field) or field.name in nullable)
        and _foreseen_dtype(field, told) is None
        and told.type != "number"
        and told.categories is None
    ]
    if not nulls:
        return []
    groups = np.unique(np.column_stack(nulls), axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if groups.any() else []


def _iter_columns(usage: Usage, features: Any) -> Iterator[tuple[Any, Any, Column]]:
    return zip(features.schema, features.columns, columns_of(usage, features), strict=True)


def _read_nullable_dtypes(features: Any) -> dict[str, Any]:
    """The dtypes with pd.NA that pandas noted in a Parquet file, and would restore, by column."""
    import pandas as pd

    found = {}
    with suppress(ValueError, LookupError, TypeError):
        for noted in features.schema.pandas_metadata["columns"]:
            name = noted["numpy_type"]
            if name == "string" or name.startswith(_NULLABLE):
                found[noted["name"]] = pd.api.types.pandas_dtype(name)
    return found


def _foreseen_dtype(field: Any, told: Column) -> Any:
    """The dtype of a file's integers or bools in every batch, if it is not their own."""
    if pa.types.is_boolean(field.type):
        return object if has_gaps(field) or told.type == "bool" == told.spelled else None
    if told.type == "integer":
        return object
    spelled_as_float = told.spelled == "float" or (has_gaps(field) and told.spelled != "integer")
    return np.float64 if spelled_as_float else None


def _convert_to_series(nullable: dict[str, Any], field: Any, column: Any, told: Column) -> Any:
    import pandas as pd

    note, kind = note_of(field), field.type
    wants_text = bool(told.types & {"text", "category"})
    if wants_text and not is_text(kind) and find_nulls(column).all():
        column, kind, note = pa.chunked_array([pa.nulls(len(column), pa.string())]), pa.string(), {}
    if note:
        return arrow_to_series(column, note)
    if parsed := parse_as_known(field, column, told.known):
        return pd.Series(parsed)
    # A CSV's blank column is read as floats, which an encoder of text behind a step would refuse.
    may_be_text = any(isinstance(example, str) for example in told.examples[:1])
    if may_be_text and pa.types.is_floating(kind) and column.null_count == len(column):
        return object_series(arrow_to_cells(column, {"null": told.null}))
    has_nulls, cells = column.null_count > 0, {"null": told.null}
    if not pa.types.is_dictionary(kind) and field.name in nullable:
        return pd.Series(pd.array(column.to_pylist(), nullable[field.name]))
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
    if not (lists := usage.ordered_categories):
        return told
    own = [
        place
        for place, field in enumerate(features.schema)
        if is_text(field.type)
        or pa.types.is_dictionary(field.type)
        or note_of(field).get("dtype") == "category"
    ]
    return dict(zip(own, lists, strict=True)) if len(own) == len(lists) else told


def _is_plain_number(field: Any, column: Any, told: Column) -> bool:
    """Whether pyarrow's own conversion is all that the column needs."""
    kind = field.type
    if (
        told.known
        or told.examples
        or told.categories is not None
        or told.type not in (None, "number")
    ):
        return False
    if note := note_of(field):
        is_numpy = note.get("dtype") in ("float64", "float32", "int64") and "fill" not in note
        return is_numpy and not column.null_count and kind == pa.type_for_alias(note["dtype"])
    is_whole = pa.types.is_integer(kind) and _foreseen_dtype(field, told) is None
    return bool(is_whole or pa.types.is_floating(kind))


def _build_frame(usage: Usage, features: Any) -> Any:
    import pandas as pd

    nullable, by_place = _read_nullable_dtypes(features), _find_categories(usage, features)
    columns, plain = {}, []  # a Series for each of thousands of columns would be slow
    for place, (field, column, told) in enumerate(_iter_columns(usage, features)):
        is_special = field.name in nullable or place in by_place
        if not is_special and _is_plain_number(field, column, told):
            plain.append(place)
            continue
        columns[place] = _convert_to_series(nullable, field, column, told)
        if told.objects and told.type != "category" and columns[place].dtype.kind in "biuf":
            columns[place] = columns[place].astype(object)
    for place, categories in by_place.items():
        if len(categories):
            columns[place] = _with_categories(columns[place], categories)
        elif columns[place].dtype != "category":
            raise DataError(
                f"the model takes column {features.column_names[place]!r} as a pandas category, "
                "and does not tell its categories. Give a DataFrame, or Parquet that pandas wrote, "
                "in which the column has the dtype that it had in training."
            )
    frame = pd.DataFrame(columns)
    if plain:
        numbers = features.select(plain).to_pandas(ignore_metadata=True, use_threads=False)
        numbers.columns = plain
        frame = pd.concat([numbers, frame], axis=1).sort_index(axis=1) if columns else numbers
    if usage.signature.columns:
        frame.columns = features.column_names
    elif usage.opaque or not usage.signature.by_position:
        frame.columns = [note_of(field).get("label", field.name) for field in features.schema]
    return frame


def _build_columns(usage: Usage, features: Any) -> LazyFrame:
    """For a native ColumnTransformer: the frame's columns, with no pandas for the plain ones."""
    nullable, by_place = _read_nullable_dtypes(features), _find_categories(usage, features)
    columns: dict[str, Any] = {}
    for place, (field, column, told) in enumerate(_iter_columns(usage, features)):
        if field.name in nullable or place in by_place:
            continue
        if _is_plain_number(field, column, told):
            columns[field.name] = np.asarray(column)
        elif _is_plain_text(field, told):
            columns[field.name] = Strings(column, np.nan)
    if others := [name for name in features.column_names if name not in columns]:
        columns |= _build_frame(usage, features.select(others)).items()
    return LazyFrame(
        columns, len(features), lambda rows: build_argument("frame", usage, features[:rows])
    )


def _is_plain_text(field: Any, told: Column) -> bool:
    """Whether its cells reach the model as they are, and its nulls as NaN."""
    is_string = field.type in (pa.string(), pa.large_string()) and not note_of(field)
    return is_string and told.null == "nan" and (not told.known or isinstance(told.known[0], str))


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
    field, column, told = next(_iter_columns(usage, features))
    cells = _convert_to_cells(field, column, told)
    if field.name == OBJECTS and not note_of(field):
        _unquote_numbers(cells, usage.signature.types)
    return cells


def _unquote_numbers(objects: list[Any], types: Mapping[str, str]) -> None:
    """BigQuery quotes integers. pandas parses them, and a DictVectorizer would drop them."""
    numeric = {key for key, kind in types.items() if kind == "number"}
    for row in objects if numeric else ():
        for key, value in row.items() if isinstance(row, dict) else ():
            if type(value) is str and key in numeric:
                with suppress(ValueError):
                    row[key] = float(value)


def _build_series(usage: Usage, features: Any) -> Any:
    field, column, told = next(_iter_columns(usage, features))
    if field.name == OBJECTS:
        return object_series(_build_list(usage, features))
    return _convert_to_series(_read_nullable_dtypes(features), field, column, told).rename(
        field.name
    )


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
    "columns": _build_columns,
    "array": _build_array,
    "dicts": _build_dicts,
    "records": lambda usage, features: import_module("pandas").DataFrame(
        _build_list(usage, features)
    ),
}
