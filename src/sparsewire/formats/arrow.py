"""pyarrow's modules, each imported at its first use. A request for a matrix needs none of them."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from sparsewire.errors import SparsewireError


class _OnUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that walk modules ask for __wrapped__ and the like
            raise AttributeError(name)
        setattr(self, name, found := getattr(_import(self._module), name))
        return found


def _import(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        if "NumPy" not in str(error):
            raise
        # pyarrow does not declare this, so pip installs the two side by side.
        raise SparsewireError(
            f"{error}. Text and tables need it. To keep this NumPy, run: pip install 'pyarrow<26'"
        ) from None


pa = _OnUse("pyarrow")
pc = _OnUse("pyarrow.compute")
pcsv = _OnUse("pyarrow.csv")
pj = _OnUse("pyarrow.json")
pq = _OnUse("pyarrow.parquet")
