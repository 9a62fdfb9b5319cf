"""What a reply's values cannot say for themselves: dtypes, shapes and classes, as plain JSON."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeAlias, TypedDict

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core.csr import as_csr
from sparsewire.core.limits import MAX_TEXT_ARRAY_BYTES
from sparsewire.core.outputs import as_table, spread
from sparsewire.core.predictions import (
    ID,
    KEPT,
    LABEL,
    REASONS,
    SCORE,
    Predictions,
    named_outputs,
    with_failures,
)
from sparsewire.core.reasons import Reasons
from sparsewire.core.stored import read_stored
from sparsewire.errors import ModelError

Layout: TypeAlias = dict[str, Any]


class _Output(TypedDict, total=False):
    dtype: str
    shape: list[int]
    sparse: str
    parts: list[_Output]
    encoding: str  # of bytes as text. Version 1 has none, and used Latin-1


class _StoredLayout(TypedDict, total=False):
    predicted_label: _Output
    score: _Output
    id: str
    classes: Any
    stored: dict[str, str]
    kept: str
    reasons: bool
    apostrophes: int  # how many cells of a CSV part were given one


def layout_of(predictions: Predictions) -> Layout:
    """A description, fit for JSON, from which a reader gives back the same types."""
    layout: Layout = {name: _describe(out) for name, out in named_outputs(predictions).items()}
    if predictions.ids is not None:
        layout[ID] = "integer" if predictions.ids.dtype.kind in "iu" else "text"
    if predictions.classes is not None:
        layout["classes"] = _classes_to_json(predictions.classes)
    if predictions.kept is not None:
        from sparsewire.replies import kept

        layout[KEPT] = kept.describe(predictions.kept)
    if predictions.reasons is not None:
        layout[REASONS] = True
    # A reply has the lowest version that can describe it, and so stays open to older readers.
    arrays = (predictions.labels, predictions.scores, predictions.classes)
    version = 3 if layout.keys() & {KEPT, REASONS} else 2 if any(map(_has_bytes, arrays)) else 1
    return {"version": version, **layout}


def blank_predictions(layout: Layout) -> Predictions:
    """No rows, with the columns that the layout describes."""
    found = {name: _blank_output(layout[name]) for name in (LABEL, SCORE) if name in layout}
    if REASONS in layout:
        found[REASONS] = Reasons.of_lists([])
    ids = np.empty(0, np.int64 if layout[ID] == "integer" else object) if ID in layout else None
    blank = assemble(found, layout, 0, {}, ids)
    if KEPT not in layout:
        return blank
    from sparsewire.replies import kept

    return replace(blank, kept=kept.blank_table(layout[KEPT]))


def _blank_output(described: Layout) -> Any:
    none = np.empty(0, np.int64)
    if "sparse" in described:
        return sparse_output(none, none, none, none, described)
    return dense_output(none.astype(object), 0, described)


def _has_bytes(output: Any) -> bool:
    if isinstance(output, list):
        return any(map(_has_bytes, output))
    return output is not None and output.dtype.kind == "S"


def read_layout(stored: bytes | Layout) -> Layout:
    """A layout, checked and without its version. One that was read before may be read again."""
    stored = {"version": 1, **stored} if isinstance(stored, dict) else stored
    readers = dict.fromkeys((1, 2, 3), _StoredLayout)
    return dict(read_stored(stored, readers, "the replies' layout", "Run this input again."))


def _describe(output: Any) -> Layout:
    if isinstance(output, list):
        return {"parts": [_describe(part) for part in output]}
    dtype = "|O" if output.dtype.kind == "T" else output.dtype.str
    described = {"dtype": dtype, "shape": [int(size) for size in output.shape[1:]]}
    if _has_bytes(output):
        described["encoding"] = "utf-8"
    if sp.issparse(output):
        described["sparse"] = "array" if isinstance(output, sp.sparray) else "matrix"
    return described


def _classes_to_json(classes: Any) -> Any:
    if isinstance(classes, list):
        return [_classes_to_json(part) for part in classes]
    values = classes.tolist() if is_numeric(classes) else as_objects(classes)
    return {**_describe(classes), "values": values}


def _classes_in(layout: Layout) -> Any:
    def restore(entry: Any) -> Any:
        if isinstance(entry, list):
            return [restore(part) for part in entry]
        return as_type(np.array(entry["values"], object), entry)

    return restore(layout["classes"]) if "classes" in layout else None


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
    answers = Predictions(found.get(LABEL), found.get(SCORE), None, _classes_in(layout))
    answers.reasons = found.get(REASONS)
    if len(answers) + len(errors) != rows:
        raise ValueError("a row has neither an answer nor an error")
    return with_failures(answers, errors, ids)
