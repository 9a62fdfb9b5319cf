"""The one rule for writing over a user's files.

1. An input is never replaced or removed. `refuse_inputs` holds that for the files that are named,
   and `protecting` for those that an iterator turns out to read. The exception is a caller's
   own wish: an iterator over the very file, folder or spec that it is written to.
2. Nothing is replaced or removed until what replaces it is whole. For one file, a `Draft` sees to
   that. Several go through a `Replacement`, or have names of their own run (see `sets`).
3. Old and new files never pass for one set.
"""

from __future__ import annotations

import glob
import hashlib
import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from sparsewire.core.threads import map_ahead
from sparsewire.errors import UsageError
from sparsewire.storage.files import BEFORE_READING, Draft, copy, move, remove, scan, stat
from sparsewire.storage.local import remove_abandoned_drafts
from sparsewire.storage.paths import (
    AlreadyExists,
    FileInfo,
    StorageError,
    Uri,
    basename,
    is_hidden,
    is_remote,
    parent,
    resolve_uri,
)

COPIES_AT_ONCE = 4


def _identify(uri: Uri) -> tuple[str, int]:
    """The same for every spelling of a file, on a disk that ignores case too."""
    place = resolve_uri(uri)
    if not is_remote(place):
        with suppress(OSError):
            return place.casefold(), os.stat(place).st_ino
    return place, 0


def _input_error(uri: Uri) -> UsageError:
    return UsageError(
        f"{uri} is an input, and would be both read and written. An input is never replaced: "
        "write elsewhere."
    )


def refuse_inputs(
    destination: str, earlier: Iterable[str], files: Iterable[Uri], named: object = ()
) -> None:
    """Refuse a destination that is one of the input's `files`, or whose `earlier` files hold one.

    `named` is the input as the user gave it. Where that is a folder, nothing may be added to it.
    """
    replaced = {_identify(uri) for uri in (destination, *earlier)}
    for uri in files:
        if _identify(uri) in replaced:
            raise _input_error(uri)
    output = resolve_uri(destination) + "/"
    for path in named if isinstance(named, list | tuple) else [named]:
        if isinstance(path, str | os.PathLike):
            above, folder, below = output.partition(resolve_uri(path) + "/")
            if folder and not above and not any(map(is_hidden, below.split("/"))):
                raise UsageError(
                    f"{destination} is inside the input, {path}, which would be both read and "
                    "written: its next reader would take the new files for rows. Write elsewhere."
                )


@contextmanager
def protecting(earlier: Iterable[str]) -> Iterator[None]:
    """Fail if the block reads one of the files that it is to replace."""
    replaced = set(map(_identify, earlier))

    def check(uri: str) -> None:
        if replaced and _identify(uri) in replaced:
            raise _input_error(uri)

    token = BEFORE_READING.set(check)
    try:
        yield
    finally:
        BEFORE_READING.reset(token)


def rival_error(name: str) -> AlreadyExists:
    return AlreadyExists(
        f"another run wrote to {name} at the same time, so this one's shards were removed. "
        "Give each run an output of its own, or try again when the other has ended."
    )


def remove_all(files: Sequence[FileInfo]) -> None:
    for file in reversed(files):  # the last one first, so that what remains never looks whole
        remove(file.uri)


