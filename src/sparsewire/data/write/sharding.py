"""Cutting a caller's batches into contiguous shards, and into batches of bounded size."""

from __future__ import annotations

import math
import pickle
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from sparsewire.batch.rows import Rows
from sparsewire.errors import NO_ROWS, DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.storage.scratch import explain_temporary_errors, open_temporary
from sparsewire.storage.shards import even_sizes

ROW_BYTES = 32  # roughly what a record costs beyond its entries


class Group(NamedTuple):
    """The rows of one shard. They must be used up before the next group is asked for."""

    batches: Iterable[Rows]
    last: bool


def estimate_size(rows: Rows) -> int:
    """About as many bytes as the rows take in a binary format."""
    X = rows.X
    if rows.layout == "dense":  # written dense, even where it is held as CSR
        entries = math.prod(X.shape) * X.dtype.itemsize
    else:
        entries = X.data.nbytes + X.indices.nbytes
    return int(entries) + ROW_BYTES * len(rows)


def bound_batches(batches: Iterable[Rows], max_bytes: int = CHUNK_BYTES) -> Iterator[Rows]:
    """The same rows, as views that are small enough to encode at once."""
    for rows in batches:
        if len(rows) > 1 and (size := estimate_size(rows)) > max_bytes:
            step = math.ceil(len(rows) / math.ceil(size / max_bytes))
            yield from bound_batches(
                (rows[at : at + step] for at in range(0, len(rows), step)), max_bytes
            )
        else:
            yield rows


def shard_by_count(
    batches: Iterable[Rows], shards: int, total: int | None = None, *, allow_empty: bool = False
) -> Generator[Group, None, None]:
    """Shards that differ by at most a row. A stream waits on disk until it has been counted."""
    with open_temporary() as file:
        if total is None:
            if isinstance(batches, Sequence):
                total = sum(map(len, batches))
            else:
                spool = _Spool(file)
                total = sum(map(spool.add, bound_batches(batches)))
                batches = spool.drain()
            if not total:
                raise DataError(NO_ROWS)
        sizes = even_sizes(total, shards if allow_empty else min(shards, total or 1))
        yield from _cut_groups(iter(batches), sizes)


def _cut_groups(batches: Iterator[Rows], sizes: list[int]) -> Iterator[Group]:
    rest = next(batches)

    def take(count: int) -> Iterator[Rows]:
        nonlocal rest
        while len(rest) < count:
            yield rest
            count -= len(rest)
            rest = next(batches)
        yield rest[:count]
        rest = rest[count:]

    for number, size in enumerate(sizes, 1):
        yield Group(take(size), number == len(sizes))


def shard_by_size(batches: Iterable[Rows], shard_bytes: int) -> Generator[Group, None, None]:
    """Shards of about this size. Each waits on disk until it is known whether it is the last."""
    if isinstance(batches, Sequence):
        shards = math.ceil(sum(map(estimate_size, batches)) / shard_bytes)
        yield from shard_by_count(batches, shards)
        return
    with open_temporary() as file:
        spool, size = _Spool(file), 0
        for rows in filter(len, bound_batches(batches, min(CHUNK_BYTES, shard_bytes // 4))):
            if size >= shard_bytes:
                yield Group(spool.drain(), False)
                size = 0
            spool.add(rows)
            size += estimate_size(rows)
        if not size:
            raise DataError(NO_ROWS)
        yield Group(spool.drain(), True)


class _Spool:
    """Batches that wait in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def add(self, rows: Rows) -> int:
        with explain_temporary_errors():
            pickle.dump(rows, self._file, protocol=5)
            self._file.flush()
        self._count += 1
        return len(rows)

    def drain(self) -> Iterator[Rows]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)
        self._file.seek(0)
        self._count = 0
