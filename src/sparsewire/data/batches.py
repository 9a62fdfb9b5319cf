"""Minibatches for a trainer, from any source."""

from __future__ import annotations

import itertools
import operator
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsewire.core.agreement import Agreement
from sparsewire.core.columns import as_labels
from sparsewire.core.names import select_columns
from sparsewire.core.rows import Array, Rows, concat_rows, with_csr
from sparsewire.data.lmdb_store import open_store
from sparsewire.data.read import Source, iter_file, iter_rows, open_source
from sparsewire.data.shuffling import Permutation, shuffle_stream
from sparsewire.data.source import iter_chunks
from sparsewire.errors import UsageError
from sparsewire.formats.lmdb.layout import bytes_per_row
from sparsewire.storage import FileInfo

# Rows are fetched for several batches at once: enough to hide Python's cost, and still in cache.
WINDOW_BYTES = 2**20


def iter_batches(
    uri: Any,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    labels: Any = None,
    dense: bool = False,
    epochs: int | None = 1,
    drop_last: bool = False,
    worker: int = 0,
    workers: int = 1,
    buffer_size: int | None = None,
    format: str | None = None,
    **reading: Any,
) -> Iterator[Rows]:
    """Yield minibatches, in memory that does not grow with the data set.

    No batch spans two epochs. The number of `labels` is checked before the first batch, which for a
    stream takes an extra pass. After a fork each process goes on by itself from the same point.

    While an LMDB is shuffled, `top` counts the pages read so far as resident. They are the system's
    file cache, shared between workers and given up when memory is short.

    Parameters
    ----------
    uri : anything that `read` takes.
    batch_size : rows per batch. The last batch of an epoch may have fewer.
    shuffle : give each epoch its own order: a true permutation for one LMDB, npz, pickle or mtx
        file, and otherwise the files in a random order, through a buffer.
    seed : makes the order repeatable. Workers that shuffle must all be given the same one.
    labels : one label per row of the whole source, in place of any that it holds.
    dense : give `X` as a 2-D array instead of a `csr_array`.
    epochs : passes over the data; None goes on for ever.
    drop_last : leave out an epoch's last batch if it is short.
    worker, workers : take share number `worker`, from 0, of `workers` disjoint shares.
    buffer_size : rows in the shuffle buffer of a stream. By default, 64 MiB of them.
    format, **reading : as for `read`.

    Returns
    -------
    An iterator of Rows. It may be used on either side of a fork.
    """
    feed = Feed(
        uri,
        batch_size,
        shuffle=shuffle,
        seed=seed,
        labels=labels,
        dense=dense,
        epochs=epochs,
        drop_last=drop_last,
        worker=worker,
        workers=workers,
        buffer_size=buffer_size,
        format=format,
        **reading,
    )
    return iter(feed)


@dataclass(frozen=True)
class _Table:
    """A source in which any row can be reached."""

    rows: int
    bytes_per_row: int
    take: Callable[[Array], Rows]
    unmap: Callable[[], None] = lambda: None