class Replacement(AbstractContextManager["Replacement"]):
    """Files with fixed names in a folder, which replace the `earlier` ones if the block ends well.

    Such names do not tell one run from another. So if there are earlier files, the new ones wait
    in a hidden folder until all are whole, and a kill at any moment leaves one set or the other.
    A run that finds a rival's files at its end withdraws. `find` lists what is in place now.
    With `overwrite`, a killed run's hidden files go even if it had removed all the earlier ones.
    """

    def __init__(
        self,
        name: str,
        earlier: Sequence[FileInfo],
        find: Callable[[], list[FileInfo]],
        kms_key: str | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        self._name, self._earlier, self._find, self._kms_key = name, earlier, find, kms_key
        digest = hashlib.sha256(os.fsencode(name.removeprefix(parent(name)))).hexdigest()
        self._hidden = f"{parent(name)}_sparsewire-{digest[:8]}-"
        self._folder = f"{self._hidden}{secrets.token_hex(4)}/" if earlier else parent(name)
        sweeps = overwrite or bool(earlier)
        self._abandoned = self._list_waiting() if sweeps else []
        # A killed run's folder may hold only drafts, which no listing shows.
        local = sweeps and not is_remote(name)
        self._abandoned_folders = glob.glob(f"{glob.escape(self._hidden)}*") if local else []
        self._drafts: list[Draft] = []
        self._own: list[FileInfo] = []

    def open(self, uri: str, compression: str | None = None) -> Draft:
        """Hand it to `finish` when it is written. Files are finished in row order."""
        place = self._folder + basename(uri)
        self._drafts.append(Draft(place, compression=compression, kms_key=self._kms_key))
        return self._drafts[-1]

    def finish(self, draft: Draft, *, last: bool = False) -> None:
        if last and not self._earlier:  # this commit would make a rival's shards look like ours
            self._check()
        try:
            self._own.append(draft.commit())
        except AlreadyExists:
            raise rival_error(self._name) from None

    def copy(self, sources: Sequence[str], uris: Sequence[str]) -> None:
        """Add files that are stored elsewhere, a few at a time, and the last one last."""
        added: dict[int, FileInfo | None] = {}

        def add(number: int) -> None:
            place = self._folder + basename(uris[number])
            copy(sources[number], place, overwrite=bool(self._earlier), kms_key=self._kms_key)
            added[number] = stat(place)

        try:
            for numbers in (range(len(uris))[:-1], range(len(uris))[-1:]):
                deque(map_ahead(add, numbers, COPIES_AT_ONCE), maxlen=0)
        finally:
            self._own += filter(None, map(added.get, sorted(added)))

    def _list_waiting(self) -> list[FileInfo]:
        return scan(self._hidden, recursive=True)

    def _check(self) -> None:
        if self._earlier:
            waiting = set(self._list_waiting()).difference(self._abandoned)
            intact = waiting == set(self._own) and set(self._find()) == set(self._earlier)
        else:
            intact = not self._own or set(self._own) <= set(self._find())
        if not intact:
            raise rival_error(self._name)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if isinstance(error, StorageError):  # the user knows the file by its final name
            error.args = (str(error).replace(self._folder, parent(self._name)),)
        whole = False
        try:
            if kind is None:
                self._check()
                whole = True
        finally:
            if not whole:
                self._withdraw()
        if whole and self._earlier:
            self._swap()
        if whole:
            with suppress(StorageError):
                remove_all(self._abandoned)
                _remove_folders(self._abandoned_folders)

    def _withdraw(self) -> None:
        for draft in self._drafts:
            draft.abort()
        with suppress(StorageError):
            if self._earlier:
                remove_all(scan(self._folder, recursive=False))
                _remove_folders([self._folder])
            elif self._own:
                own = set(self._own)
                remove_all([file for file in self._find() if file in own])

    def _swap(self) -> None:
        """From its first step on, the new files are the only whole set, so there is no way back."""
        folder = parent(self._name)
        steps: deque[Callable[[], None]] = deque(
            partial(remove, file.uri) for file in reversed(self._earlier)
        )
        steps += [
            partial(move, file.uri, folder + basename(file.uri), kms_key=self._kms_key)
            for file in self._own
        ]
        try:
            _take_steps(steps)
        except BaseException as error:
            try:
                _take_steps(steps)  # neither a Ctrl-C nor one fault may leave it half done
            except StorageError as again:
                raise StorageError(
                    f"{again} The new files of {self._name} are whole, but some are still in "
                    f"{self._folder}. Write it again, or move them up in place of the old ones."
                ) from error
            if not isinstance(error, StorageError):
                raise
        finally:
            _remove_folders([self._folder])


def _take_steps(steps: deque[Callable[[], None]]) -> None:
    while steps:
        steps[0]()
        steps.popleft()


def _remove_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not is_remote(folder):
            with suppress(OSError):  # it is not empty
                remove_abandoned_drafts(folder, None)
                os.rmdir(folder)
