"""pyarrow's modules, each imported at its first use. A request for a matrix needs none of them."""

from __future__ import annotations

from importlib import import_module
from typing import Any


class _OnUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that walk modules ask for __wrapped__ and the like
            raise AttributeError(name)
        setattr(self, name, found := getattr(import_module(self._module), name))
        return found


pa = _OnUse("pyarrow")
pc = _OnUse("pyarrow.compute")
pj = _OnUse("pyarrow.json")
pq = _OnUse("pyarrow.parquet")
