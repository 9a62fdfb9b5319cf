"""Raw text, which the client takes through the first steps of a pipeline."""

from __future__ import annotations

import shutil
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any

from sparsewire.core.rows import Rows, as_rows
from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.loading import MAIN_PREFIX, unpickle
from sparsewire.model.package.fetching import fetch
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.pickles import CODE
from sparsewire.model.package.user_code import modules_in
from sparsewire.storage import Uri


def is_text(data: Any) -> bool:
    """Whether data is a list, Series or 1-D array of strings."""
    if not isinstance(data, list | tuple) and getattr(data, "ndim", None) != 1:
        return False
    return any(isinstance(item, str) for item in data)


def vectorizer(model: Uri, info: ModelInfo) -> Callable[[Any], Rows]:
    """The function that takes a batch of texts through the steps before `info.from_step`.

    `model` is what `stage` or `package` made with `text=True`. It may be removed afterwards.
    """
    assert info.from_step and info.model_file
    copy = _Copy(model)
    with copy.importable():
        pipeline = unpickle(copy.folder, copy.folder / info.model_file)
    return partial(_vectorise, copy, structure.split_at(pipeline, info.from_step)[0])


class _Copy:
    """A model's files, whose modules are in sight only while it runs, lest they serve another."""

    def __init__(self, model: Uri) -> None:
        self.folder = Path(mkdtemp(prefix="sparsewire-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        fetch(model, self.folder)
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def importable(self) -> Iterator[None]:
        code = self.folder / CODE
        own = {*modules_in(code), *(MAIN_PREFIX + name for name in modules_in(code))}

        def take() -> dict[str, ModuleType]:
            names = [name for name in list(sys.modules) if name.partition(".")[0] in own]
            return {name: sys.modules.pop(name) for name in names}

        users = take()
        sys.modules.update(self._modules)
        sys.path.insert(0, str(code))
        try:
            yield
        finally:
            sys.path.remove(str(code))
            self._modules = take()
            sys.modules.update(users)


def _vectorise(copy: _Copy, steps: list[Any], texts: Any) -> Rows:
    X = texts
    with copy.importable():
        for step in steps:
            try:
                X = step.transform(X)
            except Exception as error:
                raise ModelError(
                    f"the pipeline's {type(step).__name__} fails on the text, with "
                    f"{type(error).__name__}: {str(error).rstrip('.')[:300]}. The steps before "
                    "from_step (--from-step) must turn any list of strings into numbers."
                ) from error
    rows = as_rows(X)
    if len(rows) != len(texts):
        raise ModelError(f"the pipeline made {len(rows):,} rows of {len(texts):,} texts.")
    return rows
