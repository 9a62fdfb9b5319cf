"""sw.load: a model with our kernels, in the user's own process."""

from __future__ import annotations

import atexit
import pickle
import shutil
import sys
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import cloudpickle

from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.kernels import accelerate
from sparsewire.model.loading import load_model
from sparsewire.model.package.fetching import fetch, is_path
from sparsewire.model.package.pickles import CODE
from sparsewire.model.package.tarball import files_in
from sparsewire.model.package.user_code import hooks_in
from sparsewire.model.startup import check_probes

_CHANGING = ("fit", "partial_fit", "set_", "sparsify", "densify")
# What scorers, `clone` and pipelines ask of an estimator.
_SKLEARN_PROTOCOL = (
    "__sklearn_clone__",
    "__sklearn_is_fitted__",
    "__sklearn_tags__",
    "_estimator_type",
)


def load(model: Any) -> LoadedModel:
    """A model that answers with the very same bits, faster, in this process.

    Parameters
    ----------
    model : a fitted estimator or transformer, which is copied; or a joblib or pickle file, a
        folder or a model.tar.gz, here or remote. Loading a file runs its code.

    Returns
    -------
    An object with the model's own `predict`, `transform` and other methods and attributes, except
    those that would change it. Its `notes` say which steps are native. It can be pickled, and
    threads can share it if they can share the model.
    """
    if isinstance(model, LoadedModel):
        return model
    if not is_path(model):
        # Fitting the model again would otherwise change some of our steps, and not the others.
        return LoadedModel(deepcopy(model))
    with TemporaryDirectory(prefix="sparsewire-") as name:
        folder = Path(name)
        fetch(model, folder)
        if not (folder / CODE).is_dir():
            return LoadedModel(_open_folder(folder))
        return _load_with_code({name: path.read_bytes() for name, path in files_in(folder)})


class LoadedModel:
    def __init__(self, model: Any, files: dict[str, bytes] | None = None) -> None:
        if isinstance(model, type) or not structure.methods_of(model):
            raise ModelError(
                f"the model is a {type(model).__name__}, which has none of "
                f"{', '.join(structure.METHODS)}. Give a fitted estimator or transformer."
            )
        twin, notes = accelerate(model)
        vars(self).update(__wrapped__=model, _files=files, _twin=twin, notes=notes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in _SKLEARN_PROTOCOL:
            raise AttributeError(name)
        if name.startswith(_CHANGING) and callable(getattr(self._twin, name, None)):
            raise AttributeError(f"a loaded model has no {name}. Call it before sw.load.")
        return getattr(self._twin, name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a loaded model cannot be changed. Set {name} before sw.load.")

    def __getitem__(self, steps: Any) -> Any:
        return self._twin[steps]

    def __reduce__(self) -> tuple[Any, ...]:
        """The kernels are built and proven again wherever it is unpickled."""
        if self._files:
            return _load_with_code, (self._files,)
        return _load_pickled, (cloudpickle.dumps(self.__wrapped__),)

    def __repr__(self) -> str:
        return "\n  ".join([f"Loaded {type(self.__wrapped__).__name__}:", *map(str, self.notes)])


def _open_folder(folder: Path) -> Any:
    if "model_fn" in hooks_in(folder / CODE):
        raise ModelError(
            "this model is loaded by the model_fn of its inference.py, which sw.load does not "
            "run. Call that yourself, and give sw.load the estimator."
        )
    model = load_model(folder)
    check_probes(model, folder, in_child=False)
    return model


def _load_pickled(pickled: bytes) -> LoadedModel:
    return LoadedModel(pickle.loads(pickled))


def _load_with_code(files: dict[str, bytes]) -> LoadedModel:
    _check_modules(files)
    folder = Path(mkdtemp(prefix="sparsewire-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # methods may import later
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    try:
        return LoadedModel(_open_folder(folder), files)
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
