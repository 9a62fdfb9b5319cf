"""How far a conversion has come, saved beside its staged files so that it can carry on."""

from __future__ import annotations

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from sparsewire import __version__, storage
from sparsewire.data.read import Source
from sparsewire.data.staging import clear
from sparsewire.storage.shards import new_run

logger = logging.getLogger(__name__)

STATE_FILE = "state.json"


@dataclass(frozen=True)
class Mark:
    """A point between two pieces of the input, and the output that matches it."""

    files: int = 0  # that are done
    pieces: int = 0  # of the next file that are done
    file_rows: int = 0  # in those pieces
    rows: int = 0
    position: list[int] = field(default_factory=list)


@dataclass
class State:
    latest: Mark = Mark()
    file_start: Mark = Mark()  # to go back to if the file under way has been mended
    run: str = field(default_factory=new_run)
    # What the first rows were like.
    kind: str | None = None
    first_uri: str | None = None
    width: int = 0
    feature_names: list[str] | None = None
    staged: list[str] | None = None  # the result, once only publishing is left


class Journal:
    """Saves a State, and gives it back only as far as the options and the input are the same."""

    def __init__(self, folder: Path, source: Source, options: Any) -> None:
        self._folder = folder
        # Another release may cut the input in other places.
        job = (__version__, replace(source, files=()), options)
        # Number n stands for the job and its first n files.
        self._digests = list(accumulate(source.files, _digest, initial=_digest("", job)))

    def _digest_at(self, mark: Mark) -> str | None:
        touched = mark.files + bool(mark.pieces)
        return self._digests[touched] if touched < len(self._digests) else None

    def save(self, state: State) -> None:
        digests = [self._digest_at(mark) for mark in (state.latest, state.file_start)]
        saved = {"digests": digests, "state": asdict(state)}
        storage.write_bytes(self._folder / STATE_FILE, json.dumps(saved).encode(), overwrite=True)

    def is_saved(self) -> bool:
        return (self._folder / STATE_FILE).exists()

    def load(self) -> State:
        """Where to go on from. If that is the start, the folder is emptied."""
        if self.is_saved():
            if state := self._still_valid():
                self.save(state)  # before any staged rows are dropped
                return state
            logger.warning(
                "An earlier conversion to this destination had other input or options, "
                "so this one starts from the beginning."
            )
        self.forget()
        return State()

    def _still_valid(self) -> State | None:
        try:
            saved = json.loads((self._folder / STATE_FILE).read_bytes())
            state = msgspec.convert(saved["state"], State)
            marks = state.latest, state.file_start
            latest, file_start = (
                self._digest_at(mark) == digest
                for mark, digest in zip(marks, saved["digests"], strict=True)
            )
        except (ValueError, KeyError, TypeError, msgspec.ValidationError):
            return None
        if state.staged is not None:  # part of it may be public, and so must not change
            return state if latest and state.latest.files == len(self._digests) - 1 else None
        if not latest:
            state.latest = state.file_start
        return state if (latest or file_start) and state.latest.rows else None

    def forget(self) -> None:
        # The state goes first, so that it never speaks of files that are gone.
        (self._folder / STATE_FILE).unlink(missing_ok=True)
        clear(self._folder)


def _digest(before: str, item: object) -> str:
    return hashlib.sha256(ascii((before, item)).encode()).hexdigest()
