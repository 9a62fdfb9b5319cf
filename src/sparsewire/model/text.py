"""Raw text, which the client takes through the first steps of a pipeline."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sparsewire.errors import DataError, ModelError
from sparsewire.formats.rows import Rows, as_rows
from sparsewire.model import structure
from sparsewire.model.archive import stage
from sparsewire.model.fetching import is_path
from sparsewire.model.loading import unpickle
from sparsewire.model.manifest import ModelInfo


def is_text(data: Any) -> bool:
    """Whether data is a list, Series or 1-D array of strings."""
    if not isinstance(data, list | tuple) and getattr(data, "ndim", None) != 1:
        return False
    return any(isinstance(item, str) for item in data)


@contextmanager
def vectorizer(model: Any, info: ModelInfo, code: Any = None) -> Iterator[Callable[[Any], Rows]]:
    """The function that takes a batch of texts through the steps before `info.from_step`."""
    assert info.from_step is not None, "the model must be packaged with text=True"
    with _loaded(model, code) if is_path(model) else nullcontext(model) as pipeline:
        yield partial(_vectorise, structure.split_at(pipeline, info.from_step)[0])


@contextmanager
def _loaded(model: Any, code: Any) -> Iterator[Any]:
    """The whole pipeline. Its code is forgotten afterwards, lest it serve another model."""
    with TemporaryDirectory(prefix="sparsewire-") as scratch:
        folder = Path(scratch).resolve()
        info = stage(model, folder, code=code, load=False)
        try:
            yield unpickle(folder, folder / str(info.model_file))
        finally:
            sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(folder))]
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[name]


def _vectorise(steps: list[Any], texts: Any) -> Rows:
    for record, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(
                f"expected text, but found {type(text).__name__}. "
                "Replace missing texts with '', or drop them.",
                record=record,
            )
    X = texts.tolist() if isinstance(texts, np.ndarray) else texts
    for step in steps:
        X = step.transform(X)
    rows = as_rows(X)
    if len(rows) != len(texts):
        raise ModelError(f"the pipeline made {len(rows):,} rows of {len(texts):,} texts.")
    return rows
