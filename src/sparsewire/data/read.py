"""Reading any input as Rows: whole, or in bounded batches."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire import storage
from sparsewire.batch.batch import Batch
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.rows import Rows, concat_rows, with_csr
from sparsewire.batch.table import KEPT_PREFIX, Table
from sparsewire.data.source.source import (
    Source,
    infer_source,
    iter_chunks,
    list_source,
    open_files,
    read_names,
)
from sparsewire.data.source.streams import spooled
from sparsewire.errors import UsageError
from sparsewire.formats.chunks import read_batch, read_strictly

logger = logging.getLogger(__name__)

NO_ROWS_NOTICE = "The input holds no rows."


def read(
    uri: Any, *, format: str | None = None, n_features: int | None = None, **reading: Any
) -> Rows:
    """Read a whole input into memory.

    Parameters
    ----------
    uri
        A file, a folder or prefix, a glob or a shard spec (`name@8.gz`), or a list of them; local,
        `s3://` or `gs://`. Files are taken in natural order. Or an Arrow stream.
    format
        A format's name. By default the content tells it, and failing that the name.
    n_features
        The number of columns that the rows must have. It is also used for data that does not state
        its own.
    **reading
        `index_base`, `id_column`, `label_column`, `features_column`, `columns`, and the other
        reading options that `transform` lists.

    Returns
    -------
    Rows
        Its `X` is a `csr_array`. Files without rows give no rows, and a notice.

    Raises
    ------
    DataError
        If the data is damaged or ambiguous. It names the file, the record and the remedy.

    Notes
    -----
    These finer rules hold wherever files are read.

    **Matrices.** The matrix has the columns that you name in `columns`, or else those that the
    model was fitted on. Failing both, it has all the columns of the first file, except the id, the
    label and those in `keep`. In that last case, a later file with other columns is refused.
    Without `missing`, an empty cell or an absent feature is refused, and a Parquet or JSON null is
    NaN. A null id or vector is always refused. A large npy in Fortran order is copied to a
    temporary file first, if it is remote or compressed.

    **CSV.** Values are read as float64. Integers that float64 would round are refused, unless they
    go straight to a model. `nan` and `inf` are numbers, `True` is 1, and numbers with units are
    refused. Labels are numbers if those of the first rows are. A header of numbers, such as
    `0,1,2`, needs `header`. `footer` counts blank lines too, and `footer=0` says that a `Total` row
    is data. If a quoted cell holds what look like rows, give `quote='"'` to read one cell, or
    `quote=""` to read rows. While a column is empty, up to 8 MiB is read to find its type. A
    fraction far down a column of integers is not rounded.

    **Text.** For a model that takes text, a `.txt` file has one text on each line, in the column
    `text`, unless a header or an option names its columns. If the file might be a table, an error
    asks you for `format`.

    **JSON Lines.** Local input is searched up to 64 MiB for values that need a wider type. Any
    input is searched up to 256 MiB for a key that the model or an option names. If every key is a
    feature, a key that the first rows lack needs `columns`. Lists and objects reach the model as
    written. A kept column of mixed types becomes JSON text. Numbers that `pandas.read_json` would
    take for dates, as in `created_at`, are refused unless the model is known to take numbers there.

    **Parquet.** A stored DataFrame index can be the id. Page checksums are verified, and INT96
    times are read to the microsecond. On S3, up to 12 MiB plus 24 KiB for each file is read to
    compare schemas beforehand. The other files are checked as they are read. A very wide row group
    is read through a temporary file.

    **Arrow and ORC** take the options of Parquet. On S3 and GCS, only the first batch is searched
    for nulls among integers. If a later batch has one, only that batch's column becomes float. A
    **JSON array** follows the rules of JSON Lines, but a folder must not mix the two.

    **Workbooks.** `sheet` is a name, or a position from 0. `header` is a row number. All the cells
    decide a column's type, unless the model gives it. A column without a name is called `Unnamed:
    N`, and is a feature only if you name it. Times of day become text, and durations of a day or
    more become timestamps in 1900. `convert` reads workbooks only locally.

    **Queries.** The model gets the dates and decimals of DuckDB and Polars as their own conversion
    to pandas would give them. Other streams follow pyarrow's `to_pandas`. Ids and kept columns stay
    exact.

    **libsvm.** You can leave out `index_base` if the file has scikit-learn's header comment, an
    index of 0, or an index equal to `n_features`. A job looks in the first 16 MiB. Without
    `n_features`, the greatest index sets the width, so giving both options saves a pass. Lines that
    start with a pair, such as `1:0.5`, need `labelled`. A first line of `rows features labels` sets
    both widths and a base of 0, and must match the number of rows. A multi-label line with no
    labels starts with a space.
    """
    with spooled(uri) as files:
        return _read_source(list_source(files, format, {"n_features": n_features, **reading}))


def _read_source(source: Source) -> Rows:
    if source.reading.text_column is not None:
        raise UsageError("text_column is for `transform`, with a model that vectorises text.")
    # One pass is for columns without names. Named ones are matched in each file.
    read_whole = source.format.read_whole
    if read_whole and (source.reading.columns or read_names(source)):
        read_whole = None
    if read_whole is None or source.reading.n_features is not None:
        source = infer_source(source)
    if read_whole:
        with open_files(source) as files:
            rows = read_whole(files, source.plan)
    elif parts := [with_csr(part) for part in iter_rows(source)]:
        rows = concat_rows(parts)
    else:
        rows = _read_no_rows(source)
    if not len(rows):
        logger.warning(NO_ROWS_NOTICE)
    return rows


def _read_no_rows(source: Source) -> Rows:
    """Empty Rows that still have a width, ids and labels, so that the caller's code works."""
    rows, reading = empty_rows(source), source.reading
    if not rows.X.shape[1]:
        for chunk in islice(iter_chunks(source, source.files[0]), 1):  # a matrix states its shape
            rows = replace(rows, X=sp.csr_array(chunk(0).X.shape))
    ids = None if reading.id_column is None else np.empty(0, object)
    return replace(rows, ids=ids, labels=None if reading.label_column is None else np.empty(0))


def empty_rows(source: Source) -> Rows:
    """Rows for an input that has none, with as much as is known of its columns."""
    names = None if source.feature_names is None else np.array(source.feature_names, dtype=object)
    width = (source.reading.n_features or 0) if names is None else len(names)
    if (kept := source.plan.schema.kept) is not None:
        kept = kept.empty_table().rename_columns([n.removeprefix(KEPT_PREFIX) for n in kept.names])
    return Rows(sp.csr_array((0, width)), feature_names=names, kept=kept)


def empty_batch(source: Source) -> Batch:
    """A Table or Rows without a row, and with the ids and columns that were inferred."""
    schema, rows = source.plan.schema, empty_rows(source)
    ids = None if schema.id is None else schema.id.empty_table().column(0).to_numpy()
    if ids is None and source.format.name == "csv" and source.reading.id_column is not None:
        ids = np.empty(0, object)  # they are text, so no schema was needed
    if source.plan.is_table:
        return Table(schema.features.empty_table(), ids, kept=rows.kept)
    return replace(rows, ids=ids)


def iter_file(source: Source, file: storage.FileInfo, *, mark: bool = False) -> Iterator[Any]:
    """One file in batches of bounded size, none of them empty. A bad row raises, unless `mark`.

    They are Tables if `source.plan.is_table`, and else Rows whose X is CSR or a 2-D array.
    """
    done, blank = 0, empty_batch(source) if mark else None
    for chunk in iter_chunks(source, file):
        batch = read_strictly(chunk, done) if blank is None else read_batch(chunk, blank, done)
        if len(batch):
            done += len(batch)
            yield batch


def iter_rows(source: Source) -> Iterator[Rows]:
    """The whole input in batches, which must agree on their width, ids and labels."""
    consistency = Consistency()
    for file in source.files:
        for rows in iter_file(source, file):
            consistency.check(rows, file.uri)
            yield rows
