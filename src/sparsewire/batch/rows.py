"""Rows: a matrix with the ids and labels that travel beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from sparsewire.batch.casting import cast_exactly, refuse_rounding
from sparsewire.batch.csr import as_csr, canonical, csr_from_arrays, csr_from_dense
from sparsewire.batch.ids import as_ids, as_labels
from sparsewire.errors import DataError, UsageError

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a matrix, with what belongs to each of them.

    Attributes
    ----------
    X
        A SciPy `csr_array`, or a 2-D NumPy array where dense batches were asked for.
    ids
        int64, or `str` objects, one per row; or None.
    labels
        Numbers or `str` objects, one (or one row of them) per row; a `csr_array` of multi-label
        rows; or None.
    feature_names
        `str` objects, one per column; or None.
    layout
        "dense" if the rows were dense at their source. They are then written and scored as dense
        rows, because some models read an absent entry as missing rather than zero.
    kept
        A `pyarrow.Table` of the columns named in `keep`; or None.
    errors
        Why each bad row could not be read, by row number. Only jobs fill this in, because `read`
        and `decode` raise an error instead.
    """

    __module__ = "sparsewire"

    X: Any
    ids: Array | None = None
    labels: Array | None = None
    feature_names: Array | None = None
    layout: Literal["sparse", "dense"] = "sparse"
    kept: Any = None
    errors: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.X, np.ndarray):
            object.__setattr__(self, "layout", "dense")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"errors": {}, **state})  # earlier releases pickled no errors

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, which: int | slice | Array) -> Rows:
        """Some of the rows, or one as a matrix of one row. A plain slice shares their memory."""
        if isinstance(which, int | np.integer):
            row = range(len(self))[which]
            which = slice(row, row + 1)
        return replace(
            self,
            X=_take(self.X, which),
            ids=None if self.ids is None else self.ids[which],
            labels=None if self.labels is None else _take(self.labels, which),
            kept=take_arrow(self.kept, which),
            errors=take_errors(self.errors, len(self), which),
        )


def take_errors(errors: Mapping[int, str], count: int, which: slice | Array) -> dict[int, str]:
    """The errors of some of `count` rows, numbered by their places among those."""
    if not errors:
        return {}
    taken = range(count)[which] if isinstance(which, slice) else np.arange(count)[which].tolist()
    return {new: errors[old] for new, old in enumerate(taken) if old in errors}


def concat_errors(parts: Sequence[Any]) -> dict[int, str]:
    """The errors of consecutive batches, numbered from the start of the first."""
    errors: dict[int, str] = {}
    done = 0
    for part in parts:
        errors |= {done + row: cause for row, cause in part.errors.items()}
        done += len(part)
    return errors


def raise_first(errors: Mapping[int, str]) -> None:
    """For code that has no way to mark a bad row."""
    if errors:
        row = min(errors)
        raise DataError(errors[row], record=row)


def take_arrow(table: Any, which: slice | Array) -> Any:
    """Rows of a `pyarrow.Table`, which may be None."""
    if table is None:
        return None
    plain = isinstance(which, slice) and which.step in (None, 1)
    rows: Any = range(len(table))[which] if plain else np.arange(len(table))[which]
    if not table.num_columns:  # Arrow would lose count of the rows
        return null_rows(table, len(rows))
    return table.slice(rows.start, len(rows)) if plain else table.take(rows)


def concat_arrow(tables: Sequence[Any]) -> Any:
    if tables[0] is None:
        return None
    import pyarrow as pa

    if not tables[0].num_columns:
        return null_rows(tables[0], sum(map(len, tables)))
    return pa.concat_tables(tables)


def null_rows(table: Any, count: int) -> Any:
    """So many rows of nulls, with the columns of an Arrow table."""
    import pyarrow as pa

    if not table.num_columns:
        return pa.table({"": pa.nulls(count)}).select([])
    columns = [pa.nulls(count, kind) for kind in table.schema.types]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _take(X: Any, which: slice | Array) -> Any:
    if isinstance(X, np.ndarray) or not isinstance(which, slice) or which.step not in (None, 1):
        return X[which]
    start, stop, _ = which.indices(X.shape[0])
    indptr = X.indptr[start : max(start, stop) + 1]
    entries = slice(indptr[0], indptr[-1])
    return csr_from_arrays(X.data[entries], X.indices[entries], indptr - indptr[0], X.shape[1])


def with_csr(rows: Rows) -> Rows:
    """The rows as the public functions return them: X is CSR, whatever the layout."""
    return replace(rows, X=csr_from_dense(rows.X)) if isinstance(rows.X, np.ndarray) else rows


def as_given(rows: Rows) -> Any:
    """The matrix as the user had it: an array if the layout is dense, else CSR."""
    return rows.X.toarray() if rows.layout == "dense" and sp.issparse(rows.X) else rows.X


def is_frame(X: Any) -> bool:
    """Whether X is a pandas DataFrame, without importing pandas."""
    return hasattr(X, "iloc") and hasattr(X, "columns")


def is_matrix(X: Any) -> bool:
    """Whether `as_rows` takes X as one matrix, as opposed to a path or an iterable of them."""
    return isinstance(X, Rows | np.ndarray) or sp.issparse(X) or is_frame(X)


