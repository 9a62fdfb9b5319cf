"""Reading any input as Rows: whole, or in bounded batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.rows import Rows, concat_rows, with_csr
from sparsewire.core.table import Table
from sparsewire.data.source import (
    Source,
    iter_chunks,
    list_source,
    open_files,
    open_source,
    settle_source,
)
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.chunks import CHUNK_BYTES, count_rows, on_line, place_row, salvage
from sparsewire.formats.read_plan import Extent, Span

__all__ = ["Source", "iter_file", "iter_marked", "iter_rows", "locate_row", "open_source", "read"]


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
        with open_files(source) as files:
            return source.format.read_whole(files, source.plan)
    parts = [with_csr(rows) for rows in iter_rows(source)]
    return concat_rows(parts) if parts else empty_rows(source)


def empty_rows(source: Source) -> Rows:
    names = None if source.feature_names is None else np.array(source.feature_names, dtype=object)
    width = (source.reading.n_features or 0) if names is None else len(names)
    kept = source.plan.schema.kept
    return Rows(sp.csr_array((0, width)), feature_names=names, kept=kept and kept.empty_table())


def empty_batch(source: Source) -> Any:
    """A Table or Rows without a row, and with the ids and columns that were settled."""
    schema = source.plan.schema
    features, ids, kept = (
        None if role is None else role.empty_table()
        for role in (schema.features, schema.id, schema.kept)
    )
    ids = None if ids is None else ids.column(0).to_numpy()
    if ids is None and source.format.name == "csv" and source.reading.id_column is not None:
        ids = np.empty(0, object)  # they are text, so no schema was needed
    if source.plan.is_table:
        return Table(features, ids, kept=kept)
    return replace(empty_rows(source), ids=ids, kept=kept)


def iter_file(
    source: Source, file: storage.FileInfo, span: Span | None = None, extent: Extent | None = None
) -> Iterator[Any]:
    """One file, or a span of it, in batches of bounded size, none of them empty.

    They are Tables if `source.plan.is_table`, and else Rows whose X is CSR or a 2-D array. The
    first bad row raises. `extent` is filled in by the end.
    """
    done = _rows_before(span)
    try:
        for chunk in iter_chunks(source, file, span, extent):
            batch = chunk(done)
            for row, cause in batch.errors.items() if isinstance(batch, Table) else ():
                raise place_row(chunk, row, cause, done)
            if len(batch):
                done = None if done is None else done + len(batch)
                yield batch
    except DataError as error:
        raise _with_line(error, file, span) from None


def iter_marked(
    source: Source, file: storage.FileInfo, span: Span | None = None, extent: Extent | None = None
) -> Iterator[Any]:
    """As `iter_file`, but a Table holds its bad rows, and among Rows a DataError stands for each.

    That is a `BadRow` where the row's id and kept columns could be read.
    """
    return salvage(iter_chunks(source, file, span, extent), _rows_before(span))


def locate_row(
    source: Source, file: storage.FileInfo, span: Span | None, row: int, cause: str
) -> DataError:
    """An error about a row, counted from the span's first, with its place in the file."""
    done, before = 0, _rows_before(span)
    for chunk in iter_chunks(source, file, span):
        if row < done + (count := count_rows([chunk])):
            error = place_row(chunk, row - done, cause, None if before is None else done)
            return _with_line(error.within(file.uri), file, span)
        done += count
    return DataError(cause, file.uri)


def _rows_before(span: Span | None) -> int | None:
    return None if span and span.start else 0


def _with_line(error: DataError, file: storage.FileInfo, span: Span | None) -> DataError:
    """The lines before a span are counted only once there is an error to place."""
    if not (span and span.start) or error.offset is None or error.record is not None:
        return error
    line, left = 1, error.offset
    with storage.open_raw(file) as stream:
        while block := stream.read(min(left, CHUNK_BYTES)):
            line, left = line + block.count(b"\n"), left - len(block)
    return DataError(on_line(line, error.cause), file.uri, None, error.offset)


def iter_rows(source: Source) -> Iterator[Rows]:
    """The whole input in batches, which must agree on their width, ids and labels."""
    agreement = Agreement()
    for file in source.files:
        for rows in iter_file(source, file):
            agreement.check(rows, file.uri)
            yield rows
