"""Pickles that 0.1.0 wrote, which name the internal modules that it had.

An import hook gives each of those modules the names that it has lost, and stands in for it if it is
gone. Nothing is imported until a pickle asks for it. Today's pickles name only public modules.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

_EXAMPLE = "Example SequenceExample Features Feature FeatureLists FeatureList"
_LISTS = "BytesList FloatList Int64List"
_RECORD = "Record Value Float32Tensor Float64Tensor Int32Tensor Bytes"
_STORAGE_ERRORS = "StorageError NotFound AlreadyExists Denied Changed"


def _moved_to(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}.{name}" for name in names.split()}


_MESSAGES = _moved_to("tfrecord", f"{_EXAMPLE} {_LISTS}") | _moved_to("compat", _RECORD)

# Old module -> old name -> the attribute of `sparsewire` that stands for it.
OLD_NAMES = {
    "sparsewire.aws.calls": {"Refused": "JobError"},
    "sparsewire.core.predictions": {"Predictions": "Predictions"},
    "sparsewire.core.reasons": {"Reasons": "Reasons"},
    "sparsewire.core.rows": {"Rows": "Rows"},
    "sparsewire.data.lmdb.store": {"ForeignStore": "DataError"},
    "sparsewire.formats.chunks": {"BadRow": "DataError"},
    "sparsewire.formats.messages": _MESSAGES,
    "sparsewire.formats.predictions": {"Predictions": "Predictions"},
    "sparsewire.formats.records.messages": _MESSAGES,
    "sparsewire.formats.rows": {"Rows": "Rows"},
    "sparsewire.image.stock": {"Unsuited": "JobError"},
    "sparsewire.jobs.row_origins": {"RowFailure": "errors.RowFailure"},
    "sparsewire.jobs.summary": {"TooManyErrors": "JobError"},
    "sparsewire.model.loaded": {
        "_load_pickled": "LoadedModel._from_pickle",
        "_load_with_code": "LoadedModel._from_files",
    },
    "sparsewire.ragged.values": {"Ragged": "ragged.Ragged"},
    "sparsewire.storage.listing": {"MissingShard": "errors.MissingShard"},
    "sparsewire.storage.paths": _moved_to("errors", _STORAGE_ERRORS),
}
_OLD_PACKAGES = {name.rsplit(".", up)[0] for name in OLD_NAMES for up in range(1, name.count("."))}


class _Loader(SourceFileLoader):
    """Runs the module's source if it still has any, and then adds its old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        names = OLD_NAMES.get(self.name, {})

        def find(name: str) -> Any:
            if name not in names:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return attrgetter(names[name])(import_module("sparsewire"))

        vars(module).setdefault("__getattr__", find)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in OLD_NAMES and name not in _OLD_PACKAGES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # a folder with no __init__.py has no origin
            return ModuleSpec(name, _Loader(name, ""), is_package=True)
        if name in OLD_NAMES and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
