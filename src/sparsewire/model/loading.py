"""Loading the model of a folder, with its code and under the right versions."""

from __future__ import annotations

import logging
import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.package.manifest import MANIFEST, read_manifest
from sparsewire.model.package.pickles import (
    CODE,
    choose_pickle,
    find_pickles,
    needs_joblib,
    sklearn_version,
)
from sparsewire.model.package.user_code import defined_in
from sparsewire.model.package.versions import BUILD_AN_IMAGE, PYTHON, installed_version, same_minor

logger = logging.getLogger(__name__)

MAIN_PREFIX = "_sparsewire_main_"  # a script's own name may be taken: code.py, test.py

Folder = str | os.PathLike[str]


def load_model(folder: Folder, *, allow_version_mismatch: bool = False) -> Any:
    """The estimator in a model folder, from its `from_step` on if it was packaged with one."""
    folder = Path(folder)
    info, probes = read_manifest(folder)
    if info and info.bytecode and info.python != PYTHON:
        raise ModelError(
            f"the model holds code compiled by Python {info.python}, which Python {PYTHON} "
            f"cannot run. {BUILD_AN_IMAGE}."
        )
    path = folder / info.model_file if info and info.model_file else _find_model_file(folder)
    # Probes are the better judge: they show whether another version changes the answers.
    _check_version(path, allowed=allow_version_mismatch or probes is not None)
    model = unpickle(folder, path)
    return structure.split_at(model, info.from_step)[1] if info and info.from_step else model


def load_skipped_steps(folder: Folder) -> list[Any]:
    """The steps before the model's `from_step`, which can name the columns of its input."""
    info, _ = read_manifest(Path(folder))
    if not (info and info.from_step and info.model_file):
        return []
    whole = unpickle(Path(folder), Path(folder, info.model_file))
    return structure.split_at(whole, info.from_step)[0]


def _find_model_file(folder: Path) -> Path:
    pickles = find_pickles(folder)
    if not pickles:
        raise ModelError(
            f"there is no joblib or pickle file in {folder}. Save the model there with "
            "joblib.dump(model, 'model.joblib'), or load it in a model_fn in code/inference.py."
        )
    chosen = choose_pickle(pickles)
    if chosen is None:
        names = ", ".join(str(path.relative_to(folder)) for path in pickles[:10])
        raise ModelError(
            f"several files could be the model: {names}. Name the right one model.joblib, "
            "or load it in a model_fn in code/inference.py."
        )
    return chosen


def check_versions(folder: Folder, *, allow_version_mismatch: bool = False) -> None:
    """Refuse a folder in which any pickle is from another minor version of scikit-learn."""
    for path in find_pickles(Path(folder)):
        _check_version(path, allowed=allow_version_mismatch)


def _check_version(path: Path, *, allowed: bool) -> None:
    if not path.is_file():
        raise ModelError(
            f"{MANIFEST} names {path.name}, which is missing. Package the model again."
        )
    saved, here = sklearn_version(path), installed_version("scikit-learn")
    if saved is None or here is None or same_minor(saved, here):
        return
    difference = f"{path.name} was saved with scikit-learn {saved}, but this is {here}"
    if not allowed:
        raise ModelError(
            f"{difference}, which can change predictions without any error. {BUILD_AN_IMAGE}, "
            "or accept the risk with SPARSEWIRE_ALLOW_VERSION_MISMATCH=1."
        )
    logger.warning("%s.", difference)


def unpickle(folder: Path, path: Path) -> Any:
    import joblib

    with expose_user_code(folder), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Trying to unpickle estimator")  # we say it once
        try:
            if needs_joblib(path):
                return joblib.load(path)
            with path.open("rb") as file:
                return pickle.load(file)  # in C, while joblib unpickles in Python
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"{path.name} cannot be loaded: {_describe_failure(error)}") from error


def _describe_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        if error.name.partition(".")[0] in ("sklearn", "numpy", "scipy"):
            return f"it needs {error.name}, which this version lacks. {BUILD_AN_IMAGE}."
        return (
            f"it needs the module {error.name}. If that is yours, package the model with --code "
            "PATH (code=). If it is a library, install it, or build an image that has it."
        )
    missing = getattr(sys.modules["__main__"], "_missing_name", None)
    if isinstance(error, AttributeError) and missing and repr(missing) in str(error):
        return (
            f"it needs {missing}, which was defined in the script or notebook that saved it. "
            "Package the model with --code FILE (code=), where FILE defines that at its top "
            "level, or pass the fitted estimator itself instead of a file."
        )
    return f"{type(error).__name__}: {error}. Is it a whole file, saved by joblib or pickle?"


@contextmanager
def expose_user_code(folder: Folder) -> Iterator[None]:
    """Let pickles find the modules in code/, and there also what they expect in `__main__`."""
    code = Path(folder).resolve() / CODE
    if code.is_dir() and str(code) not in sys.path:
        sys.path.insert(0, str(code))  # for good, as methods may import later
    real = sys.modules["__main__"]
    sys.modules["__main__"] = _Main(code, real)
    try:
        yield
    finally:
        sys.modules["__main__"] = real


class _Main(ModuleType):
    """Stands in for the training script, whose classes a pickle knows as `__main__.Name`."""

    def __init__(self, code: Path, real: ModuleType) -> None:
        super().__init__("__main__")
        self._code = code
        self._real = real
        self._missing_name: str | None = None

    def __getattr__(self, name: str) -> Any:
        files = [] if name.startswith("__") else sorted(self._code.glob("*.py"))
        homes = [file for file in files if name in defined_in(file)]
        if len(homes) > 1:
            raise ModelError(
                f"the model needs {name}, which both {homes[0].name} and {homes[1].name} define. "
                "Package it with only the one that it was trained with."
            )
        home = _import_file(homes[0]) if homes else self._real
        if not hasattr(home, name) and not name.startswith("__"):
            self._missing_name = name
        return getattr(home, name)


def _import_file(path: Path) -> ModuleType:
    name = MAIN_PREFIX + path.stem
    for module in (sys.modules.get(path.stem), sys.modules.get(name)):
        if module and getattr(module, "__file__", None) == str(path):
            return module
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        if isinstance(error, ModuleNotFoundError):
            raise
        raise ModelError(
            f"importing {path.name} failed: {type(error).__name__}: {error}. If it also trains "
            'the model, put that part under `if __name__ == "__main__":`.'
        ) from error
    return module
