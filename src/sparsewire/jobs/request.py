"""The check stage: the caller's arguments, refused now if they cannot work."""

from __future__ import annotations

import math
import os
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

from sparsewire import storage
from sparsewire.batch.names import folded
from sparsewire.batch.reading import Reading, checked_reading
from sparsewire.data.lakehouse.iceberg import is_iceberg
from sparsewire.errors import UsageError
from sparsewire.jobs.destination import (
    as_destination,
    check_destination,
    check_table_destination,
    find_etag,
    format_by_name,
    is_folder,
    protect_inputs,
)
from sparsewire.jobs.given_model import GivenModel
from sparsewire.jobs.inputs.dataset import NO_FILES, Dataset, identify_dataset
from sparsewire.jobs.lookup import choose_runner
from sparsewire.jobs.manifest import Manifest, Output, absolute, load_manifest
from sparsewire.jobs.runner import Machines, Runner
from sparsewire.jobs.tables.increment import Increment, TableOutput
from sparsewire.results.csv import needs_apostrophe
from sparsewire.results.report.page import check_report, is_report
from sparsewire.results.writers import LAKEHOUSES, PART_SUFFIXES, ask_for_exact_text, check_output
from sparsewire.storage.table_logs import has_record
from sparsewire.worker.settings import Settings

Path = str | os.PathLike[str]

_NAME = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?")
# The client must know of these, so they are set by its arguments and not by `environment`.
_OWN_VARIABLES = {
    "SPARSEWIRE_METHOD": "method",
    "SPARSEWIRE_TOP_K": "top_k",
    "SPARSEWIRE_THRESHOLD": "threshold",
    "SPARSEWIRE_EXPLAIN": "explain",
    "SPARSEWIRE_BATCH_SIZE": "batch_size",
    "SPARSEWIRE_ON_ERROR": "on_error",
    "SPARSEWIRE_ID_COLUMN": "id_column",
    "SPARSEWIRE_TASKS": "the job's input",
}


