"""The plan stage: all that is decided about a job, and how that becomes its manifest."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.core.settings import MB, Settings
from sparsewire.errors import UsageError
from sparsewire.formats.table import media_type
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.manifest import Collecting, File, Manifest, Transport
from sparsewire.jobs.package import Package
from sparsewire.jobs.records import RecordStream
from sparsewire.jobs.request import Request
from sparsewire.jobs.shards import Delivery, Inventory
from sparsewire.model.package.tarball import pack
from sparsewire.replies import CSV

# In the job's copy of the model, as a variable could not hold the names of a wide table.
COLUMNS_FILE = "sparsewire-columns.json"


@dataclass(frozen=True)
class Rehearsal:
    """What trying the first rows showed."""

    passed: bool = False
    layout: dict[str, Any] | None = None  # the answers' dtypes and classes


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: Request
    package: Package
    records: RecordStream
    delivery: Delivery
    model: str  # the folder or archive that the servers get, still in its temporary place
    model_uri: str  # where the job keeps it
    output: str  # the folder of the .out files
    environment: dict[str, str]
    fingerprint: dict[str, str]
    runner_options: dict[str, Any]

    def to_manifest(self, inventory: Inventory, model: File, rehearsal: Rehearsal) -> Manifest:
        """The stored form, with what rehearsing and writing the job's files have measured."""
        request, package, runner = self.request, self.package, self.request.runner
        return Manifest(
            name=request.name,
            folder=request.folder,
            run=request.run,
            runner=runner.name,
            runner_options=self.runner_options,
            model=model,
            model_source=package.source,
            transport=Transport(
                self.records.format.content_types[0],
                self.records.format.split_type,
                package.accept,
                compression=inventory.compression,
                strategy=runner.strategy,
                max_payload_mb=runner.choose_payload_mb(inventory.payload_mb),
                environment=self.environment,
            ),
            sources=inventory.sources,
            shards=inventory.shards,
            pending=list(range(len(inventory.shards))),
            output=self.output,
            destination=request.destination,
            raw=package.raw,
            replayable=rehearsal.passed,
            fingerprint=self.fingerprint,
            collecting=Collecting(
                marking=request.marking,
                overwrite=request.overwrite,
                exact_text=request.exact_text,
                csv_rows=media_type(package.accept) == CSV and not package.info.custom_output,
                layout=rehearsal.layout,
                source_split_type=self.records.source_split_type,
                unreadable=inventory.unreadable,
            ),
        )

    def preview(self) -> Manifest:
        """The manifest, but for the sizes and ETags of files that are yet to be written."""
        return self.to_manifest(self.delivery.inventory, File(self.model_uri), Rehearsal())


def plan_job(request: Request, package: Package, records: RecordStream, delivery: Delivery) -> Plan:
    """Settle the rest, and have the runner check whatever costs nothing."""
    runner, needed = request.runner, delivery.inventory.payload_mb
    if needed and (chosen := runner.choose_payload_mb(needed) or needed) < needed:
        raise UsageError(f"max_payload_mb is {chosen}, but the largest record needs {needed}.")
    if records.columns is not None:
        Path(package.folder, COLUMNS_FILE).write_text(json.dumps(records.columns))
    suffix = ".tar.gz" if runner.needs_archive else ""
    if runner.needs_archive:
        pack(Path(package.folder), package.folder + suffix, overwrite=False)
    plan = Plan(
        request=request,
        package=package,
        records=records,
        delivery=delivery,
        model=package.folder + suffix,
        model_uri=storage.join(request.folder, f"model-{request.run}{suffix}"),
        output=_direct_output(request) or storage.join(request.folder, f"output-{request.run}/"),
        environment=_server_environment(request, package, records),
        fingerprint={} if runner.temporary else fingerprint_job(request, package, records),
        runner_options=runner.resolve_options(package.info),
    )
    if request.preflight:
        runner.check(plan.preview())
    return plan


def fingerprint_job(request: Request, package: Package, records: RecordStream) -> dict[str, str]:
    """Digests by which a resubmission is known. Stored jobs hold them, so they must not change."""
    settings = (
        package.accept,
        sorted(_server_environment(request, package, records).items()),
        _direct_output(request) or False,
        sorted(request.dataset.stated.items()),
    )
    return {
        "model": package.info.fingerprint,
        "input": records.digest().hexdigest(),
        "settings": hashlib.sha256(repr(settings).encode()).hexdigest(),
    }


def _direct_output(request: Request) -> str | None:
    """The user's folder, if the job can write its .out files straight into it."""
    folder = request.destination
    return folder if folder and is_folder(folder) and request.runner.reaches(folder) else None


def _server_environment(
    request: Request, package: Package, records: RecordStream
) -> dict[str, str]:
    reading = vars(records.reading)
    shared = {name: reading[name] for name in reading.keys() & vars(request.settings).keys()}
    if package.info.n_features is not None:  # the server takes the width from the model
        del shared["n_features"]
    environment = request.environment | replace(request.settings, **shared).to_environ()
    if records.columns is not None:
        environment[Settings.variable("columns_file")] = COLUMNS_FILE
    return environment


def describe_plan(plan: Plan, rehearsal: Rehearsal) -> str:
    """What a dry run prints."""
    manifest, runner, inventory = plan.preview(), plan.request.runner, plan.delivery.inventory
    transport, shards = manifest.transport, inventory.shards
    facts = {
        "Job": f"{manifest.name}, on {runner.place}",
        "Input": f"{inventory.rows:,} rows, {inventory.size / MB:,.1f} MB as "
        + transport.content_type,
        "Shards": f"{len(shards):,} {plan.delivery.description}, starting with {shards[0].uri}",
        "Replies": f"{transport.accept}, in {plan.output}",
        "Output": manifest.destination or "in memory",
        "Variables": " ".join(f"{k}={v}" for k, v in plan.environment.items()) or "none",
        "Rehearsal": "passed" if rehearsal.passed else "not run",
    }
    lines = [f"{name + ':':<11}{value}" for name, value in facts.items()]
    for operation, call in runner.requests(manifest).items():
        lines += ["", f"{operation}:", json.dumps(call, indent=2)]
    return "\n".join([*lines, "", "This is a dry run: nothing was created."])
