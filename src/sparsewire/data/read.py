"""Reading any input as Rows: whole, or in bounded batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.data.source import (
    Source,
    iter_chunks,
    list_source,
    open_files,
    open_source,
    settle_source,
)
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.chunks import salvage

__all__ = ["Source", "iter_file", "iter_marked", "iter_rows", "open_source", "read"]


def read(
    uri: Any, *, format: str | None = None, n_features: int | None = None, **reading: Any
) -> Rows:
    """Read a whole input into memory.

    Parameters
    ----------
    uri : a file, a folder or prefix, a glob or a shard spec (`name@8.gz`), or a list of them;
        local, `s3://` or `gs://`. Files are taken in natural order.
    format : a format's name. By default the content tells it, and failing that the name.
    n_features : the width that the rows must have, and that they get if they state none.
    **reading : `index_base`, `id_column`, `label_column`, `features_column`, `columns`, and the
        other options in docs/data.md.

    Returns
    -------
    Rows, whose `X` is a `csr_array`.

    Raises
    ------
    DataError
        If the data is damaged or ambiguous. It names the file, the record and the remedy.
    """
    source = list_source(uri, format, {"n_features": n_features, **reading})
    if source.reading.text_column is not None:
        raise UsageError("text_column is for `transform`, with a model that vectorises text.")
    if source.format.read_whole is None or n_features is not None:
        source = settle_source(source)
    if source.format.read_whole:
        with open_files(source.files) as files:
            return source.format.read_whole(files, source.schema)
    parts = [with_csr(rows) for rows in iter_rows(source)]
    if parts:
        return concat_rows(parts)
    names = None if source.feature_names is None else np.array(source.feature_names, dtype=object)
    width = (source.reading.n_features or 0) if names is None else len(names)
    return Rows(sp.csr_array((0, width)), feature_names=names)


def iter_file(source: Source, file: storage.FileInfo) -> Iterator[Rows]:
    """One file in batches of bounded size, none of them empty. X is CSR or a 2-D array."""
    done = 0
    for chunk in iter_chunks(source, file):
        if len(rows := chunk(done)):
            done += len(rows)
            yield rows


def iter_marked(source: Source, file: storage.FileInfo) -> Iterator[Rows | DataError]:
    """As `iter_file`, with an error in place of each row that cannot be read."""
    return salvage(iter_chunks(source, file))


def iter_rows(source: Source) -> Iterator[Rows]:
    """The whole input in batches, which must agree on their width, ids and labels."""
    agreement = Agreement()
    for file in source.files:
        for rows in iter_file(source, file):
            agreement.check(rows, file.uri)
            yield rows