@dataclass(frozen=True)
class Workspace:
    """Where one submission keeps its files, and the machines that will use them."""

    folder: str
    run: str  # a random token that tells this submission's files from any other's
    machines: Machines

    @property
    def model(self) -> str:
        return storage.join(self.folder, f"model-{self.run}")

    @property
    def requests(self) -> str:
        """For the files that the runner posts, and nothing else."""
        return storage.join(self.folder, f"input-{self.run}/")

    @property
    def copies(self) -> str:
        """For data that is not posted."""
        return storage.join(self.folder, f"data-{self.run}/")

    @property
    def results(self) -> str:
        return storage.join(self.folder, f"output-{self.run}/")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What was asked for. `transform` describes the fields that are its arguments."""

    name: str
    runner: Runner
    space: Workspace
    earlier: Manifest | None  # the job that already has this name
    model: GivenModel
    dataset: Dataset
    settings: Settings
    environment: dict[str, str]
    output: Output
    output_format: str | None
    accept: str | None
    table: TableOutput | None  # if the output has a record of what it answers
    temporary: bool  # as in Plan
    rehearse: bool
    dry_run: bool
    names_method: bool = True  # if not, the model may name one
    prepare: bool = False  # others are to launch it
    printed: bool = False  # the command prints its answers as CSV
    as_json: bool = False  # a dry run prints JSON
    provenance: dict[str, Any] = field(
        default_factory=dict
    )  # this and the rest: see `select_files`
    increment: Increment | None = None
    is_idle: bool = False  # the table answers every file already

    @property
    def marking(self) -> bool:
        return self.settings.on_error == "mark"

    @property
    def preflight(self) -> bool:
        """Whether to count and rehearse first. Local jobs skip that, since they cost nothing."""
        return self.dry_run or self.space.machines.remote


def check_arguments(given: SimpleNamespace, *, temporary: bool) -> Request:
    """Check the arguments of `transform`. A `temporary` job's files need not outlast its `Job`."""
    destination = None if given.output is None else as_destination(given.output)
    accept, overwrite, on_error = given.accept, given.overwrite, given.on_error
    if accept is not None and not is_folder(destination):
        raise UsageError("accept is the type of the raw .out files. Give a folder as the output.")
    output_format = _check_output_format(given, destination)
    name = check_name(given.name)
    settings = _check_settings(given)
    max_errors = _check_max_errors(given.max_errors, on_error)
    report = None if given.report is None else absolute(given.report)
    environment = _check_environment(given.environment or {})
    options = checked_reading(**{each.name: getattr(given, each.name) for each in fields(Reading)})
    runner = choose_runner(given.on, temporary=temporary)
    model = GivenModel(
        given.model,
        given.before,
        given.class_names,
        given.also,
        given.code,
        given.requirements,
        given.from_step,
        given.input_layout,
        environment | settings.to_environ(),
        runner.machines.remote,
    )
    with runner.session():
        folder = runner.folder(name)
        earlier = find_earlier_job(folder)
        if destination and not is_folder(destination):
            extras = options.keep is not None or settings.explain is not None
            check_output(destination, overwrite=True, marking=on_error == "mark", extras=extras)
        table = _check_table(given, destination, output_format)
        dataset = identify_dataset(
            given.data,
            given.ids,
            given.format,
            given.wire_format,
            options,
            model,
            given.incremental,
        )
        if table and table.partition_by and dataset.listing is NO_FILES:
            raise UsageError(
                "partition_by names the partitions of a folder or a table, and data in memory or a "
                "stream has none. Give its path, or carry the column with keep= (--keep)."
            )
        report_replaces = None
        if report is not None:
            ours = earlier is not None and earlier.state.output.report == report
            renews = overwrite or bool(given.incremental and is_report(report))
            check_report(report, overwrite=renews or ours)
            protect_inputs(report, [], [file.uri for file in dataset.files], model.sources)
            report_replaces = find_etag(report) if renews else None
        replaces = {}
        extra_code = given.code if isinstance(given.code, list | tuple) else [given.code]
        protected = (
            [file.uri for file in dataset.files],
            dataset.data if dataset.files else (),
            [*model.sources, given.requirements, *extra_code],
        )
        if table:
            check_table_destination(table.uri, table.format, *protected)
        elif destination:
            replaces = check_destination(
                destination,
                *protected,
                overwrite=overwrite,
                output_format=output_format,
                accept=accept,
                attaching=earlier is not None and earlier.state.output.uri == destination,
            )
    return Request(
        name=name,
        runner=runner,
        space=Workspace(folder, storage.shards.new_run(), runner.machines),
        earlier=earlier,
        model=model,
        dataset=dataset,
        settings=settings,
        names_method=given.method is not None,
        environment=environment,
        output_format=output_format,
        accept=accept,
        table=table,
        output=Output(
            uri=destination,
            overwrite=overwrite,
            replaces=replaces,
            exact_text=given.exact_text,
            max_errors=max_errors,
            report=report,
            report_replaces=report_replaces,
        ),
        temporary=temporary and given.on is None,
        rehearse=given.rehearse,
        dry_run=given.dry_run,
    )


def find_earlier_job(folder: str) -> Manifest | None:
    with suppress(storage.Denied):  # S3's answer for an absent key, to those who may not list
        return load_manifest(folder)
    return None


def check_classes(request: Request, classes: Sequence[Any]) -> None:
    """Ask for `exact_text` before any work, if the model's classes show that it will matter."""
    asked, settings = request.output, request.settings
    to_file = (asked.uri or "").lower().endswith((".csv", ".csv.gz"))
    to_csv = to_file or request.printed or request.output_format == "csv"
    if to_csv and asked.exact_text is None and (settings.top_k or "predict" in settings.method):
        for name in filter(needs_apostrophe, classes):
            raise ask_for_exact_text(f"the class {name!r}")


def _check_table(
    given: SimpleNamespace, destination: str | None, format: str | None
) -> TableOutput | None:
    incremental, names = given.incremental, given.partition_by
    if incremental not in (None, "mirror", "append"):
        raise UsageError(f"incremental is {incremental!r}, but must be 'mirror' or 'append'.")
    names = [names] if isinstance(names, str) else names or []
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_list or len(set(map(folded, names))) < len(names):
        raise UsageError(f"partition_by is {names!r}, but must be a list of different names.")
    if incremental and given.batch_size is not None:
        raise UsageError(
            "with batch_size a row's answer depends on the rows beside it, so new files cannot be "
            "scored apart. Leave out incremental, and replace the output each time."
        )
    if destination and format:
        if incremental or names or format in LAKEHOUSES or has_record(destination):
            return TableOutput(destination, format, incremental, tuple(names))
    elif incremental or names:
        raise UsageError(
            f"{'incremental' if incremental else 'partition_by'} is for a table of many files. "
            "Give a folder as the output, ending in a slash, and no accept."
        )
    return None


