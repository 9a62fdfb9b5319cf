"""Refusing a model that was saved in several parts, with the command that most likely fits."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.forms.registry import read_traces

# Words in the classes of steps, in the order in which such steps usually run.
_STEPS = (
    *("Imputer", "ColumnTransformer", "Encoder", "Vectorizer|Hasher|Union", "Transformer"),
    *("Features|Discretizer|Binarizer", "Scaler|Normalizer", "Select|VarianceThreshold"),
    "PCA|SVD|NMF|Dirichlet|Projection|Nystroem|Sampler",
)
_NAMES = ("LabelEncoder", "MultiLabelBinarizer", "LabelBinarizer")


def refuse_files(folder: Path, files: Sequence[Path], prefix: str) -> ModelError:
    """For a folder of saved objects. `prefix` turns a file's name in it into a reference."""
    kinds = {path.relative_to(folder).as_posix(): read_traces(path).kind for path in files}
    return _refuse_parts("several files could be the model", kinds, prefix)


def refuse_object(model: Any, source: str | None) -> ModelError:
    """For an object that has no method to call. `source` is its file, if it has one."""
    problem = (
        f"the model is a {type(model).__name__}, which has none of {', '.join(structure.METHODS)}"
    )
    kinds = {
        name: type(part).__name__ if hasattr(part, "fit") or structure.methods_of(part) else None
        for name, part in list_parts(model).items()
    }
    if any(kinds.values()):
        return _refuse_parts(f"{problem}. It holds", kinds, f"{source or 'FILE'}:")
    return ModelError(
        f"{problem}. Give a fitted estimator, or load it in a model_fn in code/inference.py."
    )


def list_parts(whole: Any) -> dict[str, Any]:
    """What an object holds, by key, index or attribute."""
    if isinstance(whole, Mapping):
        return {str(key): part for key, part in whole.items()}
    if isinstance(whole, list | tuple):
        return dict(zip(getattr(whole, "_fields", map(str, range(len(whole)))), whole, strict=True))
    held = {} if isinstance(whole, type) else getattr(whole, "__dict__", {})
    return {name: part for name, part in held.items() if not name.startswith("_")}


def _refuse_parts(problem: str, kinds: Mapping[str, str | None], prefix: str) -> ModelError:
    """`kinds` has the class of each part, by its name, or None for plain data."""
    names, steps, models = [], [], []
    for name, kind in kinds.items():
        whole = kind is None or kind == "Pipeline"
        place = next((at for at, word in enumerate(_STEPS) if re.search(word, kind or "")), None)
        if kind in _NAMES or (kind is None and re.search("label|class|target", name, re.I)):
            names.append(name)
        elif place is not None or (whole and re.search("prep|transform|feature_?p", name, re.I)):
            steps.append((place or 0, name))
        elif kind:
            models.append(name)
    model = min(models or kinds, key=lambda name: "model" not in name.lower())
    words = ["sparsewire", "transform", prefix + model, "INPUT", "OUTPUT"]
    words += [
        word for _, name in sorted(steps) if name != model for word in ("--before", prefix + name)
    ]
    words += ["--class-names", prefix + names[0]] if names else []
    listed = [f"{name} ({kind})" if kind else name for name, kind in kinds.items()]
    return ModelError(
        f"{problem}: {', '.join(listed[:20])}. Name the model, and any steps that come before it, "
        f"in their order. This is the likeliest:\n  {shlex.join(words)}\n"
        "package, serve and image take the same options. In Python they are before= and "
        "class_names=, and take objects too. A model_fn in code/inference.py can also put "
        "the parts together."
    )
