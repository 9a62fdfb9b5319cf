"""Batches as tensors, and how a DataLoader passes them on: by pipe, and without collating them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from sparsewire.batch.csr import canonical
from sparsewire.batch.ids import dense_labels
from sparsewire.batch.rows import Array, Rows, with_csr
from sparsewire.errors import UsageError
from sparsewire.training.batches import with_dense
from sparsewire.training.ragged.batches import RaggedStream
from sparsewire.training.ragged.values import Ragged

# Shared memory costs a file and a connection for each tensor. Below this, a pipe is quicker.
PIPE_BYTES = 2**20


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


class _Piped:
    """It is pickled as NumPy arrays, and unpickled as the tensor, or the list, that it holds."""

    def __init__(self, item: Any) -> None:
        self._item = item

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_item(self._item)


def _reduce_batch(batch: Any) -> tuple[Any, ...]:
    if isinstance(batch, dict):
        return dict, ({name: _Piped(column) for name, column in batch.items()},)
    return type(batch), tuple(map(_Piped, batch))


def _reduce_item(item: Any) -> tuple[Any, ...]:
    if type(item) in (list, tuple) and item and torch.is_tensor(item[-1]):  # values and offsets
        return type(item), (list(map(_Piped, item)),)
    tensors = [item]
    if sparse := torch.is_tensor(item) and item.layout == torch.sparse_csr:
        tensors = [item.crow_indices(), item.col_indices(), item.values()]
    try:
        arrays = [each.numpy() if each.nbytes <= PIPE_BYTES else each for each in tensors]
    except (AttributeError, TypeError, RuntimeError):  # text, bfloat16, or a collate_fn's doing
        return _unchanged, (item,)
    return (to_csr, (*arrays, tuple(item.shape))) if sparse else (torch.as_tensor, (*arrays,))


def _unchanged(item: Any) -> Any:
    return item


def _refuse_batches(batches: Sequence[Any], **_: Any) -> None:
    raise UsageError("the dataset makes its own batches, so give the DataLoader batch_size=None.")


# On import, so that a spawned worker does it too.
for _kind in (Labelled, Bags, LabelledBags, RaggedBatch):
    default_collate_fn_map[_kind] = _refuse_batches
    ForkingPickler.register(_kind, _reduce_batch)
