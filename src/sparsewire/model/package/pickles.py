"""Finding a model's pickle, and reading what it needs from its bytes without running it."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import DataError, ModelError

CODE = "code"
SUFFIXES = {".joblib", ".pkl", ".pickle", ".sav"}
BLOCK_BYTES = 1 << 20
OVERLAP_BYTES = 128


_DAMAGE = (DataError, EOFError, OSError)

# joblib puts raw arrays between the opcodes, so pickletools cannot walk its files. Instead we
# look for the key that every estimator's state ends with, and take the text that follows it.
_VERSION = re.compile(
    rb"_sklearn_version(?:\x94|q.|r....|\np\d+\n)?"  # the key, and its entry in the memo
    rb"(?:\x95.{8})?"  # a new frame may begin here
    rb"(?:\x8c(?P<short>.)|X(?P<long>.)\0\0\0|V)(?P<rest>\d.{0,40})",
    re.DOTALL,
)
_LIBRARIES = {
    b"xgboost.": "xgboost",
    b"lightgbm.": "lightgbm",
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


@dataclass(frozen=True)
class Traces:
    """What a pickle's bytes show. `plain` is as in `ModelInfo`."""

    sklearn: str | None
    numpy_major: int | None
    libraries: frozenset[str]
    plain: bool


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(4) != b"\x04\x22\x4d\x18":
            return storage.open_read(path)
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
    version, seen = None, set[bytes]()
    for window in _read_windows(path):
        seen.update([mark for mark in _MARKS if mark not in seen and mark in window])
        version = version or _version_in(window)
    return Traces(
        version,
        next((major for mark, major in _NUMPY_MAJOR.items() if mark in seen), None),
        frozenset(name for mark, name in _LIBRARIES.items() if mark in seen),
        seen.isdisjoint(_NOT_PLAIN),
    )


def sklearn_version(path: Path) -> str | None:
    return next(filter(None, map(_version_in, _read_windows(path))), None)


def needs_joblib(path: Path) -> bool:
    """Whether the file is more than an ordinary pickle: compressed, or with joblib's raw arrays."""
    with path.open("rb") as file:
        if file.read(1) != pickle.PROTO:
            return True
    return any(b"joblib.numpy_pickle" in window for window in _read_windows(path))


def _version_in(window: bytes) -> str | None:
    found = _VERSION.search(window)
    if found is None:
        return None
    length = found["short"] or found["long"]
    text = found["rest"][: length[0]] if length else found["rest"].partition(b"\n")[0]
    whole = not length or len(text) == length[0]
    return text.decode("ascii", "replace") if whole else None


def _is_pickle(path: Path) -> bool:
    if SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        return path.suffix.lower() not in {".json", ".txt", ".md5", ".sha256", ".dvc", ".npy"}
    try:
        with _open(path) as stream:
            return bool(re.match(rb"\x80[\x02-\x05]", stream.read(2)))
    except (*_DAMAGE, ModelError):
        return False


def find_pickles(folder: Path) -> list[Path]:
    """The pickles of a model folder, the likeliest to be the model first."""
    paths = [
        path
        for path in folder.rglob("*")
        if (parts := path.relative_to(folder).parts)[0] != CODE
        and not any(part.startswith((".", "__")) for part in parts)
        and path.is_file()
        and _is_pickle(path)
    ]
    return sorted(paths, key=lambda path: (_rank(path), path))


def _rank(path: Path) -> tuple[int, bool]:
    return len(path.parts), path.name.partition(".")[0] != "model"


def choose_pickle(pickles: list[Path]) -> Path | None:
    """The only pickle at the top, or the only one there that is called model."""
    clear = len(pickles) == 1 or (pickles and _rank(pickles[0]) < _rank(pickles[1]))
    return pickles[0] if clear else None
