"""Reading any input as Rows: whole, or in bounded batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.names import select_columns
from sparsewire.core.reading import checked_reading
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.data.source import detect_format
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.chunks import Piece, Source, salvage
from sparsewire.formats.table import format_named

__all__ = [
    "Source",
    "is_lmdb_lock",
    "iter_file",
    "iter_marked",
    "iter_rows",
    "iter_tasks",
    "open_source",
    "read",
    "select_columns",
]

_PLACES = ("id_column", "label_column", "columns", "text_column", "features_column")

# Format -> its module under data.sources, and those of _PLACES that it can look up.
_READERS = {
    "recordio": ("formats.records.files", _PLACES[:2]),
    "tfrecord": ("formats.records.files", _PLACES[:3]),
    "libsvm": ("data.sources.libsvm", ()),
    "npz": ("formats.arrays.files", ("columns",)),
    "npy": ("formats.arrays.files", ()),
    "mtx": ("formats.arrays.files", ()),
    "pickle": ("formats.arrays.files", ()),
    "csv": ("formats.csv.files", _PLACES[:4]),
    "parquet": ("formats.parquet", _PLACES),
    "lmdb": ("data.sources.lmdb", ("columns",)),
}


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
    source = _unsettled(uri, format, {"n_features": n_features, **reading})
    if source.reading.text_column is not None:
        raise UsageError("text_column is for `transform`, with a model that vectorises text.")
    if source.format.name == "libsvm":
        # Settling its width would parse it twice.
        whole: Rows = _reader(source).read_whole(source)
        return whole
    source = _reader(source).settle(source)
    parts = [with_csr(rows) for rows in iter_rows(source)]
    if parts:
        return concat_rows(parts)
    names = None if source.feature_names is None else np.array(source.feature_names, dtype=object)
    width = (source.reading.n_features or 0) if names is None else len(names)
    return Rows(sp.csr_array((0, width)), feature_names=names)


def open_source(
    uri: Any,
    format: str | None = None,
    *,
    model_columns: Sequence[str] | None = None,
    **reading: Any,
) -> Source:
    """List an input, and decide its format, columns and index base, once for all its files.

    `model_columns` stands in for `columns` if the input names its columns, and is otherwise unused.
    """
    source = _unsettled(uri, format, reading)
    reader, given = _reader(source), source.reading
    placed = (given.columns, given.features_column, given.text_column) != (None, None, None)
    if model_columns is not None and not placed and reader.has_names(source):
        source = replace(source, reading=replace(given, columns=tuple(map(str, model_columns))))
    settled: Source = reader.settle(source)
    return settled


def _unsettled(uri: Any, format: str | None, options: dict[str, Any]) -> Source:
    reading = checked_reading(**options)
    named = None if format is None else format_named(format)
    files = [file for file in storage.list_inputs(uri) if not is_lmdb_lock(file.uri)]
    if not files:
        raise DataError("there is only an LMDB lock file here, and no data.", str(uri))
    found = named or detect_format(files[0].uri)
    if found.name not in _READERS:
        raise UsageError(f"{found.name} is for requests. Files may be: {', '.join(_READERS)}.")
    for option in _PLACES:
        if getattr(reading, option) is not None and option not in _READERS[found.name][1]:
            raise UsageError(
                f"{files[0].uri} is {found.name}, where {option} has no meaning. Leave it out."
            )
    return Source(files, found, reading)


def is_lmdb_lock(uri: str) -> bool:
    return storage.basename(uri) == "lock.mdb" or uri.endswith("mdb-lock")


def _reader(source: Source) -> Any:
    return import_module(f"sparsewire.{_READERS[source.format.name][0]}")


def iter_tasks(source: Source, file: storage.FileInfo) -> Iterator[Piece]:
    """Cut a file, at the same places every time, into callables that each return Rows.

    They may run on any thread and in any order. Some may return no rows.
    """
    pieces: Iterator[Piece] = _reader(source).iter_pieces(source, file)
    return pieces


def iter_file(source: Source, file: storage.FileInfo) -> Iterator[Rows]:
    """One file in batches of bounded size, none of them empty. X is CSR or a 2-D array."""
    done = 0
    for piece in iter_tasks(source, file):
        if len(rows := piece(done)):
            done += len(rows)
            yield rows


def iter_marked(source: Source, file: storage.FileInfo) -> Iterator[Rows | DataError]:
    """As `iter_file`, with an error in place of each row that cannot be read."""
    done = 0
    for piece in iter_tasks(source, file):
        for part in salvage(piece, done):
            done += 1 if isinstance(part, DataError) else len(part)
            yield part


def iter_rows(source: Source) -> Iterator[Rows]:
    """The whole input in batches, which must agree on their width, ids and labels."""
    agreement = Agreement()
    for file in source.files:
        for rows in iter_file(source, file):
            agreement.check(rows, file.uri)
            yield rows
