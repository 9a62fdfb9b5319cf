"""Where a conversion puts its rows: staged files that can be cut back to an earlier position."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from isal import igzip

from sparsewire import storage
from sparsewire.core.agreement import widened
from sparsewire.core.rows import Rows
from sparsewire.data import lmdb
from sparsewire.data.destination import Destination
from sparsewire.data.write import SHARD_BYTES, write
from sparsewire.errors import DataError
from sparsewire.formats.arrays import npz
from sparsewire.formats.lmdb import layout

Position = list[int]  # each sink's own; empty at the start

# Large enough that syncing costs little, as LMDB does that at each commit.
TRANSACTION_BYTES = 8 * 2**20


class Sink(Protocol):
    def encode(self, rows: Rows) -> Any:
        """The work that any thread may do, in any order."""

    def append(self, encoded: Any) -> None: ...
    def position(self) -> Position: ...

    def sync(self) -> None:
        """Make all that was appended survive a crash."""

    def finish(self, width: int, names: list[str] | None) -> list[Path]:
        """The whole result, as staged files in row order."""

    def close(self) -> None: ...


def open_sink(target: Destination, shards: int | None, folder: Path, position: Position) -> Sink:
    """Drop what was staged after this position, and go on from it."""
    if target.format.is_database:
        return _LmdbSink(target, folder, position)
    counted = target.spec is not None or (target.is_folder and shards is not None)
    appendable = target.format.split_type != "None" and target.compression in (None, "gzip")
    if counted or not appendable:
        return _SpoolSink(target, folder, position, shards)
    return _RecordSink(target, folder, position, SHARD_BYTES if target.is_folder else None)


class _LmdbSink:
    def __init__(self, target: Destination, folder: Path, position: Position) -> None:
        self._path = folder / "rows.mdb"
        self._writer = lmdb.Writer(self._path, target.uri, *position)
        self._waiting: list[tuple[layout.Run, list[bytes]]] = []
        self._size = 0
        self._runs = self._writer.runs
        # A commit waits for the disk, and the input can be cut meanwhile.
        self._committer = ThreadPoolExecutor(1, "commit")
        self._commit: Future[None] = self._committer.submit(lambda: None)

    def encode(self, rows: Rows) -> Any:
        return list(layout.encode_runs(rows))

    def append(self, encoded: Any) -> None:
        self._waiting += encoded
        self._runs += len(encoded)
        self._size += sum(len(block) for _, blocks in encoded for block in blocks)
        if self._size >= TRANSACTION_BYTES:
            self._start_commit()

    def position(self) -> Position:
        return [self._runs]

    def sync(self) -> None:
        self._start_commit()
        self._commit.result()

    def _start_commit(self) -> None:
        self._commit.result()  # after a failure, this raises every time, so nothing follows it
        self._commit = self._committer.submit(self._writer.append, self._waiting)
        self._waiting, self._size = [], 0

    def finish(self, width: int, names: list[str] | None) -> list[Path]:
        self._writer.finish(width, names)
        return [self._path]

    def close(self) -> None:
        self._committer.shutdown()
        self._writer.close()


class _RecordSink:
    """Formats whose batches join end to end. So do gzip members, which threads can compress."""

    def __init__(
        self, target: Destination, folder: Path, position: Position, shard_bytes: int | None
    ) -> None:
        self._target, self._folder, self._shard_bytes = target, folder, shard_bytes
        self._number, self._size = position or (0, 0)
        self._path(self._number).touch()
        whole = all(self._path(number).exists() for number in range(self._number))
        if not whole or self._path(self._number).stat().st_size < self._size:
            raise DataError("the staged files have lost rows.", str(folder))
        self._file: BinaryIO = self._path(self._number).open("ab")
        self._file.truncate(self._size)

    def _path(self, number: int) -> Path:
        return self._folder / f"rows-{number:05d}"

    def encode(self, rows: Rows) -> Any:
        body = self._target.format.encode(rows)
        return igzip.compress(body, 2, mtime=0) if self._target.compression else body

    def append(self, encoded: Any) -> None:
        if self._shard_bytes is not None and self._size >= self._shard_bytes:
            self.sync()
            self._file.close()
            self._number, self._size = self._number + 1, 0
            self._file = self._path(self._number).open("wb")
        self._file.write(encoded)
        self._size += len(encoded)

    def position(self) -> Position:
        return [self._number, self._size]

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def finish(self, width: int, names: list[str] | None) -> list[Path]:
        return [self._path(number) for number in range(self._number + 1)]

    def close(self) -> None:
        with suppress(OSError):  # what it fails to flush lies past the last saved position
            self._file.close()


class _SpoolSink(_RecordSink):
    """Destinations that need all the rows first. These wait as npz batches, which lose nothing."""

    def __init__(
        self, target: Destination, folder: Path, position: Position, shards: int | None
    ) -> None:
        super().__init__(target, folder, position, None)
        self._shards = shards

    def encode(self, rows: Rows) -> Any:
        self._target.format.encode(rows[:1])  # refuse unfit rows now, not at the end
        body = npz.encode(replace(rows, feature_names=None))
        return len(body).to_bytes(8, "little") + body

    def _spooled(self) -> Iterator[Rows]:
        with self._path(0).open("rb") as spool:
            while size := int.from_bytes(spool.read(8), "little"):
                yield npz.load(io.BytesIO(spool.read(size)), size)

    def finish(self, width: int, names: list[str] | None) -> list[Path]:
        target, out = self._target, self._folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        samples = {
            (rows.X.dtype, rows.layout, getattr(rows.labels, "dtype", None)): rows[np.arange(1)]
            for rows in self._spooled()
        }
        columns = None if names is None else np.array(names, dtype=object)
        written = write(
            (
                replace(widened(rows, list(samples.values())), feature_names=columns)
                for rows in self._spooled()
            ),
            storage.join(out, "" if target.is_folder else storage.basename(target.uri)),
            format=target.format.name,
            shards=self._shards,
            compression=target.compression or "none",
        )
        return [Path(uri) for uri in written]
