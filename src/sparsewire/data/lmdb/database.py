"""The files of an LMDB, and writing one."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparsewire import storage
from sparsewire.batch.rows import Rows, concat_rows
from sparsewire.common.documents import dump_stored
from sparsewire.data.lmdb.store import DATA_FILE, import_lmdb
from sparsewire.errors import NO_ROWS, DataError
from sparsewire.formats.chunks import CHUNK_BYTES
from sparsewire.formats.lmdb import layout
from sparsewire.formats.lmdb.layout import Run
from sparsewire.storage.files import COPY_BYTES, refuse_existing
from sparsewire.storage.local import explain_errors
from sparsewire.storage.scratch import Scratch
from sparsewire.storage.staging import clear_folder, hold_staging

BATCH_BYTES = CHUNK_BYTES
_SPARE_BYTES = 4 * 2**20  # of map, for the tree's own pages


def is_lock(uri: str) -> bool:
    return storage.basename(uri) == "lock.mdb" or uri.endswith("mdb-lock")


def data_file(uri: str) -> str:
    """A name that ends in .mdb is the data file itself, and any other is LMDB's usual folder."""
    return uri if uri.lower().endswith(".mdb") else storage.join(uri, DATA_FILE)


def check_destination(uri: str, *, overwrite: bool) -> None:
    import_lmdb()
    if not overwrite:
        refuse_existing(data_file(uri))
    if data_file(uri) == uri:
        return
    others = [storage.stat(uri.rstrip("/")), *storage.list_files(uri)]
    for file in filter(None, others):
        hidden = "/." in file.uri[len(uri) - 1 :]
        if not hidden and storage.basename(file.uri) not in (DATA_FILE, "lock.mdb"):
            raise storage.AlreadyExists(
                f"an LMDB needs a folder of its own, and {file.uri} already exists. "
                "Choose another name."
            )


def write_rows(batches: Iterable[Rows], uri: str, *, overwrite: bool = False) -> int:
    """Write batches that are alike as an LMDB, whole or not at all. Returns the number of rows."""
    check_destination(uri, overwrite=overwrite)
    with hold_staging(uri) as folder:
        clear_folder(folder)
        try:
            with closing(Writer(folder / DATA_FILE, uri)) as writer:
                writer.fill(batches)
                if not writer.rows:
                    raise DataError(NO_ROWS)
            storage.copy(folder / DATA_FILE, data_file(uri), overwrite=overwrite, link=True)
        finally:
            clear_folder(folder)
    return writer.rows


@contextmanager
def writing_to(out: BinaryIO, uri: str) -> Iterator[Writer]:
    """Build a data file where LMDB can map it, and then copy it to a stream."""
    with Scratch() as scratch:
        with closing(Writer(scratch.path / DATA_FILE, uri)) as writer:
            yield writer
        with (scratch.path / DATA_FILE).open("rb") as built:
            shutil.copyfileobj(built, out, COPY_BYTES)


def _join_small(batches: Iterable[Rows]) -> Iterator[Rows]:
    """Small batches joined, as each run costs a transaction and a place in every reader's table."""
    waiting: list[Rows] = []
    size = 0
    for rows in batches:
        waiting.append(rows)
        size += len(rows) * layout.bytes_per_row(rows)
        if size >= BATCH_BYTES:
            yield concat_rows(waiting)
            waiting, size = [], 0
        else:  # the caller may fill the same arrays again for its next batch
            waiting[-1] = rows[np.arange(len(rows))]
    if waiting:
        yield concat_rows(waiting)


class Writer:
    """Appends runs to a new data file."""

    def __init__(self, path: Path, uri: str) -> None:
        self._lmdb, self._path, self._uri = import_lmdb(), path, uri
        self.runs = self.rows = self._blocks = 0
        with self._explain_errors():
            # No writable map: a full disk must be an error, not a signal. The caller has the lock.
            # metasync=False saves one of the two syncs of each commit. `finish` makes up for it.
            self._env = self._lmdb.open(
                str(path), subdir=False, lock=False, mode=0o777, metasync=False
            )
        with self._transaction(0) as transaction:
            _put(transaction, layout.META_KEY, _dump_meta(finished=False))

    def append(self, runs: Sequence[tuple[Run, list[bytes]]]) -> None:
        size = sum(len(block) for _, blocks in runs for block in blocks)
        with self._transaction(size) as transaction:
            for run, blocks in runs:
                _put(transaction, layout.key(layout.RUN_PREFIX, self.runs), run.pack())
                for number, block in enumerate(blocks, self._blocks):
                    _put(transaction, layout.key(layout.BLOCK_PREFIX, number), block)
                self.runs += 1
                self.rows += run.rows
                self._blocks += run.blocks

    def fill(self, batches: Iterable[Rows]) -> None:
        """Append all the rows, and finish."""
        width, names = 0, None
        for rows in _join_small(batches):
            if len(rows) or not self.rows:
                width, names = rows.X.shape[1], rows.feature_names
            for run in layout.encode_runs(rows):
                self.append([run])
        self.finish(width, names)

    def finish(self, width: int, feature_names: Any) -> None:
        names = None if feature_names is None else [str(name) for name in feature_names]
        meta = _dump_meta(finished=True, rows=self.rows, width=int(width), feature_names=names)
        with self._transaction(len(meta)) as transaction:
            _put(transaction, layout.META_KEY, meta)
        with self._explain_errors():
            # LMDB never writes pages that were free at once, and readers check the file's size.
            os.truncate(self._path, max(self._count_used_bytes(), self._path.stat().st_size))
            self._env.sync(True)

    def close(self) -> None:
        self._env.close()

    def _count_used_bytes(self) -> int:
        return int((self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"])

    @contextmanager
    def _transaction(self, size: int) -> Iterator[Any]:
        """Grow the map to fit first. That also unmaps the pages that were counted as ours."""
        with self._explain_errors():
            used = self._count_used_bytes()
            self._env.set_mapsize((used + used // 8 + 4 * size + _SPARE_BYTES) >> 16 << 16)
            with self._env.begin(write=True) as transaction:
                yield transaction

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        with explain_errors("write", self._uri):
            try:
                yield
            except self._lmdb.Error as error:
                # LMDB reports a short write as an I/O error, and a full disk is the usual reason.
                full = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EIO))
                raise OSError(errno.ENOSPC if full else 0, str(error)) from error


def _put(transaction: Any, key: bytes, content: bytes) -> None:
    transaction.put(key, layout.seal(key, content))


def _dump_meta(**facts: Any) -> bytes:
    return dump_stored(facts, layout.VERSION)
