"""Looking into many files before a job: side by side, and within a budget of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, TypeVar

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError
from sparsewire.storage import FileInfo
from sparsewire.storage.remote import Allowance, OverAllowance, allowing

T = TypeVar("T")

# Inferring the schema and cutting into tasks each get this much.
SHARED_BYTES = 12 << 20
BYTES_PER_FILE = 24 << 10
THREADS = 16
MOST_WAVE = 64  # files that share what is left of the budget equally


def look_into(
    files: Sequence[FileInfo], look: Callable[[FileInfo, IO[bytes]], T]
) -> Iterator[T | DataError | None]:
    """What `look` finds in each file's stored bytes, in order; None where the budget forbids it.

    Only remote files draw on it, and the first is always read. Which ones are passed over depends
    on the files alone, not on timing.
    """

    def attempt(limit: float, file: FileInfo) -> tuple[T | DataError | None, Allowance]:
        found: T | DataError | None = None
        with allowing(limit) as used, suppress(OverAllowance), storage.open_raw(file) as stream:
            try:
                found = look(file, stream)
            except DataError as error:
                found = error if error.source else error.within(file.uri)
        return found, used

    threads = THREADS if any(storage.is_remote(file.uri) for file in files) else 1
    left, done, wave = SHARED_BYTES + BYTES_PER_FILE * len(files), 0, 1
    # Files go in waves, of as many as the rest would cover if each took as much as the last ones.
    while done < len(files):
        share, most = partial(attempt, left / wave if done else math.inf), 1
        for found, used in map_ahead(share, files[done : done + wave], threads):
            left, most = left - used.fetched, max(most, used.fetched + used.refused)
            yield found
        done, wave = done + wave, min(left // most if left >= most else MOST_WAVE, MOST_WAVE)
