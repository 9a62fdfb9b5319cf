"""Any source, and ragged TFRecords, as PyTorch datasets.

Each function imports PyTorch when it is called, so that help(sparsewire) works without it.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

from sparsewire.errors import UsageError, import_extra
from sparsewire.training.batcher import Batcher
from sparsewire.training.batches import RowStream, open_rows
from sparsewire.training.ragged.batches import RaggedStream
from sparsewire.training.sampling import Sampling, Split, parse_sampling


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

    Each pass is the next epoch, unless `set_epoch(number)` says otherwise. A pass gives every row
    once, divided among the loader's workers and the ranks of `torch.distributed`. A rank keeps the
    same rows in every epoch. All ranks get the same number of batches, so files that do not state
    their number of rows are counted first. No row is dropped to achieve this, except with
    `batch_size=1`, where some ranks may lose one row.

    The dataset has `len()` if its rows are known or had to be counted. `state_dict()` and
    `load_state_dict()` serve torchdata's StatefulDataLoader; a stream is read again up to where it
    stopped. Workers that are spawned, not forked, each copy a matrix or a remote LMDB.

    Parameters
    ----------
    uri
        Anything that `sparsewire.read` takes, or a matrix in memory.
    batch_size
        Rows per batch.
    dense
        Whether features are a dense or a sparse CSR tensor. By default, they are dense if the
        source's rows are.
    bags
        Give the features as the (indices, offsets, weights) that `EmbeddingBag` takes.
    dtype
        The features' type, from NumPy or PyTorch.
    **options
        As for `sparsewire.iter_batches`. `worker` and `workers` stand in for the rank and the
        number of ranks, so `workers=1` gives a rank all the rows.

    Returns
    -------
    IterableDataset
        It gives the features, or tuples that end in the labels if there are any. Integer labels are
        int64, text is a list, and others keep their type. Indices and offsets are int32 if they
        fit.

    Notes
    -----
    Make the dataset after `init_process_group`, or every worker counts the rows again. `len()`
    exists for a matrix, LMDB, Parquet or npy. To resume from a checkpoint, use the same options and
    number of workers. If only one rank saves, give a `seed`. Name a column of ids with `id_column`,
    so that it is not a feature.

    Loader workers help with text files. LMDBs and records are quicker with `num_workers=0`, because
    passing a batch between processes costs more than reading it. Where workers are spawned, as on
    macOS, put the loop under `if __name__ == "__main__":`.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    from sparsewire.training.torch.iterable import make_iterable
    from sparsewire.training.torch.tensors import choose_form

    sampling, reading = _parse_sampling(batch_size, options)
    batcher = Batcher(open_rows(uri, **reading), sampling)
    form = choose_form(batcher.first_row(), dense, bags, dtype)
    return make_iterable(batcher, form.convert, options)


def ragged_dataset(
    uri: Any, batch_size: int, *, columns: Sequence[str] | None = None, **options: Any
) -> Any:
    """As `dataset`, for ragged TFRecords, with the arguments of `sparsewire.ragged.iter_batches`.

    A batch is a dict by column. An array is a tensor, and a ragged column is (values, offsets),
    with more offsets for each further ragged dimension. Offsets end with the total, as
    `nested_tensor_from_jagged` and `EmbeddingBag(include_last_offset=True)` take them.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    from sparsewire.training.torch.iterable import make_iterable
    from sparsewire.training.torch.tensors import RaggedForm

    sampling, others = _parse_sampling(batch_size, options)
    stream = RaggedStream(uri, columns, **others)
    return make_iterable(Batcher(stream, sampling), RaggedForm(stream).convert, options)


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
    numbers, gives batches as `dataset` does, each fetched in one call. The options are those of
    `dataset`, except the ones that order the rows or share them out.

    Parameters
    ----------
    uri
        An LMDB or a set of them; or a matrix, in memory or in one npz, pickle or mtx file.
    """
    import_extra("torch", "torch", "sparsewire.torch")
    from sparsewire.training.torch.map_style import RowsByNumber
    from sparsewire.training.torch.tensors import choose_form

    part, data = Split(split), open_rows(uri, **reading)
    if isinstance(data, RowStream):
        if not data.source.format.is_database:
            raise UsageError(
                f"{data.files[0].uri} can only be read from its start. Convert it to an LMDB, "
                "or use sparsewire.torch.dataset."
            )
        data = data.index()
    form = choose_form(Batcher(data, parse_sampling(1)[0]).first_row(), dense, bags, dtype)
    return RowsByNumber(data, part, form)


def _parse_sampling(batch_size: int, options: dict[str, Any]) -> tuple[Sampling, dict[str, Any]]:
    # Ranks need no common seed, as their rows do not depend on it.
    if options.get("seed") is None:
        options = options | {"seed": secrets.randbits(63)}
    return parse_sampling(batch_size, **options)
