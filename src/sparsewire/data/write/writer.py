"""`write`: a matrix, or a stream of them, into one file or a set of shards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, cast

from numpy.typing import DTypeLike

from sparsewire import storage
from sparsewire.batch.ids import as_ids, as_labels, count_items, name_type
from sparsewire.batch.rows import Rows, as_rows, concat_rows, is_matrix, with_dtype
from sparsewire.data.lmdb import database as lmdb
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from sparsewire.data.source.streams import is_stream, spooled
from sparsewire.data.write.destination import Destination, parse_destination
from sparsewire.data.write.sharding import bound_batches, shard_by_count, shard_by_size
from sparsewire.errors import NO_ROWS, DataError, UsageError
from sparsewire.storage import sets
from sparsewire.storage.replacement import Replacement
from sparsewire.storage.shards import Spec, new_run, part_name

SHARD_BYTES = 64 * 2**20


def write(
    X: Any,
    uri: storage.Uri,
    *,
    format: str | None = None,
    ids: Any = None,
    labels: Any = None,
    shards: int | None = None,
    overwrite: bool = False,
    compression: str | None = None,
    dtype: DTypeLike | None = None,
    kms_key: str | None = None,
) -> list[str]:
    """Write rows as one file or as contiguous shards. Unfinished output never looks complete.

    Batches must agree in width, dtype (unless `dtype` is given), column names, being dense or
    sparse, and the types of their ids and labels. Input without a row is an error.

    If `X` is streamed into shards, each shard is first written to a temporary file. With a fixed
    number of shards, all the rows are, because they must be counted before they can be divided
    evenly. npz and npy are built in memory.

    Parameters
    ----------
    X
        Any SciPy sparse matrix or array, a 2-D NumPy array, a numeric DataFrame or `Rows`; or an
        iterable of them or an Arrow stream of numbers, which is streamed. It is never changed.
    uri
        Local, `s3://` or `gs://`. A file; a folder, if it ends in a slash, is one already, or
        `shards` is given; or a spec such as `name@8.gz`.
    format
        "recordio", "tfrecord", "libsvm", "npz", "npy" or "lmdb". By default the name's suffix
        decides, and failing that it is "recordio".
    ids
        Text or integers, one per row of the whole input.
    labels
        Numbers or text, one value or one row of values per row of the whole input; or a SciPy
        sparse matrix with a column for each label.
    shards
        How many files to make, at most one per row. By default each has about 64 MB.
    overwrite
        Replace the file, or the earlier set of shards, once the new data is whole. Nothing else is
        ever removed. `X` may be read from `uri` itself, to rewrite it in place.
    compression
        "gzip", "zlib", "bz2", "xz", "zstd" or "none". By default the suffix decides.
    dtype
        Convert the values first. A float type may round them; no other type may change them.
    kms_key
        On S3, the KMS key to encrypt with.

    Returns
    -------
    list of str
        The files, in row order.

    Notes
    -----
    A file appears under its name only when it is complete. Shards wait in a hidden `_sparsewire-*`
    folder until all are complete. They then replace the earlier shards, and take their permissions.
    On S3 and GCS, that costs one copy within the store.

    A failure or a kill leaves the old data, except for a kill during that swap. It leaves a partial
    set, which `read` refuses. Write again with `overwrite=True`. If two runs write one file, the
    first wins, or with `overwrite` the last. On S3, a write that conflicts with another write to
    the same key is tried five times. If the file has 8 MB or more, the write fails at once and
    writes nothing.

    A killed write leaves a hidden `.sparsewire-*.tmp` or `_sparsewire-*.tmp` file. The next write
    in that folder removes it, though in a folder of over 256 files only a write of 16 MB or more is
    sure to. A leftover `_sparsewire-*` folder is removed when that output is next written.

    libsvm is written with indices from 0, and with label 0 where there is none.
    """
    target = parse_destination(uri, format, compression, shards)
    if kms_key and (not target.uri.startswith("s3://") or target.format.is_database):
        raise UsageError("kms_key applies only to s3:// paths, and not to an LMDB.")
    batches: Iterable[Rows]
    if is_stream(X):
        batches = _check_batches(_read_stream(X), ids, labels, same_dtype=dtype is None)
    elif is_matrix(X):
        batches = [as_rows(X, ids, labels)]
    elif isinstance(X, str | bytes | dict) or not isinstance(X, Iterable):
        raise UsageError(
            f"X is a {type(X).__name__}, not a matrix or an iterable of matrices. "
            "The call is write(X, uri)."
        )
    else:
        batches = _check_batches(X, ids, labels, same_dtype=dtype is None)
        # What is in memory already can be counted, and so needs no temporary file.
        batches = list(batches) if isinstance(X, list | tuple) else batches

    if target.format.is_database and not target.is_folder:
        lmdb.write_rows(_cast_batches(batches, dtype), target.uri, overwrite=overwrite)
        return [target.uri]
    return write_batches(batches, target, shards, overwrite=overwrite, dtype=dtype, kms_key=kms_key)


def write_batches(
    batches: Iterable[Rows],
    target: Destination,
    shards: int | None,
    *,
    overwrite: bool,
    dtype: DTypeLike | None = None,
    kms_key: str | None = None,
    total: int | None = None,
) -> list[str]:
    """Write batches that have been checked. Given their `total` rows, none has to wait on disk.

    Only a `total` of 0, with one empty batch, writes an output without rows.
    """
    writer = _Writer(target, dtype, kms_key, total)
    if target.spec:
        return writer.write_spec(batches, target.spec, overwrite)
    if target.is_folder:
        return writer.write_folder(batches, shards, overwrite)
    uri = lmdb.data_file(target.uri) if target.format.is_database else target.uri
    writer.write_file(batches, uri, overwrite)
    return [target.uri]


def _read_stream(stream: Any) -> Iterator[Rows]:
    with spooled(stream) as path:
        yield from iter_rows(open_source(path))


def _cast_batches(batches: Iterable[Rows], dtype: DTypeLike | None) -> Iterator[Rows]:
    return (rows if dtype is None else with_dtype(rows, dtype) for rows in bound_batches(batches))


def _check_batches(items: Iterable[Any], ids: Any, labels: Any, same_dtype: bool) -> Iterator[Rows]:
    """A caller's batches, each like the first, with their share of the ids and labels."""
    columns: dict[str, Any] = {
        name: check(values, count_items(values))
        for name, check, values in (("ids", as_ids, ids), ("labels", as_labels, labels))
        if values is not None
    }
    first, start = None, 0
    for number, item in enumerate(items):
        try:
            rows = as_rows(item)
        except DataError as error:
            raise error.within(f"batch {number:,}") from None
        stop = start + len(rows)
        for name, column in columns.items():
            if count_items(column) < stop:
                raise _count_error(f"at least {stop:,}", column, name)
            rows = replace(rows, **{name: column[start:stop]})
        if len(rows):  # an empty batch may not know its types
            first = first or _list_traits(rows)
            for trait, value in _list_traits(rows).items():
                if value != first[trait] and (same_dtype or trait != "dtype"):
                    raise DataError(
                        f"its {trait} is {value!s:.200}, but it was {first[trait]!s:.200} before. "
                        "Make the batches alike, or write them apart.",
                        f"batch {number:,}",
                    )
        yield rows
        start = stop
    for name, column in columns.items():
        if count_items(column) > start:
            raise _count_error(f"{start:,}", column, name)


