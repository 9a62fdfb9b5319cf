"""The map-style dataset, which gives rows by number and collates them itself."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import default_collate_fn_map

from sparsewire.batch.rows import Rows, concat_rows
from sparsewire.errors import UsageError
from sparsewire.training.row_index import IndexOpener, keep_open
from sparsewire.training.sampling import Split
from sparsewire.training.torch.tensors import Form


class RowsByNumber(Dataset):  # type: ignore[misc]
    """What `map_dataset` returns."""

    def __init__(self, open_index: IndexOpener, split: Split, form: Form) -> None:
        self._arguments = open_index, split, form
        self._split, self._form = split, form
        self._index = keep_open(self, open_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowsByNumber, self._arguments

    def __len__(self) -> int:
        return self._split.count_below(self._index.rows)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            which = range(len(self))[which]
        if np.ndim(which):
            return self._form.convert(self._take(which))
        return _make_sample(self._take([operator.index(which)]), self._form)

    def __getitems__(self, numbers: Sequence[int]) -> _Samples:
        return _Samples(self._take(numbers), self._form)

    def _take(self, which: Any) -> Rows:
        numbers, count = np.asarray(which), len(self)
        if numbers.ndim != 1 or not len(numbers) or numbers.dtype.kind not in "iu":
            raise UsageError("give a row's number, or a list of one or more of them.")
        if len(outside := numbers[(numbers < -count) | (numbers >= count)]):
            raise IndexError(f"there is no row {outside[0]:,} among {count:,}.")
        # A sampler may draw a row twice.
        once, places = np.unique(numbers.astype(np.int64) % count, return_inverse=True)
        return self._index.take(self._split.row_numbers(once))[places]


class _Sample(tuple[Any, ...]):
    """One row's tensors. They keep the row, as PyTorch cannot stack sparse ones or join bags."""

    rows: Rows
    form: Form


def _make_sample(rows: Rows, form: Form) -> _Sample:
    batch = form.convert(rows)
    items = list(batch) if isinstance(batch, tuple) else [batch]
    if not form.bags:
        items[0] = (items[0] if form.dense else items[0].to_sparse_coo())[0]
    if rows.labels is not None:
        items[-1] = items[-1][0]
    sample = _Sample(items)
    sample.rows, sample.form = rows, form
    return sample


@dataclass(frozen=True)
class _Samples(Sequence[Any]):
    """A batch's samples, which are made only if a collate_fn of the user's own asks for them."""

    rows: Rows
    form: Form

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            return _Samples(self.rows[which], self.form)
        return _make_sample(self.rows[which], self.form)


def _collate(samples: Sequence[_Sample], **_: Any) -> Any:
    if isinstance(samples, _Samples):
        return samples.form.convert(samples.rows)
    return samples[0].form.convert(concat_rows([sample.rows for sample in samples]))


default_collate_fn_map[_Sample] = _collate  # the way to extend it that default_collate documents
