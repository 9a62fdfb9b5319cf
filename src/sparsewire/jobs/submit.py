"""The steps of a submission. Everything that can be checked for nothing comes before any write."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sparsewire import storage
from sparsewire.core.rows import is_frame
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs import attempts
from sparsewire.jobs.destination import check_destination, is_folder
from sparsewire.jobs.dry_run import describe_plan
from sparsewire.jobs.feed import Feed
from sparsewire.jobs.given import Given, identify
from sparsewire.jobs.inputs import open_feed
from sparsewire.jobs.job import Job
from sparsewire.jobs.manifest import (
    Manifest,
    absolute,
    load,
    save,
    snapshot,
)
from sparsewire.jobs.plan import COLUMNS_FILE, describe_job, with_fingerprint, with_shards
from sparsewire.jobs.rehearsal import layout_from, rehearse
from sparsewire.jobs.request import Order
from sparsewire.jobs.runners.local.runner import LocalRunner, is_temporary
from sparsewire.jobs.runners.protocol import Runner
from sparsewire.jobs.staging import Staging, plan_staging
from sparsewire.model.inputs import check_request, dtypes_of
from sparsewire.model.package import archive
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.tarball import pack
from sparsewire.replies import files as gather
from sparsewire.storage.paths import resolved
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


def submit_order(order: Order, runner: Runner) -> Job | None:
    """The job, running; or None after a dry run."""
    folder = runner.folder(order.name)
    earlier = _earlier(folder)
    if order.destination and earlier is None:
        check_destination(order.destination, overwrite=order.overwrite, marking=order.marking)
    given = identify(order)
    _refuse_output_among_inputs(order, given)
    local = isinstance(runner, LocalRunner)
    with Scratch() as scratch:
        origin = snapshot(absolute(order.model)) if is_path(order.model) else None
        model, info = _packaged(order, given, local, scratch.path)
        check_request(info, order.settings.method, order.settings.top_k)
        feed = open_feed(given, info, model, marking=order.marking)
        if feed.columns is not None:
            Path(model, COLUMNS_FILE).write_text(json.dumps(feed.columns))
        manifest = replace(describe_job(order, runner, info, feed), model_source=origin)
        if not is_temporary(runner):
            manifest = with_fingerprint(manifest, order, info, feed)
        if earlier is not None:
            return _carry_on(earlier, manifest, order, runner, info)

        if not local:
            staged, model = model, str(scratch.path / "model.tar.gz")
            pack(Path(staged), model, overwrite=False)
        staging = plan_staging(feed, runner, folder, manifest.run, count=order.dry_run or not local)
        manifest = runner.prepare(with_shards(manifest, staging), info)
        if not local or order.dry_run:
            manifest = _rehearsed(manifest, order, model, info, feed)
        if order.dry_run:
            print(describe_plan(manifest, staging, runner.requests(manifest)))
            return None
        runner.make_folder(manifest)
        manifest = _stage_and_launch(manifest, runner, model, staging)
    if not is_temporary(runner):
        logger.info("Started job %s, in %s", manifest.name, manifest.folder)
    return Job(manifest, runner)


def _earlier(folder: str) -> Manifest | None:
    try:
        return load(folder)
    except storage.Denied:  # S3's answer for an absent key, to those who may not list
        return None


def _refuse_output_among_inputs(order: Order, given: Given) -> None:
    if order.destination is None or not given.files:
        return
    output = resolved(order.destination)
    if output in {resolved(file.uri) for file in given.files}:
        raise UsageError(f"{order.destination} is an input of this job. Write elsewhere.")
    if is_path(order.data):
        below = resolved(order.data) + "/"
        hidden = any(name.startswith((".", "_")) for name in output.removeprefix(below).split("/"))
        if (output + "/").startswith(below) and not hidden:
            raise UsageError(
                f"{order.destination} is inside the input, {order.data}, so the next job would "
                "take the answers for rows. Write elsewhere."
            )


def _packaged(order: Order, given: Given, local: bool, scratch: Path) -> tuple[str, ModelInfo]:
    """A folder with the model as a server expects it, and what is known of it."""
    options = {**order.model_options, "text": given.text}
    options["column_dtypes"] = dtypes_of(given.data) if is_frame(given.data) else {}
    # Loading a model here as well as in the server would double the time to start.
    path = str(scratch / "model")
    examine = not local or given.needs_width or order.dry_run or _width_in_doubt(order, given)
    info = archive.stage(order.model, path, load=examine, **options)
    if info.needs_examining and not (examine or given.is_plain_matrix):
        path = str(scratch / "examined")
        info = archive.stage(order.model, path, **options)
    return path, info


def _width_in_doubt(order: Order, given: Given) -> bool:
    """Whether to check a matrix's width now. Otherwise the server does, with the first request."""
    shape: Sequence[int] = getattr(getattr(given.data, "X", given.data), "shape", ())
    if not given.is_plain_matrix or len(shape) != 2:
        return False
    # When marking, the server would mark every row instead.
    return bool(
        getattr(order.model, "n_features_in_", None if order.marking else shape[1]) != shape[1]
    )


