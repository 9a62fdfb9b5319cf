"""The steps of a submission. Everything that can be checked for nothing comes before any write."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sparsewire import storage
from sparsewire.client import gather
from sparsewire.client.destination import check_destination, is_folder
from sparsewire.client.feed import Feed
from sparsewire.client.folders import Scratch
from sparsewire.client.inputs import Given, identify, open_feed
from sparsewire.client.job import Job, launch, next_attempt
from sparsewire.client.local.runner import LocalRunner
from sparsewire.client.manifest import (
    Collecting,
    File,
    Manifest,
    Transport,
    absolute,
    load,
    save,
    snapshot,
)
from sparsewire.client.order import Order
from sparsewire.client.plan import describe_plan
from sparsewire.client.rehearsal import layout_from, rehearse
from sparsewire.client.runner import Runner
from sparsewire.client.staging import Staging, plan_staging
from sparsewire.errors import JobError, UsageError
from sparsewire.formats.replies import JSON, JSONLINES, RECORDIO
from sparsewire.formats.table import media_type
from sparsewire.model import archive
from sparsewire.model.info import ModelInfo
from sparsewire.model.inputs import check_request
from sparsewire.model.text import vectorizer

logger = logging.getLogger(__name__)


def submit_order(order: Order, runner: Runner) -> Job | None:
    """The job, running; or None after a dry run."""
    folder = runner.folder(order.name)
    earlier = _earlier(folder)
    if order.destination and earlier is None:
        check_destination(order.destination, overwrite=order.overwrite, marking=order.marking)
    given = identify(order)
    _refuse_output_among_inputs(order, given)
    with Scratch() as scratch, ExitStack() as stack:
        is_file = isinstance(order.model, str | os.PathLike)
        origin = snapshot(absolute(order.model)) if is_file else None
        model, info = _packaged(order, given, runner, scratch.path)
        check_request(info, order.settings.method, order.settings.top_k)
        vectorize = None
        if given.text:
            code = order.model_options["code"]
            vectorize = stack.enter_context(vectorizer(order.model, info, code))
        feed = open_feed(given, info, vectorize, marking=order.marking)
        manifest = replace(_described(order, runner, folder, info, feed), model_source=origin)
        if earlier is not None:
            return _carry_on(earlier, manifest, order, runner, info)

        local = isinstance(runner, LocalRunner)
        staging = plan_staging(feed, runner, folder, manifest.run, count=order.dry_run or not local)
        manifest = runner.prepare(_with_shards(manifest, staging), info)
        if not local or order.dry_run:
            manifest = _rehearsed(manifest, order, model, info, feed)
        if order.dry_run:
            print(describe_plan(manifest, staging, runner.requests(manifest)))
            return None
        runner.make_folder(manifest)
        return _staged_and_launched(manifest, runner, model, staging)


def _earlier(folder: str) -> Manifest | None:
    try:
        return load(folder)
    except storage.Denied:  # S3's answer for an absent key, to those who may not list
        return None


def _refuse_output_among_inputs(order: Order, given: Given) -> None:
    if order.destination is None or not given.files:
        return
    output = _real(order.destination)
    if output in {_real(file.uri) for file in given.files}:
        raise UsageError(f"{order.destination} is an input of this job. Write elsewhere.")
    if isinstance(order.data, str | os.PathLike):
        below = _real(order.data) + "/"
        hidden = any(name.startswith((".", "_")) for name in output.removeprefix(below).split("/"))
        if (output + "/").startswith(below) and not hidden:
            raise UsageError(
                f"{order.destination} is inside the input, {order.data}, so the next job would "
                "take the answers for rows. Write elsewhere."
            )


def _real(uri: storage.Uri) -> str:
    uri = storage.as_uri(uri)
    return uri.rstrip("/") if storage.is_remote(uri) else os.path.realpath(uri)


def _packaged(order: Order, given: Given, runner: Runner, scratch: Path) -> tuple[str, ModelInfo]:
    """The model in the form that the runner takes, and what is known of it."""
    options = {**order.model_options, "text": given.text}
    if not isinstance(runner, LocalRunner):
        path = str(scratch / "model.tar.gz")
        return path, archive.package(order.model, path, **options)
    # Loading a model here as well as in the server would double the time to start.
    path, examine = str(scratch / "model"), given.needs_width or order.dry_run
    info = archive.stage(order.model, path, load=examine, **options)
    if info.needs_examining and not (examine or given.is_plain_matrix):
        path = str(scratch / "examined")
        info = archive.stage(order.model, path, **options)
    return path, info


def _described(order: Order, runner: Runner, folder: str, info: ModelInfo, feed: Feed) -> Manifest:
    """The job, all but its shards."""
    destination, run = order.destination, storage.shards.new_run()
    if info.custom_output and not is_folder(destination):
        raise UsageError(
            "the model's script writes its own replies (output_fn or transform_fn), so only the "
            "raw .out files are offered. Give a folder as the output."
        )
    # RecordIO replies carry the model's dtypes exactly. JSON Lines is for people to read.
    accept = order.accept or (
        JSON if info.custom_output else JSONLINES if is_folder(destination) else RECORDIO
    )
    raw = info.custom_output or media_type(accept) not in (JSONLINES, RECORDIO)
    transport = Transport(
        feed.format.content_types[0],
        feed.format.split_type,
        accept if raw else media_type(accept),
        environment=order.server_environment(feed.reading, info.n_features),
    )
    direct = destination is not None and is_folder(destination) and runner.reaches(destination)
    fingerprint = {}
    if not (isinstance(runner, LocalRunner) and runner.scratch):
        settings = (transport.accept, sorted(transport.environment.items()), direct and destination)
        fingerprint = {
            "model": info.fingerprint,
            "input": feed.fingerprint(),
            "settings": _digest(settings, order.reading),
        }
    suffix = "" if isinstance(runner, LocalRunner) else ".tar.gz"
    return Manifest(
        name=order.name,
        folder=folder,
        run=run,
        runner=runner.name,
        model=File(storage.join(folder, f"model-{run}{suffix}")),
        transport=transport,
        shards=[],
        output=destination if destination and direct else storage.join(folder, f"output-{run}/"),
        destination=destination,
        raw=raw,
        fingerprint=fingerprint,
        collecting=Collecting(
            order.marking, order.overwrite, order.exact_text, None, feed.source_split_type
        ),
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _with_shards(manifest: Manifest, staging: Staging) -> Manifest:
    unreadable = {str(row): cause for row, cause in staging.feed.unreadable.items()}
    return replace(
        manifest,
        shards=staging.shards,
        pending=list(range(len(staging.shards))),
        sources=staging.sources,
        transport=replace(
            manifest.transport,
            compression=staging.compression,
            max_payload_mb=manifest.transport.max_payload_mb or staging.payload_mb,
        ),
        collecting=replace(manifest.collecting, unreadable=unreadable),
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


def _staged_and_launched(manifest: Manifest, runner: Runner, model: str, staging: Staging) -> Job:
    job = Job(manifest, runner)
    try:
        if os.path.isdir(model):
            shutil.move(model, manifest.model.uri)
        else:
            storage.copy(model, manifest.model.uri, kms_key=runner.kms_key)
        staging.write(runner.kms_key)
        stored_model = snapshot(manifest.model.uri) or manifest.model
        launch(job, replace(_with_shards(manifest, staging), model=stored_model))
    except BaseException:
        _discard(manifest, staging)
        raise
    if not (isinstance(runner, LocalRunner) and runner.scratch):
        logger.info("Started job %s, in %s", job.name, job.folder)
    return job


def _discard(manifest: Manifest, staging: Staging) -> None:
    """Remove the files of a submission that did not get as far as storing its manifest."""
    try:
        stored = _earlier(manifest.folder)
        if stored is None or stored.run != manifest.run:
            if os.path.isdir(manifest.model.uri):
                shutil.rmtree(manifest.model.uri)
            for uri in [
                manifest.model.uri,
                *(s.uri for s in staging.shards if not staging.in_place),
            ]:
                storage.remove(uri)
    except OSError as error:
        logger.warning(
            "Some files of the failed submission remain in %s: %s", manifest.folder, error
        )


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
    same = earlier.destination == wanted.destination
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
    job = Job(current, runner)
    logger.info("Attached to job %s, in %s", job.name, job.folder)
    if (again := next_attempt(job)) is not None:
        launch(job, runner.prepare(again, info))
    return job
