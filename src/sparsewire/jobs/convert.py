"""`convert`: a job with no model.

The source is cut into tasks. Each writes parts and a receipt, in a thread here or on SageMaker.
Once the receipts add up, the parts are committed in order. A rerun keeps the finished tasks.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import DTypeLike

from sparsewire import storage
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.names import listed
from sparsewire.batch.rows import with_dtype
from sparsewire.common.threads import count_cores, map_ahead
from sparsewire.data.read import empty_rows
from sparsewire.data.source.source import open_source
from sparsewire.data.source.streams import spooled
from sparsewire.data.write.destination import find_replaced, parse_destination
from sparsewire.errors import UsageError
from sparsewire.jobs.conversion.commit import Commit, Part, needs_runs
from sparsewire.jobs.conversion.leftovers import hold_destination
from sparsewire.jobs.conversion.local import do_tasks_here
from sparsewire.storage.paths import changed_error
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.worker import cutting
from sparsewire.worker.receipts import (
    Receipt,
    Receipts,
    check_receipts,
    count_threads,
    describe_task,
    find_fault,
    load_receipts,
)
from sparsewire.worker.tasks import Conversion, TaskList

if TYPE_CHECKING:
    from sparsewire.jobs.sagemaker.target import SageMaker

logger = logging.getLogger(__name__)

# Where one writer takes all the parts, tasks are smaller than a shard, so that it starts soon.
TASKS_PER_SHARD = 2


class Converted(NamedTuple):
    rows: int
    width: int
    format: str
    files: list[str]


class _NoRows(Exception):
    """All the input has been read, and nothing has been put in place."""


class _WrongCut(Exception):
    """A file was cut inside a quoted cell, so some of the parts so far are wrong."""

    def __init__(self, mended: TaskList) -> None:
        self.mended = mended


def convert(
    source: Any,
    dest: storage.Uri,
    *,
    format: str | None = None,
    on: SageMaker | None = None,
    name: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[str]:
    """Write the rows of any input anew, in order. After a failure, call it again to carry on.

    Parameters
    ----------
    source
        As for `read`.
    dest
        As for `write`. With "lmdb", `name/` is a set of LMDBs, and any other name is one.
    format
        What to write. By default the name's suffix decides, and failing that "recordio".
    on
        A `SageMaker`, to convert there. `dest` must then be a folder on S3.
    name
        The name of the job on SageMaker. If a job of that name is still running, the call attaches
        to it.
    overwrite
        Replace `dest`, once the new data is whole.
    **options
        The reading options of `read`, and `input_format` for its `format`; `shards`, `compression`
        and `dtype` as for `write`; `workers`, the number of threads here.

    Returns
    -------
    list of str
        The files, in row order.

    Notes
    -----
    Each core needs memory for a few blocks of 4 MB. `dtype="float32"` halves the size of values
    from CSV. Finished tasks stay hidden until all are done. A second call starts from the beginning
    only if an option or sparsewire's version has changed.

    A folder gets shards of about 64 MB. If there are no rows, it gets one empty gzip shard, because
    a shard of zero bytes counts as lost. Any other destination (one file, one LMDB, a fixed number
    of shards, or zlib) needs local disk for a second copy of the rows. That is beside the
    destination, or in `~/.local/state` if the destination is remote. Such destinations cannot be
    made on SageMaker.

    On SageMaker, the job uses the image that you pushed for a plain scikit-learn model from this
    environment, or else the stock image.

    npy has no column names, so named columns are converted to it only if `columns` states their
    order. libsvm with weights or `qid` is refused. To drop those, use `write(read(source), dest)`.
    """
    return run_conversion(
        source, dest, format=format, on=on, name=name, overwrite=overwrite, **options
    ).files


def run_conversion(
    sources: Any,
    dest: storage.Uri,
    *,
    format: str | None = None,
    on: SageMaker | None = None,
    name: str | None = None,
    overwrite: bool = False,
    input_format: str | None = None,
    compression: str | None = None,
    shards: int | None = None,
    dtype: DTypeLike | None = None,
    workers: int | None = None,
    **reading: Any,
) -> Converted:
    with ExitStack() as stack:
        job = None
        if on is not None:
            from sparsewire.jobs.conversion.sagemaker import ConversionJob

            job = ConversionJob(on, name)
            stack.enter_context(job.runner.session())
        target = parse_destination(dest, format, compression, shards)
        for option in ("text_column", "keep"):
            if reading.get(option) is not None:
                raise UsageError(f"{option} is for `transform`. A conversion carries only numbers.")
        sources = stack.enter_context(spooled(sources))
        sources = list(sources) if isinstance(sources, Iterator) else sources
        source = open_source(sources, input_format, **reading)
        if target.format.name == "npy" and source.feature_names and not source.reading.columns:
            raise UsageError(
                "npy has no place for the columns' names, so a model would get them by position. "
                "Write .npz or .rec, which keep them, or state their order with columns= "
                f"(--columns). They are {listed(source.feature_names)}."
            )
        if job and source.format.needs_extra:
            raise UsageError(
                f"the workers' image has no reader of {source.format.name}. Convert it on this "
                "machine, without on= (--sagemaker)."
            )
        files, as_runs = source.files, needs_runs(target, shards)
        refuse_inputs(target.uri, find_replaced(target), [file.uri for file in files], sources)
        empty = empty_rows(source)
        dtype = None if dtype is None else with_dtype(empty, dtype).X.dtype.name
        if job:
            job.attach(target, as_runs=as_runs)
        staging = stack.enter_context(
            hold_destination(target, overwrite=overwrite, as_runs=as_runs)
        )
        format, conversion = target.format.name, Conversion(target.compression, dtype, as_runs)
        folder = staging.choose_folder(source, format, conversion)
        kms_key = job.runner.machines.kms_key if job else None
        tasks = TaskList([], files, folder, source, format, kms_key=kms_key, conversion=conversion)
        commit = Commit(tasks, target, shards, staging.overwrite, may_join=job is None)
        receipts = staging.receipts
        try:
            if not any(file.size for file in files):
                raise _NoRows
            if job:
                tasks, receipts = job.do_tasks(tasks, target.uri)
                written = commit.write(_verify_parts(tasks, receipts, receipts.values()))
            else:
                written = _convert_here(commit, receipts, workers or count_cores())
        except _NoRows:
            written = commit.write_empty(dtype)
            logger.warning("The input holds no rows, so the output is empty.")
        if job:
            job.remove_copies()
    rows = sum(receipt.rows or 0 for receipt in receipts.values())
    width = max(each.width for each in receipts.values()) if rows else empty.X.shape[1]
    return Converted(rows, width, format, written)


def _convert_here(commit: Commit, receipts: dict[int, Receipt], threads: int) -> list[str]:
    tasks = commit.tasks
    assert tasks.source and tasks.conversion
    to_shards = commit.target.is_folder and not tasks.conversion.as_runs
    # The size does not depend on the input, so that mending one file moves no cut in the others.
    size = cutting.MAX_TASK_BYTES // (1 if to_shards else TASKS_PER_SHARD)
    tasks = replace(
        tasks, tasks=[cut.task for cut in cutting.cut_tasks(tasks.source, 1, size=size)]
    )
    receipts.update(load_receipts(tasks))
    if rows := sum(receipt.rows or 0 for receipt in receipts.values()):
        logger.info("Carrying on after %s rows.", f"{rows:,}")
    while True:
        try:
            with closing(do_tasks_here(tasks, receipts, threads, to_shards=to_shards)) as done:
                written = commit.write(_verify_parts(tasks, receipts, done))
        except _WrongCut as cut:
            tasks = cut.mended
            for number in [n for n, each in receipts.items() if each.task != tasks.digest(n)]:
                del receipts[number]
            continue
        if not logger.hasHandlers():  # otherwise they were shown as they arose
            for warning in dict.fromkeys(w for each in receipts.values() for w in each.warnings):
                logger.warning("%s", warning)
        return written


def _verify_parts(
    tasks: TaskList, receipts: Receipts, arriving: Iterable[Receipt]
) -> Iterator[Part]:
    """The parts of the receipts as they arrive. At the end, it raises unless they are all right."""
    consistency = Consistency()
    for number, receipt in enumerate(arriving):
        if receipt.fault and (fault := find_fault(tasks, receipts)):
            raise fault
        if receipt.kind:
            consistency.check_kind(receipt.kind, describe_task(tasks, number))
        for part in receipt.converted:
            yield Part(tasks.folder + part.name, part.size, receipt.width)
    if mended := cutting.mend_cuts(tasks, receipts):
        raise _WrongCut(mended)
    check_receipts(tasks, receipts)
    uris = [file.uri for file in tasks.files]
    found = map_ahead(storage.stat, uris, count_threads(uris[0]))
    for file, now in zip(tasks.files, found, strict=True):
        if now and now.etag != file.etag:  # one that is only removed was read whole
            raise changed_error(file.uri)
    if not any(receipt.rows for receipt in receipts.values()):
        raise _NoRows
