"""What the MLmodel file of an MLflow folder says. mlflow itself is not needed for that."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError

MLMODEL = "MLmodel"
REQUIREMENTS = "requirements.txt"

# The flavors that we read, each with its key for the model's file.
FLAVORS = {"sklearn": "pickled_model", "xgboost": "data", "lightgbm": "data", "catboost": "data"}


@dataclass(frozen=True)
class MLmodel:
    """`file` is None for a flavor that we do not read, and `method` is the model's predict_fn."""

    flavor: str
    file: str | None
    method: str
    python: str | None
    columns: tuple[str, ...]  # the signature's, if it names them


def read_mlmodel(folder: Path) -> MLmodel | None:
    """None if this is no MLflow folder."""
    if not (folder / MLMODEL).is_file():
        return None
    import yaml

    try:
        document = yaml.safe_load((folder / MLMODEL).read_bytes())
        flavors = dict(document["flavors"])
        pyfunc = flavors.pop("python_function", {})
        flavor = min(flavors, key=lambda name: name not in FLAVORS, default="python_function")
        file = flavors[flavor][FLAVORS[flavor]] if flavor in FLAVORS else None
        python = ".".join(str(pyfunc.get("python_version", "")).split(".")[:2])
        method, columns = str(pyfunc.get("predict_fn", "predict")), _read_columns(document)
        found = MLmodel(flavor, file, method, python or None, columns)
        is_there = file is None or (Path(file).name == file and (folder / file).is_file())
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"the model's {MLMODEL} file is damaged ({type(error).__name__}). Save the model "
            "again, or give the model's file in that folder."
        ) from error
    if not is_there:
        raise ModelError(f"{MLMODEL} names {file}, which is not in its folder. Copy all of it.")
    return found


def _read_columns(document: dict[str, Any]) -> tuple[str, ...]:
    inputs = json.loads((document.get("signature") or {}).get("inputs") or "[]")
    names = tuple(each.get("name") for each in inputs if each.get("type") != "tensor")
    return names if all(isinstance(name, str) for name in names) else ()


def default_method(folder: Path) -> str:
    """What answers unless a method is asked for."""
    found = read_mlmodel(folder)
    return found.method if found else "predict"
