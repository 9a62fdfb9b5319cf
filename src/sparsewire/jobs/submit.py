"""A job's stages up to its launch, in order. Nothing that lasts is written before `_store_job`.

`check_arguments` comes before these. After them, `Job.results` follows, verifies and commits.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sparsewire import storage
from sparsewire.errors import JobError
from sparsewire.jobs.delivery.choice import choose_delivery
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.dry_run import print_dry_run, print_plan
from sparsewire.jobs.estimate import warn_if_faster_here
from sparsewire.jobs.fingerprint import COLUMNS_FILE, fingerprint_job
from sparsewire.jobs.housekeeping import delete_job, remove_run
from sparsewire.jobs.inputs.dataset import spool_dataset
from sparsewire.jobs.job import Job
from sparsewire.jobs.lifecycle import launch_attempt, resume_job
from sparsewire.jobs.manifest import (
    Manifest,
    load_manifest,
    require_manifest,
    save_manifest,
    snapshot,
)
from sparsewire.jobs.old_jobs import (
    inherit_output,
    match_settings,
    must_start_again,
    remove_old_job,
)
from sparsewire.jobs.opening import open_input
from sparsewire.jobs.package import Package, package_model, with_model_method
from sparsewire.jobs.plan import make_manifest
from sparsewire.jobs.rehearsal import rehearse_job
from sparsewire.jobs.request import Request
from sparsewire.jobs.selection import is_next_run, select_files
from sparsewire.jobs.tables.increment import save_increment
from sparsewire.storage import FileInfo
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.tasks import save_tasks

logger = logging.getLogger(__name__)


def submit_job(request: Request) -> Job | None:
    """The job, running or prepared; or None after a dry run."""
    with request.runner.session(), Scratch() as scratch, ExitStack() as stack:
        package = package_model(request, scratch.path)
        stack.enter_context(package.loaded)
        request = select_files(with_model_method(request, package), package)
        # Only now, so that a model which does not load leaves a stream unread.
        request = replace(request, dataset=stack.enter_context(spool_dataset(request.dataset)))
        opened = open_input(request, package)
        fingerprint = {} if request.temporary else fingerprint_job(request, package, opened)
        runner, space, earlier = request.runner, request.space, request.earlier
        if earlier and not is_next_run(request, fingerprint):
            compared = match_settings(request, package, opened, fingerprint)
            if not must_start_again(request, compared):
                return _resubmit_job(request, package, compared)
            request = inherit_output(request, earlier)
        if opened.columns is not None:
            Path(package.folder, COLUMNS_FILE).write_text(json.dumps(opened.columns))
        options = runner.configure(package.info)
        rehearsal = rehearse_job(request, package, opened)
        delivery = choose_delivery(request, package, opened, rehearsal.work, scratch.path)
        packed = model = None
        if delivery.tasks or delivery.write:  # or else nothing will be launched
            packed = runner.pack_model(
                package.folder, package.info, options, dry_run=request.dry_run
            )
            model = FileInfo(space.model + packed.removeprefix(package.folder), 0, "")
        describe = partial(
            make_manifest, request, package, opened, options=options, fingerprint=fingerprint
        )
        preview = describe(delivery, rehearsal, model=model)
        if request.preflight and delivery.tasks:
            runner.check(preview)
        if space.machines.remote and rehearsal.work is not None:
            warn_if_faster_here(preview, delivery, rehearsal.work)
        if request.dry_run:
            print_plan(request, preview, delivery, rehearsal)
            return None
        if earlier:
            remove_old_job(request, earlier) if earlier.old else delete_job(earlier)
        final = partial(describe, rehearsal=rehearsal)
        manifest = _store_job(request, package, packed, model, delivery, final)
    if not (request.temporary or request.is_idle):
        done = "Prepared" if request.prepare else "Started"
        logger.info("%s job %s, in %s", done, manifest.name, manifest.folder)
    return Job(manifest, runner, request.dataset.index)


def _store_job(
    request: Request,
    package: Package,
    packed: str | None,
    model: FileInfo | None,
    delivery: Delivery,
    describe: Callable[..., Manifest],
) -> Manifest:
    """Write the job's files and launch it. If its manifest is not stored, none of them stay."""
    runner, space = request.runner, request.space
    runner.folder(request.name, create=True)
    try:
        if packed and model:
            if os.path.isdir(packed):
                shutil.move(packed, model.uri)
            else:
                storage.copy(packed, model.uri, overwrite=True, kms_key=space.machines.kms_key)
            model = snapshot(model.uri) or model
        if request.increment:
            save_increment(request.increment, space.folder, space.machines.kms_key)
        written = delivery.write() if delivery.write else delivery
        manifest = describe(written, model=model)
        save_tasks(manifest.tasks, manifest.state.tasks)
        return launch_attempt(manifest, runner, package.loaded)
    except BaseException:
        with suppress(OSError, JobError):  # the first error is the one to report
            stored = load_manifest(space.folder)
            if stored is None or stored.plan.run != space.run:
                remove_run(space.folder, space.run)
        raise


def _resubmit_job(request: Request, package: Package, fingerprint: dict[str, str]) -> Job | None:
    """Attach to the job that has this name, and resume it if it needs that."""
    earlier = require_manifest(request.space.folder)  # it may have moved on since the check stage
    known = earlier.plan.fingerprint
    way_out = (
        " An earlier sparsewire ran it, and may have described the same job otherwise. For its "
        f"answers: sparsewire job results {earlier.name}"
    )
    if changed := [what for what in fingerprint if known.get(what) != fingerprint[what]]:
        raise JobError(
            f"there is already a job named {earlier.name}, in {earlier.folder}, and its "
            f"{' and '.join(changed)} {'is' if changed in (['model'], ['input']) else 'are'} "
            f"not the same as now. Choose another name.{way_out if earlier.old else ''}"
        )
    if request.prepare and not earlier.launched_by_others:
        raise JobError(f"job {earlier.name} has been launched by sparsewire. Choose another name.")
    if request.dry_run:
        exists = f"Job {earlier.name} exists, in {earlier.folder}."
        print_dry_run(request, f"{exists} It would be attached to or resumed.")
        return None
    asked, before = request.output, earlier.state.output
    same = before.uri == asked.uri and bool(before.exact_text) == bool(asked.exact_text)
    output = replace(
        asked,
        written=before.written if same else {},
        report_written=before.report_written if before.report == asked.report else None,
    )
    # The model is the same, though its file may have been written anew.
    current = earlier.with_state(output=output, model_source=package.source)
    if current.old:  # it has no count of marked rows to hold to max_errors
        current = current.with_state(rows=None)
    if current.state != earlier.state:
        save_manifest(current, overwrite=True)
    logger.info("Attached to job %s, in %s", current.name, current.folder)
    if not (request.prepare or current.old):
        resume_job(current.folder, request.runner, package)
    return Job(current, request.runner, request.dataset.index)
