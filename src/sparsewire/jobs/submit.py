"""A job's stages, in order. Nothing that lasts is written before `stage_job`.

`check_arguments` comes before these. After them, `Job.results` calls `follow_job`,
and `collect_results` on the answers that `verify_outputs` has passed.
"""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from sparsewire import storage
from sparsewire.errors import JobError, ModelError
from sparsewire.jobs.changes import snapshot
from sparsewire.jobs.delivery.split import split_input
from sparsewire.jobs.estimate import estimate_work, warn_if_faster_here
from sparsewire.jobs.fingerprint import fingerprint_job
from sparsewire.jobs.inputs.kept_columns import write_kept
from sparsewire.jobs.inputs.old_image import suit_old_image
from sparsewire.jobs.inputs.opening import Input, open_input
from sparsewire.jobs.job import Job
from sparsewire.jobs.lifecycle import resume_job, store_attempt
from sparsewire.jobs.manifest import File, Manifest, load_manifest, require_manifest, save_manifest
from sparsewire.jobs.manifest.piece_list import load_pieces, replace_pieces
from sparsewire.jobs.outputs.destination import find_others, is_folder, owns_folder
from sparsewire.jobs.package import Package, package_model
from sparsewire.jobs.plan import Plan, Rehearsal, describe_plan, plan_job
from sparsewire.jobs.rehearsal import rehearse_plan
from sparsewire.jobs.request import Request
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


def submit_job(request: Request) -> Job | None:
    """The job, running or prepared; or None after a dry run."""
    runner = request.runner
    with runner.session(), Scratch() as scratch:
        package = package_model(request, scratch.path)
        opened = open_input(request, package)
        package, opened = suit_old_image(request, package, opened, scratch.path)
        if request.earlier is not None:
            return _resubmit_job(request, package, opened)
        delivery = split_input(request, package, opened, scratch.path)
        plan = plan_job(request, package, opened, delivery)
        rehearsal = rehearse_plan(plan)
        work = estimate_work(plan, rehearsal)
        warn_if_faster_here(plan, work)
        if request.dry_run:
            print(describe_plan(plan, rehearsal, work))
            return None
        with stage_job(plan, rehearsal) as manifest:
            if manifest.pending:
                (runner.prepare if request.prepare else runner.launch)(manifest)
    if not runner.temporary:
        done = "Prepared" if request.prepare else "Started"
        logger.info("%s job %s, in %s", done, manifest.name, manifest.folder)
    if runner.detached and request.direct_output and request.collecting.replaces:
        logger.info("The answers in %s stay until this job's are collected.", request.destination)
    unexamined = package.info.needs_examining and not request.preflight
    check_input = partial(_check_input, request) if unexamined else None
    return Job(manifest, runner, request.dataset.index, check_input)


def _check_input(request: Request) -> None:
    """Raise what the open stage would have raised, had the model been loaded for it."""
    with Scratch() as scratch:
        try:
            package = package_model(request, scratch.path, examine=True)
        except (ModelError, OSError):
            return  # the job's own failure says more
        open_input(request, package)


@contextmanager
def stage_job(plan: Plan, rehearsal: Rehearsal) -> Iterator[Manifest]:
    """Write the job's files, or else leave none. The block is that of `store_attempt`."""
    request, kms_key = plan.request, plan.request.runner.kms_key
    request.runner.make_folder(request.folder)
    try:
        if os.path.isdir(plan.model):
            shutil.move(plan.model, plan.model_uri)
        else:
            storage.copy(plan.model, plan.model_uri, overwrite=True, kms_key=kms_key)
        inventory = plan.delivery.write(kms_key)
        if plan.kept and plan.input.kept:
            write_kept(plan.input.kept(), plan.kept, kms_key)
        model = snapshot(plan.model_uri) or File(plan.model_uri)
        manifest = plan.to_manifest(inventory, model, rehearsal)
        with store_attempt(manifest, kms_key):
            yield manifest
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            _discard_files(plan)
        raise


def _discard_files(plan: Plan) -> None:
    """Remove the files of a submission that did not get as far as storing its manifest."""
    stored = load_manifest(plan.request.folder)
    if stored is None or stored.run != plan.request.run:
        if os.path.isdir(plan.model_uri):
            shutil.rmtree(plan.model_uri)
        storage.remove(plan.model_uri)
        for folder in (plan.request.staging_folder, plan.request.copies_folder):
            for file in storage.list_files(folder):
                storage.remove(file.uri)
        if pieces := plan.delivery.inventory.pieces:
            storage.remove(pieces)


def _resubmit_job(request: Request, package: Package, opened: Input) -> Job | None:
    """Attach to the job that has this name, and resume it if it needs that."""
    fingerprint = fingerprint_job(request, package, opened)
    earlier = require_manifest(request.folder)  # it may have moved on since the check stage
    changed = [what for what in fingerprint if earlier.fingerprint.get(what) != fingerprint[what]]
    if changed:
        raise JobError(
            f"there is already a job named {earlier.name}, in {earlier.folder}, and its "
            f"{' and '.join(changed)} {'is' if changed in (['model'], ['input']) else 'are'} "
            "not the same as now. Choose another name."
        )
    if request.prepare and not earlier.launched_by_others:
        raise JobError(f"job {earlier.name} has been launched by sparsewire. Choose another name.")
    if request.dry_run:
        print(
            f"Job {earlier.name} exists, in {earlier.folder}. It would be attached to or resumed."
        )
        return None
    asked, before = request.collecting, earlier.collecting
    same_output = earlier.destination == request.destination and (
        is_folder(request.destination) or before.exact_text == asked.exact_text
    )
    collecting = replace(
        before,
        overwrite=asked.overwrite,
        replaces=asked.replaces,
        exact_text=asked.exact_text,
        written=before.written if same_output else {},
        max_errors=asked.max_errors,
        report=asked.report,
        report_replaces=asked.report_replaces,
        report_written=before.report_written if before.report == asked.report else None,
    )
    # The model is the same, though its file may have been written anew.
    current = replace(
        earlier,
        destination=request.destination,
        collecting=collecting,
        model_source=package.source,
        verified=earlier.verified and before.max_errors == asked.max_errors,
    )
    taken_over = current.writes_to_destination and not owns_folder(current) and find_others(current)
    if taken_over and asked.overwrite:
        current = _move_output(current, request.own_output)
    if current != earlier:
        save_manifest(current, overwrite=True, kms_key=request.runner.kms_key)
    logger.info("Attached to job %s, in %s", current.name, current.folder)
    if not request.prepare:
        resume_job(current.folder, request.runner, package.info)
    return Job(current, request.runner, request.dataset.index)


def _move_output(manifest: Manifest, folder: str) -> Manifest:
    """Have the job make its answers anew in its own folder, as another's are in the user's."""
    moved = replace(manifest, output=folder, collecting=replace(manifest.collecting, written={}))
    if manifest.pieces is None:
        return moved
    parts = [moved.output_of(shard) for shard in moved.shards]
    return replace_pieces(moved, replace(load_pieces(manifest), parts=parts))
