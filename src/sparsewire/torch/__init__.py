"""Any source, and ragged TFRecords, as PyTorch datasets."""

from __future__ import annotations

import multiprocessing
import operator
import os
import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np

from sparsewire.core.columns import dense_labels
from sparsewire.core.csr import canonical
from sparsewire.core.rows import Array, Rows, concat_rows, with_csr
from sparsewire.data.batches import RowStream, open_rows, with_dense
from sparsewire.data.batches.batcher import Batcher
from sparsewire.data.batches.row_index import IndexOpener, RowIndex
from sparsewire.data.batches.sampling import Sampling, Share, parse_sampling, plan_steps
from sparsewire.data.batches.split import Split
from sparsewire.data.batches.stream import Stream
from sparsewire.errors import UsageError, import_extra
from sparsewire.ragged.batches import RaggedStream
from sparsewire.ragged.values import Ragged
from sparsewire.torch.passes import Caller, Passes

try:
    import torch
    from torch.utils.data import Dataset, IterableDataset, get_worker_info
    from torch.utils.data._utils.collate import default_collate_fn_map
except ImportError:  # help(sparsewire) still works, and each function says what to install
    Dataset = IterableDataset = object
    default_collate_fn_map = {}

__all__ = ["dataset", "map_dataset", "ragged_dataset"]

# Shared memory costs a file and a connection for each tensor. Below this, a pipe is quicker.
PIPE_BYTES = 2**20


def dataset(
    uri: Any,
    batch_size: int,
    *,
    dense: bool | None = None,
    bags: bool = False,
    dtype: Any = "float32",
    **options: Any,
) -> Any:
    """Minibatches for `DataLoader(dataset, batch_size=None, num_workers=n)`.

    Each pass is the next epoch, unless `set_epoch(number)` says otherwise. It gives every row once,
    over the loader's workers and the ranks of `torch.distributed`. A rank keeps the same rows in
    every epoch, and takes as many steps as the others, for which a stream is counted first. Only at
    `batch_size=1` does that drop any: one row on some ranks.

    The dataset has `len()` if its rows are known or had to be counted. `state_dict()` and
    `load_state_dict()` serve torchdata's StatefulDataLoader; a stream is read again up to where it
    stopped. Workers that are spawned, not forked, each copy a matrix or a remote LMDB.

    Parameters
    ----------
    uri, batch_size, **options : as for `sparsewire.iter_batches`. `worker` and `workers` stand in
        for the rank and the number of ranks, so `workers=1` gives a rank all the rows.
    dense : whether features are a dense or a sparse CSR tensor. By default, they are dense if the
        source's rows are.
    bags : give the features as the (indices, offsets, weights) that `EmbeddingBag` takes.
    dtype : the features' type, from NumPy or PyTorch.

    Returns
    -------
    An `IterableDataset` of the features, or of tuples that end in the labels if there are any.
    Integer labels are int64, text is a list, and others keep their type. Indices and offsets are
    int32 if they fit.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    sampling, reading = _parse_sampling(batch_size, options)
    batcher = Batcher(open_rows(uri, **reading), sampling)
    form = _choose_form(batcher.first_row(), dense, bags, dtype)
    return _make_iterable(batcher, form.convert, options)


def ragged_dataset(
    uri: Any, batch_size: int, *, columns: Sequence[str] | None = None, **options: Any
) -> Any:
    """As `dataset`, for ragged TFRecords, with the arguments of `sparsewire.ragged.iter_batches`.

    A batch is a dict by column. An array is a tensor, and a ragged column is (values, offsets),
    with more offsets for each further ragged dimension. Offsets end with the total, as
    `nested_tensor_from_jagged` and `EmbeddingBag(include_last_offset=True)` take them.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    sampling, others = _parse_sampling(batch_size, options)
    stream = RaggedStream(uri, columns, **others)
    return _make_iterable(Batcher(stream, sampling), _RaggedForm(stream).convert, options)