def _count_error(rows: str, column: Any, name: str) -> DataError:
    return DataError(f"there are {rows} rows but {count_items(column):,} {name}. Give one per row.")


def _list_traits(rows: Rows) -> dict[str, object]:
    return {
        "width": rows.X.shape[1],
        "dtype": rows.X.dtype.name,
        "layout": rows.layout,
        "type of id": name_type(rows.ids) or "none",
        "type of label": name_type(rows.labels) or "none",
        "list of columns": None if rows.feature_names is None else rows.feature_names.tolist(),
    }


@dataclass
class _Writer:
    """One method for each kind of destination."""

    target: Destination
    dtype: DTypeLike | None
    kms_key: str | None
    total: int | None
    rows: int = 0

    def write_file(self, batches: Iterable[Rows], uri: str, overwrite: bool) -> None:
        with storage.atomic_write(
            uri, overwrite=overwrite, compression=self.target.compression, kms_key=self.kms_key
        ) as out:
            self._fill(out, batches)

    def write_folder(
        self, batches: Iterable[Rows], shards: int | None, overwrite: bool
    ) -> list[str]:
        folder, suffix, written = self.target.uri, self.target.suffix, []
        groups = (
            shard_by_count(batches, shards, self.total)
            if shards
            else shard_by_size(batches, SHARD_BYTES)
        )
        run = new_run()
        files = sets.replacing_parts(folder, suffix, overwrite=overwrite, kms_key=self.kms_key)
        with files, closing(groups):
            for number, group in enumerate(groups):
                written.append(storage.join(folder, part_name(run, number, group.last, suffix)))
                self._write_shard(files, written[-1], group.batches)
        return written

    def write_spec(self, batches: Iterable[Rows], spec: Spec, overwrite: bool) -> list[str]:
        replacing = sets.replacing_spec(spec, overwrite=overwrite, kms_key=self.kms_key)
        groups = shard_by_count(batches, spec.shards, self.total, allow_empty=True)
        with replacing as files, closing(groups):
            for group, uri in zip(groups, spec.uris(), strict=True):
                self._write_shard(files, uri, group.batches)
        return spec.uris()

    def _write_shard(self, files: Replacement, uri: str, batches: Iterable[Rows]) -> None:
        draft = files.open(uri, self.target.compression)
        self._fill(cast(BinaryIO, draft), batches)
        files.finish(draft)

    def _fill(self, out: BinaryIO, batches: Iterable[Rows]) -> None:
        format = self.target.format
        if format.is_database:
            with lmdb.writing_to(out, self.target.uri) as writer:
                writer.fill(_cast_batches(batches, self.dtype))
            self.rows += writer.rows
        else:
            whole = format.split_type == "None"
            for rows in _join_batches(batches) if whole else bound_batches(batches):
                try:
                    body = format.encode(rows, self.dtype)
                except DataError as error:
                    raise error.within(records=self.rows) from None
                out.write(body)
                self.rows += len(rows)
        if not self.rows and self.total is None:
            raise DataError(NO_ROWS)


def _join_batches(batches: Iterable[Rows]) -> list[Rows]:
    """For a format without records. Copied, as a stream may refill its arrays for each batch."""
    parts = batches if isinstance(batches, list) else [deepcopy(rows) for rows in batches]
    return [concat_rows(parts)] if parts else []