def as_rows(X: Any, ids: Any = None, labels: Any = None) -> Rows:
    """Check a caller's matrix, ids and labels. X becomes CSR (maybe unsorted) or a 2-D array."""
    names, layout, kept = None, None, None
    if isinstance(X, Rows):
        raise_first(X.errors)
        ids = X.ids if ids is None else ids
        labels = X.labels if labels is None else labels
        X, names, layout, kept = X.X, X.feature_names, X.layout, X.kept
    if is_frame(X):
        if all(isinstance(name, str) for name in X.columns):
            names = np.array(list(X.columns), dtype=object)
        X = _frame_matrix(X)
    X = as_csr(X) if sp.issparse(X) else _as_dense(X)
    if X.dtype.kind not in "biuf":
        raise DataError(f"the matrix holds {X.dtype} values. Give bools, integers or floats.")
    count = X.shape[0]
    return Rows(
        X,
        None if ids is None else as_ids(ids, count),
        None if labels is None else as_labels(labels, count),
        None if names is None else _as_names(names, X.shape[1]),
        layout or "sparse",
        kept,
    )


def _as_names(names: Any, width: int) -> Array:
    array = np.asarray(names, dtype=object)
    if array.shape != (width,) or not all(issubclass(kind, str) for kind in set(map(type, array))):
        raise DataError(f"feature_names must be text, one for each of the {width:,} columns.")
    return array


def _as_dense(X: Any) -> Array:
    if np.ma.is_masked(X):
        raise DataError("the matrix has masked entries. Fill them first, with X.filled(value).")
    try:
        array = np.asarray(X)
    except ValueError:
        raise DataError("the rows differ in length. Give a 2-D array or a SciPy matrix.") from None
    if array.ndim != 2:
        raise DataError(
            f"expected a 2-D matrix, but this {type(X).__name__} has shape {array.shape}. "
            "For a single row, use X.reshape(1, -1)."
        )
    return array


def _frame_matrix(frame: Any) -> Any:
    dtypes = list(frame.dtypes)
    # Sparse columns keep their NumPy type in `subtype`, and nullable ones in `numpy_dtype`.
    plain = [getattr(dtype, "subtype", getattr(dtype, "numpy_dtype", dtype)) for dtype in dtypes]
    unfit = [
        repr(name)
        for name, dtype in zip(frame.columns, plain, strict=True)
        if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf")
    ]
    if unfit:
        raise DataError(
            f"only numeric columns can be carried, and these are not: {', '.join(unfit[:10])}. "
            "Encode them as numbers first, or drop them."
        )
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    common = np.result_type(*set(plain)) if plain else np.dtype(np.float64)
    gaps = not all(isinstance(dtype, np.dtype) for dtype in dtypes) and frame.isna().any(axis=None)
    common = np.result_type(common, np.float32) if gaps else common
    for place, dtype in enumerate(plain):
        if common.kind == "f" and dtype.kind in "iu" and dtype.itemsize == 8:
            integers = frame.iloc[:, place].dropna().to_numpy(dtype=dtype)
            refuse_rounding(frame.columns[place], integers, common)
    return frame.to_numpy(dtype=common, na_value=np.nan) if gaps else frame.to_numpy(dtype=common)


def concat_rows(parts: Sequence[Rows]) -> Rows:
    """Join batches of one source, in order. They must agree on width, ids and labels."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    widths = sorted({part.X.shape[1] for part in parts})
    if len(widths) > 1:
        raise DataError(f"some rows have {widths[0]:,} columns and others {widths[-1]:,}.")
    dense = all(part.layout == "dense" for part in parts)
    if all(isinstance(part.X, np.ndarray) for part in parts):
        X = np.concatenate([part.X for part in parts])
    else:
        X = _stack([with_csr(part).X for part in parts])
    return Rows(
        X,
        concat_column([part.ids for part in parts], "ids"),
        concat_column([part.labels for part in parts], "labels"),
        parts[0].feature_names,
        "dense" if dense else "sparse",
        concat_arrow([part.kept for part in parts]),
        concat_errors(parts),
    )


def _stack(blocks: list[Any]) -> Any:
    lengths = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)])
    return csr_from_arrays(
        np.concatenate([block.data for block in blocks]),
        np.concatenate([block.indices for block in blocks]),
        np.cumsum(lengths),
        blocks[0].shape[1],
    )


def concat_column(columns: list[Array | None], name: str) -> Array | None:
    present = [column for column in columns if column is not None]
    if not present:
        return None
    if len(present) < len(columns):
        raise DataError(f"some rows have {name} and others do not. Were two data sets mixed?")
    if len({(one.dtype.kind == "O", sp.issparse(one), one.shape[1:]) for one in present}) > 1:
        raise DataError(f"the {name} change in type or shape. Were two data sets mixed?")
    if sp.issparse(present[0]):
        return _stack(present)  # type: ignore[no-any-return]
    masked = any(isinstance(column, np.ma.MaskedArray) for column in present)
    joined: Array = (np.ma.concatenate if masked else np.concatenate)(present)
    return joined


def with_dtype(rows: Rows, dtype: DTypeLike) -> Rows:
    """The rows with their values converted. A float type may round, but nothing may overflow."""
    try:
        target = np.dtype(dtype)
    except TypeError:
        target = np.dtype(object)
    if target.kind not in "biuf" or target == np.float16:
        raise UsageError(f"dtype must be bool, an integer type, float32 or float64, not {dtype!r}.")
    if isinstance(rows.X, np.ndarray):
        return replace(rows, X=_convert_values(rows.X, target))
    X = canonical(rows.X)
    data = _convert_values(X.data, target)
    return replace(rows, X=csr_from_arrays(data, X.indices, X.indptr, X.shape[1]))


def _convert_values(values: Array, dtype: np.dtype[Any]) -> Array:
    try:
        with np.errstate(over="raise", under="ignore"):
            cast = (
                values.astype(dtype, copy=False)
                if dtype.kind == "f"
                else cast_exactly(values, dtype)
            )
    except FloatingPointError:
        cast = None
    if cast is None:
        raise DataError(f"the matrix has values that {dtype} cannot hold. Choose a wider dtype.")
    return cast
