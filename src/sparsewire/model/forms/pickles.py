"""Files of pickle and joblib: what their bytes show, and loading them."""

from __future__ import annotations

import pickle
import pickletools
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import DataError, ModelError
from sparsewire.model.forms.form import Traces

SUFFIXES = {".joblib", ".pkl", ".pickle", ".sav"}
BLOCK_BYTES = 1 << 20
OVERLAP_BYTES = 128
HEAD_BYTES = 4096
_DAMAGE = (DataError, EOFError, OSError)

# joblib puts raw arrays between the opcodes, so pickletools cannot walk its files. Instead we
# look for the key that every estimator's state ends with, and take the text that follows it.
_SKLEARN_VERSION = re.compile(
    rb"_sklearn_version(?:\x94|q.|r....|\np\d+\n)?"  # the key, and its entry in the memo
    rb"(?:\x95.{8})?"  # a new frame may begin here
    rb"(?:\x8c(?P<short>.)|X(?P<long>.)\0\0\0|V)(?P<rest>\d.{0,40})",
    re.DOTALL,
)
# A booster's state is UBJSON, or JSON before XGBoost 1.6.
_XGBOOST_VERSION = re.compile(
    rb'version(?:\[#L\0{7}\x03i(.)i(.)i(.)|":\[(\d+),(\d+),(\d+)\])', re.DOTALL
)
_DATA_MODULES = {"builtins", "__builtin__", "collections", "datetime", "joblib", "numpy"}
_DATA_MODULES |= {"pandas", "scipy", "_codecs", "copy_reg", "copyreg"}
_LIBRARIES = {
    b"xgboost.": "xgboost",
    b"lightgbm.": "lightgbm",
    b"catboost.": "catboost",
    b"pandas.core.": "pandas",
    b"feature_names_in_": "pandas",
    b"preprocessing._encoders": "pandas",  # a table reaches them as a DataFrame
}
_NUMPY_MAJOR = {b"numpy._core.": 2, b"numpy.core.": 1}
# RobustScaler centres dense rows, and silently leaves sparse ones as they are.
_NOT_PLAIN = (
    *(b"feature_names", b"feature_extraction", b"_encoders", b"xgboost.", b"RobustScaler"),
    *(b"FunctionTransformer", b"__main__", b"cloudpickle"),  # the user's own steps
)
_MARKS = (*_LIBRARIES, *_NUMPY_MAJOR, *_NOT_PLAIN)


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        if (start := file.read(4)) != b"\x04\x22\x4d\x18":
            return storage.open_read(path, "none" if start == b"PK\x03\x04" else None)  # as joblib
    try:
        import lz4.frame
    except ImportError as error:
        raise ModelError(f"{path.name} is compressed with lz4. Run: pip install lz4") from error
    return lz4.frame.open(path)


def _read_windows(path: Path) -> Iterator[bytes]:
    """Blocks that overlap, so that a mark lies whole in one of them."""
    tail = b""
    try:
        with _open(path) as stream:
            while block := stream.read(BLOCK_BYTES):
                yield tail + block
                tail = block[-OVERLAP_BYTES:]
    except _DAMAGE as error:
        raise ModelError(f"{path.name} is damaged ({error}). Save the model again.") from error


def read_traces(path: Path) -> Traces:
    sklearn = xgboost = kind = None
    seen = set[bytes]()
    for number, window in enumerate(_read_windows(path)):
        seen.update([mark for mark in _MARKS if mark not in seen and mark in window])
        sklearn = sklearn or _find_sklearn_version(window)
        if b"xgboost." in seen:
            xgboost = xgboost or find_xgboost_version(window)
        if number == 0:
            kind = _find_first_class(window[:HEAD_BYTES])
    versions = {"scikit-learn": sklearn, "xgboost": xgboost}
    return Traces(
        versions={name: version for name, version in versions.items() if version},
        libraries=frozenset(name for mark, name in _LIBRARIES.items() if mark in seen),
        plain=seen.isdisjoint(_NOT_PLAIN),
        kind=kind,
        numpy_major=next((major for mark, major in _NUMPY_MAJOR.items() if mark in seen), None),
    )


def load(path: Path) -> Any:
    import joblib

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Trying to unpickle estimator")  # versions are checked
        if needs_joblib(path):
            return joblib.load(path)
        with path.open("rb") as file:
            return pickle.load(file)  # in C, while joblib unpickles in Python


def holds_bytecode(path: Path) -> bool:
    """Whether cloudpickle has stored a function by value."""
    return any(b"CodeType" in window for window in _read_windows(path))


def needs_joblib(path: Path) -> bool:
    """Whether the file is more than an ordinary pickle: compressed, or with joblib's raw arrays."""
    with path.open("rb") as file:
        if file.read(1) != pickle.PROTO:
            return True
    return any(b"joblib.numpy_pickle" in window for window in _read_windows(path))


def _find_sklearn_version(window: bytes) -> str | None:
    found = _SKLEARN_VERSION.search(window)
    if found is None:
        return None
    length = found["short"] or found["long"]
    text = found["rest"][: length[0]] if length else found["rest"].partition(b"\n")[0]
    whole = not length or len(text) == length[0]
    return text.decode("ascii", "replace") if whole else None


def find_xgboost_version(window: bytes) -> str | None:
    found = _XGBOOST_VERSION.search(window)
    if found is None:
        return None
    numbers = map(ord, found.groups()[:3]) if found[1] else map(int, found.groups()[3:])
    return ".".join(map(str, numbers))


def _find_first_class(head: bytes) -> str | None:
    texts = ["", ""]
    with suppress(ValueError):  # the head ends, or one of joblib's raw arrays begins
        for opcode, argument, _ in pickletools.genops(head):
            if isinstance(argument, str):
                texts += argument.split(" ") if opcode.name == "GLOBAL" else [argument]
            if opcode.name.endswith("GLOBAL"):
                return None if texts[-2].partition(".")[0] in _DATA_MODULES else texts[-1]
    return None


def is_pickle(path: Path) -> bool:
    if SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        return path.suffix.lower() not in {".json", ".txt", ".md5", ".sha256", ".dvc", ".npy"}
    try:
        with _open(path) as stream:
            return bool(re.match(rb"\x80[\x02-\x05]", stream.read(2)))
    except (*_DAMAGE, ModelError):
        return False
