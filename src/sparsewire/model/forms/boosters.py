"""The files of XGBoost, LightGBM and CatBoost, and their bare boosters, as scikit-learn classes."""

from __future__ import annotations

import json
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from packaging.version import Version

from sparsewire.errors import ModelError
from sparsewire.model.forms.form import Traces, read_head
from sparsewire.model.forms.pickles import find_xgboost_version

# Their content tells them apart, as they go by many names: model.json, model.bst, xgboost-model.
_XGBOOST = re.compile(rb'\s*\{\s*"learner"\s*:\s*\{\s*"attributes"|\{[iUIlL]\0*\x07learner\{')
_LIGHTGBM = re.compile(rb"tree\r?\nversion=v\d")
_CATBOOST = re.compile(rb'CBM1|\s*\{\s*"(ctr_data|features_info)"\s*:')

_XGBOOST_CLASSIFIERS = ("binary:logistic", "binary:hinge", "multi:softmax", "multi:softprob")
_LIGHTGBM_CLASSIFIERS = ("binary", "multiclass", "multiclassova")


def starts_as_booster(head: bytes) -> bool:
    return any(start.match(head) for start in (_XGBOOST, _LIGHTGBM, _CATBOOST))


def is_xgboost(path: Path) -> bool:
    return bool(_XGBOOST.match(read_head(path)))


def is_lightgbm(path: Path) -> bool:
    return bool(_LIGHTGBM.match(read_head(path)))


def is_catboost(path: Path) -> bool:
    return bool(_CATBOOST.match(read_head(path)))


def trace_xgboost(path: Path) -> Traces:
    """XGBoost reads the files of earlier versions, but can silently misread those of later ones."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 256))
        version = find_xgboost_version(file.read())
    builds = (each for name in ("xgboost", "xgboost-cpu") for each in distributions(name=name))
    later = version and any(Version(version) > Version(each.version) for each in builds)
    needed = {"xgboost": version} if version and later else {}
    return Traces(needed, frozenset({"xgboost", "pandas"}), kind="XGBoost")


def trace_lightgbm(path: Path) -> Traces:
    return Traces(libraries=frozenset({"lightgbm", "pandas"}), kind="LightGBM")


def trace_catboost(path: Path) -> Traces:
    return Traces(libraries=frozenset({"catboost", "pandas"}), kind="CatBoost")


def load_xgboost(path: Path) -> Any:
    import xgboost

    try:
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:  # its message quotes bytes
        raise _damaged(path, "XGBoost") from error
    return _wrap_xgboost(booster)


def load_lightgbm(path: Path) -> Any:
    import lightgbm

    # LightGBM finds its trees by offset. It ends the process if the file was cut short, or if its
    # lines end in CRLF, which reading it as text undoes.
    text = path.read_text("utf-8")
    last = "parameters" if "\nparameters:\n" in text else "trees"
    if f"\nend of {last}\n" not in text:
        raise _damaged(path, "LightGBM")
    try:
        return _wrap_lightgbm(lightgbm.Booster(model_str=text))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise _damaged(path, "LightGBM") from error


def load_catboost(path: Path) -> Any:
    import catboost

    form = "cbm" if read_head(path).startswith(b"CBM1") else "json"
    try:
        return _wrap_catboost(catboost.CatBoost().load_model(str(path), form))
    except catboost.CatBoostError as error:
        raise _damaged(path, "CatBoost") from error


def _damaged(path: Path, library: str) -> ModelError:
    return ModelError(
        f"{path.name} begins as a model of {library}, which cannot read the rest. Is it the whole "
        f"file, and is this {library} as new as the one that saved it?"
    )


def _wrap_xgboost(booster: Any) -> Any:
    import xgboost

    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if kind is None:  # it was saved as a bare booster
        objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        kind = "classifier" if objective in _XGBOOST_CLASSIFIERS else "regressor"
    classes = {"classifier": xgboost.XGBClassifier, "ranker": xgboost.XGBRanker}
    model = classes.get(kind, xgboost.XGBRegressor)()
    model.load_model(booster.save_raw("ubj"))
    return model


def _wrap_lightgbm(booster: Any) -> Any:
    """LightGBM cannot load into its own classes, so this sets what their `fit` would."""
    import lightgbm
    from sklearn.preprocessing import LabelEncoder

    if 0 < booster.best_iteration < booster.current_iteration():  # a copy would forget it
        booster = lightgbm.Booster(model_str=booster.model_to_string(booster.best_iteration))
    named = re.search(r"^objective=(\S+)", booster.model_to_string(num_iteration=1), re.MULTILINE)
    objective, outputs = named[1] if named else "custom", booster.num_model_per_iteration()
    model: Any
    if objective in _LIGHTGBM_CLASSIFIERS:
        model = lightgbm.LGBMClassifier(objective=objective, num_class=outputs, verbose=-1)
        model._le = LabelEncoder().fit(np.arange(max(2, outputs)))
        model._classes, model._n_classes = model._le.classes_, len(model._le.classes_)
    else:
        model = lightgbm.LGBMRegressor(objective=objective, verbose=-1)
    model._Booster, model._objective = booster, objective
    model._best_iteration = 0
    model._n_features = model._n_features_in = booster.num_feature()
    model._fitted_with_feature_names = booster.feature_name()[0] != "Column_0"
    model.fitted_ = True
    return model


def _wrap_catboost(model: Any) -> Any:
    import catboost

    try:
        return (catboost.to_classifier if len(model.classes_) else catboost.to_regressor)(model)
    except catboost.CatBoostError:  # it ranks, or has a loss of the user's own
        return model


_WRAPPERS = {
    "xgboost.core.Booster": _wrap_xgboost,
    "lightgbm.basic.Booster": _wrap_lightgbm,
    "catboost.core.CatBoost": _wrap_catboost,
}


def as_estimator(model: Any) -> Any:
    """A bare booster in its library's scikit-learn class. Anything else is returned as it is."""
    wrap = _WRAPPERS.get(f"{type(model).__module__}.{type(model).__name__}")
    return wrap(model) if wrap else model
