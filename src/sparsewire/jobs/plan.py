"""Choosing a job's settings for the user, and writing them down as its manifest."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from sparsewire import storage
from sparsewire.core.settings import Settings
from sparsewire.errors import UsageError
from sparsewire.formats.table import media_type
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.feed import Feed
from sparsewire.jobs.manifest import Collecting, File, Manifest, Transport
from sparsewire.jobs.request import Order
from sparsewire.jobs.runners.protocol import Runner
from sparsewire.jobs.staging import Staging
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.replies import CSV, JSON, JSONLINES, NPY, RECORDIO, ROW_WISE_TYPES

# In the job's copy of the model, as a variable could not hold the names of a wide table.
COLUMNS_FILE = "sparsewire-columns.json"


def describe_job(order: Order, runner: Runner, info: ModelInfo, feed: Feed) -> Manifest:
    """The job, all but its shards."""
    folder, destination = runner.folder(order.name), order.destination
    run = storage.shards.new_run()
    accept = _accept(order, info)
    raw = info.custom_output or media_type(accept) not in (JSONLINES, RECORDIO)
    output = storage.join(folder, f"output-{run}/")
    if destination and is_folder(destination) and runner.reaches(destination):
        output = destination
    environment = order.server_environment(feed.reading, info.n_features)
    if feed.columns is not None:
        environment[Settings.variable("columns_file")] = COLUMNS_FILE
    suffix = "" if runner.name == "local" else ".tar.gz"
    return Manifest(
        name=order.name,
        folder=folder,
        run=run,
        runner=runner.name,
        model=File(storage.join(folder, f"model-{run}{suffix}")),
        transport=Transport(
            feed.format.content_types[0],
            feed.format.split_type,
            accept if raw else media_type(accept),
            environment=environment,
        ),
        shards=[],
        output=output,
        destination=destination,
        raw=raw,
        collecting=Collecting(
            marking=order.marking,
            overwrite=order.overwrite,
            exact_text=order.exact_text,
            csv_rows=media_type(accept) == CSV and not info.custom_output,
            source_split_type=feed.source_split_type,
        ),
    )


def _accept(order: Order, info: ModelInfo) -> str:
    if not is_folder(order.destination):
        if info.custom_output:
            raise UsageError(
                "the model's script writes its own replies (output_fn or transform_fn), so only "
                "the raw .out files are offered. Give a folder as the output."
            )
        return RECORDIO  # it carries the model's dtypes exactly
    if order.marking and order.accept and media_type(order.accept) not in ROW_WISE_TYPES:
        raise UsageError(
            f"{order.accept} has no place for a marked row. "
            f"Use one of: {', '.join(ROW_WISE_TYPES)}."
        )
    if order.accept and media_type(order.accept) == NPY and not info.custom_output:
        raise UsageError(
            f"a .out file in {NPY} would hold an array for each request, and NumPy reads only "
            "the first. Give a .npy file as the output."
        )
    return order.accept or (JSON if info.custom_output else JSONLINES)


def with_fingerprint(manifest: Manifest, order: Order, info: ModelInfo, feed: Feed) -> Manifest:
    settings = (
        manifest.transport.accept,
        sorted(manifest.transport.environment.items()),
        manifest.writes_to_destination and manifest.output,
        sorted(order.reading_given.items()),
    )
    fingerprint = {
        "model": info.fingerprint,
        "input": feed.fingerprint(),
        "settings": hashlib.sha256(repr(settings).encode()).hexdigest(),
    }
    return replace(manifest, fingerprint=fingerprint)


def with_shards(manifest: Manifest, staging: Staging) -> Manifest:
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
