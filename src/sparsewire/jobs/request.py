"""The check stage: the caller's arguments, refused now if they cannot work."""

from __future__ import annotations

import logging
import os
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from sparsewire import storage
from sparsewire.core.reading import checked_reading
from sparsewire.core.settings import Settings
from sparsewire.errors import UsageError
from sparsewire.jobs.inputs.dataset import Dataset, identify_dataset
from sparsewire.jobs.manifest import Collecting, Manifest, absolute, load_manifest
from sparsewire.jobs.outputs.destination import (
    as_destination,
    check_destination,
    find_etag,
    is_folder,
    protect_inputs,
)
from sparsewire.jobs.report import check_report
from sparsewire.jobs.runners.lookup import choose_runner
from sparsewire.jobs.runners.protocol import Runner
from sparsewire.jobs.runners.sagemaker.target import SageMaker
from sparsewire.replies.files import check_output
from sparsewire.replies.parts import PART_TYPES

logger = logging.getLogger(__name__)

Path = str | os.PathLike[str]

_NAME = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?")
# The client must know of these, so they are set by its arguments and not by `environment`.
_OWN_VARIABLES = {
    "SPARSEWIRE_METHOD": "method",
    "SPARSEWIRE_TOP_K": "top_k",
    "SPARSEWIRE_EXPLAIN": "explain",
    "SPARSEWIRE_ON_ERROR": "on_error",
    "SPARSEWIRE_ID_COLUMN": "id_column",
    "SPARSEWIRE_PIECES": "the job's input",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What was asked for. `transform` describes the fields that are its arguments."""

    name: str
    runner: Runner
    folder: str  # for the job's own files
    run: str  # a random token that tells this submission's files from any other's
    earlier: Manifest | None  # the job that already has this name
    model: Any
    dataset: Dataset
    model_options: dict[str, Any] = field(default_factory=dict)  # for packaging
    settings: Settings = field(default_factory=Settings)
    environment: dict[str, str] = field(default_factory=dict)
    destination: str | None = None
    output_format: str | None = None
    accept: str | None = None
    collecting: Collecting = field(default_factory=Collecting)  # as far as the arguments decide it
    rehearse: bool = True
    dry_run: bool = False
    prepare: bool = False  # others are to launch it
    converts_to: str | None = None  # as in Manifest

    @property
    def attempt(self) -> int:
        """Only a conversion is planned again. Any other job is resumed from its manifest."""
        return self.earlier.attempt + 1 if self.earlier else 1

    @property
    def marking(self) -> bool:
        return self.settings.on_error == "mark"

    @property
    def preflight(self) -> bool:
        """Whether to examine, count and rehearse first. A job that is free is its own trial."""
        return self.dry_run or self.runner.billed

    @property
    def staging_folder(self) -> str:
        """For the files that the runner posts, and nothing else."""
        return storage.join(self.folder, f"input-{self.run}/")

    @property
    def copies_folder(self) -> str:
        """For data that is not posted."""
        return storage.join(self.folder, f"data-{self.run}/")

    @property
    def direct_output(self) -> str | None:
        """The user's folder, if the job can write straight into it."""
        if self.collecting.max_errors is not None:  # it may have to stay empty
            return None
        folder = self.destination
        return folder if folder and is_folder(folder) and self.runner.reaches(folder) else None

    @property
    def own_output(self) -> str:
        return storage.join(self.folder, f"output-{self.run}/")

    @property
    def output_folder(self) -> str:
        """Earlier answers stay until the new ones are whole, so those are made elsewhere."""
        direct = None if self.collecting.replaces else self.direct_output
        return direct or self.own_output


def check_arguments(
    temporary: bool,
    /,
    model: Any,
    data: Any,
    output: Path | None = None,
    *,
    ids: Any = None,
    keep: str | Sequence[str] | None = None,
    output_format: str | None = None,
    method: str | Sequence[str] = "predict",
    top_k: int | None = None,
    explain: int | None = None,
    on_error: str = "fail",
    max_errors: float | None = None,
    report: Path | None = None,
    wire_format: str = "recordio",
    on: SageMaker | None = None,
    name: str | None = None,
    overwrite: bool = False,
    format: str | None = None,
    code: Path | Sequence[Path] | None = None,
    requirements: Path | None = None,
    from_step: str | None = None,
    input_layout: str | None = None,
    environment: Mapping[str, str] | None = None,
    accept: str | None = None,
    exact_text: bool = False,
    rehearse: bool = True,
    dry_run: bool = False,
    **reading: Any,
) -> Request:
    """Check the arguments of `transform`. A `temporary` job's files need not outlast its `Job`."""
    destination = None if output is None else as_destination(output)
    if accept is not None and not is_folder(destination):
        raise UsageError("accept is the type of the raw .out files. Give a folder as the output.")
    output_format = _check_output_format(output_format, destination, accept, format)
    name = check_name(name)
    settings = _check_settings(method, top_k, explain, on_error)
    max_errors = _check_max_errors(max_errors, on_error)
    report = None if report is None else absolute(report)
    environment = _check_environment(environment or {})
    options = checked_reading(keep=keep, **reading)
    model_options = {
        "code": code,
        "requirements": requirements,
        "from_step": from_step,
        "input_layout": input_layout,
    }
    runner = choose_runner(on, temporary=temporary)
    with runner.session():
        folder = runner.folder(name)
        earlier = find_earlier_job(folder)
        if destination and not is_folder(destination):
            extras = options.keep is not None or explain is not None
            check_output(destination, overwrite=True, marking=on_error == "mark", extras=extras)
        dataset = identify_dataset(data, ids, format, wire_format, options, model, model_options)
        report_replaces = None
        if report is not None:
            ours = earlier is not None and earlier.collecting.report == report
            check_report(report, overwrite=overwrite or ours)
            protect_inputs(report, [], [file.uri for file in dataset.files], [model])
            report_replaces = find_etag(report) if overwrite else None
        replaces = {}
        if destination:
            extra_code = code if isinstance(code, list | tuple) else [code]
            replaces = check_destination(
                destination,
                [file.uri for file in dataset.files],
                dataset.data if dataset.files else (),
                [model, requirements, *extra_code],
                overwrite=overwrite,
                output_format=output_format,
                accept=accept,
                attaching=earlier is not None and earlier.destination == destination,
            )
    return Request(
        name=name,
        runner=runner,
        folder=folder,
        run=storage.shards.new_run(),
        earlier=earlier,
        model=model,
        model_options=model_options,
        dataset=dataset,
        settings=settings,
        environment=environment,
        destination=destination,
        output_format=output_format,
        accept=accept,
        collecting=Collecting(
            marking=on_error == "mark",
            overwrite=overwrite,
            replaces=replaces,
            exact_text=exact_text,
            max_errors=max_errors,
            report=report,
            report_replaces=report_replaces,
            output_format=output_format,
        ),
        rehearse=rehearse,
        dry_run=dry_run,
    )


def find_earlier_job(folder: str) -> Manifest | None:
    with suppress(storage.Denied):  # S3's answer for an absent key, to those who may not list
        return load_manifest(folder)
    return None


def _check_output_format(
    name: Any, destination: str | None, accept: str | None, format: str | None
) -> str | None:
    if name is None:
        # Each of these looks like a wish for a table.
        suffix = (destination or "").rstrip("/").rpartition(".")[2]
        wish = next((each for each in (suffix, format) if each in PART_TYPES), None)
        if wish and is_folder(destination) and accept is None:
            logger.warning(
                "%s will hold .out files of JSON Lines%s. For a table of %s files, add "
                "output_format=%r (--output-format %s).",
                destination,
                "" if format is None else ": format= (--format) is that of the input",
                *[wish] * 3,
            )
        return None
    name = "jsonl" if name == "jsonlines" else name
    if not isinstance(name, str) or name not in PART_TYPES:
        raise UsageError(f"output_format is {name!r}, but must be one of: {', '.join(PART_TYPES)}.")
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


def _check_settings(method: Any, top_k: Any, explain: Any, on_error: Any) -> Settings:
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
    top_k, explain = _check_count("top_k", top_k), _check_count("explain", explain)
    return Settings(method=names, top_k=top_k, explain=explain, on_error=on_error)


def _check_count(name: str, count: Any) -> int | None:
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise UsageError(f"{name} is {count!r}, but must be a whole number, 1 or more.")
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
