"""The categories that other libraries' steps were fitted with."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from sparsewire.model.inputs.trials import try_quietly
from sparsewire.model.structure import libraries_of, library_of


def read_encoder_categories(step: Any) -> dict[Any, list[Any]]:
    """Those of an encoder of category_encoders or feature-engine, by column."""
    libraries = libraries_of(step)
    if "category_encoders" in libraries:
        mapping = getattr(getattr(step, "ordinal_encoder", None) or step, "mapping", None)
        if isinstance(mapping, list):
            return {each["col"]: list(each["mapping"].keys()) for each in mapping}
        if isinstance(mapping, dict):
            return {name: list(table.index) for name, table in mapping.items()}
    if "feature_engine" in libraries:
        return {name: list(known) for name, known in getattr(step, "encoder_dict_", {}).items()}
    return {}


def read_booster_categories(step: Any) -> tuple[list[Any], list[int]]:
    """The categories of each `category` column, or None if unknown, and those columns' places."""
    with suppress(AttributeError, ValueError):  # it is not fitted, or not a predictor
        if library_of(step) == "lightgbm":
            booster = step.booster_
            params = booster.params  # a booster from a file has the second spelling
            places = params.get("categorical_column") or params.get("categorical_feature") or []
            return list(booster.pandas_categorical or ()), list(places)
        booster = step.get_booster()
        places = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        stored = places and try_quietly(lambda: booster.get_categories(True).to_arrow())
        return [_list_if_intact(stored[at][1]) if stored else None for at in places], places
    return [], []


def _list_if_intact(stored: Any) -> list[Any] | None:
    """XGBoost stores them from 3.1 on, but cuts UTF-8 bytes at offsets counted in characters."""
    known: list[Any] | None = try_quietly(lambda: stored.to_pylist())
    return known if known and all(str(value).isascii() for value in known) else None
