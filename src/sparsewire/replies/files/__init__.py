"""Streaming a job's predictions into one .csv, .jsonl, .parquet or .npy file."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple

import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.predictions import Predictions, matching_batches, named_outputs
from sparsewire.errors import UsageError
from sparsewire.replies import npy, text
from sparsewire.replies.files import csv
from sparsewire.storage.compression import compression_by_suffix
from sparsewire.storage.files import refuse_existing

DENSE_VALUES_PER_BATCH = 2**20


@dataclass(frozen=True)
class FileOptions:
    marking: bool = False
    exact_text: bool = False
    portable: bool = False  # names and types for a table of many files, in Spark or Athena
    formulas: csv.Formulas = field(default_factory=csv.Formulas)


def _write_csv(out: BinaryIO, batches: Iterable[Predictions], options: FileOptions) -> None:
    formulas = None if options.exact_text else options.formulas
    csv.write(out, _slice_batches(batches), options.marking, options.portable, formulas)


def _write_lines(out: BinaryIO, batches: Iterable[Predictions], _: FileOptions) -> None:
    for batch in batches:
        out.write(text.json_lines(batch))


def _write_parquet(out: BinaryIO, batches: Iterable[Predictions], options: FileOptions) -> None:
    from sparsewire.replies.files import parquet

    parquet.write(out, batches, options.marking, options.portable)


def _write_npy(out: BinaryIO, batches: Iterable[Predictions], _: FileOptions) -> None:
    npy.write_file(out, _slice_batches(batches))


class FileType(NamedTuple):
    write: Callable[[BinaryIO, Iterable[Predictions], FileOptions], None]
    is_table: bool = True  # whether it has a place for errors, kept columns and reasons


FILE_TYPES = {
    ".csv": FileType(_write_csv),
    ".jsonl": FileType(_write_lines),
    ".parquet": FileType(_write_parquet),
    ".npy": FileType(_write_npy, is_table=False),
    ".csv.gz": FileType(_write_csv),
    ".jsonl.gz": FileType(_write_lines),
}


def is_gathered(uri: storage.Uri) -> bool:
    """Whether an output names one file, rather than a folder for the raw `.out` files."""
    return storage.as_uri(uri).lower().endswith(tuple(FILE_TYPES))


def _find_file_type(uri: storage.Uri, marking: bool) -> FileType:
    suffix = next((end for end in FILE_TYPES if storage.as_uri(uri).lower().endswith(end)), None)
    if suffix is None:
        raise UsageError(f"{uri} must end in one of: {', '.join(FILE_TYPES)}.")
    if marking and not FILE_TYPES[suffix].is_table:
        raise UsageError(
            f"a {suffix} file has no place for a marked row. Write .csv, .jsonl or .parquet, "
            'or use on_error="fail".'
        )
    return FILE_TYPES[suffix]


def check_output(
    uri: storage.Uri,
    *,
    overwrite: bool = False,
    marking: bool = False,
    sample: Predictions | None = None,
    extras: bool = False,
) -> None:
    """Refuse now what `write_predictions` would refuse after the job has run.

    `extras` says that there will be kept columns or reasons.
    """
    if extras and not _find_file_type(uri, marking).is_table:
        raise UsageError(
            f"{uri} has no place for kept columns or reasons. Write .csv, .jsonl or .parquet."
        )
    trial = [] if sample is None else [replace(sample[:1], ids=None)]
    _find_file_type(uri, marking).write(io.BytesIO(), trial, FileOptions(marking, exact_text=True))
    if not overwrite:
        refuse_existing(storage.as_uri(uri))


def write_predictions(
    batches: Iterable[Predictions],
    uri: storage.Uri,
    *,
    overwrite: bool = False,
    marking: bool = False,
    exact_text: bool = False,
    kms_key: str | None = None,
) -> int:
    """Write the batches to a file that appears only when it is whole, and count the rows.

    `marking` adds the `error` column. `exact_text` leaves text in a CSV file as it is, even if a
    spreadsheet would run it as a formula.
    """
    kind = _find_file_type(uri, marking)
    options = FileOptions(marking, exact_text)
    rows = 0

    def count_batches() -> Iterator[Predictions]:
        nonlocal rows
        for batch in check_batches(batches, marking):
            rows += len(batch)
            yield batch

    packing = compression_by_suffix(storage.as_uri(uri))
    with storage.atomic_write(
        uri, overwrite=overwrite, compression=packing, kms_key=kms_key
    ) as out:
        kind.write(out, count_batches(), options)
    csv.warn_of_apostrophes(options.formulas.count)
    return rows


def check_batches(batches: Iterable[Predictions], marking: bool) -> Iterator[Predictions]:
    for batch in matching_batches(batches):
        if batch.errors and not marking:
            raise UsageError('some rows are marked, which only on_error="mark" allows.')
        yield batch


def _slice_batches(batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """Slices that stay small when their sparse outputs are written out in full."""
    for batch in batches:
        width = sum(out.shape[1] for out in named_outputs(batch).values() if sp.issparse(out))
        step = max(1, DENSE_VALUES_PER_BATCH // width if width else len(batch))
        yield from (batch[start : start + step] for start in range(0, len(batch) or 1, step))
