"""The part of a ModelInfo that a loaded estimator tells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.inputs.usage import Usage, usage_of
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import find_third_party
from sparsewire.results.outputs import readable_label


def facts_of(
    model: Any,
    from_step: str | None = None,
    known: ModelInfo | None = None,
    usage: Usage | None = None,
) -> ModelInfo:
    """`known`, completed for rows that enter the model at `from_step`."""
    if structure.is_unfitted(model):
        raise ModelError(f"this {type(model).__name__} is not fitted. Call its fit method first.")
    from_step = from_step and structure.step_name(model, from_step)
    scored = structure.split_at(model, from_step)[1]
    if structure.opens_files(scored):
        raise ModelError(
            'the model has a vectorizer with input="filename" or "file", which would let data '
            'name files for the server to open. Call set_params(input="content") on the fitted '
            "vectorizer, and give it the documents' text."
        )
    steps = structure.steps_of(model)
    if known is None:
        parts = [model, getattr(model, "best_estimator_", None), *(step for _, step in steps)]
        known = ModelInfo(
            libraries=tuple(find_third_party(type(part).__module__ for part in parts))
        )
    classes, usage = structure.classes_of(scored), usage or usage_of(scored)
    return replace(
        known,
        estimator=type(model.steps[-1][1] if structure.is_chain(model) else model).__name__,
        n_features=structure.n_features(scored),
        feature_names=structure.feature_names(scored),
        signature=usage.signature,
        text_columns=usage.text_columns if usage.signature.kind == "table" else (),
        classes=None if classes is None else tuple(map(_as_json, classes)),
        methods=structure.methods_of(scored),
        other_methods=structure.other_methods_of(scored),
        steps=tuple(name for name, _ in steps),
        from_step=from_step,
        text_step=structure.text_step(model),
    )


def _as_json(value: Any) -> Any:
    """A class, or an array of them, as JSON can hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value if isinstance(value, str | int | float) else str(readable_label(value))