def _check_output_format(given: SimpleNamespace, destination: str | None) -> str | None:
    name, accept = given.output_format, given.accept
    if is_iceberg(destination):
        name = name or "iceberg"
    if is_iceberg(destination) != (name == "iceberg"):
        raise UsageError(
            "an Iceberg table is written through its catalog, and in no other output_format. Give "
            "the output as iceberg://CATALOG/database.table, or as pyiceberg's Table."
        )
    if name is None:
        if accept is not None or destination is None or not is_folder(destination):
            return None
        is_table = given.incremental or given.partition_by
        return format_by_name(destination) or ("parquet" if is_table else None)
    name = "jsonl" if name == "jsonlines" else name
    if not isinstance(name, str) or name not in PART_SUFFIXES:
        raise UsageError(
            f"output_format is {name!r}, but must be one of: {', '.join(PART_SUFFIXES)}."
        )
    if not is_folder(destination):
        raise UsageError(
            "output_format is for a folder of parts, so give a folder as the output, ending in a "
            "slash. One file gets its format from its name."
        )
    if accept is not None:
        raise UsageError("accept is for .out files, which output_format replaces. Give only one.")
    return name


def check_name(name: Any) -> str:
    if name is None:
        return time.strftime("sparsewire-%Y%m%d-%H%M%S-", time.gmtime()) + secrets.token_hex(3)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"the job's name is {name!r}, but must be 1 to 63 letters, digits and inner hyphens."
        )
    return name


def _check_settings(given: SimpleNamespace) -> Settings:
    method = "predict" if given.method is None else given.method
    threshold, batch_size, on_error = given.threshold, given.batch_size, given.on_error
    methods = method.split(",") if isinstance(method, str) else method
    if not (
        isinstance(methods, list | tuple)
        and methods
        and all(isinstance(name, str) and name.strip().isidentifier() for name in methods)
    ):
        raise UsageError(f"method is {method!r}, but must be a name, or 'predict' and one other.")
    if on_error not in ("fail", "mark"):
        raise UsageError(f"on_error is {on_error!r}, but must be 'fail' or 'mark'.")
    names = tuple(name.strip() for name in methods)
    top_k, explain = _check_count("top_k", given.top_k), _check_count("explain", given.explain)
    if batch_size != "all":
        batch_size = _check_count("batch_size", batch_size, '"all" or ')
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if threshold is not None and not (is_number and math.isfinite(threshold)):
        raise UsageError(f"threshold is {threshold!r}, but must be a finite number.")
    return Settings(
        method=names,
        top_k=top_k,
        threshold=None if threshold is None else float(threshold),
        explain=explain,
        batch_size=batch_size,
        on_error=on_error,
    )


def _check_count(name: str, count: Any, other: str = "") -> int | None:
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise UsageError(f"{name} is {count!r}, but must be {other}a whole number, 1 or more.")
    return int(count)


def _check_max_errors(limit: Any, on_error: str) -> int | float | None:
    if limit is None:
        return None
    if on_error != "mark":
        raise UsageError(
            'max_errors limits the rows that are marked, so add on_error="mark" (--on-error mark).'
        )
    if isinstance(limit, Real) and not isinstance(limit, bool):
        if 0 < float(limit) < 1:
            return float(limit)
        # 1.0 could be one row, or all of them.
        if (
            float(limit) >= 0
            and float(limit).is_integer()
            and (limit != 1 or isinstance(limit, Integral))
        ):
            return int(float(limit))
    raise UsageError(
        f"max_errors is {limit!r}, but must be a number of rows such as 100, or a fraction below "
        "1 such as 0.01."
    )


def _check_environment(variables: Mapping[str, Any]) -> dict[str, str]:
    environment = {}
    for name, value in variables.items():
        if name in _OWN_VARIABLES:
            raise UsageError(f"do not set {name} in the environment. Use {_OWN_VARIABLES[name]}.")
        if not isinstance(value, str | int | os.PathLike) or not re.fullmatch(
            r"[A-Za-z_]\w*", str(name)
        ):
            raise UsageError(f"environment must map variables' names to text, unlike {name!r}.")
        environment[name] = str(value)
    Settings.from_environ(environment)
    return environment
