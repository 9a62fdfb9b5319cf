"""Ragged columns to and from TFRecord files."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from itertools import islice
from typing import Any

from sparsewire import storage, tfrecord
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.records import framing
from sparsewire.storage import sets
from sparsewire.storage.compression import compression_by_suffix
from sparsewire.training.ragged import layout
from sparsewire.training.ragged.parsing import Parser, take_schema
from sparsewire.training.ragged.values import Ragged, as_values, import_tensorflow, is_row


def write(
    uri: storage.Uri,
    columns: Mapping[str, Any],
    *,
    overwrite: bool = False,
    compression: str | None = None,
) -> list[str]:
    """Write columns as TFRecords, one tf.Example for each outer row.

    Values are bools, integers within int64, floats, bytes or text. There must be a row, and no
    uniform dimension of size 0, or the shape could not be stored and parsed.

    Parameters
    ----------
    uri
        A file, or a spec such as `name@8.gz` for contiguous shards; local, `s3://` or `gs://`.
    columns
        By name, each a `Ragged`, a `tf.RaggedTensor`, an array or nested lists, all with the same
        number of rows.
    overwrite
        Replace the file, or the earlier shards.
    compression
        "gzip", "zlib", "bz2", "xz", "zstd" or "none". By default the suffix decides.

    Returns
    -------
    list of str
        The files, in row order.
    """
    uri = storage.as_uri(uri)
    if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns):
        raise UsageError("columns must be a dict with text keys, such as {'tokens': ragged}.")
    checked = {name: _as_column(name, column) for name, column in columns.items()}
    examples = layout.to_examples(checked)
    compression = compression_by_suffix(uri) if compression is None else compression
    spec = storage.shards.parse_spec(uri)
    if spec is None:
        with storage.atomic_write(uri, overwrite=overwrite, compression=compression) as stream:
            stream.writelines(map(_frame_example, examples))
        return [uri]
    sizes = storage.shards.even_sizes(max(map(len, checked.values())), spec.shards)
    with sets.replacing_spec(spec, overwrite=overwrite) as files:
        for shard, size in zip(spec.uris(), sizes, strict=True):
            draft = files.open(shard, compression)
            draft.writelines(map(_frame_example, islice(examples, size)))
            files.finish(draft)
    return spec.uris()


def _frame_example(example: Any) -> bytes:
    return framing.frame([example.SerializeToString(deterministic=True)], "TFRecord")


def _as_column(name: str, column: Any) -> layout.Column:
    try:
        if hasattr(column, "nested_row_splits"):
            return Ragged(column.flat_values, column.nested_row_splits)
        if getattr(column, "dtype", None) == "O" and getattr(column, "ndim", 0) == 1:
            column = list(column)  # a pandas Series of lists, say
        if isinstance(column, list | tuple) and any(map(is_row, column)):
            return Ragged.from_lists(column)
        return as_values(column)
    except DataError as error:
        raise error.within(f"column {name!r}") from None


def read(uri: storage.Uri) -> dict[str, Any]:
    """Read TFRecord files of tf.Example or SequenceExample whole, as columns by name.

    What `write` wrote comes back as it went in: `Ragged` or an array, with its dtype and shape.
    In other files each feature is a `Ragged` of rank 1, and each feature list one of rank 2;
    a record that lacks it has an empty row.

    A feature list is named `feature_lists/NAME` if a feature has its name. A feature without a kind
    is an empty row, and one whose values change kind is a `DataError`.

    Parameters
    ----------
    uri
        A file, a folder, a glob or a spec; local, `s3://` or `gs://`.
    """
    files = storage.list_inputs(uri)
    parser = Parser()
    starts: list[int] = []

    def locate(row: int) -> tuple[str, int]:
        number = bisect_right(starts, row) - 1
        return files[number].uri, row - starts[number]

    for file in files:
        starts.append(parser.gatherer.rows)
        with tfrecord.Reader(file.uri, tfrecord.SequenceExample) as reader:
            for number, message in enumerate(reader):
                try:
                    parser.add(message)
                except DataError as error:
                    raise DataError(error.cause, file.uri, number) from None
    return parser.columns(locate)


def feature_spec(uri: storage.Uri) -> dict[str, Any]:
    """The features with which `tf.io.parse_example` parses files that `write` wrote.

    A ragged column gets a `tf.io.RaggedFeature`, and an array a `tf.io.FixedLenFeature`.
    TensorFlow gives float32, int64 or string values, whatever the column's own dtype.
    """
    tf = import_tensorflow()
    types = {"float32": tf.float32, "int64": tf.int64, "object": tf.string}
    spec = {}
    for field in _read_fields(storage.as_uri(uri)):
        dtype = types[layout.WIRE_TYPES[field.dtype]]
        partitions = [
            *map(tf.io.RaggedFeature.RowLengths, field.length_keys),
            *map(tf.io.RaggedFeature.UniformRowLength, field.inner),
        ]
        spec[field.name] = (
            tf.io.RaggedFeature(dtype, field.name, partitions, row_splits_dtype=tf.int64)
            if field.ragged_rank
            else tf.io.FixedLenFeature(field.inner, dtype)
        )
    return spec


def _read_fields(uri: str) -> list[layout.Field]:
    schemas = map(take_schema, tfrecord.read_tfrecords(uri, tfrecord.SequenceExample, 1))
    schema = next(schemas, None)
    try:
        if schema is None:
            raise DataError(
                "it was not written by ragged.write, so it does not state its features. "
                "ragged.read(uri) shows them."
            )
        return layout.read_schema(schema)
    except DataError as error:
        raise error.within(uri) from None
