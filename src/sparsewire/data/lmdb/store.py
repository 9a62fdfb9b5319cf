"""Reading an LMDB that we wrote: any rows in any order, or all of them in chunks."""

from __future__ import annotations

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from sparsewire import storage
from sparsewire._native.common.blocks import BlockCache
from sparsewire.batch.consistency import widen_rows
from sparsewire.batch.rows import Array, Rows, concat_rows
from sparsewire.common.documents import read_stored
from sparsewire.errors import DataError, import_extra
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, Loaded, fit_columns
from sparsewire.formats.lmdb import layout
from sparsewire.formats.lmdb.layout import Field, Run, damaged, is_lmdb
from sparsewire.formats.read_plan import File, ReadPlan

DATA_FILE = "data.mdb"


class ForeignStore(DataError):
    """A valid LMDB that some other program wrote, with its size and its first entries."""

    entries = 0
    first: Sequence[tuple[bytes, bytes]] = ()


def import_lmdb() -> Any:
    return import_extra("lmdb", "lmdb", "An LMDB")


def audit(uri: str) -> None:
    """Check LMDB's own pages, which it trusts. Readers skip this: it reads the whole file."""
    import_lmdb()
    if storage.is_remote(uri) or find_spec("lmdb.verify") is None:  # it came with lmdb 3
        return
    auditor = import_module("lmdb.verify")
    try:
        faults = auditor.verify(uri, subdir=False)
    except auditor.VerifyError as error:
        faults = [str(error)]
    if faults:
        raise damaged(faults[0]).within(uri)


def _get(transaction: Any, key: bytes) -> bytes | None:
    if (value := transaction.get(key)) is None:
        return None
    if (content := layout.unseal(key, value)) is None:
        raise damaged("its description does not match its checksum")
    return bytes(content)


def read_runs(transaction: Any) -> list[Run]:
    runs: list[Run] = []
    while (value := _get(transaction, layout.key(layout.RUN_PREFIX, len(runs)))) is not None:
        runs.append(layout.unpack_run(value))
    return runs


