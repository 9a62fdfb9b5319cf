"""What each saved form provides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Traces:
    """What a saved file shows without being run.

    Attributes
    ----------
    versions : the versions that saved it, by distribution, where another could answer otherwise.
    libraries : the top-level modules that it needs, besides scikit-learn's own.
    plain : as in `ModelInfo`.
    kind : the class of the first object in it, or None if it begins with plain data.
    numpy_major : the major version of the NumPy that saved it.
    """

    versions: dict[str, str] = field(default_factory=dict)
    libraries: frozenset[str] = frozenset()
    plain: bool = False
    kind: str | None = None
    numpy_major: int | None = None


def read_head(path: Path) -> bytes:
    """Enough of a file to tell its form."""
    with path.open("rb") as file:
        return file.read(512)


@dataclass(frozen=True)
class Form:
    matches: Callable[[Path], bool]
    read_traces: Callable[[Path], Traces]
    load: Callable[[Path], Any]
