"""The requirements of an MLflow folder, joined with those that packaging has found."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from sparsewire.model.forms.mlflow import REQUIREMENTS, read_mlmodel
from sparsewire.model.package import user_code, versions
from sparsewire.model.package.manifest import ModelInfo

# The server does without mlflow, and needs its own versions of the others.
_NOT_FOR_THE_IMAGE = (
    {"mlflow", "mlflow-skinny", "mlflow-tracing", "pyarrow", "packaging", "pyyaml", "protobuf"}
    | {"pip", "jinja2", "urllib3", "gunicorn", "platformdirs"}
    | versions.IN_EVERY_IMAGE - set(versions.CORE)
)


def _name_of(line: str) -> str:
    found = re.match(r"\w[\w.-]*", line)
    return canonicalize_name(found[0]).removesuffix("-cpu") if found else line


def join_pins(folder: Path, info: ModelInfo, given: Sequence[str]) -> tuple[ModelInfo, list[str]]:
    """The folder's lines that the user's do not override, and `info` without what they replace."""
    mlmodel, file = read_mlmodel(folder), folder / REQUIREMENTS
    if not (mlmodel and mlmodel.file and file.is_file()):
        return info, []
    skipped = _NOT_FOR_THE_IMAGE | set(map(_name_of, given))
    pins = {
        _name_of(line): line
        for line in user_code.requirement_lines(file)
        if _name_of(line) not in skipped and not user_code.names_a_file(line)
    }
    sklearn = pins.pop("scikit-learn", "").partition("==")[2] or info.versions["scikit-learn"]
    python = mlmodel.python or info.python
    if versions.minor_of(python) < versions.OLDEST_PYTHON or not versions.same_minor(
        sklearn, info.versions["scikit-learn"]
    ):  # no image can be that environment, so its pins only add libraries
        known = {*map(_name_of, info.requirements), *versions.CORE, "pandas"}
        return info, [line for name, line in pins.items() if name not in known]
    # A version that is not the one installed here was read from the model's file, and stays.
    kept = {
        name: version
        for name, version in info.versions.items()
        if _name_of(name) not in pins or not versions.is_installed(name, version)
    }
    for name in kept:
        pins.pop(_name_of(name), None)
    extra = tuple(line for line in info.extra_requirements if _name_of(line) not in pins)
    info = replace(
        info,
        python=info.python if info.bytecode else python,
        versions=kept | {"scikit-learn": sklearn},
        extra_requirements=extra,
    )
    return info, list(pins.values())
