"""The plan stage: all that is decided about a job, and how that becomes its manifest."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.core.settings import MB, Settings
from sparsewire.errors import UsageError
from sparsewire.formats.table import media_type
from sparsewire.jobs.delivery.inventory import Delivery, Inventory
from sparsewire.jobs.fingerprint import COLUMNS_FILE, fingerprint_job, server_environment
from sparsewire.jobs.inputs.opening import Input, advise_on_input
from sparsewire.jobs.manifest import File, Manifest, Transport
from sparsewire.jobs.outputs.destination import is_folder
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.model.package.tarball import pack
from sparsewire.replies import CSV, JSON, RECORDIO

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rehearsal:
    """What trying the first rows showed."""

    passed: bool = False
    layout: dict[str, Any] | None = None  # the answers' dtypes and classes
    row_seconds: float | None = None  # what a row takes one worker
    steps: Sequence[str] = ()  # for each of the model's steps, whether it runs natively


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: Request
    package: Package
    input: Input
    delivery: Delivery
    model: str  # the folder or archive that the servers get, still in its temporary place
    model_uri: str  # where the job keeps it
    output: str  # the folder of the .out files or the parts
    rewrite_as: str | None  # as in Collecting, like the next
    kept: str | None
    environment: dict[str, str]  # without what the delivery adds
    fingerprint: dict[str, str]
    runner_options: dict[str, Any]

    def to_manifest(self, inventory: Inventory, model: File, rehearsal: Rehearsal) -> Manifest:
        """The stored form, with what rehearsing and writing the job's files have measured."""
        request, package, runner = self.request, self.package, self.request.runner
        accept = RECORDIO if self.rewrite_as else package.accept
        needed = inventory.largest_record
        chosen = runner.choose_payload_mb(needed, pieces=bool(inventory.pieces))
        if chosen is not None and chosen * 10**6 < needed and inventory.rows is not None:
            raise UsageError(
                f"max_payload_mb is {chosen}, but the largest record needs {-(-needed // 10**6)}."
            )
        environment = self.environment | inventory.environment
        # Replies that are the user's output hold nothing but the answers.
        is_output = is_folder(request.destination) and not self.rewrite_as
        if accept == RECORDIO and not (inventory.pieces or is_output):
            environment |= Settings(statistics=True).to_environ()
        return Manifest(
            name=request.name,
            folder=request.folder,
            run=request.run,
            runner=runner.name,
            runner_options=self.runner_options,
            model=model,
            model_source=package.source,
            transport=Transport(
                inventory.content_type,
                inventory.split_type,
                JSON if inventory.pieces else accept,
                compression=inventory.compression,
                strategy=runner.strategy,
                max_payload_mb=chosen,
                environment=environment,
            ),
            sources=inventory.sources,
            shards=inventory.shards,
            pending=list(inventory.pending or range(len(inventory.shards))),
            pieces=inventory.pieces,
            reads_sources=inventory.reads_sources,
            largest_record=needed,
            output=self.output,
            destination=request.destination,
            raw=package.raw and not self.rewrite_as,
            replayable=rehearsal.passed,
            fingerprint=self.fingerprint,
            prepared_at=time.time() if request.prepare else None,
            converts_to=request.converts_to,
            attempt=request.attempt,
            collecting=replace(
                request.collecting,
                advice=advise_on_input(self.input),
                csv_rows=media_type(accept) == CSV and not package.info.custom_output,
                layout=rehearsal.layout,
                source_split_type=self.input.source_split_type,
                unreadable=inventory.unreadable,
                rewrite_as=self.rewrite_as,
                kept=self.kept,
            ),
        )

    def preview(self) -> Manifest:
        """The manifest, but for the sizes and ETags of files that are yet to be written."""
        return self.to_manifest(self.delivery.inventory, File(self.model_uri), Rehearsal())


def plan_job(request: Request, package: Package, opened: Input, delivery: Delivery) -> Plan:
    """Settle the rest, and have the runner check whatever costs nothing."""
    runner, by_workers = request.runner, delivery.inventory.pieces is not None
    fingerprint = {} if runner.temporary else fingerprint_job(request, package, opened)
    if opened.columns is not None:
        Path(package.folder, COLUMNS_FILE).write_text(json.dumps(opened.columns))
    runner_options = runner.resolve_options(package.info)
    runner.equip_model(package.folder, package.info, runner_options)
    suffix = ".tar.gz" if runner.needs_archive else ""
    if runner.needs_archive:
        pack(Path(package.folder), package.folder + suffix, overwrite=False)
    # Replies to requests hold neither kept columns nor finished parts: the client adds those.
    joins = opened.kept is not None and not by_workers
    # Nor do JSON Lines have a place for what a report or metrics need.
    labelled = request.dataset.reading.label_column is not None
    counts = (request.collecting.report or labelled) and not package.raw
    rewrites = (
        not by_workers
        and is_folder(request.destination)
        and (joins or counts or request.output_format)
    )
    if rewrites and package.obstacle:
        logger.warning("This machine will write the output's parts: %s.", package.obstacle)
    output = request.own_output if rewrites else request.output_folder
    again = f"-{request.attempt}" if request.earlier else ""
    plan = Plan(
        request=request,
        package=package,
        input=opened,
        delivery=delivery,
        model=package.folder + suffix,
        model_uri=storage.join(request.folder, f"model-{request.run}{again}{suffix}"),
        output=delivery.inventory.parts_folder or output,
        rewrite_as=request.output_format or media_type(package.accept) if rewrites else None,
        kept=f"{request.copies_folder}kept.arrows" if joins else None,
        environment=server_environment(request, package, opened),
        fingerprint=fingerprint,
        runner_options=runner_options,
    )
    if request.preflight and delivery.inventory.shards:
        runner.check(plan.preview())
    return plan


def describe_plan(plan: Plan, rehearsal: Rehearsal, work: float | None) -> str:
    """What a dry run prints, for a job of `work` seconds on one core."""
    manifest, runner, inventory = plan.preview(), plan.request.runner, plan.delivery.inventory
    transport, shards = manifest.transport, inventory.shards
    amount = f"{inventory.size / MB:,.1f} MB"
    if inventory.pieces is None:
        amount += f" as {transport.content_type}"
    if inventory.rows is not None:
        amount = f"{inventory.rows:,} rows, {amount}"
    elif plan.input.files:
        amount = f"{len(plan.input.files):,} files, {amount}"
    first = f", starting with {shards[0].uri}" if shards else ""
    facts = {
        "Job": f"{manifest.name}, on {runner.place}",
        "Input": amount,
        "Shards": f"{len(shards):,} {plan.delivery.description}{first}",
        "Replies": f"{plan.request.output_format or plan.package.accept}, in {plan.output}",
        "Output": manifest.destination or "in memory",
        "Variables": " ".join(f"{k}={v}" for k, v in transport.environment.items()) or "none",
        "Rehearsal": "passed" if rehearsal.passed else "not run",
    }
    if shards:
        facts |= runner.describe_costs(manifest, work)
    if work is not None and rehearsal.row_seconds:
        rate = f"{1 / rehearsal.row_seconds:,.0f} rows a second"
        facts["Basis"] = f"a rough estimate, from the rehearsal's {rate} on one core here"
    lines = [f"{name + ':':<11}{value}" for name, value in facts.items()]
    lines += [f"{'' if n else 'Steps:':<11}{step}" for n, step in enumerate(rehearsal.steps)]
    for operation, call in (runner.requests(manifest) if shards else {}).items():
        lines += ["", f"{operation}:", json.dumps(call, indent=2)]
    return "\n".join([*lines, "", "This is a dry run: nothing was created."])
