"""The server's environment variables, read and checked in one place.

They are SageMaker's own where it has one. An empty variable counts as unset.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from sparsewire.batch.reading import Reading
from sparsewire.errors import UsageError
from sparsewire.model.forms.mlflow import default_method

MB = 2**20
DEFAULT_TIMEOUT_SECONDS = 60
DEFAULT_PAYLOAD_MB = 6
# SageMaker's cap on one payload, and on the payloads that an instance has in flight together.
MAX_PAYLOAD_MB = 100
TASK_TYPE = "application/x-sparsewire-task"  # of a request that holds a task's number


def share_payload_mb(workers: int) -> int:
    """The default payload, lowered if need be so that all workers' requests fit the cap."""
    return min(DEFAULT_PAYLOAD_MB, max(1, MAX_PAYLOAD_MB // workers))


# What AWS's stock image is told, so that its server starts ours. Both read the same names, so our
# own values for them travel under a prefix.
STOCK_SCRIPT = "sparsewire_entry"
STOCK_FOLDER = "sparsewire-stock"  # in the model's archive
_STOCK_VARIABLES = {
    "SAGEMAKER_PROGRAM": f"{STOCK_SCRIPT}.py",
    "SAGEMAKER_SUBMIT_DIRECTORY": f"/opt/ml/model/{STOCK_FOLDER}/code",
    "SAGEMAKER_MODEL_SERVER_WORKERS": "1",  # it only passes requests on
    "SAGEMAKER_MODEL_SERVER_TIMEOUT": "3660",  # longer than SageMaker ever waits
}
_OWN = "SPARSEWIRE_OWN_"


def stock_environment(own: Mapping[str, str]) -> dict[str, str]:
    """The stock image's variables, with which our server has those of `own`."""
    moved = {_OWN * (name in _STOCK_VARIABLES) + name: value for name, value in own.items()}
    return moved | _STOCK_VARIABLES | {"PIP_NO_INDEX": "1"}  # or pip looks for a newer pip


def _integer(least: int, most: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.isdecimal() and int(text) >= least and (most is None or int(text) <= most):
            return int(text)
        bounds = f"{least} or more" if most is None else f"from {least} to {most}"
        raise ValueError(f"a whole number, {bounds}")

    return parse


def _batch_size(text: str) -> int | str:
    if text != "all" and not (text.isdecimal() and int(text)):
        raise ValueError("'all' or a whole number, 1 or more")
    return text if text == "all" else int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number, or nan") from None


def _finite(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError("a finite number")


def _choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            # SageMaker itself writes both MultiRecord and MULTI_RECORD.
            if text.replace("_", "").lower() == choice.replace("_", "").lower():
                return choice
        raise ValueError(" or ".join(map(repr, choices)))

    return parse


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("'true' or 'false'")
    return text.lower() in ("1", "true", "yes", "on")


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(name.isidentifier() for name in names):
        raise ValueError("a method's name, or two with a comma between them")
    return names


def _variable(name: str, parse: Callable[[str], Any] = str, default: Any = None) -> Any:
    return field(default=default, metadata={"name": name, "parse": parse})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the server is to do. docs/server.md describes each variable."""

    # What to answer
    method: tuple[str, ...] = _variable("SPARSEWIRE_METHOD", _names, ("predict",))
    top_k: int | None = _variable("SPARSEWIRE_TOP_K", _integer(1))
    threshold: float | None = _variable("SPARSEWIRE_THRESHOLD", _finite)
    explain: int | None = _variable("SPARSEWIRE_EXPLAIN", _integer(1))
    batch_size: int | str | None = _variable("SPARSEWIRE_BATCH_SIZE", _batch_size)
    statistics: bool = _variable("SPARSEWIRE_STATISTICS", _switch, False)
    on_error: str = _variable("SPARSEWIRE_ON_ERROR", _choice("fail", "mark"), "fail")
    default_accept: str | None = _variable("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT")

    # How to read requests
    n_features: int | None = _variable("SPARSEWIRE_N_FEATURES", _integer(1))
    index_base: int | None = _variable("SPARSEWIRE_INDEX_BASE", _integer(0, 1))
    labelled: bool | None = _variable("SPARSEWIRE_LABELLED", _switch)
    id_column: str | None = _variable("SPARSEWIRE_ID_COLUMN")
    metrics_column: str | None = _variable("SPARSEWIRE_METRICS_COLUMN")
    columns_file: str | None = _variable("SPARSEWIRE_COLUMNS_FILE")
    missing: float | None = _variable("SPARSEWIRE_MISSING", _number)
    indices_feature: str = _variable("SPARSEWIRE_INDICES_FEATURE", default="indices")
    values_feature: str = _variable("SPARSEWIRE_VALUES_FEATURE", default="values")
    shape_feature: str = _variable("SPARSEWIRE_SHAPE_FEATURE", default="shape")

    # The model and the user's script
    model_dir: str = _variable("SPARSEWIRE_MODEL_DIR", default="/opt/ml/model")
    program: str | None = _variable("SAGEMAKER_PROGRAM")
    submit_directory: str | None = _variable("SAGEMAKER_SUBMIT_DIRECTORY")
    allow_version_mismatch: bool = _variable("SPARSEWIRE_ALLOW_VERSION_MISMATCH", _switch, False)
    linear_kernel: bool = _variable("SPARSEWIRE_LINEAR_KERNEL", _switch, True)
    input_layout: str | None = _variable("SPARSEWIRE_INPUT_LAYOUT", _choice("sparse", "dense"))
    in_image: bool = _variable("SPARSEWIRE_IN_IMAGE", _switch, False)

    # The job. Only `batch` is always set by SageMaker.
    tasks: str | None = _variable("SPARSEWIRE_TASKS")
    progress_file: str | None = _variable("SPARSEWIRE_PROGRESS_FILE")
    batch: bool = _variable("SAGEMAKER_BATCH", _switch, False)
    batch_strategy: str = _variable(
        "SAGEMAKER_BATCH_STRATEGY", _choice("MULTI_RECORD", "SINGLE_RECORD"), "MULTI_RECORD"
    )
    max_payload_mb: int | None = _variable("SAGEMAKER_MAX_PAYLOAD_IN_MB", _integer(0))
    max_concurrent_transforms: int | None = _variable(
        "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS", _integer(0)
    )

    # The process
    host: str = _variable("SPARSEWIRE_HOST", default="0.0.0.0")
    port: int = _variable("SAGEMAKER_BIND_TO_PORT", _integer(0, 65535), 8080)
    workers: int | None = _variable("SAGEMAKER_MODEL_SERVER_WORKERS", _integer(1))
    timeout: int | None = _variable("SAGEMAKER_MODEL_SERVER_TIMEOUT", _integer(0))
    socket_fd: int | None = _variable("SPARSEWIRE_SOCKET_FD", _integer(0))
    parent_fd: int | None = _variable("SPARSEWIRE_PARENT_FD", _integer(0))

    @classmethod
    def from_environ(cls, environ: Mapping[str, str] | None = None) -> Settings:
        """Read the variables, by default this process's. A bad value is a UsageError."""
        environ = {**(os.environ if environ is None else environ)}
        if environ.get("SAGEMAKER_PROGRAM") == _STOCK_VARIABLES["SAGEMAKER_PROGRAM"]:
            environ |= {name: environ.get(_OWN + name, "") for name in _STOCK_VARIABLES}
        # Two further spellings that sagemaker-inference reads.
        if seconds := environ.get("SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS"):
            environ["SAGEMAKER_MODEL_SERVER_TIMEOUT"] = seconds
        if base := environ.get("SAGEMAKER_BASE_DIR"):
            environ.setdefault("SPARSEWIRE_MODEL_DIR", os.path.join(base, "model"))
        values = {}
        for setting in fields(cls):
            name, parse = setting.metadata["name"], setting.metadata["parse"]
            if text := environ.get(name):
                try:
                    values[setting.name] = parse(text if parse is str else text.strip())
                except ValueError as wanted:
                    raise UsageError(f"{name} is {text!r}, but must be {wanted}.") from None
        return cls(**values)

    @classmethod
    def variable(cls, setting: str) -> str:
        """The name of the variable that holds a setting."""
        return str(cls.__dataclass_fields__[setting].metadata["name"])

    def to_environ(self) -> dict[str, str]:
        """The variables that give these settings, checked. Defaults are left out."""
        environ = {
            setting.metadata["name"]: _as_text(value)
            for setting in fields(self)
            if (value := getattr(self, setting.name)) not in (None, setting.default)
        }
        self.from_environ(environ)
        return environ

    def with_default_method(self, folder: str) -> Settings:
        """With the model's own method, unless these settings ask for particular answers."""
        if self.method != ("predict",) or self.top_k or self.explain or self.threshold is not None:
            return self
        return replace(self, method=(default_method(Path(folder)),))

    @property
    def request_seconds(self) -> int:
        """How long a request may take, or 0 for no limit. A batch job has a limit of its own."""
        if self.timeout is not None:
            return self.timeout
        return 0 if self.batch else DEFAULT_TIMEOUT_SECONDS

    def reading(self, n_features: int | None = None) -> Reading:
        """How to read a request for a model of this width, if it has one."""
        return Reading(
            n_features=n_features or self.n_features,
            index_base=self.index_base,
            labelled=self.labelled,
            id_column=self.id_column,
            label_column=self.metrics_column,
            missing=self.missing,
            indices_feature=self.indices_feature,
            values_feature=self.values_feature,
            shape_feature=self.shape_feature,
        )


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(value) if isinstance(value, tuple | list) else str(value)
