"""The modules that released pickles name, and where their classes are kept."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED = {
    "sparsewire.client.sagemaker.target": "sparsewire.jobs.runners.sagemaker.target",
    "sparsewire.formats.messages": "sparsewire.formats.records.messages",
    "sparsewire.formats.predictions": "sparsewire.core.predictions",
    "sparsewire.formats.rows": "sparsewire.core.rows",
}


def _find_class(home: str, name: str) -> Any:
    # Tools that walk sys.modules ask for __file__ and the like, which must import nothing.
    if not name[:1].isupper():
        raise AttributeError(name)
    return getattr(import_module(home), name)


def register() -> None:
    for package in ("sparsewire.client", "sparsewire.client.sagemaker"):  # imported on the way
        sys.modules[package] = ModuleType(package)
    for old, home in MOVED.items():
        module = sys.modules[old] = ModuleType(old)
        vars(module)["__getattr__"] = partial(_find_class, home)