def map_dataset(
    uri: Any,
    *,
    dense: bool | None = None,
    bags: bool = False,
    dtype: Any = "float32",
    split: tuple[float, float] | None = None,
    **reading: Any,
) -> Any:
    """Rows by number, for `DataLoader(dataset, batch_size, sampler=...)`.

    `dataset[number]` is a tuple of one row's features and any label. A loader, or a list of
    numbers, gives batches as `dataset` does, each fetched in one call.

    Parameters
    ----------
    uri : an LMDB or a set of them; or a matrix, in memory or in one npz, pickle or mtx file.
    dense, bags, dtype, split, **reading : as for `dataset`; `labels` and `format` too.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    part, data = Split(split), open_rows(uri, **reading)
    if isinstance(data, RowStream):
        if not data.source.format.is_database:
            raise UsageError(
                f"{data.files[0].uri} can only be read from its start. Convert it to an LMDB, "
                "or use sparsewire.torch.dataset."
            )
        data = data.index()
    form = _choose_form(Batcher(data, parse_sampling(1)[0]).first_row(), dense, bags, dtype)
    return _RowsByNumber(data, part, form)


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


class _RaggedBatch(dict[str, Any]):
    """A type of its own lets it cross from a worker by the pipe. It arrives as a plain dict."""


@dataclass(frozen=True)
class _Form:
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
            features = _to_csr(offsets, indices, values, X.shape)
        return features if labels is None else Labelled(features, labels)


def _choose_form(sample: Rows, dense: bool | None, bags: bool, dtype: Any) -> _Form:
    if dense and bags:
        raise UsageError("dense and bags are two forms of the features. Give only one.")
    if not isinstance(dtype, torch.dtype):
        try:
            dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        except TypeError:
            raise UsageError(f"dtype must be a type of number, not {dtype!r}.") from None
    if dense is None:
        dense = sample.layout == "dense" and not bags
    form = _Form(dense, bags, dtype, None if sample.labels is None else sample.labels.dtype)
    form.convert(sample)  # PyTorch warns once of its sparse tensors: here, not in every fork
    return form


@dataclass(frozen=True)
class _RaggedForm:
    stream: RaggedStream

    def convert(self, records: Array) -> dict[str, Any]:
        batch = _RaggedBatch()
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


def _to_csr(offsets: Any, indices: Any, values: Any, shape: Sequence[int]) -> Any:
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
    return (_to_csr, (*arrays, tuple(item.shape))) if sparse else (torch.as_tensor, (*arrays,))


def _unchanged(item: Any) -> Any:
    return item


def _parse_sampling(batch_size: int, options: dict[str, Any]) -> tuple[Sampling, dict[str, Any]]:
    # Ranks need no common seed, as their rows do not depend on it.
    if options.get("seed") is None:
        options = options | {"seed": secrets.randbits(63)}
    return parse_sampling(batch_size, **options)


def _make_iterable(batcher: Batcher, convert: Callable[[Any], Any], options: dict[str, Any]) -> Any:
    given = Share(batcher.sampling.worker, batcher.sampling.workers)
    rank = given if "workers" in options else None
    rows = batcher.count_rows(by_reading=(rank or _find_rank() or Share()).total > 1)
    if rows is None or batcher.sampling.epochs is None:
        return _Batches(batcher, convert, rank, rows)
    return _CountedBatches(batcher, convert, rank, rows)


def _find_rank() -> Share | None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return Share(distributed.get_rank(), distributed.get_world_size())
    return None


class _Batches(IterableDataset):  # type: ignore[misc]
    """What `dataset` and `ragged_dataset` return."""

    def __init__(
        self, batcher: Batcher, convert: Callable[[Any], Any], rank: Share | None, rows: int | None
    ) -> None:
        self._passes, self._convert = Passes(batcher, rows), convert
        self._given_rank, self._parents_rank = rank, Share()
        if not isinstance(batcher.data, Stream):
            _keep_open(self, batcher.data)  # forks then share one copy of a remote LMDB

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is no member of the process group.
        return vars(self) | {"_parents_rank": self._find_caller().rank}

    def __iter__(self) -> Iterator[Any]:
        return map(self._convert, self._passes.begin(self._find_caller()))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. It reaches persistent workers too."""
        self._passes.set_epoch(self._find_caller(), epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where this process has got to. With workers, ask the StatefulDataLoader instead."""
        return self._passes.save(self._find_caller())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`: with the rest of its pass or, if that had ended, with the next."""
        self._passes.load(self._find_caller(), state)

    def _find_caller(self) -> Caller:
        """Anew each time, as a dataset may be made before the process group."""
        rank = self._given_rank or _find_rank() or self._parents_rank
        info, parent = get_worker_info(), multiprocessing.parent_process()
        if info is None or parent is None or parent.pid is None:
            return Caller(os.getpid(), "", rank, Share())
        base_seed = info.seed - info.id  # the loader draws one whenever it starts workers
        return Caller(parent.pid, str(base_seed), rank, Share(info.id, info.num_workers))


class _CountedBatches(_Batches):
    def __len__(self) -> int:
        rows, sampling = self._passes.rows, self._passes.batcher.sampling
        assert rows is not None and sampling.epochs is not None
        return sampling.epochs * plan_steps(rows, sampling, self._find_caller().rank).batches


def _keep_open(owner: object, open_index: IndexOpener) -> RowIndex:
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(open_index())


class _RowsByNumber(Dataset):  # type: ignore[misc]
    """What `map_dataset` returns."""

    def __init__(self, open_index: IndexOpener, split: Split, form: _Form) -> None:
        self._arguments = open_index, split, form
        self._split, self._form = split, form
        self._index = _keep_open(self, open_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowsByNumber, self._arguments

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
    form: _Form


def _make_sample(rows: Rows, form: _Form) -> _Sample:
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
    form: _Form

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


def _refuse_batches(batches: Sequence[Any], **_: Any) -> None:
    raise UsageError("the dataset makes its own batches, so give the DataLoader batch_size=None.")


default_collate_fn_map[_Sample] = _collate  # the way to extend it that default_collate documents
for _kind in (Labelled, Bags, LabelledBags, _RaggedBatch):
    default_collate_fn_map[_kind] = _refuse_batches
    ForkingPickler.register(_kind, _reduce_batch)
