"""Streaming Arrow tables of answers into one file, or into one part of a table."""

from __future__ import annotations

import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

import scipy.sparse as sp

from sparsewire import storage
from sparsewire.batch.names import has_column
from sparsewire.errors import UsageError
from sparsewire.formats.columns.lakehouse import as_lakehouse_table
from sparsewire.results import csv, npy, parquet, text
from sparsewire.results.predictions import Predictions, answer_columns, matching_batches
from sparsewire.results.replies import encode_reply
from sparsewire.results.table import view_answers
from sparsewire.storage.compression import compression_by_suffix
from sparsewire.storage.files import refuse_existing

logger = logging.getLogger(__name__)

LAKEHOUSES = ("delta", "iceberg")
PART_SUFFIXES = {"parquet": ".parquet", "csv": ".csv", "jsonl": ".jsonl"}
PART_SUFFIXES |= dict.fromkeys(LAKEHOUSES, ".parquet")
DENSE_VALUES_PER_BATCH = 2**20
PROVENANCE_KEY = "sparsewire"


class ExactTextUndecided(UsageError):
    """An id or a class cannot be both unchanged and safe in a spreadsheet."""


@dataclass(frozen=True)
class FileOptions:
    marking: bool = False
    exact_text: bool = False
    portable: bool = False  # names and types for a table of many files, in Spark or Athena
    lakehouse: bool = False  # only the types that Delta Lake and Iceberg have
    schema: Any = None  # that of the table which a Parquet part joins
    provenance: dict[str, Any] | None = None  # for Parquet's metadata
    apostrophes: csv.Apostrophes = field(default_factory=csv.Apostrophes)


def _write_csv(out: BinaryIO, batches: Iterable[Predictions], options: FileOptions) -> None:
    guard = None if options.exact_text else options.apostrophes
    csv.write(out, _slice_batches(batches), options.marking, options.portable, guard)


def _write_lines(out: BinaryIO, batches: Iterable[Predictions], _: FileOptions) -> None:
    for batch in batches:
        out.write(text.json_lines(batch))


def _write_parquet(out: BinaryIO, batches: Iterable[Predictions], options: FileOptions) -> None:
    def finish(table: Any) -> Any:
        table = as_lakehouse_table(table) if options.lakehouse else table
        table = table if options.schema is None else parquet.fit_table(table, options.schema)
        noted = options.provenance and {PROVENANCE_KEY: json.dumps(options.provenance)}
        return table.replace_schema_metadata(noted)

    parquet.write(out, batches, options.marking, options.portable, finish)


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
    sample: Any = None,
    extras: bool = False,
) -> None:
    """Refuse now what `write_file` would refuse after the job has run.

    `sample` is a table of answers. `extras` says that there will be kept columns or reasons.
    """
    if extras and not _find_file_type(uri, marking).is_table:
        raise UsageError(
            f"{uri} has no place for kept columns or reasons. Write .csv, .jsonl or .parquet."
        )
    trial = [] if sample is None else [replace(view_answers(sample)[:1], ids=None)]
    _find_file_type(uri, marking).write(io.BytesIO(), trial, FileOptions(marking, exact_text=True))
    if not overwrite:
        refuse_existing(storage.as_uri(uri))


def write_file(
    tables: Iterable[Any],
    uri: storage.Uri,
    *,
    overwrite: bool = False,
    marking: bool = False,
    exact_text: bool | None = None,
    kms_key: str | None = None,
    provenance: dict[str, Any] | None = None,
) -> int:
    """Write the tables to a file that appears only when it is whole, and count the rows.

    `marking` adds the `error` column. `exact_text` is as for `transform`.
    """
    kind = _find_file_type(uri, marking)
    options = FileOptions(marking, bool(exact_text), provenance=provenance)
    rows = 0

    def count_batches() -> Iterator[Predictions]:
        nonlocal rows
        for batch in _read_batches(tables, marking):
            rows += len(batch)
            yield batch

    packing = compression_by_suffix(storage.as_uri(uri))
    with storage.atomic_write(
        uri, overwrite=overwrite, compression=packing, kms_key=kms_key
    ) as out:
        kind.write(out, count_batches(), options)
        check_apostrophes([options.apostrophes], exact_text)
    return rows


def write_part(
    out: BinaryIO,
    tables: Iterable[Any],
    part_type: str,
    *,
    marking: bool = False,
    exact_text: bool = False,
    like: Any = None,
    in_path: Sequence[str] = (),
    **more: Any,
) -> csv.Apostrophes:
    """Write one of PART_SUFFIXES, or replies of this media type, and count the apostrophes.

    `like` is a table with answers from another part, whose columns this one must have. Kept
    columns that are `in_path` are left out. `more` are further fields of FileOptions.
    """
    options = FileOptions(marking, exact_text, True, part_type in LAKEHOUSES, **more)
    samples = [] if like is None else [like]
    batches: Iterator[Predictions] = _read_batches(chain(samples, tables), marking)
    batches = (_drop_kept(batch, in_path) for batch in islice(batches, len(samples), None))
    if part_type in PART_SUFFIXES:
        FILE_TYPES[PART_SUFFIXES[part_type]].write(out, batches, options)
    else:
        for batch in batches:
            out.write(encode_reply(batch, part_type))
    return options.apostrophes


def _drop_kept(batch: Predictions, names: Sequence[str]) -> Predictions:
    if batch.kept is None or not names:
        return batch
    others = [name for name in batch.kept.column_names if not has_column(name, names)]
    return replace(batch, kept=batch.kept.select(others) if others else None)


def ask_for_exact_text(what: str) -> ExactTextUndecided:
    return ExactTextUndecided(
        f"in a CSV file, a spreadsheet would run {what} as a formula. To write all text as it is, "
        "give exact_text=True (--exact-text). To put an apostrophe before such text, which a join "
        "will then not match, give exact_text=False (--no-exact-text). Or write .jsonl or .parquet."
    )


def check_apostrophes(parts: Sequence[csv.Apostrophes], exact_text: bool | None) -> None:
    """Before a commit: ids and classes are changed only if the user has chosen that."""
    if exact_text is None and (keys := sum(part.in_keys for part in parts)):
        raise ask_for_exact_text(f"{keys:,} of the ids or classes")
    if count := sum(part.count for part in parts):
        logger.warning(
            "A spreadsheet would run %s of the CSV file's cells as formulas, so an apostrophe was "
            "put before each. For the exact text, use exact_text=True (--exact-text), or write "
            ".jsonl or .parquet.",
            f"{count:,}",
        )


def _read_batches(tables: Iterable[Any], marking: bool) -> Iterator[Predictions]:
    for batch in matching_batches(map(view_answers, tables)):
        if batch.errors and not marking:
            raise UsageError('some rows are marked, which only on_error="mark" allows.')
        yield batch


def _slice_batches(batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """Slices that stay small when their sparse outputs are written out in full."""
    for batch in batches:
        width = sum(out.shape[1] for _, out, _ in answer_columns(batch) if sp.issparse(out))
        step = max(1, DENSE_VALUES_PER_BATCH // width if width else len(batch))
        yield from (batch[start : start + step] for start in range(0, len(batch) or 1, step))
