"""Which rows make each batch of each epoch, and which worker gets it.

There are two ways to share an epoch out. `iter_batches` gives each worker a share of one order,
which takes a common seed. `Batcher.deal` is for trainers that run in step: each rank keeps the same
rows for good, so that ranks cannot overlap even if their seeds or epochs come to differ, and its
loader's workers divide its steps.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from sparsewire.batch.rows import Array, Rows
from sparsewire.data.read import NO_ROWS_NOTICE
from sparsewire.errors import DataError, UsageError
from sparsewire.training.row_index import IndexOpener, RowIndex
from sparsewire.training.sampling import Sampling, Share, Steps, plan_steps
from sparsewire.training.shuffling import WINDOW_BYTES, Permutation, shuffle_stream
from sparsewire.training.stream import Part, Stream

logger = logging.getLogger(__name__)

NO_BATCH = "an epoch gave no batch, so epochs=None would wait for ever."

# A file's number, and the positions of some of its rows among all the rows of the split.
_Segment = tuple[int, range]


class Batcher:
    """Batches of an index or a stream. Each new iteration goes on to further epochs."""

    def __init__(self, data: IndexOpener | Stream[Any], sampling: Sampling) -> None:
        self.data, self.sampling = data, sampling
        self._epoch = sampling.epoch
        if isinstance(data, Stream) and len(data.files) > 1 and not sampling.split.is_whole:
            data.count()  # a row's part depends on its number in the whole source

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.data, Stream):
            stream, share = self.data, Share(self.sampling.worker, self.sampling.workers)
            yield from self._repeat(lambda random: self._share_files(stream, random, share))
        else:
            with self.data() as index:
                yield from self._repeat(lambda random: self._share_index(index, random))

    def first_row(self) -> Any:
        """The source's first row, as a batch that shows what the others will be like."""
        if (row := self._find_first_row()) is None:
            uri = self.data.files[0].uri if isinstance(self.data, Stream) else None
            raise DataError("there are no rows to train on.", uri)
        return row

    def _find_first_row(self) -> Any:
        if isinstance(self.data, Stream):
            return next((part[:1] for part in self.data.read_all()), None)
        with self.data() as index:
            return index.take(np.arange(1)) if index.rows else None

    def count_rows(self, *, by_reading: bool = False) -> int | None:
        """The rows of the split, or None if that would take a pass which is not allowed."""
        if not isinstance(self.data, Stream):
            with self.data() as index:
                return self.sampling.split.count_below(index.rows)
        if by_reading or self.data.first_rows is not None or self.data.states_counts():
            return self.sampling.split.count_below(self.data.count())
        return None

    def count_batches(self) -> int | None:
        """The batches that one iteration gives, if that is known without reading the data."""
        sampling = self.sampling
        if sampling.epochs is None or (isinstance(self.data, Stream) and sampling.workers > 1):
            return None
        if (rows := self.count_rows()) is None:
            return None
        share = Share(sampling.worker, sampling.workers).of(rows)
        return sampling.epochs * plan_steps(len(share), sampling, Share()).batches

    def deal(self, seed: int, epoch: int, rank: Share, worker: Share, skip: int) -> Iterator[Any]:
        """One epoch for one of a rank's workers, less its first `skip` batches.

        If the rows have been counted, the rank's number of steps does not depend on its workers.
        """
        random = default_rng([seed, epoch])
        if not isinstance(self.data, Stream):
            with self.data() as index:
                yield from self._deal_index(index, random, rank, worker, skip)
            return
        if (rows := self.count_rows(by_reading=rank.total > 1)) is None:
            batches = self._share_files(self.data, random, worker)
        else:
            batches = self._deal_stream(self.data, rows, random, rank, worker)
        # What the buffer holds depends on all that went before, so those rows are read again.
        yield from itertools.islice(batches, skip, None)

    def _repeat(self, run_epoch: Callable[[Generator], Iterator[Any]]) -> Iterator[Any]:
        epochs = self.sampling.epochs
        for _ in itertools.count() if epochs is None else range(epochs):
            random, batch = default_rng([self.sampling.seed, self._epoch]), None
            self._epoch += 1
            for batch in run_epoch(random):
                yield batch
            if batch is None and epochs is None:
                raise UsageError(NO_BATCH)
            if batch is None and self._find_first_row() is None:
                logger.warning(NO_ROWS_NOTICE)
                return

    def _share_index(self, index: RowIndex, random: Generator) -> Iterator[Rows]:
        sampling = self.sampling
        rows = sampling.split.count_below(index.rows)
        share = Share(sampling.worker, sampling.workers).of(rows)
        order = self._draw_order(rows, random)
        steps = plan_steps(len(share), sampling, Share())
        return self._take(index, steps, range(steps.batches), lambda at: order(at + share.start))

    def _deal_index(
        self, index: RowIndex, random: Generator, rank: Share, worker: Share, skip: int
    ) -> Iterator[Rows]:
        rows = self.sampling.split.count_below(index.rows)
        steps, share = plan_steps(rows, self.sampling, rank), rank.of(rows)
        order = self._draw_order(len(share), random)
        # The same in every epoch. It mixes the ranks' rows, which may be sorted by label.
        mix = self._draw_order(rows, default_rng(0)) if rank.total > 1 else np.asarray
        # A DataLoader asks its workers in turn, so the order is the same with any number of them.
        own = range(worker.number, steps.batches, worker.total)[skip:]
        return self._take(index, steps, own, lambda at: mix(order(at) + share.start))

    def _draw_order(self, rows: int, random: Generator) -> Callable[[Array], Array]:
        return Permutation(rows, random).at if self.sampling.shuffle else np.asarray

    def _take(
        self, index: RowIndex, steps: Steps, own: range, order: Callable[[Array], Array]
    ) -> Iterator[Rows]:
        window = max(1, WINDOW_BYTES // (index.bytes_per_row * steps.batch_size))
        for first in range(0, len(own), 8 * window):
            span = np.array(own[first : first + 8 * window])
            starts = steps.start(span)
            sizes = steps.start(span + 1) - starts
            edges = np.append(0, np.cumsum(sizes))
            positions = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], sizes)
            numbers = self.sampling.split.row_numbers(order(positions))
            for at in range(0, len(span), window):
                cuts = edges[at : at + window + 1]
                rows = index.take(numbers[cuts[0] : cuts[-1]])
                for start, stop in itertools.pairwise((cuts - cuts[0]).tolist()):
                    yield rows[start:stop]
            if not self.sampling.shuffle:
                index.unmap()

    def _share_files(self, stream: Stream[Part], random: Generator, share: Share) -> Iterator[Part]:
        """Whole files for each worker, or every n-th row if there are too few files."""
        count = len(stream.files)
        order = random.permutation(count).tolist() if self.sampling.shuffle else range(count)
        if count >= share.total:
            parts = self._select(map(stream.read, order[share.number :: share.total]))
        else:
            parts = _take_every(self._select(map(stream.read, order)), *share)
        parts = self._shuffle(stream, parts, random, share.number)
        sizes = itertools.repeat(self.sampling.batch_size)
        return stream.cut(parts, sizes, keep_rest=not self.sampling.drop_last)

    def _deal_stream(
        self, stream: Stream[Part], rows: int, random: Generator, rank: Share, worker: Share
    ) -> Iterator[Part]:
        """The rank's files in this epoch's order, cut among its workers at whole batches."""
        assert stream.first_rows is not None
        split, steps = self.sampling.split, plan_steps(rows, self.sampling, rank)
        bounds = itertools.pairwise(map(split.count_below, stream.first_rows))
        segments = _clip(enumerate(itertools.starmap(range, bounds)), rank.of(rows))
        if self.sampling.shuffle:
            segments = [segments[at] for at in random.permutation(len(segments))]
        # The first workers take the odd steps, as it is they whom a DataLoader asks first.
        each, odd = divmod(steps.batches, worker.total)
        first, last = (n * each + min(n, odd) for n in (worker.number, worker.number + 1))
        if first == last:
            return iter(())
        # Rows that no step has room for are read too, so that the shuffle decides which they are.
        stop = steps.rows if last == steps.batches else steps.start(last)
        files = (
            stream.read(number, range(low, high + 1))
            for number, part in _clip(segments, range(steps.start(first), stop))
            for low, high in [split.row_numbers(np.array([part[0], part[-1]]))]
        )
        parts = self._shuffle(stream, self._select(files), random, worker.number, rank.number)
        sizes = (int(steps.start(step + 1) - steps.start(step)) for step in range(first, last))
        return stream.cut(parts, sizes, keep_rest=False)

    def _select(self, files: Iterable[Iterator[tuple[int, Part]]]) -> Iterator[Part]:
        for first, part in itertools.chain.from_iterable(files):
            if len(kept := part[self.sampling.split.find_members(first, len(part))]):
                yield kept

    def _shuffle(
        self, stream: Stream[Part], parts: Iterator[Part], random: Generator, *reader: int
    ) -> Iterator[Part]:
        if not self.sampling.shuffle:
            return parts
        own = default_rng([int(random.integers(2**63)), *reader])
        return shuffle_stream(stream, parts, own, self.sampling.buffer_size)


def _clip(segments: Iterable[_Segment], wanted: range) -> list[_Segment]:
    """What lies at these places, when the segments are laid end to end."""
    kept, at = [], 0
    for number, rows in segments:
        if inside := rows[max(0, wanted.start - at) : max(0, wanted.stop - at)]:
            kept.append((number, inside))
        at += len(rows)
    return kept


def _take_every(parts: Iterable[Part], first: int, step: int) -> Iterator[Part]:
    for part in parts:
        if first < len(part):
            yield part[np.arange(first, len(part), step)]
        first = (first - len(part)) % step
