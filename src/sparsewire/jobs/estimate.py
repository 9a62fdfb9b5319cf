"""How much work a job is, from the rehearsal's rate and the head of the input."""

from __future__ import annotations

import io
import logging
from contextlib import suppress

from sparsewire import storage
from sparsewire.core.progress import duration
from sparsewire.core.threads import count_cores
from sparsewire.data.source import Source, open_files
from sparsewire.errors import DataError
from sparsewire.formats.records import framing
from sparsewire.jobs.inputs.record_stream import is_cheap_to_read
from sparsewire.jobs.inputs.table_stream import TableStream
from sparsewire.jobs.plan import Plan, Rehearsal
from sparsewire.storage import compression

logger = logging.getLogger(__name__)

HEAD_BYTES = 2**18
# Assumed, as the rehearsal has its rows at hand: what one core fetches and parses, and what this
# machine can download.
READ_BYTES_PER_SECOND = 30e6
DOWNLOAD_BYTES_PER_SECOND = 10e6
LOCAL_START_SECONDS = 5.0


def estimate_work(plan: Plan, rehearsal: Rehearsal) -> float | None:
    """The seconds that one core of this machine would take, or None if there is no telling."""
    inventory = plan.delivery.inventory
    if rehearsal.row_seconds is None:
        return None
    rows = _estimate_rows(plan) if inventory.rows is None else inventory.rows
    if rows is None:
        return None
    return rows * rehearsal.row_seconds + inventory.size / READ_BYTES_PER_SECOND


def warn_if_faster_here(plan: Plan, work: float | None) -> None:
    runner = plan.request.runner
    if work is None or not runner.start_seconds:
        return
    remote = sum(file.size for file in plan.input.files if storage.is_remote(file.uri))
    here = LOCAL_START_SECONDS + work / count_cores() + remote / DOWNLOAD_BYTES_PER_SECOND
    if here < runner.start_seconds:
        logger.warning(
            "This machine would finish this job in about %s, before an instance had started on "
            "%s. To run it here, leave out on= (--sagemaker).",
            duration(here),
            runner.place,
        )


def _estimate_rows(plan: Plan) -> float | None:
    """Those of the largest file, scaled to all."""
    opened = plan.input
    if isinstance(opened, TableStream) and opened.table is not None:
        return len(opened.table)
    if not opened.files:
        return None
    file = max(opened.files, key=lambda file: file.size)
    format = opened.source.format if opened.source else opened.format
    with suppress(DataError, ZeroDivisionError):  # a bad file is for the job to report
        if opened.source and format.count_rows:
            density = _count_stated_rows(opened.source, file) / file.size
        elif format.split_type != "None":
            density = _measure_head(file, format.split_type)
        elif is_cheap_to_read(opened.files) and not isinstance(opened, TableStream):
            return sum(len(block.ends) for block in opened.blocks())
        else:
            return None
        return density * sum(file.size for file in opened.files)
    return None


def _count_stated_rows(source: Source, file: storage.FileInfo) -> int:
    assert source.format.count_rows
    with open_files(source, [file]) as files:
        return source.format.count_rows(next(files))


def _measure_head(file: storage.FileInfo, split_type: str) -> float:
    """The records or lines in each stored byte."""
    with storage.open_raw(file) as raw:
        head = raw.read(HEAD_BYTES)
    stored = io.BytesIO(head)
    kind = compression.sniff(head)
    stream = (
        io.BufferedReader(compression.open_decompressed(stored, kind, file.uri)) if kind else stored
    )
    rows = 0
    with suppress(DataError):  # the head ends within a record
        for run in framing.iter_runs(stream, split_type, 2**14):
            rows += len(run.ends)
    if not rows:  # bzip2 gives nothing before a whole block
        raise DataError("the head has no whole record.")
    return rows / len(head)
