"""The plan stage: all that was decided about a job becomes its manifest."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from sparsewire.errors import UsageError
from sparsewire.formats.registry import media_type
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.fingerprint import server_environment
from sparsewire.jobs.manifest import Manifest, Plan, State, Transport, absolute, name_task_list
from sparsewire.jobs.opening import Input, advise_on_input, find_chosen_column
from sparsewire.jobs.package import Package
from sparsewire.jobs.rehearsal import Rehearsal
from sparsewire.jobs.request import Request
from sparsewire.results.frames import RESULT_TYPE
from sparsewire.results.replies import CSV, JSON
from sparsewire.results.writers import PART_SUFFIXES
from sparsewire.storage import FileInfo
from sparsewire.storage.shards import part_name
from sparsewire.worker.cutting import MAX_TASK_SECONDS
from sparsewire.worker.settings import Settings
from sparsewire.worker.tasks import Task, TaskList


def make_manifest(
    request: Request,
    package: Package,
    opened: Input,
    delivery: Delivery,
    rehearsal: Rehearsal,
    *,
    model: FileInfo | None,
    options: dict[str, Any],
    fingerprint: dict[str, str],
) -> Manifest:
    """Before the job's files are written, it lacks their sizes and ETags."""
    space, machines = request.space, request.space.machines
    environment = server_environment(request, package, opened) | delivery.environment
    accept = JSON if delivery.source else package.accept if package.raw else RESULT_TYPE
    plan = Plan(
        name=request.name,
        run=space.run,
        runner=request.runner.name,
        model=model,
        transport=Transport(
            delivery.content_type,
            delivery.split_type,
            accept,
            delivery.compression,
            environment=environment | Settings(statistics=not package.raw).to_environ(),
        ),
        largest_record=delivery.largest_record,
        most_payload_mb=_limit_payload(delivery, rehearsal.work),
        model_version=request.model.version,
        has_increment=request.increment is not None,
        adds_rows=any(group.parts for group in request.increment.record.groups)
        if request.increment
        else False,
        fingerprint=fingerprint,
        temporary=request.temporary,
        marking=request.marking,
        raw=package.raw,
        csv_rows=package.raw and media_type(accept) == CSV and not package.info.custom_output,
        rehearsed=rehearsal.passed,
        advice=advise_on_input(opened),
        chosen_column=find_chosen_column(request.dataset, package.info, opened),
        source_split_type=opened.source_split_type,
        prepared_at=time.time() if request.prepare else None,
    )
    payload, needed = machines.choose_payload_mb(plan), -(-plan.largest_record // 10**6)
    if payload and payload < needed and all(task.rows is not None for task in delivery.tasks):
        raise UsageError(f"max_payload_mb is {payload}, but the largest record needs {needed}.")
    table_suffix = PART_SUFFIXES.get((output_format := request.output_format) or "")
    info, root = package.info, request.dataset.root and absolute(request.dataset.root)
    is_unknown = info.signature is None and (info.scripted or not info.plain)
    tasks = TaskList(
        _name_outputs(delivery.tasks, space.run, table_suffix, opened.format.suffixes[0]),
        [file._replace(uri=absolute(file.uri)) for file in opened.files],
        space.results,
        delivery.source,
        output_format or package.accept if is_folder(request.output.uri) else None,
        bool(request.output.exact_text),
        machines.kms_key,
        infer_below=root if opened.stored_files and is_unknown else None,
        provenance=request.provenance,
        in_path=request.table.partition_by if request.table and output_format != "iceberg" else (),
    )
    state = State(
        tasks=name_task_list(space.folder, space.run, 1),
        options=options,
        strategy=machines.strategy,
        max_payload_mb=payload,
        model_source=package.source,
        output=request.output,
        pending=list(range(len(tasks))),
    )
    return Manifest(space.folder, plan, state, tasks)


def _limit_payload(delivery: Delivery, work: float | None) -> int | None:
    if delivery.source:  # requests are tiny, and a low limit lets more of them run at once
        return 1
    if not work or delivery.split_type == "None":
        return None
    return max(1, int(sum(delivery.sizes) * MAX_TASK_SECONDS / work / 10**6))


def _name_outputs(
    tasks: Sequence[Task], run: str, table_suffix: str | None, wire_suffix: str
) -> list[Task]:
    """A table's parts sort in row order. An .out file is named after its file, if it has one."""
    count, suffix = len(tasks), table_suffix or f"{wire_suffix}.out"
    return [
        task
        if task.output and not table_suffix
        else msgspec.structs.replace(task, output=part_name(run, n, n == count - 1, suffix, count))
        for n, task in enumerate(tasks)
    ]
