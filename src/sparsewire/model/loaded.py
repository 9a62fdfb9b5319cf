"""sw.load: a model with our kernels, in the user's own process."""

from __future__ import annotations

import pickle
import sys
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import cloudpickle

from sparsewire.errors import ModelError, UsageError
from sparsewire.model import structure
from sparsewire.model.forms.boosters import as_estimator
from sparsewire.model.inputs.checks import order_by_name
from sparsewire.model.kernels import accelerate
from sparsewire.model.loading import load_model, require_model
from sparsewire.model.neighbours import kneighbors
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import write_manifest
from sparsewire.model.package.parts import refuse_object
from sparsewire.model.package.tarball import files_in
from sparsewire.model.package.user_code import CODE, hooks_in
from sparsewire.model.placing import place, with_layout, write_files
from sparsewire.model.startup import check_probes
from sparsewire.storage.scratch import Scratch

_CHANGING = ("fit", "partial_fit", "set_", "sparsify", "densify")
# What scorers, `clone` and pipelines ask of an estimator.
_SKLEARN_PROTOCOL = (
    "__sklearn_clone__",
    "__sklearn_is_fitted__",
    "__sklearn_tags__",
    "_estimator_type",
)
_code_folders: list[Scratch] = []  # kept until the process ends, as methods may import later


def load(
    model: Any, *, before: Any = None, class_names: Any = None, input_layout: str | None = None
) -> LoadedModel:
    """A model that answers with the very same bits, faster, in this process.

    Parameters
    ----------
    model
        A fitted estimator or transformer, which is copied; or a saved file, a folder or a
        model.tar.gz, here or remote. Loading a file runs its code.
    before, class_names
        The other parts of a model that was saved in parts, as for `transform`.
    input_layout
        "sparse" or "dense": how the model got the output of `before` in training.

    Returns
    -------
    LoadedModel
        An object with the model's own `predict`, `transform` and other methods and attributes,
        except those that would change it. Its `notes` say which steps are native. It can be
        pickled, and threads can share it if they can share the model.
    """
    if input_layout and before is None:
        raise UsageError(
            "here input_layout applies only behind before=. Convert the rows yourself."
        )
    if before is None and class_names is None and not is_path(model):
        # Fitting the model again would otherwise change some of our steps, and not the others.
        is_loaded = isinstance(model, LoadedModel)
        return model if is_loaded else LoadedModel(deepcopy(as_estimator(model)))
    with Scratch() as scratch:
        folder = scratch.path
        placed = place(model, folder, before=before, class_names=class_names)
        info, _ = with_layout(*placed, input_layout)
        if info.methods is None and (info.is_chain or info.model_keys):
            # Its files tell their own versions, wherever it is unpickled.
            write_manifest(folder, replace(info, versions={}), None)
        if not (info.is_chain or (folder / CODE).is_dir()):
            return LoadedModel(_open_folder(folder, info.source))
        files = {name: path.read_bytes() for name, path in files_in(folder)}
        return _load_with_code(files, info.source)


class LoadedModel:
    """What `load` returns."""

    __module__ = "sparsewire"

    def __init__(self, model: Any, files: dict[str, bytes] | None = None) -> None:
        if isinstance(model, type) or not structure.methods_of(model):
            raise refuse_object(model, None)
        twin, notes = accelerate(model)
        vars(self).update(__wrapped__=model, _files=files, _twin=twin, notes=notes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in _SKLEARN_PROTOCOL:
            raise AttributeError(name)
        if name.startswith(_CHANGING) and callable(getattr(self._twin, name, None)):
            raise AttributeError(f"a loaded model has no {name}. Call it before sw.load.")
        if name == structure.KNEIGHBORS and structure.finds_neighbours(self._twin):
            return partial(kneighbors, self._twin)
        found = getattr(self._twin, name)
        names = structure.given_names(self._twin) if callable(found) else None
        if names and name in (*structure.METHODS, *structure.other_methods_of(self._twin)):
            return update_wrapper(partial(_call_by_name, found, names), found)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a loaded model cannot be changed. Set {name} before sw.load.")

    def __getitem__(self, steps: Any) -> Any:
        return self._twin[steps]

    def __reduce__(self) -> tuple[Any, ...]:
        """The kernels are built and proven again wherever it is unpickled."""
        if self._files:
            return self._from_files, (self._files,)
        return self._from_pickle, (cloudpickle.dumps(self.__wrapped__),)

    # Pickles name these two, so they may not be renamed.

    @classmethod
    def _from_pickle(cls, pickled: bytes) -> LoadedModel:
        return cls(pickle.loads(pickled))

    @classmethod
    def _from_files(cls, files: dict[str, bytes]) -> LoadedModel:
        return _load_with_code(files)

    def __repr__(self) -> str:
        return "\n  ".join([f"Loaded {type(self.__wrapped__).__name__}:", *map(str, self.notes)])


def _call_by_name(method: Any, names: tuple[str, ...], X: Any, *others: Any, **options: Any) -> Any:
    """The model itself would take a DataFrame's columns by position."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has feature names")
        return method(order_by_name(names, X), *others, **options)


def _open_folder(folder: Path, source: str | None) -> Any:
    if "model_fn" in hooks_in(folder / CODE):
        raise ModelError(
            "this model is loaded by the model_fn of its inference.py, which sw.load does not "
            "run. Call that yourself, and give sw.load the estimator."
        )
    model = load_model(folder)
    require_model(model, folder, source)
    check_probes(model, folder, in_child=False)
    return model


def _load_with_code(files: dict[str, bytes], source: str | None = None) -> LoadedModel:
    _check_modules(files)
    _code_folders.append(Scratch())
    folder = _code_folders[-1].path
    write_files(files, folder)
    try:
        return LoadedModel(_open_folder(folder, source), files)
    finally:
        for name in files:
            if not name.startswith(f"{CODE}/"):
                (folder / name).unlink()


def _check_modules(files: dict[str, bytes]) -> None:
    """A module that is imported already would silently stand in for the model's own."""
    for name, content in files.items():
        if not (name.startswith(f"{CODE}/") and name.endswith(".py")):
            continue
        module = ".".join(Path(name).with_suffix("").parts[1:]).removesuffix(".__init__")
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and module != "__main__" and Path(file).read_bytes() != content:
            raise ModelError(
                f"the model has its own {name}, but this process has imported another {module}, "
                f"from {file}. Load the model in a new process."
            )
