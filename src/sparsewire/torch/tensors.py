"""Batches of rows, and of ragged columns, as tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from sparsewire.core.columns import dense_labels
from sparsewire.core.csr import canonical
from sparsewire.core.rows import Array, Rows, with_csr
from sparsewire.data.batches import with_dense
from sparsewire.errors import UsageError
from sparsewire.ragged.batches import RaggedStream
from sparsewire.ragged.values import Ragged


class Labelled(NamedTuple):
    features: Any
    labels: Any


class Bags(NamedTuple):
    indices: Any
    offsets: Any
    weights: Any


class LabelledBags(NamedTuple):
    indices: Any
    offsets: Any
    weights: Any
    labels: Any


class RaggedBatch(dict[str, Any]):
    """A type of its own lets it cross from a worker by the pipe. It arrives as a plain dict."""


@dataclass(frozen=True)
class Form:
    """How rows become tensors."""

    dense: bool
    bags: bool
    dtype: Any
    label_dtype: Any  # of the first labels

    def convert(self, rows: Rows) -> Any:
        labels = None if rows.labels is None else _convert_labels(rows.labels, self.label_dtype)
        if self.dense:
            features = _to_tensor(with_dense(rows).X).to(self.dtype)
        else:
            X = canonical(with_csr(rows).X)  # PyTorch's sparse operations assume sorted indices
            offsets, indices = _to_tensor(X.indptr), _to_tensor(X.indices, X.indptr.dtype)
            values = _to_tensor(X.data).to(self.dtype)
            if self.bags:
                bags = Bags(indices, offsets[:-1], values)
                return bags if labels is None else LabelledBags(*bags, labels)
            features = to_csr(offsets, indices, values, X.shape)
        return features if labels is None else Labelled(features, labels)


def choose_form(sample: Rows, dense: bool | None, bags: bool, dtype: Any) -> Form:
    if dense and bags:
        raise UsageError("dense and bags are two forms of the features. Give only one.")
    if not isinstance(dtype, torch.dtype):
        try:
            dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        except TypeError:
            raise UsageError(f"dtype must be a type of number, not {dtype!r}.") from None
    if dense is None:
        dense = sample.layout == "dense" and not bags
    form = Form(dense, bags, dtype, None if sample.labels is None else sample.labels.dtype)
    form.convert(sample)  # PyTorch warns once of its sparse tensors: here, not in every fork
    return form


@dataclass(frozen=True)
class RaggedForm:
    stream: RaggedStream

    def convert(self, records: Array) -> dict[str, Any]:
        batch = RaggedBatch()
        for name, column in self.stream.parse(records).items():
            if isinstance(column, Ragged):
                arrays = column.flat_values, *column.nested_row_splits
                batch[name] = tuple(map(_to_tensor, arrays))
            else:
                batch[name] = _to_tensor(column)
        return batch


def _convert_labels(given: Any, first_dtype: Any) -> Any:
    """PyTorch's losses take classes only as int64, and amounts only as floats."""
    labels = dense_labels(given)
    if first_dtype.kind == "f":  # in text, a later stretch of amounts may all be whole
        return _to_tensor(labels, np.result_type(labels.dtype, first_dtype))
    whole = labels.dtype.kind in "iu" and np.can_cast(labels.dtype, np.int64)
    return _to_tensor(labels, np.int64 if whole else None)


def _to_tensor(array: Array, dtype: Any = None) -> Any:
    if array.dtype == object:
        return array.tolist()
    array = np.ascontiguousarray(array, dtype or array.dtype.newbyteorder("="))
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def to_csr(offsets: Any, indices: Any, values: Any, shape: Sequence[int]) -> Any:
    return torch.sparse_csr_tensor(offsets, indices, values, shape, check_invariants=False)
