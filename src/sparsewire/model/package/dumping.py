"""Pickling an estimator so that its code travels with it, and equal models give equal bytes.

An ordinary pickle of one model differs from process to process: in the order of sets, in which
equal strings are one object, in memory addresses, padding bytes and notebook file names. The
result here is still an ordinary pickle, which `joblib.load` reads.
"""

from __future__ import annotations

import dis
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from sparsewire.errors import ModelError
from sparsewire.model.package.versions import distributions_of, find_third_party

PROTOCOL = 5  # arrays load without a second copy
_CLASS_ID = re.compile(r"[0-9a-f]{32}")
_PATHS = {"__file__", "__path__"}


def dump(model: Any, path: Path, code: Sequence[Path]) -> tuple[set[str], bool]:
    """Write the model. Returns the modules that it needs, and whether it holds compiled code."""
    with path.open("wb") as file, ExitStack() as cleanup:
        pickler = _Pickler(file, code, cleanup)
        try:
            pickler.dump(model)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError(
                f"this {type(model).__name__} cannot be pickled: {error}. Remove that part from "
                "it, or keep it in a module of yours and name the module's file in code=."
            ) from error
    return (pickler.modules - pickler.carried) | pickler.imported, pickler.bytecode


@cache
def _is_user_module(package: str) -> bool:
    """Whether a top-level module is the user's own, and not something that pip can install."""
    file = getattr(sys.modules.get(package), "__file__", None)
    if file and Path(file).is_relative_to(sysconfig.get_path("purelib")):
        return False
    return bool(find_third_party([package])) and not distributions_of([package])[package]


class _Pickler(pickle._Pickler):
    """The pure-Python pickler, which joblib uses too: the C one allows none of this."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self, file: BinaryIO, code: Sequence[Path], cleanup: ExitStack) -> None:
        super().__init__(file, PROTOCOL)
        self._by_value = cloudpickle.Pickler(file, PROTOCOL)
        self._code = code
        self._cleanup = cleanup
        self._firsts: dict[Any, Any] = {}
        self.modules: set[str] = set()
        self.imported: set[str] = set()
        self.carried: set[str] = set()
        self.bytecode = False

    def memoize(self, obj: Any) -> None:
        if type(obj) not in (tuple, bytes):  # whether two equal ones are shared is chance
            super().memoize(obj)  # type: ignore[misc]

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        kind = type(obj)
        if kind is str:
            obj = self._firsts.setdefault(obj, obj)
        elif kind is dict and "_stop_words_id" in obj:  # a vectorizer's cache of an address
            obj = {name: value for name, value in obj.items() if name != "_stop_words_id"}
        elif isinstance(obj, np.dtype) and obj.kind in "biufcOSU":
            obj = self._firsts.setdefault((np.dtype, obj.str), obj)
        super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is set or kind is frozenset:
            return kind, (sorted(obj, key=repr),)
        if kind is np.ndarray:
            return _plain_array(obj).__reduce_ex__(PROTOCOL)
        if kind is CodeType:
            self.bytecode = True
            self.imported.update(_find_imports(obj))
            moved = obj.replace(co_filename="<model>", co_firstlineno=1)
            return self.dispatch_table[CodeType](moved)
        if isinstance(obj, ModuleType):
            self._note_module(obj.__name__)
        elif isinstance(obj, type | FunctionType):
            self._note_module(obj.__module__ or "")
            return _make_reproducible(self._by_value.reducer_override(obj))
        return NotImplemented

    def _note_module(self, name: str) -> None:
        """Have the user's own modules pickled by value, unless their files travel in code/."""
        package = name.partition(".")[0]
        if package in self.modules:
            return
        self.modules.add(package)
        module = sys.modules.get(package)
        if module is None or not _is_user_module(package):
            return
        self.carried.add(package)
        places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
        supplied = any(
            Path(place).resolve().is_relative_to(path.resolve())
            for place in filter(None, places)
            for path in self._code
        )
        if not supplied and package not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._cleanup.callback(cloudpickle.unregister_pickle_by_value, module)


def _plain_array(array: Any) -> Any:
    if array.dtype.names:  # a tree's nodes, with whatever was in memory between their fields
        clean = np.zeros(array.shape, array.dtype)
        for name in array.dtype.names:
            clean[name] = array[name]
        return clean
    return array if array.flags.forc and array.flags.writeable else array.copy(order="K")


def _find_imports(code: CodeType) -> Iterator[str]:
    """The installed packages that a function imports when it runs. It may do without others."""
    steps = (step for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    return filter(find_spec, find_third_party(step.argval for step in steps))


def _make_reproducible(reduced: Any) -> Any:
    """cloudpickle's recipe for a class or function, less what differs between two runs."""
    if reduced is NotImplemented or len(reduced) < 3:
        return reduced
    make, arguments, (attributes, slots), *rest = reduced
    for argument in arguments:
        if isinstance(argument, dict):  # shared by the functions of one module, so edit in place
            for name in _PATHS:
                argument.pop(name, None)
    arguments = [None if isinstance(a, str) and _CLASS_ID.fullmatch(a) else a for a in arguments]
    if "__globals__" in slots:
        slots = {**slots, "__globals__": dict(sorted(slots["__globals__"].items()))}
        slots["_cloudpickle_submodules"] = sorted(slots["_cloudpickle_submodules"], key=repr)
    cached = {"__slotnames__", "__firstlineno__", "__static_attributes__"}
    attributes = {name: value for name, value in attributes.items() if name not in cached}
    return make, tuple(arguments), (attributes, slots), *rest