def decode_run(run: Run, blocks: Sequence[bytes], width: int) -> Rows:
    """All the rows of a run that is in memory, as `layout.encode_runs` gave it."""
    numbers, places = np.divmod(np.arange(run.rows), run.rows_per_block)

    def gather(starts: Array, sizes: Array) -> Array:
        starts, sizes = (np.ascontiguousarray(array, np.int64).ravel() for array in (starts, sizes))
        out, which = np.empty(sizes.sum(), np.uint8), np.repeat(numbers, len(sizes) // run.rows)
        if BlockCache().gather(lambda n: memoryview(blocks[n]), which, starts, sizes, out) >= 0:
            raise damaged("a block is too short for its rows")
        return out

    return layout.decode_rows(run.fields, width, places, gather)


class _Meta(msgspec.Struct, frozen=True):
    finished: bool
    rows: int = -1
    width: int = -1  # both are absent until it is finished
    feature_names: list[str] | None = None


class Store:
    """A finished store. Threads may share it, and so may the children of a fork."""

    def __init__(self, path: str, uri: str) -> None:
        self.uri = uri
        self.lock = threading.Lock()
        self._lmdb = import_lmdb()
        self._size = os.path.getsize(path)
        self._cache = BlockCache()
        self._transaction: Any = None
        with self._explain_errors(), open(path, "rb") as file:
            if not is_lmdb(file.read(32)):
                raise DataError("this is not an LMDB. Leave out the format, or correct it.")
            # A finished store is never written again, so it needs no lock file. That makes it
            # readable from a read-only mount, and leaves no reader slot for a fork to upset.
            self._env = self._lmdb.open(path, subdir=False, readonly=True, lock=False)
            try:
                self._load()
            except BaseException:
                self._env.close()
                raise

    def _load(self) -> None:
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if self._size < needed:  # touching a mapped page past the end would kill the process
            raise damaged(f"it is cut short, at {self._size:,} of {needed:,} bytes")
        with self._env.begin() as transaction:
            if (meta := _get(transaction, layout.META_KEY)) is None:
                raise self._foreign_error(transaction)
            self._load_meta(meta)
            runs = read_runs(transaction)
        if sum(run.rows for run in runs) != self.rows:
            raise damaged(f"its table of runs does not cover its {self.rows:,} rows")
        if sum(run.rows * layout.head_type(run.fields).itemsize for run in runs) > self._size:
            raise damaged("its table of runs claims more rows than the file can hold")
        kinds: dict[tuple[Field, ...], int] = {}
        self._kind = np.array([kinds.setdefault(run.fields, len(kinds)) for run in runs])
        self._kinds = list(kinds)
        self._first_row = np.cumsum([0, *(run.rows for run in runs)])
        self._first_block = np.cumsum([0, *(run.blocks for run in runs)])
        self._rows_per_block = np.array([run.rows_per_block for run in runs], dtype=np.int64)
        self.bytes_per_row = max(1, self._size // max(1, self.rows))

    def _foreign_error(self, transaction: Any) -> ForeignStore:
        entries = self._env.stat()["entries"]
        error = ForeignStore(
            f"this LMDB ({entries:,} entries) was not written by sparsewire, and LMDB does not say "
            "what its values mean. Decode them with the program that wrote them, and pass the "
            "matrix to sparsewire.write."
        )
        error.entries, error.first = entries, list(islice(transaction.cursor(), 5))
        return error

    def _load_meta(self, value: bytes) -> None:
        meta = read_stored(
            value, {1: _Meta, 2: _Meta}, "this LMDB's description", "Write it again."
        )
        if not meta.finished:
            raise DataError(
                "this LMDB was never finished, so rows are missing. "
                "Run the command that was writing it again."
            )
        self.rows, self.width = meta.rows, meta.width
        names = meta.feature_names
        self.feature_names = None if names is None else np.array(names, dtype=object)
        if not 0 <= self.width < 2**63 or (names is not None and len(names) != self.width):
            raise damaged("its description has the wrong width")

    def take(self, numbers: Array) -> Rows:
        """The rows with these numbers, none of them twice, in memory of their own."""
        runs = np.searchsorted(self._first_row, numbers, side="right") - 1
        blocks, places = np.divmod(numbers - self._first_row[runs], self._rows_per_block[runs])
        blocks += self._first_block[runs]
        with self.lock, self._explain_errors():
            if len(self._kinds) == 1:
                rows = self._decode(0, blocks, places)
            else:  # the dtype or the layout changed while the store was written
                groups = [np.flatnonzero(self._kind[runs] == k) for k in range(len(self._kinds))]
                parts = [self._decode(k, blocks[at], places[at]) for k, at in enumerate(groups)]
                rows = concat_rows([widen_rows(part, parts) for part in parts])
                rows = rows[np.argsort(np.concatenate(groups))]
        return replace(rows, feature_names=self.feature_names)

    def _decode(self, kind: int, blocks: Array, places: Array) -> Rows:
        gather = partial(self._gather, blocks)
        return layout.decode_rows(self._kinds[kind], self.width, places, gather)

    def _gather(self, blocks: Array, starts: Array, sizes: Array) -> Array:
        starts, sizes = (np.ascontiguousarray(array, np.int64).ravel() for array in (starts, sizes))
        if len(sizes) > len(blocks):
            blocks = np.repeat(blocks, len(sizes) // len(blocks))
        total = int(sizes.sum())
        if total > self._size:
            raise damaged("some rows claim to be larger than the whole file")
        out = np.empty(total, np.uint8)
        failed = self._cache.gather(self._fetch, blocks, starts, sizes, out)
        if failed >= 0:
            raise self._block_error(blocks[failed], "is too short for its rows")
        return out

    def _fetch(self, number: int) -> memoryview:
        if self._transaction is None:
            self._transaction = self._env.begin(buffers=True)
        key = layout.key(layout.BLOCK_PREFIX, number)
        value = self._transaction.get(key)
        if value is None:
            raise self._block_error(number, "is missing")
        block = layout.unseal(key, value)
        if block is None:
            raise self._block_error(number, "does not match its checksum")
        return block

    def _block_error(self, number: int, fault: str) -> DataError:
        run = np.searchsorted(self._first_block, number, side="right") - 1
        first = self._first_row[run] + (number - self._first_block[run]) * self._rows_per_block[run]
        return damaged(f"the block that starts with this record {fault}", int(first))

    def unmap(self) -> None:
        """Let go of the pages read so far, which the system counts as this process's memory."""
        with self.lock:
            self._end_transaction()
            self._env.set_mapsize(self._size)

    def close(self) -> None:
        with self.lock:
            self._end_transaction()
            self._env.close()

    def _end_transaction(self) -> None:
        self._cache.clear()
        if self._transaction is not None:
            self._transaction.abort()
            self._transaction = None

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            error.source = self.uri
            raise
        except self._lmdb.Error as error:
            if "already open" not in str(error):
                raise damaged(str(error)).within(self.uri) from None
            raise DataError(
                "LMDB opens a file only once per process. Close your own lmdb.open() of it first.",
                self.uri,
            ) from None


# LMDB refuses to open a file twice in one process, so readers of the same file share a Store.
_Identity = tuple[object, ...]
_stores: dict[_Identity, Store] = {}
_readers: Counter[_Identity] = Counter()
_downloaded: list[_Identity] = []  # the latest copy stays open, as the next epoch will want it
_opening = threading.RLock()  # re-entrant: the garbage collector may close a reader at any point


def _renew_locks() -> None:
    """Another thread may have held a lock at the fork, and that thread is gone."""
    global _opening
    _opening = threading.RLock()
    for store in _stores.values():
        store.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


@contextmanager
def open_store(uri: str) -> Iterator[Store]:
    """The store in this folder or data file. A remote one is copied to this machine first."""
    file = storage.stat(storage.join(uri, DATA_FILE)) or storage.stat(uri)
    if file is None:
        raise DataError(f"there is no LMDB here: expected a folder with a {DATA_FILE}.", uri)
    remote = storage.is_remote(file.uri)
    status = None if remote else os.stat(file.uri)
    identity = tuple(file) if status is None else (status.st_dev, status.st_ino)
    with _opening:
        if identity not in _stores and remote:
            while _downloaded:
                _release(_downloaded.pop())
            _stores[identity] = _download(file.uri)
            _downloaded.append(identity)
            _readers[identity] += 1
        elif identity not in _stores:
            _stores[identity] = Store(file.uri, file.uri)
        _readers[identity] += 1
    try:
        yield _stores[identity]
    finally:
        _release(identity)


def _release(identity: _Identity) -> None:
    with _opening:
        _readers[identity] -= 1
        if not _readers[identity]:
            del _readers[identity]
            _stores.pop(identity).close()


def _download(uri: str) -> Store:
    # The copy is unlinked as soon as it is open, so that a killed trainer leaves nothing behind.
    with tempfile.TemporaryDirectory(prefix="sparsewire-") as folder:
        path = os.path.join(folder, DATA_FILE)
        storage.copy(uri, path)
        return Store(path, uri)


def iter_rows(uri: str) -> Iterator[Rows]:
    """The rows in order, in batches of bounded size. Dense rows come as arrays."""
    with open_store(uri) as store:
        step = max(1, CHUNK_BYTES // store.bytes_per_row)
        for start in range(0, store.rows, step):
            rows = store.take(np.arange(start, min(start + step, store.rows)))
            store.unmap()
            yield rows


def read_names(files: Iterator[File], plan: ReadPlan) -> Sequence[str] | None:
    with open_store(plan.first_uri) as store:
        return None if store.feature_names is None else tuple(store.feature_names)


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    for rows in iter_rows(file.uri):
        yield Loaded(fit_columns(rows, plan))
