"""What a reply's values cannot say for themselves: dtypes, shapes and classes, as plain JSON."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypedDict

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.batch.csr import as_csr
from sparsewire.batch.limits import MAX_TEXT_ARRAY_BYTES
from sparsewire.common.documents import read_stored
from sparsewire.errors import DataError, ModelError
from sparsewire.results import kept
from sparsewire.results.outputs import as_table, spread
from sparsewire.results.predictions import (
    ID,
    KEPT,
    LABEL,
    REASONS,
    SCORE,
    Column,
    Predictions,
    from_columns,
    with_failures,
)

Layout: TypeAlias = dict[str, Any]

VERSION = 3
FURTHER = "further"

# Damage can be in the layout too, and then shows in whatever uses it: NumPy's dtype parser, say.
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
)


class _Output(TypedDict, total=False):
    dtype: str
    shape: list[int]
    sparse: str
    parts: list[_Output]
    encoding: str  # of bytes as text. Version 1 has none, and used Latin-1


class _Further(_Output, total=False):
    stored: str
    classes: Any


class _StoredLayout(TypedDict, total=False):
    predicted_label: _Output
    score: _Output
    id: str
    classes: Any
    stored: dict[str, str]
    kept: str
    reasons: bool
    further: dict[str, _Further]
    apostrophes: int  # how many cells of a CSV part were given one


def layout_of(predictions: Predictions) -> Layout:
    """A description, fit for JSON, from which a reader gives back the same types."""
    both = {LABEL: predictions.labels, SCORE: predictions.scores}
    layout: Layout = {name: describe_output(out) for name, out in both.items() if out is not None}
    if predictions.ids is not None:
        layout[ID] = "integer" if predictions.ids.dtype.kind in "iu" else "text"
    if predictions.classes is not None:
        layout["classes"] = describe_classes(predictions.classes)
    if predictions.kept is not None:
        layout[KEPT] = kept.describe(predictions.kept)
    if predictions.reasons is not None:
        layout[REASONS] = True
    return {"version": VERSION, **layout}


def read_layout(stored: bytes | Layout) -> Layout:
    """A layout, checked and without its version. One that was read before may be read again."""
    stored = {"version": 1, **stored} if isinstance(stored, dict) else stored
    readers = dict.fromkeys((1, 2, 3), _StoredLayout)
    return dict(read_stored(stored, readers, "the replies' layout", "Run this input again."))


@contextmanager
def reporting_damage(fault: str, offset: int | None = None) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(f"{fault}: {error}. Run this input again.", offset=offset) from error


def describe_output(output: Any) -> Layout:
    if isinstance(output, list):
        return {"parts": [describe_output(part) for part in output]}
    dtype = "|O" if output.dtype.kind == "T" else output.dtype.str
    described = {"dtype": dtype, "shape": [int(size) for size in output.shape[1:]]}
    if output.dtype.kind == "S":
        described["encoding"] = "utf-8"
    if sp.issparse(output):
        described["sparse"] = "array" if isinstance(output, sp.sparray) else "matrix"
    return described


def describe_classes(classes: Any) -> Any:
    if isinstance(classes, list):
        return [describe_classes(part) for part in classes]
    values = classes.tolist() if is_numeric(classes) else as_objects(classes)
    return {**describe_output(classes), "values": values}


def read_classes(described: Any) -> Any:
    if isinstance(described, list):
        return [read_classes(part) for part in described]
    return None if described is None else as_type(np.array(described["values"], object), described)


def is_numeric(array: Any) -> bool:
    """Whether the values are written as numbers or booleans, rather than as `as_objects`."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biufOUTSM" or (kind == "f" and size > 8):
        raise ModelError(
            f"the model answers with {array.dtype} values, which no reply can hold. "
            "Make it return ordinary numbers or text."
        )
    return kind in "biuf"


def as_objects(array: NDArray[Any]) -> list[Any]:
    """The values in a flat list: strings, unless an object array holds something else."""
    flat = array.ravel()
    if flat.dtype.kind == "S":
        return [value.decode(errors="surrogateescape") for value in flat.tolist()]
    values: list[Any] = (flat.astype(str) if flat.dtype.kind == "M" else flat).tolist()
    if flat.dtype.kind != "O" or all_text(values):
        return values
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for kind in set(map(type, values)):
        if not issubclass(kind, str | int | float | None):
            raise ModelError(
                f"the model answers with {kind.__name__} objects, which no reply can hold. "
                "Make it return numbers or text."
            )
    return values


def as_texts(array: NDArray[Any]) -> list[str]:
    """The values in a flat list, with any that is not a string made one."""
    values = as_objects(array)
    return values if all_text(values) else list(map(str, values))


def all_text(values: list[Any]) -> bool:
    return all(issubclass(kind, str) for kind in set(map(type, values)))


def as_type(values: NDArray[Any], described: Layout) -> NDArray[Any]:
    dtype = np.dtype(described["dtype"])
    if dtype.itemsize > 64 and dtype.itemsize * values.size > MAX_TEXT_ARRAY_BYTES:
        raise ValueError(f"their text is said to take {dtype.itemsize:,} bytes a value")
    if not values.size:  # NumPy 1 would encode these as floats
        return values.astype(dtype)
    if dtype.kind == "S" and values.dtype.kind != "S":
        encoding = described.get("encoding", "latin-1")
        values = np.char.encode(values.astype(str), encoding, "surrogateescape")
    if dtype.kind in "US":
        # The layout may come from a sample with shorter text, which must not cut this text.
        values = values.astype(dtype.kind)
        dtype = np.promote_types(dtype, values.dtype)
    return values.astype(dtype, copy=False)


def width_of(described: Layout) -> int:
    """How many values a row of a dense output has."""
    if "parts" in described:
        return sum(map(width_of, described["parts"]))
    return int(np.prod(described["shape"]))


def dense_output(values: NDArray[Any], rows: int, described: Layout) -> Any:
    """The output whose `as_table` holds these values."""
    table = values.reshape(rows, width_of(described))
    if "parts" not in described:
        return as_type(table, described).reshape(rows, *described["shape"])
    cuts = np.cumsum([width_of(part) for part in described["parts"]])[:-1]
    parts = zip(np.hsplit(table, cuts), described["parts"], strict=True)
    return [dense_output(as_table(block).copy(), rows, part) for block, part in parts]


def sparse_output(
    values: NDArray[Any],
    row_ends: NDArray[Any],
    keys: NDArray[Any],
    key_ends: NDArray[Any],
    described: Layout,
) -> Any:
    if not np.array_equal(row_ends, key_ends):
        raise ValueError("keys and values differ in length")
    kind = sp.csr_array if described["sparse"] == "array" else sp.csr_matrix
    shape = (len(row_ends), *described["shape"])
    X = kind((as_type(values, described), keys, np.append(0, row_ends)), shape)
    return kind(as_csr(X))


def spread_ids(values: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any] | None:
    """Ids for all rows from those that are present: a row that cannot be decoded has none."""
    if not present.any():
        return None
    ids: NDArray[Any] = values if present.all() else spread(values, ~present)
    return ids


def assemble(
    found: dict[str, Any], layout: Layout, rows: int, errors: dict[int, str], ids: Any
) -> Predictions:
    """All the rows of a batch, from the outputs of those that did not fail."""
    about = {**layout.get(FURTHER, {}), SCORE: layout}
    answers = from_columns(
        Column(name, values, read_classes(about.get(name, {}).get("classes")))
        for name, values in found.items()
    )
    if len(answers) + len(errors) != rows:
        raise ValueError("a row has neither an answer nor an error")
    return with_failures(answers, errors, ids)