class Feed:
    """The work of `iter_batches`. Each new iteration goes on to further epochs, in new orders."""

    def __init__(
        self,
        uri: Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        labels: Any = None,
        dense: bool = False,
        epochs: int | None = 1,
        drop_last: bool = False,
        worker: int = 0,
        workers: int = 1,
        buffer_size: int | None = None,
        format: str | None = None,
        **reading: Any,
    ) -> None:
        self.batch_size = _whole("batch_size", batch_size, least=1)
        self.epochs = None if epochs is None else _whole("epochs", epochs, least=0)
        self.worker, self.workers = _whole("worker", worker, 0), _whole("workers", workers, 1)
        self.buffer_size = None if buffer_size is None else _whole("buffer_size", buffer_size, 1)
        self.shuffle, self.dense, self.drop_last = shuffle, dense, drop_last
        if worker >= workers:
            raise UsageError(f"worker counts from 0, so it must be below workers={workers}.")
        if shuffle and workers > 1 and seed is None:
            raise UsageError("workers that shuffle need one seed, or their shares would overlap.")
        if reading.get("text_column") is not None:
            raise UsageError("text_column is for `transform`, with a model that vectorises text.")
        self._seed = secrets.randbits(128) if seed is None else _whole("seed", seed, 0)
        self._epoch = itertools.count()
        self.source = open_source(uri, format, **reading)
        single = len(self.source.files) == 1
        self._stored = single and self.source.format.is_database
        self._loaded: Rows | None = None
        if single and self.source.format.loaded_whole:
            self._loaded = _load(self.source)
        self._labels = self._first_rows = None
        if labels is not None:
            # Counted now: at the end of an epoch, the model would have learnt shifted labels.
            self._first_rows = np.cumsum([0, *map(self._count, self.source.files)])
            self._labels = as_labels(labels, int(self._first_rows[-1]))

    def __iter__(self) -> Iterator[Rows]:
        with self._table() as table:
            for _ in itertools.count() if self.epochs is None else range(self.epochs):
                random = np.random.default_rng([self._seed, next(self._epoch)])
                parts = self._stream(random) if table is None else self._windows(table, random)
                batch = None
                for batch in _cut(parts, self.batch_size, self.drop_last):
                    yield self._finished(batch)
                if batch is None and self.epochs is None:
                    raise UsageError("an epoch gave no batch, so epochs=None would wait for ever.")

    def count(self) -> int | None:
        """The batches that one iteration gives, if that is known without reading the data."""
        with self._table() as table:
            if table is None or self.epochs is None:
                return None
            full, rest = divmod(len(self._share(table)), self.batch_size)
            return self.epochs * (full + bool(rest and not self.drop_last))

    def sample(self) -> Rows | None:
        """The source's first row as a batch, or None if there is none."""
        rows = self._loaded or next(iter_rows(self.source), None)
        return self._finished(self._labelled(rows[:1], slice(1))) if rows else None

    def _finished(self, batch: Rows) -> Rows:
        if not self.dense:
            return with_csr(batch)
        if isinstance(batch.X, np.ndarray):
            return batch if batch.X.flags.c_contiguous else replace(batch, X=batch.X.copy("C"))
        return replace(batch, X=batch.X.toarray())

    def _labelled(self, rows: Rows, numbers: slice | Array) -> Rows:
        if self._labels is None:
            return rows
        return replace(rows, labels=self._labels[numbers].copy())

    def _count(self, file: FileInfo) -> int:
        with self._table() as table:
            return sum(map(len, iter_file(self.source, file))) if table is None else table.rows

    @contextmanager
    def _table(self) -> Iterator[_Table | None]:
        if self._loaded is not None:
            yield _Table(len(self._loaded), bytes_per_row(self._loaded), self._loaded.__getitem__)
        elif self._stored:
            with open_store(self.source.files[0].uri) as store:
                # The general reader checks the options against the store, and says what is wrong.
                if self.source.reading.n_features is not None or self.source.reading.columns:
                    next(iter_rows(self.source), None)
                names = self.source.reading.columns

                def take(numbers: Array) -> Rows:
                    rows = store.take(numbers)
                    return rows if names is None else select_columns(rows, names)

                yield _Table(store.rows, store.bytes_per_row, take, store.unmap)
        else:
            yield None

    def _share(self, table: _Table) -> range:
        ends = (table.rows * number // self.workers for number in (self.worker, self.worker + 1))
        return range(*ends)

    def _windows(self, table: _Table, random: np.random.Generator) -> Iterator[Rows]:
        order = Permutation(table.rows, random) if self.shuffle else None
        window = max(1, WINDOW_BYTES // (table.bytes_per_row * self.batch_size)) * self.batch_size
        share = self._share(table)
        for start in share[:: 8 * window]:
            span = np.arange(start, min(start + 8 * window, share.stop))
            span = span if order is None else order.at(span)
            for first in range(0, len(span), window):
                numbers = span[first : first + window]
                yield self._labelled(table.take(numbers), numbers)
            if order is None:
                table.unmap()

    def _stream(self, random: np.random.Generator) -> Iterator[Rows]:
        count = len(self.source.files)
        order = random.permutation(count).tolist() if self.shuffle else list(range(count))
        if count >= self.workers:
            parts = self._read(order[self.worker :: self.workers])
        else:
            parts = _every(self._read(order), self.worker, self.workers)
        if not self.shuffle:
            return parts
        own = np.random.default_rng([int(random.integers(2**63)), self.worker])
        return shuffle_stream(parts, own, self.buffer_size)

    def _read(self, file_numbers: list[int]) -> Iterator[Rows]:
        agreement = Agreement()
        for number in file_numbers:
            file = self.source.files[number]
            done = 0 if self._first_rows is None else int(self._first_rows[number])
            for rows in _iter_file_across_forks(self.source, file):
                agreement.check(rows, file.uri)
                yield self._labelled(rows, slice(done, done + len(rows)))
                done += len(rows)


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return operator.index(value)


def _load(source: Source) -> Rows | None:
    parts = list(iter_rows(source))
    return concat_rows(parts) if parts else None


def _iter_file_across_forks(source: Source, file: FileInfo) -> Iterator[Rows]:
    """A child opens the file again, as it would share the parent's position or connection."""
    pieces_done = rows_done = 0
    while True:
        owner = os.getpid()
        for piece in itertools.islice(iter_chunks(source, file), pieces_done, None):
            rows = piece(rows_done)
            pieces_done += 1
            rows_done += len(rows)
            if len(rows):
                yield rows
            if os.getpid() != owner:
                break
        else:
            return


def _every(parts: Iterable[Rows], first: int, step: int) -> Iterator[Rows]:
    for part in parts:
        if first < len(part):
            yield part[np.arange(first, len(part), step)]
        first = (first - len(part)) % step


def _cut(parts: Iterable[Rows], size: int, drop_last: bool) -> Iterator[Rows]:
    waiting: list[Rows] = []
    count = 0
    for part in parts:
        start, length = 0, len(part)
        while count + length - start >= size:
            stop = start + size - count
            yield concat_rows([*waiting, part[start:stop]]) if waiting else part[start:stop]
            waiting, count, start = [], 0, stop
        if start < length:
            waiting.append(part[start:])
            count += length - start
    if waiting and not drop_last:
        yield concat_rows(waiting)
