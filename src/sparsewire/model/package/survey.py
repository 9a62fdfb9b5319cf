"""What a plain model folder needs, as far as its files tell without being run."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from sparsewire.model.package import user_code, versions
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.pickles import CODE, choose_pickle, find_pickles, read_traces

logger = logging.getLogger(__name__)


def survey(folder: Path, model_file: str | None) -> ModelInfo:
    """The versions and libraries for the folder. `model_file` is the pickle, if that is known."""
    pickles = [folder / model_file] if model_file else find_pickles(folder)
    chosen = choose_pickle(pickles)
    found = [read_traces(path) for path in pickles]
    libraries = {name for each in found for name in each.libraries}
    hooks = user_code.hooks_in(folder / CODE)
    info = ModelInfo(
        versions=versions.versions_here(),
        model_file=chosen.relative_to(folder).as_posix() if chosen else None,
        hooks=hooks,
        plain=all(each.plain for each in found) and (bool(hooks) or not (folder / CODE).is_dir()),
    )
    info = replace(info, layout_matters="xgboost" in libraries and not info.custom_input)
    saved = next((each for each in found if each.sklearn), None)
    here = info.versions["scikit-learn"]
    if saved and saved.sklearn and not versions.same_minor(saved.sklearn, here):
        # What is installed here says nothing about the environment that made this pickle.
        python, bounds = versions.bounds_for_sklearn(saved.sklearn, saved.numpy_major)
        if (
            "pandas" in libraries
            and versions.minor_of(saved.sklearn) < versions.FIRST_WITH_PANDAS_3
        ):
            libraries = libraries - {"pandas"} | {"pandas<3"}
        return replace(
            info,
            python=python,
            versions={"scikit-learn": saved.sklearn},
            extra_requirements=(*bounds, *sorted(libraries)),
        )
    scripts = sorted((folder / CODE).rglob("*.py")) if hooks else []
    return with_libraries(info, folder, libraries, scripts, logger.warning)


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
