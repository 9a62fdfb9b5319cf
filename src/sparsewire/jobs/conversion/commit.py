"""A conversion's parts become its destination.

The parts arrive in row order, while later tasks still run. Their iterator ends only once the
receipts have added up, so nothing may be put in place before it has ended.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from sparsewire import storage
from sparsewire.batch.consistency import widen_rows
from sparsewire.batch.rows import Rows
from sparsewire.data.lmdb import database as lmdb
from sparsewire.data.lmdb.store import DATA_FILE, decode_run
from sparsewire.data.read import empty_rows
from sparsewire.data.write import writer as write
from sparsewire.data.write.destination import Destination
from sparsewire.formats.lmdb.layout import Run
from sparsewire.storage import sets
from sparsewire.storage.files import COPY_BYTES
from sparsewire.storage.shards import new_run, part_name
from sparsewire.worker.converting import read_runs
from sparsewire.worker.tasks import TaskList

# On a store, joining parts means fetching them and sending them back.
SMALL_PART_BYTES = 2**20
# Large enough that syncing costs little, as LMDB does that at each commit.
TRANSACTION_BYTES = 8 * 2**20


class Part(NamedTuple):
    uri: str
    size: int
    width: int  # of its rows


def needs_runs(target: Destination, shards: int | None) -> bool:
    """Whether the destination cannot be made by joining files. Few readers join zlib streams."""
    if _is_counted(target, shards):
        return True
    if target.format.is_database:
        return not target.is_folder
    return target.format.split_type == "None" or target.compression == "zlib"


def _is_counted(target: Destination, shards: int | None) -> bool:
    return bool(target.spec or (target.is_folder and shards))


@dataclass(frozen=True)
class Commit:
    """One method for each kind of destination. They return its files, in row order."""

    tasks: TaskList
    target: Destination
    shards: int | None
    overwrite: bool
    may_join: bool  # False if no row is to pass through this machine

    def write(self, parts: Iterable[Part]) -> list[str]:
        if self.target.format.is_database and not self.target.is_folder:
            return self._build_database(parts)
        if needs_runs(self.target, self.shards):
            return self._write_rows(parts)
        return self._place_shards(parts) if self.target.is_folder else self._join_file(parts)

    def write_empty(self, dtype: str | None) -> list[str]:
        assert self.tasks.source
        target, rows = self.target, empty_rows(self.tasks.source)
        if target.format.split_type == "None" and not target.format.is_database:
            rows = replace(rows, X=rows.X.toarray(), layout="dense")  # npy holds no other
        if target.is_folder and not (target.compression or target.format.is_database):
            target = target._replace(compression="gzip")  # a shard without bytes counts as lost
        kms_key = self.tasks.kms_key
        return write.write_batches(
            [rows], target, 1, overwrite=self.overwrite, dtype=dtype, kms_key=kms_key, total=0
        )

    def _join_file(self, parts: Iterable[Part]) -> list[str]:
        with storage.atomic_write(self.target.uri, overwrite=self.overwrite) as out:
            _copy_parts(parts, out)
        return [self.target.uri]

    def _place_shards(self, parts: Iterable[Part]) -> list[str]:
        target, run, groups = self.target, new_run(), self._group_parts(parts)
        last = len(groups) - 1
        shards = {part_name(run, n, n == last, target.suffix): of for n, of in enumerate(groups)}
        with sets.replacing_parts(
            target.uri, target.suffix, overwrite=self.overwrite, kms_key=self.tasks.kms_key
        ) as files:
            single = {name: group[0].uri for name, group in shards.items() if len(group) == 1}
            files.copy(list(single.values()), list(single), link=True)
            for name in shards.keys() - single.keys():
                _copy_parts(shards[name], cast(BinaryIO, draft := files.open(name)))
                files.finish(draft)
        return [storage.join(target.uri, name) for name in shards]

    def _group_parts(self, parts: Iterable[Part]) -> list[list[Part]]:
        """A part joins its neighbours if that brings them nearer to a shard's size."""
        joins = self.may_join and not self.target.format.is_database
        groups: list[list[Part]] = []
        room = 0
        for part in parts:
            small = joins and (part.size < SMALL_PART_BYTES or not storage.is_remote(part.uri))
            if not small or room <= part.size / 2:
                groups.append([])
                room = write.SHARD_BYTES if small else 0
            groups[-1].append(part)
            room -= part.size
        return groups

    def _build_database(self, parts: Iterable[Part]) -> list[str]:
        uri, path = self.target.uri, Path(self.tasks.folder, DATA_FILE)
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # that of a killed run, which may have its final name too
        try:
            with closing(lmdb.Writer(path, uri)) as writer:
                waiting, size, width = [], 0, 0
                for run, blocks, width in _read_parts(parts):  # noqa: B007
                    waiting.append((run, blocks))
                    if (size := size + sum(map(len, blocks))) >= TRANSACTION_BYTES:
                        writer.append(waiting)
                        waiting, size = [], 0
                writer.append(waiting)
                writer.finish(width, self._feature_names)
            storage.copy(path, lmdb.data_file(uri), overwrite=self.overwrite, link=True)
        finally:
            path.unlink(missing_ok=True)
        return [uri]

    def _write_rows(self, parts: Iterable[Part]) -> list[str]:
        total, samples = None, {}  # a row of each type
        if _is_counted(self.target, self.shards):
            total = 0
            for run, blocks, width in _read_parts(parts := list(parts)):
                total += run.rows
                if run.fields not in samples:
                    samples[run.fields] = decode_run(run, blocks, width)[np.arange(1)]

        def decode(found: tuple[Run, list[bytes], int]) -> Rows:
            rows = replace(decode_run(*found), feature_names=self._feature_names)
            return widen_rows(rows, list(samples.values())) if len(samples) > 1 else rows

        batches = map(decode, _read_parts(parts))
        return write.write_batches(
            batches, self.target, self.shards, overwrite=self.overwrite, total=total
        )

    @property
    def _feature_names(self) -> np.typing.NDArray[np.object_] | None:
        assert self.tasks.source
        names = self.tasks.source.feature_names
        return None if names is None else np.array(names, dtype=object)


def _copy_parts(parts: Iterable[Part], out: BinaryIO) -> None:
    for part in parts:
        with storage.open_raw(part.uri) as stream:
            shutil.copyfileobj(stream, out, COPY_BYTES)


def _read_parts(parts: Iterable[Part]) -> Iterator[tuple[Run, list[bytes], int]]:
    """Each run, with its blocks and its width."""
    for part in parts:
        with storage.open_raw(part.uri) as stream:
            yield from ((run, blocks, part.width) for run, blocks in read_runs(stream))
