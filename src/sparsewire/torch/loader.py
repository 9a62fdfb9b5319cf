"""Our batches in a DataLoader: they cross from its workers by pipe, and are not collated."""

from __future__ import annotations

from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from sparsewire.errors import UsageError
from sparsewire.torch.tensors import Bags, Labelled, LabelledBags, RaggedBatch, to_csr

# Shared memory costs a file and a connection for each tensor. Below this, a pipe is quicker.
PIPE_BYTES = 2**20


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


def register_batch_types() -> None:
    for kind in (Labelled, Bags, LabelledBags, RaggedBatch):
        default_collate_fn_map[kind] = _refuse_batches
        ForkingPickler.register(kind, _reduce_batch)
