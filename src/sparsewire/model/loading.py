"""Loading the model of a folder, with its code and under the right versions."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial, reduce
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sparsewire.batch.names import listed
from sparsewire.errors import ModelError
from sparsewire.formats.encoding import decode_text
from sparsewire.model import structure
from sparsewire.model.forms.boosters import as_estimator
from sparsewire.model.forms.mlflow import read_mlmodel
from sparsewire.model.forms.registry import load_file, read_traces
from sparsewire.model.package.manifest import MANIFEST, ModelInfo, Part, read_manifest
from sparsewire.model.package.parts import list_parts, refuse_files, refuse_object
from sparsewire.model.package.survey import (
    check_form,
    choose_model_file,
    find_compiling_python,
    find_model_files,
)
from sparsewire.model.package.user_code import CODE, defined_in, hooks_in
from sparsewire.model.package.versions import BUILD_AN_IMAGE, PYTHON, find_difference

logger = logging.getLogger(__name__)

MAIN_PREFIX = "_sparsewire_main_"  # a script's own name may be taken: code.py, test.py

Folder = str | os.PathLike[str]

# The files of class names that are not pickles.
_LIST_READERS: dict[str, Callable[[Path], Any]] = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npy": partial(np.load, allow_pickle=True),
    ".txt": lambda path: decode_text(path.read_bytes()).strip("\r\n").splitlines(),
}


def load_model(folder: Folder, *, allow_version_mismatch: bool = False) -> Any:
    """The estimator in a model folder, from its `from_step` on if it was packaged with one."""
    return load_steps(folder, allow_version_mismatch)[1]


def load_steps(
    folder: Folder,
    allow_version_mismatch: bool = False,
    whole: Any = None,
    input_layout: str | None = None,
) -> tuple[list[Any], Any]:
    """The steps before `from_step`, and the rest. `whole` is the pickle, if already loaded."""
    folder = Path(folder)
    info, probes = read_manifest(folder)
    python = (info.bytecode and info.python) if info else find_compiling_python(folder)
    if python and python != PYTHON:
        raise ModelError(
            f"the model holds code compiled by Python {python}, which Python {PYTHON} "
            f"cannot run. {BUILD_AN_IMAGE}."
        )
    if not (info and info.model_file):
        info = replace(info or ModelInfo(), model_file=_find_model_file(folder))
    for name in info.files:
        if not (folder / name).is_file():
            raise ModelError(f"{MANIFEST} names {name}, which is missing. Package the model again.")
    # Probes are the better judge: they show whether another version changes the answers.
    allowed = allow_version_mismatch or probes is not None
    _check_versions([folder / name for name in info.saved_files], info, allowed=allowed)
    if whole is None:
        whole = load_whole(folder, replace(info, input_layout=input_layout or info.input_layout))
    return structure.split_at(whole, info.from_step)


def load_whole(folder: Path, info: ModelInfo) -> Any:
    """The model with all its steps, and with the other parts of a chain."""
    assert info.model_file
    open_file = cache(partial(_open_file, folder))

    def load(part: Part) -> Any:
        return reduce(partial(_pick_part, Path(part[0]).name), part[1:], open_file(part[0]))

    model = _adapt(folder, load((info.model_file, *info.model_keys)))
    if (mlmodel := read_mlmodel(folder)) and mlmodel.file == info.model_file:
        structure.name_columns(model, mlmodel.columns)
    if not info.is_chain or not structure.methods_of(model):
        return model
    from sparsewire.model.chain import build_chain  # slow to import

    names = None
    if info.class_names:
        file, *keys = info.class_names
        if file != info.model_file and (read := _LIST_READERS.get(Path(file).suffix)):
            names = reduce(
                partial(_pick_part, Path(file).name), keys, _read_list(read, folder / file)
            )
        else:
            names = load(info.class_names)
    steps = [(part[-1] if part[1:] else Path(part[0]).stem, load(part)) for part in info.before]
    return build_chain(model, steps, names, info.input_layout)


def _read_list(read: Callable[[Path], Any], path: Path) -> Any:
    try:
        return read(path)
    except (ValueError, EOFError, OSError) as error:
        raise ModelError(f"the class names in {path.name} cannot be read: {error}.") from error


def _pick_part(file: str, whole: Any, key: str) -> Any:
    parts = list_parts(whole)
    if key in parts:
        return parts[key]
    with suppress(LookupError, TypeError, ValueError):  # such as a pipeline's step
        return whole[int(key) if key.lstrip("-").isdecimal() else key]
    if not isinstance(whole, Mapping | list | tuple) and hasattr(whole, key):
        return getattr(whole, key)
    raise ModelError(f"{file} has no part {key!r}. It holds: {listed(list(parts)) or 'none'}.")


def require_model(model: Any, folder: Folder, source: str | None = None) -> None:
    """Refuse what `load_model` gave if it has no method to call. `source` is as in `ModelInfo`."""
    if isinstance(model, type) or not structure.methods_of(model):
        info, _ = read_manifest(Path(folder))
        name = source or (info and info.model_file) or _find_model_file(Path(folder))
        raise refuse_object(model, ":".join([name, *(info.model_keys if info else ())]))


def load_skipped_steps(folder: Folder) -> list[Any]:
    """The steps before the model's `from_step`, which can name the columns of its input."""
    info, _ = read_manifest(Path(folder))
    if not (info and info.from_step and info.model_file):
        return []
    return structure.split_at(load_whole(Path(folder), info), info.from_step)[0]


