"""What a model folder's files tell without being run: its model file, versions and libraries."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from sparsewire.model.forms.mlflow import read_mlmodel
from sparsewire.model.forms.pickles import holds_bytecode
from sparsewire.model.forms.registry import is_model_file, read_traces
from sparsewire.model.forms.unsupported import refuse_unsupported
from sparsewire.model.package import user_code, versions
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.user_code import CODE

logger = logging.getLogger(__name__)


def find_model_files(folder: Path) -> list[Path]:
    """The saved objects of a model folder, the likeliest to be the model first."""
    if mlmodel := read_mlmodel(folder):
        return [folder / mlmodel.file] if mlmodel.file else []
    paths = [
        path
        for path in folder.rglob("*")
        if (parts := path.relative_to(folder).parts)[0] != CODE
        and not any(part.startswith((".", "__")) for part in parts)
        and path.is_file()
        and is_model_file(path)
    ]
    return sorted(paths, key=lambda path: (_rank(path), path))


def check_form(folder: Path) -> None:
    """Refuse a folder whose model has a form that we know and do not read."""
    refuse_unsupported(folder, find_model_files(folder)[:1] or sorted(folder.rglob("*")))


def find_compiling_python(folder: Path) -> str | None:
    """The Python that saved an MLflow model, if no other can run it."""
    mlmodel = read_mlmodel(folder)
    compiled = mlmodel and mlmodel.file and holds_bytecode(folder / mlmodel.file)
    return mlmodel.python if mlmodel and compiled else None


def _rank(path: Path) -> tuple[int, bool]:
    return len(path.parts), path.name.partition(".")[0] != "model"


def choose_model_file(files: list[Path]) -> Path | None:
    """The only file at the top, or the one called model, if the others hold only plain data."""
    if not files or (len(files) > 1 and _rank(files[0]) == _rank(files[1])):
        return None
    others = map(read_traces, files[1:])
    return None if any(other.kind or other.versions for other in others) else files[0]


def survey(folder: Path, model_file: str | None, parts: Sequence[str] = ()) -> ModelInfo:
    """The versions and libraries for the folder. `model_file` is the model's, if that is known.

    `parts` are the files of a chain.
    """
    files = [folder / model_file] if model_file else find_model_files(folder)
    chosen = choose_model_file(files)
    has_functions = any(name.endswith(".py") for name in parts)
    files += [folder / name for name in parts if name != model_file and not name.endswith(".py")]
    found = [read_traces(path) for path in files]
    libraries = {name for each in found for name in each.libraries}
    hooks = user_code.hooks_in(folder / CODE)
    info = ModelInfo(
        versions=versions.versions_here(),
        model_file=chosen.relative_to(folder).as_posix() if chosen else None,
        hooks=hooks,
        plain=all(each.plain for each in found) and (bool(hooks) or not (folder / CODE).is_dir()),
    )
    info = replace(info, layout_matters="xgboost" in libraries and not info.custom_input)
    if (mlmodel := read_mlmodel(folder)) and mlmodel.columns:
        info = replace(info, plain=False)
    if compiling := find_compiling_python(folder):
        info = replace(info, python=compiling, bytecode=True)
    saved = {name: version for each in reversed(found) for name, version in each.versions.items()}
    other = {name: v for name, v in saved.items() if not versions.is_installed(name, v)}
    scripts = sorted((folder / CODE).rglob("*.py")) if hooks or has_functions else []
    if has_functions and other:  # nothing here can load the chain, to see if they take DataFrames
        libraries.add("pandas")
    if sklearn := other.get("scikit-learn"):
        # What is installed here says nothing about the environment that made this pickle.
        numpy_major = next(each.numpy_major for each in found if "scikit-learn" in each.versions)
        python, bounds = versions.bounds_for_sklearn(sklearn, numpy_major)
        imported = versions.find_third_party(user_code.imported_by(scripts))
        providers = versions.distributions_of(imported - user_code.modules_in(folder / CODE))
        libraries.update(*providers.values())
        if "pandas" in libraries and versions.minor_of(sklearn) < versions.FIRST_WITH_PANDAS_3:
            libraries = libraries - {"pandas"} | {"pandas<3"}
        unpinned = sorted(libraries - saved.keys())
        python = info.python if info.bytecode else python
        return replace(info, python=python, versions=saved, extra_requirements=(*bounds, *unpinned))
    info = with_libraries(info, folder, libraries - other.keys(), scripts, logger.warning)
    return replace(
        info, versions=info.versions | other, libraries=tuple(sorted({*info.libraries, *other}))
    )


def with_libraries(
    info: ModelInfo,
    folder: Path,
    modules: Iterable[str],
    code_files: Iterable[Path],
    warn: Callable[[str], None],
) -> ModelInfo:
    """`info` with the libraries that the pickle names and the code imports, pinned as installed."""
    supplied = user_code.modules_in(folder / CODE)
    needed = {
        name for name in versions.find_third_party(modules) - supplied if not name.startswith("_")
    }
    # Code may import what it can do without, so only what is installed counts.
    imported = versions.find_third_party(user_code.imported_by(code_files)) - supplied
    providers = versions.distributions_of(needed | set(filter(find_spec, imported)))
    absent = sorted(name for name in needed if find_spec(name) is None)
    loose = sorted(name for name, found in providers.items() if not (found or name in absent))
    if loose:
        warn(
            f"The model uses {', '.join(loose)}, which no installed package provides, so an image "
            "will lack it. Package the model with --code PATH (code=)."
        )
    pinned = versions.versions_here(name for found in providers.values() for name in found)
    # Most models with column names also take arrays, so they can run here without pandas.
    libraries = {*info.libraries, *needed} - set(loose) - {"pandas"}
    return replace(
        info,
        versions={**info.versions, **pinned},
        libraries=tuple(sorted(libraries)),
        extra_requirements=tuple(dict.fromkeys([*info.extra_requirements, *absent])),
    )