def _rehearsed(
    manifest: Manifest, order: Order, model: str, info: ModelInfo, feed: Feed
) -> Manifest:
    if not order.marking:
        feed.check_first_records()
    if not order.rehearse:
        return manifest
    if info.mismatch:
        logger.warning("The job is not rehearsed on this machine: %s", info.mismatch)
        return manifest
    answers = rehearse(model, feed, manifest)
    layout = layout_from(answers)
    if layout and order.destination and not is_folder(order.destination):
        gather.check_output(
            order.destination, overwrite=True, marking=order.marking, sample=answers
        )
    return replace(
        manifest, replayable=True, collecting=replace(manifest.collecting, layout=layout)
    )


def _stage_and_launch(manifest: Manifest, runner: Runner, model: str, staging: Staging) -> Manifest:
    try:
        if os.path.isdir(model):
            shutil.move(model, manifest.model.uri)
        else:
            storage.copy(model, manifest.model.uri, kms_key=runner.kms_key)
        staging.write(runner.kms_key)
        stored_model = snapshot(manifest.model.uri) or manifest.model
        manifest = replace(with_shards(manifest, staging), model=stored_model)
        attempts.launch(manifest, runner)
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            _discard(manifest, staging)
        raise
    return manifest


def _discard(manifest: Manifest, staging: Staging) -> None:
    """Remove the files of a submission that did not get as far as storing its manifest."""
    stored = load(manifest.folder)
    if stored is None or stored.run != manifest.run:
        for shard in [] if staging.in_place else staging.shards:
            storage.remove(shard.uri)
        if os.path.isdir(manifest.model.uri):
            shutil.rmtree(manifest.model.uri)
        storage.remove(manifest.model.uri)


def _carry_on(
    earlier: Manifest, wanted: Manifest, order: Order, runner: Runner, info: ModelInfo
) -> Job | None:
    """Attach to the job that has this name, and resume it if it needs that."""
    changed = [
        what
        for what, digest in wanted.fingerprint.items()
        if earlier.fingerprint.get(what) != digest
    ]
    if changed:
        raise JobError(
            f"there is already a job named {earlier.name}, in {earlier.folder}, and its "
            f"{' and '.join(changed)} {'is' if changed in (['model'], ['input']) else 'are'} "
            "not the same as now. Choose another name."
        )
    if order.dry_run:
        print(
            f"Job {earlier.name} exists, in {earlier.folder}. It would be attached to or resumed."
        )
        return None
    same = earlier.destination == wanted.destination and (
        is_folder(order.destination) or earlier.collecting.exact_text == order.exact_text
    )
    if order.destination and not same:
        check_destination(order.destination, overwrite=order.overwrite, marking=order.marking)
    collecting = replace(
        earlier.collecting,
        overwrite=order.overwrite,
        exact_text=order.exact_text,
        written=earlier.collecting.written if same else {},
    )
    # The model is the same, though its file may have been written anew.
    current = replace(
        earlier,
        destination=order.destination,
        collecting=collecting,
        model_source=wanted.model_source,
    )
    if current != earlier:
        save(current, overwrite=True, kms_key=runner.kms_key)
    logger.info("Attached to job %s, in %s", current.name, current.folder)
    # The new runner's options hold from here on: another instance type, say.
    attempts.resume(current.folder, runner, lambda manifest: runner.prepare(manifest, info))
    return Job(current, runner)
