"""sw.load: a model with our kernels, in the user's own process."""

from __future__ import annotations

import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from sparsewire.common.threads import on_new_thread
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import structure
from sparsewire.model.forms.boosters import as_estimator
from sparsewire.model.inputs.checks import order_by_name
from sparsewire.model.kernels import accelerate
from sparsewire.model.loading import load_model, require_model
from sparsewire.model.neighbours import kneighbors
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import ModelInfo, write_manifest
from sparsewire.model.package.parts import refuse_object
from sparsewire.model.package.tarball import files_in
from sparsewire.model.package.user_code import CODE, hooks_in
from sparsewire.model.placing import place, with_layout, write_files
from sparsewire.model.startup import check_probes
from sparsewire.storage.scratch import Scratch

T = TypeVar("T")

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
    """Load a model into this process, with compiled steps that give the same answers faster.

    Parameters
    ----------
    model
        A fitted estimator or transformer, which is copied; or a saved file, a folder or a
        model.tar.gz, here or remote. Loading a file runs its code.
    before
        Fitted steps and functions that run before the model, as for `transform`.
    class_names
        Names for the model's classes, as for `transform`.
    input_layout
        "sparse" or "dense": the kind of matrix that the model was trained on.

    Returns
    -------
    LoadedModel
        An object with the model's own `predict`, `transform` and other methods and attributes,
        except those that would change it. Its `notes` say which steps are native. It can be
        pickled, and threads can share it if they can share the model.

    Notes
    -----
    A script's hooks are not run. To refit or edit the model, change the original and load it again.
    Arrow data is the fastest input. The rest of these notes also holds for jobs and servers.

    **Saved parts**

    - In `FILE:NAME`, NAME is a key, index or attribute of a pickle, a function of a .py file, or a
      file in a model.tar.gz.
    - A function in `before` is called on each text, or on the DataFrame of a table. To find out
      which of the two it takes, sparsewire calls it once with a made-up text. After a fitted step,
      the function gets that step's output. It must keep every row, in order.
    - Sparse features are made dense for a step that rejects them. XGBoost takes both and answers
      differently, so it needs `input_layout`: "dense" if it was trained on `toarray()`.
    - `class_names` is a LabelEncoder, a MultiLabelBinarizer, a list or a dict, also from a .json,
      .npy or .txt file. Class 0 gets the first name. If the classes are not 0, 1 and so on, a list
      names them in the order of `classes_`. A dict may have the classes as its keys or as its
      values. A model that was fitted on the names keeps them, whatever the list's order. A
      multi-label model gets a column for each tag.

    **Boosters**

    - A booster without its scikit-learn wrapper answers as the wrapper would, using the trees up to
      its best iteration. So a classifier's `predict` gives labels. A script's `predict_fn` gets a
      pickled booster unchanged.
    - XGBoost's and LightGBM's own files hold class numbers, not names. XGBoost's also lack
      `missing=`, so pickle a model that sets it. They load in the same or any later version. An
      image gets the version that is installed here, and XGBoost's CPU build.
    - A `category` column gets the model's categories, and an unseen one counts as missing. XGBoost
      stores its categories only from version 3.1, and only if they are ASCII. Otherwise give a
      DataFrame or Parquet with the dtype that the column had in training.

    **MLflow and model packages**

    - An MLflow folder brings its `code/` and its `requirements.txt`, without mlflow and the
      server's libraries. Your own `requirements` take priority. If no image can have the folder's
      Python or scikit-learn, only the libraries that would be missing are taken from that file.
    - The folder's `predict_fn` is the default `method`. If the model was fitted without column
      names, the signature's names choose and order the columns. Its types are not enforced.
    - A URI or ARN is resolved once, when the job is submitted. `sparsewire job status --json` shows
      the result as `model_version`. If an alias has moved since, the same job name is refused.
    - From a model package, a job takes the model and the script that `SAGEMAKER_PROGRAM` names.
      Give the package's other variables in `environment`.

    **Native steps**

    Native steps are sparsewire's compiled versions of the steps below. They are also used inside
    pipelines, column transformers, unions, searches, calibration, thresholds, voting and stacking.
    These wrappers then ignore `n_jobs`, as native trees do: a call uses one core, and threads or
    workers share one copy of the trees.

    - Vectorizers and `TfidfTransformer`: all options. Your own `preprocessor`, `tokenizer` or
      `analyzer` still runs in Python, as does a `token_pattern` that is more than one repeated
      character class. A vectorizer with `input="filename"` or `"file"` is refused, because data
      must not name files to open.
    - `DictVectorizer` and `FeatureHasher`: dicts of strings and numbers, and the hasher's lists of
      strings.
    - `OneHotEncoder` and `OrdinalEncoder`: strings and numbers.
    - `SimpleImputer`: dense numbers, and strings on their way to an encoder in a
      `ColumnTransformer`. Not if a column was empty in training, or with `copy=False`.
    - Standard, min-max, max-abs and robust scalers, `Normalizer` and feature selectors. Not with
      `copy=False`, or `SelectFromModel` around another library's model.
    - `ColumnTransformer`: named columns, if every branch is native, "passthrough" or "drop". It is
      verified on the first rows of each new set of dtypes.
    - Common linear models, `OneVsRestClassifier`, and multinomial, complement and Bernoulli naive
      Bayes: sparse rows, and for linear models arrays too. This costs one more copy of the weights.
    - `SVC`, `NuSVC`, `SVR` and `NuSVR`: a linear kernel, fitted on sparse rows.
    - `NearestNeighbors`: cosine and Euclidean distances between sparse rows.
    - scikit-learn's trees, forests and gradient boosting. Not classifiers with several outputs, or
      boosting with a model as `init`.
    - LightGBM. Not linear trees, `pred_early_stop` or an objective of your own.
    - XGBoost, on plain numbers. Not `dart`, `gblinear` or leaves with several outputs.
    """
    if input_layout and before is None:
        raise UsageError(
            "here input_layout applies only behind before=. Convert the rows yourself."
        )
    if before is None and class_names is None and not is_path(model):
        # Fitting the model again would otherwise change some of our steps, and not the others.
        if isinstance(model, LoadedModel):
            return model
        return LoadedModel(on_new_thread(lambda: deepcopy(as_estimator(model))))
    with Scratch() as scratch:
        folder = scratch.path
        store = partial(place, model, folder, before=before, class_names=class_names)
        placed = _run_apart(store, "xgboost" in sys.modules and not is_path(model))
        info, _ = with_layout(*placed, input_layout)
        if info.methods is None and (info.is_chain or info.model_keys):
            # Its files tell their own versions, wherever it is unpickled.
            write_manifest(folder, replace(info, versions={}), None)
        return _run_apart(partial(_read_folder, folder, info), "xgboost" in info.libraries)


def _run_apart(work: Callable[[], T], has_xgboost: bool) -> T:
    """XGBoost is pickled and loaded with OpenMP, which would hang a later fork of this thread.

    But a pickle may name the module that this thread is importing, which another would wait for.
    """
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    in_import = any(name.startswith("<frozen importlib") for name in files)
    return on_new_thread(work) if has_xgboost and not in_import else work()


def _read_folder(folder: Path, info: ModelInfo) -> LoadedModel:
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
