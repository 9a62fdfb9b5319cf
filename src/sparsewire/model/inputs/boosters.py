"""The pandas categories that LightGBM and XGBoost were fitted with."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from sparsewire.model.inputs.trials import try_quietly
from sparsewire.model.structure import library_of


def read_categories(step: Any) -> tuple[list[Any], list[int]]:
    """The categories of each `category` column, or None if unknown, and those columns' places."""
    with suppress(AttributeError, ValueError):  # it is not fitted, or not a predictor
        if library_of(step) == "lightgbm":
            booster = step.booster_
            places = booster.params.get("categorical_column") or []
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
