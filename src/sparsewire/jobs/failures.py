"""The error for a job that did not succeed. Where it can, it points into the user's own input."""

from __future__ import annotations

import logging
from contextlib import suppress

from sparsewire.errors import JobError, RowFailure, SparsewireError
from sparsewire.jobs.local.batch import container_environment, run_batch
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.origins import RowOrigins, make_row_failure
from sparsewire.jobs.receive import gather_receipts
from sparsewire.jobs.runner import Failure, Runner, Status
from sparsewire.jobs.server.process import serving
from sparsewire.results.frames import RESULT_TYPE
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.receipts import Receipts, describe_task, find_fault, find_pending
from sparsewire.worker.settings import TASK_TYPE

logger = logging.getLogger(__name__)


def diagnose_job(manifest: Manifest, runner: Runner, status: Status) -> Exception:
    if status.error is not None:
        return status.error
    if manifest.launched_by_others and status.launched_as is None:
        return JobError(
            f"job {manifest.name} is prepared, but no launch of it was found. If a pipeline is to "
            f"launch it, wait for that. To launch it now: sparsewire job resume {manifest.folder}"
        )
    named = not manifest.plan.temporary
    verb = "failed" if status.state == "Failed" else "was stopped"
    reason = f": {status.reason.rstrip('.')}" if status.reason else ""
    headline = f"job {manifest.name} {verb}{reason}." if named else f"the job {verb}."
    receipts = gather_receipts(manifest).receipts
    pending = find_pending(manifest.tasks, receipts)
    failed = status.state == "Failed" and pending
    found = _find_cause(manifest, runner, receipts, pending) if failed else ""
    if isinstance(found, RowFailure):
        found.sequel = f"So {headline}" if named else ""
        return found
    count = len(manifest.tasks)
    remedy = (
        f"{count - len(pending):,} of its {count:,} tasks are done. "
        f"To score the others: sparsewire job resume {manifest.name}"
    )
    return JobError("\n".join(filter(None, [headline, found, remedy if named else ""])))


def _find_cause(
    manifest: Manifest, runner: Runner, receipts: Receipts, pending: list[int]
) -> RowFailure | str:
    """The row that is to blame, or else why the first unfinished task is not done."""
    tasks = manifest.tasks
    if fault := find_fault(tasks, receipts):
        return RowFailure(fault.cause, fault.source, fault.record, fault.offset)
    number, failure = runner.first_failure(manifest, pending) or (pending[0], None)
    said = f"Task {number:,}, of {describe_task(tasks, number)}: "
    if failure is None:
        return f"{said}it has no output."
    said += failure.message
    if TASK_TYPE in failure.message or RESULT_TYPE in failure.message:
        return (
            f"{said}\nIs the image from an earlier sparsewire? Leave image= out, and make a new "
            "one with: sparsewire image build MODEL && sparsewire image push MODEL"
        )
    if failure.record is None or number in receipts:
        return said
    if failure.first_record is None and manifest.plan.rehearsed:
        failure = _replay_task(manifest, number) or failure
    origins = RowOrigins(tasks, receipts)
    if failure.first_record is None or failure.record is None:
        first = origins.find(number, 0)[1] or 0
        note = f"That record is counted within one request. The task starts at row {first:,}."
        return f"{said}\n({note})"
    source, record = origins.find(number, failure.first_record + failure.record)
    cause = failure.reply.get("cause") or failure.message
    return make_row_failure(cause, source, record, manifest.plan.source_split_type)


def _replay_task(manifest: Manifest, number: int) -> Failure | None:
    """SageMaker does not say which of a task's requests failed. Posting them here does."""
    uri, model = manifest.tasks[number].request.uri, manifest.plan.model
    logger.info("Finding the row that failed, by scoring %s on this machine", uri)
    with (
        suppress(SparsewireError, OSError),
        Scratch() as scratch,
        serving(model and model.uri, container_environment(manifest.transport)) as server,
    ):
        files = [(uri, str(scratch.path / "replay.out"))]
        found = run_batch(server.url, files, manifest.transport).get(uri)
        return found if found and found.record is not None else None
    return None
