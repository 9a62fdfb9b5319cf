"""Parquet files, streamed by pyarrow: numeric columns, a column of text, or one of vectors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsewire.core.casting import refuse_rounding
from sparsewire.core.columns import as_ids
from sparsewire.core.names import listed
from sparsewire.core.reading import check_width
from sparsewire.core.rows import Rows
from sparsewire.errors import DataError, SparsewireError, import_extra
from sparsewire.formats import vectors
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk, File, Schema
from sparsewire.formats.tabular import (
    NUMBERS_REMEDY,
    Places,
    as_matrix,
    as_numbers,
    as_objects,
    find_places,
    has_type,
)

MOST_CHUNK_ROWS = 1 << 16


def read_names(files: Iterator[File], schema: Schema) -> list[str]:
    with _opened(next(files)) as table:
        return list(table.schema_arrow.names)


def settle(files: Iterator[File], schema: Schema) -> Schema:
    reading = schema.reading
    with _opened(next(files)) as table:
        names, places = table.schema_arrow.names, _places(schema, table.schema_arrow)
    if reading.text_column is not None or reading.features_column is not None:
        return schema
    in_file = [names[at] for at in places.matrix]
    return replace(schema, feature_names=tuple(reading.columns or in_file))


def read_chunks(file: File, schema: Schema) -> Iterator[Chunk]:
    with _opened(file) as table:
        names, places = table.schema_arrow.names, _places(schema, table.schema_arrow)
        done = 0
        for group in range(table.num_row_groups):
            # A reader for each group, as one reader keeps the buffers of all that it has read.
            batches = table.iter_batches(
                _chunk_rows(table.metadata.row_group(group)),
                [group],
                [names[at] for at in places.used()],
                use_threads=False,
            )
            for batch in batches:
                yield _Batch(batch, schema, file.uri, done, names, places)
                done += len(batch)


def count_rows(file: File) -> int:
    with _opened(file) as table:
        return int(table.metadata.num_rows)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    arrow = import_extra("pyarrow", "tables", "Reading Parquet")
    parquet = import_extra("pyarrow.parquet", "tables", "Reading Parquet")
    if not file.stream.seekable():
        raise DataError("Parquet compresses itself, and cannot be read in gzip. Unpack it.")
    try:
        yield parquet.ParquetFile(
            file.stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
    except SparsewireError:  # such as the store's own, which is an OSError too
        raise
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"this is not Parquet, or it is damaged: {error}") from None


def _chunk_rows(group: Any) -> int:
    chunks = map(group.column, range(group.num_columns))
    size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
    return int(min(max(1, 2 * CHUNK_BYTES * group.num_rows // max(1, size)), MOST_CHUNK_ROWS))


def _plain(kind: Any) -> Any:
    return kind.value_type if has_type(kind, "is_dictionary") else kind


def _is_number(kind: Any) -> bool:
    return has_type(_plain(kind), "is_integer", "is_floating", "is_boolean", "is_decimal")


def _is_text(kind: Any) -> bool:
    return str(_plain(kind)) in ("string", "large_string", "string_view")


def _places(schema: Schema, fields: Any) -> Places:
    reading, names, kinds = schema.reading, fields.names, fields.types
    index = (fields.pandas_metadata or {}).get("index_columns", [])
    places = find_places(schema, names, [at for at, name in enumerate(names) if name in index])
    first = places.matrix[0]
    checks = []
    if reading.text_column is not None:
        checks.append((first, _is_text(kinds[first]), "text"))
    elif reading.features_column is not None:
        checks.append((first, vectors.is_vector(kinds[first]), "Spark vectors or lists of numbers"))
    else:
        _refuse_other_than_numbers(fields, places.matrix)
        check_width(len(places.matrix), reading.n_features)
    if (at := places.id) is not None:
        fits = _is_text(kinds[at]) or has_type(_plain(kinds[at]), "is_integer")
        checks.append((at, fits, "text or integers, as ids must be"))
    if (at := places.label) is not None:
        checks.append((at, _is_text(kinds[at]) or _is_number(kinds[at]), "text or numbers"))
    for at, fits, expected in checks:
        if not fits:
            raise DataError(f"column {names[at]!r} holds {kinds[at]}, not {expected}.")
    return places


def _refuse_other_than_numbers(fields: Any, positions: list[int]) -> None:
    unfit = [field for field in map(fields.field, positions) if not _is_number(field.type)]
    if vector := next((field.name for field in unfit if vectors.is_vector(field.type)), None):
        raise DataError(
            f"column {vector!r} holds vectors. If they are the rows, give "
            f"features_column={vector!r} (--features-column)."
        )
    if unfit:
        raise DataError(
            "only numeric columns can be carried, and these are not: "
            f"{listed(field.name for field in unfit)}. {NUMBERS_REMEDY}"
        )


@dataclass(frozen=True)
class _Batch:
    batch: Any
    schema: Schema
    uri: str
    record: int
    names: list[str]
    places: Places

    def __call__(self, rows_before: int | None = None) -> Rows:
        places, names = self.places, self.schema.feature_names
        try:
            return Rows(
                self._matrix(),
                None if places.id is None else as_ids(self._whole(places.id), len(self.batch)),
                None if places.label is None else self._labels(places.label),
                None if names is None else as_objects(names),
            )
        except DataError as error:
            raise error.within(self.uri, self.record) from None

    def count_records(self) -> int:
        return len(self.batch)

    def cut(self, start: int, stop: int) -> Chunk:
        return replace(self, batch=self.batch[start:stop], record=self.record + start)

    def _matrix(self) -> Any:
        reading, first = self.schema.reading, self.places.matrix[0]
        if reading.text_column is not None:
            return self._whole(first)[:, None]
        if reading.features_column is not None:
            return vectors.as_matrix(self._without_nulls(first), reading)
        columns = list(map(self._column, self.places.matrix))
        X = as_matrix(columns, reading.missing)
        for at, column in zip(self.places.matrix, columns, strict=True):
            if X.dtype.kind == "f" and str(column.type) in ("int64", "uint64"):
                refuse_rounding(self.names[at], as_numbers(column.drop_null()), X.dtype)
        return X

    def _labels(self, at: int) -> NDArray[Any]:
        column = self._column(at)
        # pandas writes NaN as null.
        return as_numbers(column) if has_type(column.type, "is_floating") else self._whole(at)

    def _column(self, at: int) -> Any:
        column = self.batch.column(self.names[at])
        if has_type(column.type, "is_dictionary"):
            column = column.dictionary_decode()
        if has_type(column.type, "is_decimal"):
            # Arrow's direct cast does not give the nearest float.
            column = column.cast("string").cast("float64")
        return column

    def _without_nulls(self, at: int) -> Any:
        column = self._column(at)
        if column.null_count:
            record = int(np.argmax(as_numbers(column.is_null())))
            raise DataError(f"column {self.names[at]!r} is null. Fill it in.", record=record)
        return column

    def _whole(self, at: int) -> NDArray[Any]:
        column = self._without_nulls(at)
        if not _is_text(column.type):
            return as_numbers(column).copy()
        try:
            return as_objects(column.to_pylist())
        except UnicodeDecodeError:
            raise DataError(f"column {self.names[at]!r} has text that is not UTF-8.") from None
