"""The errors that users are meant to see. Each message names the cause and the remedy.

Pickles name these classes, so none of them may move or be renamed.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

NO_ROWS = "there are no rows to write. Was the input empty, or used up already?"


class SparsewireError(Exception):
    """An expected failure: the command line prints it without a traceback."""

    __module__ = "sparsewire"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A subclass from one of our internal modules is pickled as its nearest public class."""
        kind = next(
            each
            for each in type(self).__mro__
            if each.__module__ == __name__ or not each.__module__.startswith("sparsewire.")
        )
        if kind is type(self):
            return super().__reduce__()
        return kind, self.args if isinstance(self, DataError) else (str(self),)


class UsageError(SparsewireError, ValueError):
    """An argument or a setting has a value that cannot work."""


class ModelError(SparsewireError):
    """The model cannot be loaded, or cannot do what was asked."""

    __module__ = "sparsewire"


class JobError(SparsewireError):
    """A job could not start, did not succeed, or left incomplete results."""

    __module__ = "sparsewire"


class DataError(SparsewireError, ValueError):
    """The data is damaged, or does not fit the model.

    Attributes
    ----------
    cause
        What is wrong and what to do about it, without the position.
    source
        The file, if there is one.
    record
        The record's number in that file or body, counted from 0.
    offset
        The byte at which that record starts, after decompression.
    """

    __module__ = "sparsewire"

    def __init__(
        self,
        cause: str,
        source: str | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        super().__init__(cause, source, record, offset)
        self.cause = cause
        self.source = source
        self.record = record
        self.offset = offset

    def __str__(self) -> str:
        place = [] if self.source is None else [self.source]
        if self.record is not None:
            byte = "" if self.offset is None else f" (byte {self.offset:,})"
            place.append(f"record {self.record:,}{byte}")
        elif self.offset is not None:
            place.append(f"byte {self.offset:,}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause

    def within(self, source: str | None = None, records: int = 0, offset: int = 0) -> DataError:
        """The same error, placed in a source where so many records and bytes came before."""
        return DataError(
            self.cause,
            self.source if source is None else source,
            None if self.record is None else self.record + records,
            None if self.offset is None else self.offset + offset,
        )


class RowFailure(DataError, JobError):
    """A job failed on a row. It is caught as either kind of error."""

    sequel = ""  # what became of the job

    def __str__(self) -> str:
        in_memory = self.record is not None and not self.source
        text = f"row {self.record:,}: {self.cause}" if in_memory else super().__str__()
        return f"{text}\n{self.sequel}".strip()


class StorageError(SparsewireError, OSError):
    """A file could not be listed, read or written."""


class NotFound(StorageError, FileNotFoundError):
    """The file, folder or bucket does not exist."""


class AlreadyExists(StorageError, FileExistsError):
    """The destination is taken."""


class Denied(StorageError, PermissionError):
    """The caller lacks permission."""


class Changed(StorageError):
    """The file is no longer the one that was listed."""


class MissingShard(DataError, NotFound):
    """Damage to a set of shards, and also a file that is not there: callers may catch either."""


def import_extra(module: str, package: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        imported: ModuleType = import_module(module)
    except ImportError as error:
        raise SparsewireError(
            f"{purpose} needs {module}, which is not installed. Run: pip install {package}"
        ) from error
    return imported
