"""Reading rows by their numbers: from a matrix in memory, or from LMDBs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeAlias

import numpy as np

from sparsewire.batch.consistency import Consistency
from sparsewire.batch.names import select_columns
from sparsewire.batch.rows import Array, Rows, concat_rows
from sparsewire.data.lmdb.store import Store, open_store
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import Source
from sparsewire.errors import DataError
from sparsewire.formats.lmdb.layout import bytes_per_row


@dataclass(frozen=True)
class RowIndex:
    """`take` gives the rows with some numbers, none of them twice, in memory of their own."""

    rows: int
    bytes_per_row: int
    take: Callable[[Array], Rows]
    unmap: Callable[[], None] = lambda: None


# Unlike an open index, this can be pickled for another process.
IndexOpener: TypeAlias = Callable[[], AbstractContextManager[RowIndex]]


def keep_open(owner: object, open_index: IndexOpener) -> RowIndex:
    """Open an index for as long as its owner lives."""
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(open_index())


@contextmanager
def index_matrix(rows: Rows) -> Iterator[RowIndex]:
    yield RowIndex(len(rows), bytes_per_row(rows), rows.__getitem__)


@contextmanager
def index_stores(source: Source, labels: Array | None) -> Iterator[RowIndex]:
    """The source's LMDBs end to end, with `labels` in place of any of their own."""
    with ExitStack() as stack:
        stores, consistency = [], Consistency()
        reading = source.reading
        for file in source.files:
            stores.append(stack.enter_context(open_store(file.uri)))
            # The general reader checks the options against the store, and says what is wrong.
            if len(source.files) > 1 or reading.n_features is not None or reading.columns:
                for rows in islice(iter_file(source, file), 1):
                    consistency.check(rows, file.uri)
        readers = [_choose_reader(store, source.feature_names) for store in stores]
        first_rows = np.cumsum([0, *(store.rows for store in stores)])
        if labels is not None and labels.shape[0] != first_rows[-1]:
            raise DataError("it has changed since its rows were counted. Start again.", file.uri)

        def take(numbers: Array) -> Rows:
            rows = (
                readers[0](numbers) if len(stores) == 1 else _gather(readers, first_rows, numbers)
            )
            return rows if labels is None else replace(rows, labels=labels[numbers])

        def unmap() -> None:
            for store in stores:
                store.unmap()

        size = max(store.bytes_per_row for store in stores)
        yield RowIndex(int(first_rows[-1]), size, take, unmap)


def _choose_reader(store: Store, names: tuple[str, ...] | None) -> Callable[[Array], Rows]:
    if names is None or (store.feature_names is not None and names == tuple(store.feature_names)):
        return store.take
    return lambda numbers: select_columns(store.take(numbers), names)


def _gather(readers: list[Callable[[Array], Rows]], first_rows: Array, numbers: Array) -> Rows:
    owners = first_rows.searchsorted(numbers, side="right") - 1
    groups = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
    parts = [readers[owner](numbers[at] - first_rows[owner]) for owner, at in groups.items()]
    return concat_rows(parts)[np.argsort(np.concatenate(list(groups.values())))]