def _find_model_file(folder: Path) -> str:
    check_form(folder)
    files = find_model_files(folder)
    if not files:
        raise ModelError(
            f"there is no joblib or pickle file in {folder}. Save the model there with "
            "joblib.dump(model, 'model.joblib'), or load it in a model_fn in code/inference.py."
        )
    chosen = choose_model_file(files)
    if chosen is None:
        raise refuse_files(folder, files, f"{folder}/")
    return chosen.relative_to(folder).as_posix()


def check_versions(folder: Folder, *, allow_version_mismatch: bool = False) -> None:
    """Refuse a folder whose files or manifest name another minor version of any library."""
    info, _ = read_manifest(Path(folder))
    _check_versions(find_model_files(Path(folder)), info, allowed=allow_version_mismatch)


def _check_versions(files: list[Path], info: ModelInfo | None, *, allowed: bool) -> None:
    saved = [(path.name, read_traces(path).versions) for path in files]
    for name, versions in [*saved, ("the model", info.versions if info else {})]:
        if difference := find_difference(versions):
            if not allowed:
                raise ModelError(
                    f"{name} was saved with {difference}, which can change predictions without "
                    f"any error. {BUILD_AN_IMAGE}, install that version, or accept the risk "
                    "with SPARSEWIRE_ALLOW_VERSION_MISMATCH=1."
                )
            logger.warning("%s was saved with %s.", name, difference)
            return


def _open_file(folder: Path, name: str) -> Any:
    """A saved object, or the module of a .py file."""
    path = folder.resolve() / name
    with expose_user_code(folder):
        try:
            return _import_file(path) if path.suffix == ".py" else load_file(path)
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"{path.name} cannot be loaded: {_describe_failure(error)}") from error


def _adapt(folder: Path, model: Any) -> Any:
    """A bare booster stays one for a script that calls it, and if it was packaged as one."""
    info, _ = read_manifest(folder)
    if {"input_fn", "predict_fn", "transform_fn"}.intersection(hooks_in(folder / CODE)):
        return model
    return model if info and info.estimator == type(model).__name__ else as_estimator(model)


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
    """Let pickles import from code/, and look there for their names of `__main__`."""
    code = Path(folder).resolve() / CODE
    if code.is_dir() and str(code) not in sys.path:
        sys.path.insert(0, str(code))  # never removed, as methods may import later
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
