"""Minibatches for a trainer, from any source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.ids import as_labels
from sparsewire.batch.names import select_columns
from sparsewire.batch.reading import check_width, checked_reading
from sparsewire.batch.rows import Array, Rows, as_rows, concat_rows, is_matrix, with_csr
from sparsewire.data.lmdb.store import open_store
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import Source, iter_chunks, open_files, open_source
from sparsewire.errors import UsageError
from sparsewire.formats.chunks import read_strictly
from sparsewire.formats.lmdb.layout import bytes_per_row
from sparsewire.training.batcher import Batcher
from sparsewire.training.row_index import IndexOpener, index_matrix, index_stores
from sparsewire.training.sampling import parse_sampling
from sparsewire.training.stream import Stream


def iter_batches(
    uri: Any,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    labels: Any = None,
    dense: bool = False,
    epoch: int = 0,
    epochs: int | None = 1,
    split: tuple[float, float] | None = None,
    drop_last: bool = False,
    worker: int = 0,
    workers: int = 1,
    buffer_size: int | None = None,
    format: str | None = None,
    **reading: Any,
) -> Iterator[Rows]:
    """Yield minibatches, in memory that does not grow with the data set.

    No batch spans two epochs. After a fork, each process continues independently from the same
    point. A source that can only be read in order, such as CSV or TFRecord files, is called a
    stream here. To check the number of `labels`, or to apply `split` to several files, this call
    first counts a stream's rows in an extra pass.

    While an LMDB is shuffled, `top` counts the pages read so far as resident. They are the system's
    file cache, shared between workers and given up when memory is short.

    Parameters
    ----------
    uri
        Anything that `read` takes, or a matrix in memory.
    batch_size
        Rows per batch. The last batch of an epoch may have fewer.
    shuffle
        Give each epoch its own order: a true permutation for a matrix or for one LMDB, npz, pickle
        or mtx file, and otherwise the files in a random order, through a buffer.
    seed
        Makes the order repeatable. Workers that shuffle must all be given the same one.
    labels
        One label per row of the whole source, in place of any that it holds.
    dense
        Give `X` as a 2-D array instead of a `csr_array`.
    epoch
        The number of the first epoch. With the seed, it decides that epoch's order.
    epochs
        Passes over the data; None goes on for ever.
    split
        A random part of the rows, such as (0, 0.9) and (0.9, 1), good to five decimal places. A
        row's part depends only on its number in the source, and not on any other option.
    drop_last
        Leave out an epoch's last batch if it is short.
    worker
        Which share of the rows to take, counting from 0.
    workers
        The number of shares. No row is in two of them.
    buffer_size
        Rows in the shuffle buffer of a stream. By default, 64 MiB of them.
    format
        As for `read`.
    **reading
        As for `read`.

    Returns
    -------
    iterator of Rows
        After a fork, both the parent and the child can use it.

    Notes
    -----
    Each worker's share of a matrix or of one LMDB is even to within a row. From other sources, each
    worker gets whole files, or every n-th row if there are too few files. These sources need about
    three times the shuffle buffer's memory. If workers must stay in step, use an LMDB or
    `epochs=None`.

    An LMDB works on a read-only mount. A remote one is copied to `$TMPDIR` first. A process can
    open a store only once, so do not also call `lmdb.open` on it.
    """
    sampling, _ = parse_sampling(
        batch_size,
        shuffle=shuffle,
        seed=seed,
        epoch=epoch,
        epochs=epochs,
        split=split,
        drop_last=drop_last,
        worker=worker,
        workers=workers,
        buffer_size=buffer_size,
    )
    batcher = Batcher(open_rows(uri, labels=labels, format=format, **reading), sampling)
    return (with_dense(batch) if dense else with_csr(batch) for batch in batcher)


def with_dense(rows: Rows) -> Rows:
    """The rows with X as an array in C order."""
    if isinstance(rows.X, np.ndarray):
        return rows if rows.X.flags.c_contiguous else replace(rows, X=rows.X.copy("C"))
    return replace(rows, X=rows.X.toarray())


def open_rows(
    uri: Any, *, labels: Any = None, format: str | None = None, **reading: Any
) -> IndexOpener | RowStream:
    """An index, if the input is one matrix or one LMDB, and otherwise a stream."""
    if reading.get("text_column") is not None:
        raise UsageError("text_column is for `transform`, with a model that vectorises text.")
    if is_matrix(uri):
        return partial(index_matrix, _check_matrix(uri, labels, format, reading))
    source = open_source(uri, format, **reading)
    single = len(source.files) == 1
    if single and source.format.loaded_whole and (parts := list(iter_rows(source))):
        rows = concat_rows(parts)
        own = rows.labels if labels is None else as_labels(labels, len(rows))
        return partial(index_matrix, replace(rows, labels=own))
    stream = RowStream(source, labels)
    return stream.index() if single and source.format.is_database else stream


def _check_matrix(X: Any, labels: Any, format: str | None, options: dict[str, Any]) -> Rows:
    reading = checked_reading(**options)
    for name, value in {"format": format, **options}.items():
        if value is not None and name not in ("n_features", "columns"):
            raise UsageError(f"{name} is for files. A matrix takes labels, columns and n_features.")
    rows = as_rows(X, labels=labels)
    rows = rows if reading.columns is None else select_columns(rows, reading.columns)
    check_width(rows.X.shape[1], reading.n_features)
    return rows


class RowStream(Stream[Rows]):
    """Any source's files, with `labels` in place of any of their own."""

    def __init__(self, source: Source, labels: Any) -> None:
        super().__init__(source.files)
        self.source = source
        self._consistency = Consistency()
        # Counted now: at the end of an epoch, the model would have learnt shifted labels.
        self._labels: Array | None = None if labels is None else as_labels(labels, self.count())

    def index(self) -> IndexOpener:
        """The same rows by number. The files must be LMDBs."""
        return partial(index_stores, self.source, self._labels)

    def iter_chunks(self, file: storage.FileInfo) -> Iterator[Callable[[int], Rows]]:
        return (partial(read_strictly, chunk) for chunk in iter_chunks(self.source, file))

    def join(self, parts: Sequence[Rows]) -> Rows:
        return concat_rows(parts)

    def bytes_per_row(self, part: Rows) -> int:
        return bytes_per_row(part)

    def states_counts(self) -> bool:
        # A remote LMDB has to be copied here before it can be asked.
        local = not any(storage.is_remote(file.uri) for file in self.files)
        return bool(self.source.format.count_rows) or (local and self.source.format.is_database)

    def find_chunk_starts(self, file: storage.FileInfo) -> list[int]:
        if self.source.format.is_database:
            with open_store(file.uri) as store:
                return [0, store.rows]
        if self.source.format.count_rows:
            with open_files(self.source, [file]) as files:
                return [0, self.source.format.count_rows(next(files))]
        return super().find_chunk_starts(file)

    def read(self, number: int, wanted: range | None = None) -> Iterator[tuple[int, Rows]]:
        for first, rows in super().read(number, wanted):
            self._consistency.check(rows, self.files[number].uri)
            if self._labels is not None:
                rows = replace(rows, labels=self._labels[first : first + len(rows)].copy())
            yield first, rows
