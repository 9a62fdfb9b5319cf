"""Streaming a job's predictions into one .csv, .jsonl, .parquet or .npy file."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.predictions import Predictions, alike, named_outputs
from sparsewire.errors import UsageError, import_extra
from sparsewire.replies import text
from sparsewire.replies.files import csv, npy
from sparsewire.storage.files import refuse_existing

SUFFIXES = (".csv", ".jsonl", ".parquet", ".npy", ".csv.gz", ".jsonl.gz")

DENSE_VALUES_PER_BATCH = 2**20


def _suffix(uri: storage.Uri) -> str | None:
    name = storage.as_uri(uri).lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), None)


def is_gathered(uri: storage.Uri) -> bool:
    """Whether an output names one file, rather than a folder for the raw `.out` files."""
    return _suffix(uri) is not None


def check_output(
    uri: storage.Uri,
    *,
    overwrite: bool = False,
    marking: bool = False,
    sample: Predictions | None = None,
) -> None:
    """Refuse now what `write_predictions` would refuse after the job has run."""
    suffix = _suffix(uri)
    if suffix is None:
        raise UsageError(f"{uri} must end in one of: {', '.join(SUFFIXES)}.")
    if suffix == ".npy" and marking:
        raise UsageError(
            "a .npy file has no place for a marked row. Write .csv, .jsonl or .parquet, "
            'or use on_error="fail".'
        )
    if suffix == ".parquet":
        import_extra("pyarrow", "tables", "Writing Parquet")
    if not overwrite:
        refuse_existing(storage.as_uri(uri))
    if sample is not None:
        _write(io.BytesIO(), suffix, [replace(sample[:1], ids=None)], marking, exact_text=True)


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
    check_output(uri, overwrite=overwrite, marking=marking)
    suffix = str(_suffix(uri))
    rows = 0

    def counted() -> Iterator[Predictions]:
        nonlocal rows
        for batch in alike(batches):
            if batch.errors and not marking:
                raise UsageError('some rows are marked, which only on_error="mark" allows.')
            rows += len(batch)
            yield batch

    packing = "gzip" if suffix.endswith(".gz") else None
    with storage.atomic_write(
        uri, overwrite=overwrite, compression=packing, kms_key=kms_key
    ) as out:
        _write(out, suffix, counted(), marking, exact_text)
    return rows


def _write(
    out: BinaryIO, suffix: str, batches: Iterable[Predictions], marking: bool, exact_text: bool
) -> None:
    if suffix.startswith(".csv"):
        csv.write(out, _small(batches), marking, exact_text)
    elif suffix.startswith(".jsonl"):
        out.writelines(map(text.json_lines, batches))
    elif suffix == ".parquet":
        from sparsewire.replies.files import parquet

        parquet.write(out, batches, marking)
    else:
        npy.write(out, _small(batches))


def _small(batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """Batches that stay small when their sparse outputs are written out in full."""
    for batch in batches:
        widths = [out.shape[1] for out in named_outputs(batch).values() if sp.issparse(out)]
        step = max(1, DENSE_VALUES_PER_BATCH // sum(widths) if sum(widths) else len(batch))
        yield from (batch[start : start + step] for start in range(0, len(batch) or 1, step))
