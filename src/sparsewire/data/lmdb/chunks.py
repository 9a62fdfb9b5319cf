"""Reading an LMDB from start to end, as the readers of other formats do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from sparsewire.core.rows import Rows
from sparsewire.data.lmdb.store import open_store
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, Loaded, fit_columns
from sparsewire.formats.read_plan import File, ReadPlan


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
