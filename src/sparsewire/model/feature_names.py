"""Names for the features that a pipeline's steps make, as people say them: free, plan=basic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np

from sparsewire.model.structure import held_by, is_a, steps_of, unwrap

_JOINT = "\0"  # ends a column's name, to find it again in the names of its categories


class Unnamed(list[str]):
    """An empty list of names, which remembers the step that could not give them."""

    def __init__(self, step: Any = None) -> None:
        self.step = step


def names_after(steps: Iterable[Any], names: list[str]) -> list[str]:
    """The names of what the last step gives, or `Unnamed`. `names` go into the first."""
    for step in steps:
        names = _names_out(step, names)
    return names


def names_into(step: Any, names: list[str]) -> list[str]:
    """The names of a step's input: these, or those that it was fitted with, or x0, x1..."""
    width = getattr(step, "n_features_in_", None)
    if names and width in (None, len(names)):
        return names
    if hasattr(step, "feature_names_in_"):
        return list(map(str, step.feature_names_in_))
    if getattr(names, "step", None) is not None or width is None:
        return names
    return [f"x{place}" for place in range(width)]


def branch_inputs(step: Any, branch: str, names: list[str]) -> list[str]:
    """The names of the columns that a ColumnTransformer gives to one of its branches."""
    places = getattr(step, "_transformer_to_input_indices", {}).get(branch, ())
    return [names[place] for place in places] if names else names


def _names_out(step: Any, names: list[str]) -> list[str]:
    step = unwrap(step)
    if isinstance(step, str):  # "passthrough"
        return names
    if inner := steps_of(step):
        return names_after((part for _, part in inner), names)
    names = names_into(step, names)
    if is_a(step, "ColumnTransformer"):
        widths = {branch: at.stop - at.start for branch, at in step.output_indices_.items()}
        return _join_branches(
            {
                branch: _names_out(part, branch_inputs(step, branch, names))
                for branch, part in held_by(step)
                if widths[branch]
            }
        )
    if is_a(step, "FeatureUnion"):
        branches = (pair for pair in held_by(step) if pair[1] != "drop")
        return _join_branches({branch: _names_out(part, names) for branch, part in branches})
    if is_a(step, "FunctionTransformer") and step.func is None:
        return names
    if is_a(step, "CountVectorizer", "DictVectorizer"):
        return list(map(str, step.get_feature_names_out()))
    if not names and getattr(names, "step", None) is not None:
        return names
    return _ask_for_names(step, names)


def _ask_for_names(step: Any, names: list[str]) -> list[str]:
    asked = copy(step)
    vars(asked).pop("feature_names_in_", None)  # or it would refuse other names
    one_hot = is_a(step, "OneHotEncoder")
    given = np.array([name + _JOINT * one_hot for name in names], object) if names else None
    try:
        found = asked.get_feature_names_out(given)
    except (AttributeError, TypeError, ValueError):
        return Unnamed(step)
    return [str(name).replace(f"{_JOINT}_", "=").replace(_JOINT, "") for name in found]


def _join_branches(branches: dict[str, list[str]]) -> list[str]:
    """A branch's name goes before its features only if another branch has one of them too."""
    for names in branches.values():
        if not names:
            return names
    counts = Counter(name for names in branches.values() for name in set(names))
    joined = []
    for branch, names in branches.items():
        shared = any(counts[name] > 1 for name in names)
        joined += [f"{branch}__{name}" for name in names] if shared else names
    return joined
