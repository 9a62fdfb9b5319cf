"""Seeded shuffling in bounded memory: of row numbers, and of a stream of rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from sparsewire.batch.rows import Array
from sparsewire.training.stream import Part, Stream

BUFFER_BYTES = 64 * 2**20
# Rows are fetched for several batches at once: enough to hide Python's cost, and still in cache.
WINDOW_BYTES = 2**20
_ROUNDS = 8


class Permutation:
    """A random order of range(size), any part of which can be computed by itself.

    A billion row numbers would take 8 GB. This is a Feistel network over the two digits of a
    number in base sqrt(size), whose round functions are random tables of that length.
    """

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._size = size
        self._base = math.isqrt(max(0, size - 1)) + 1
        self._tables = random.integers(self._base, size=(_ROUNDS, self._base))
        self._wrapped = np.tile(np.arange(self._base), 2)  # a lookup is quicker than a modulo

    def at(self, positions: Array) -> Array:
        numbers = self._scramble(positions)
        # The square is a little larger than size. Going on round a number's cycle until it is
        # back in range keeps the mapping one to one.
        while len(outside := np.flatnonzero(numbers >= self._size)):
            numbers[outside] = self._scramble(numbers[outside])
        return numbers

    def _scramble(self, numbers: Array) -> Array:
        high, low = np.divmod(numbers, self._base)
        for table in self._tables:
            high, low = low, self._wrapped[high + table[low]]
        scrambled: Array = high * self._base + low
        return scrambled


def shuffle_stream(
    stream: Stream[Part],
    parts: Iterable[Part],
    random: np.random.Generator,
    buffer_size: int | None,
) -> Iterator[Part]:
    """Fill a buffer, shuffle it, hand out half, and fill it again. The size is in rows."""
    waiting: list[Part] = []
    count = 0
    for part in parts:
        buffer_size = buffer_size or max(2, BUFFER_BYTES // stream.bytes_per_row(part))
        waiting.append(part)
        count += len(part)
        if count >= buffer_size:
            pool, waiting = stream.join(waiting), []
            order = random.permutation(count)
            count = buffer_size // 2
            yield from _take_in_windows(stream, pool, order[count:])
            waiting = [pool[order[:count]]]
            del pool
    if count:
        pool, waiting = stream.join(waiting), []
        yield from _take_in_windows(stream, pool, random.permutation(count))


def _take_in_windows(stream: Stream[Part], pool: Part, order: Array) -> Iterator[Part]:
    step = max(1, WINDOW_BYTES // stream.bytes_per_row(pool))
    for start in range(0, len(order), step):
        yield pool[order[start : start + step]]
