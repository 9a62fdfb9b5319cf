"""The one rule for committing output over a user's files.

1. An input is never replaced or removed. `refuse_inputs` checks the files that are named, and
   `protecting` those that an iterator turns out to read. The one exception is an iterator over
   the same file, folder or spec that it is written to.
2. No reader sees new output, and nothing old is removed, until all of the new output is whole.
   A `Draft` ensures that for one file, and a `Replacement` for several.
3. Old and new files are never in place together.
"""

from __future__ import annotations

import glob
import hashlib
import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial, reduce
from operator import and_

from sparsewire.common.threads import map_ahead
from sparsewire.errors import AlreadyExists, StorageError, UsageError
from sparsewire.storage import local
from sparsewire.storage.files import (
    BEFORE_READING,
    REQUESTS_AT_ONCE,
    Draft,
    copy,
    remove_many,
    same_remote_store,
    scan,
)
from sparsewire.storage.locks import locked
from sparsewire.storage.paths import (
    FileInfo,
    Uri,
    basename,
    is_hidden,
    is_remote,
    natural_key,
    parent,
    resolve_uri,
)

CLAIM = "_swapping"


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


class Replacement(AbstractContextManager["Replacement"]):
    """New files for a folder, which take the place of the `earlier` ones if the block ends well.

    `name` is the output as the user knows it: the folder with its slash, or a name inside it.
    `find` lists the output's files as they are now, as it did for `earlier`.

    The new files wait in a hidden folder. The swap then removes the earlier files, and moves the
    new ones up. If it is killed, the files that it has not moved are still in the hidden folder.

    S3 has no lock that a kill would release. So before its swap each run writes a claim, and then
    looks for others: of two runs, at least one sees the other and withdraws.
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
        self._folder = parent(name)
        digest = hashlib.sha256(os.fsencode(name.removeprefix(self._folder))).hexdigest()
        self._prefix = f"{self._folder}_sparsewire-{digest[:8]}-"
        self._hidden = f"{self._prefix}{secrets.token_hex(4)}/"
        self._abandoned = self._list_hidden()
        claims = [uri for uri in self._abandoned if basename(uri) == CLAIM]
        if not all(_is_stale(claim, overwrite or bool(earlier)) for claim in claims):
            raise AlreadyExists(
                f"another run is writing to {name}, or was killed as it finished. Wait for it, or "
                "replace its output with overwrite=True (--overwrite)."
            )
        # A killed run's folder may hold only drafts, which no listing shows.
        self._abandoned_folders = glob.glob(f"{glob.escape(self._prefix)}*")
        self._drafts: list[Draft] = []
        self._sources: dict[str, str] = {}  # by each new file's name, where it waits
        self._mode = _shared_mode(earlier)
        if self._mode is not None:  # private files are private while they wait, too
            with local.explain_errors("write", name):
                os.mkdir(self._hidden, 0o700 | self._mode | (self._mode & 0o044) >> 2)

    def open(self, uri: str, compression: str | None = None) -> Draft:
        """Start a new file, to be given to `finish`. Threads may do so in any order."""
        place = self._hidden + basename(uri)
        draft = Draft(place, overwrite=True, compression=compression, kms_key=self._kms_key)
        self._drafts.append(draft)
        return draft

    def finish(self, draft: Draft) -> None:
        self._sources[basename(draft.uri)] = draft.commit().uri

    def copy(self, sources: Sequence[str], uris: Sequence[str], *, link: bool = False) -> None:
        """Add whole files, which must stay until the block has ended. See `copy` for `link`."""

        def add(pair: tuple[str, str]) -> None:
            source, place = pair[0], self._hidden + basename(pair[1])
            if same_remote_store(source, place) and not self._earlier:
                place = source  # the swap copies it, and there are no earlier files to lose
            else:
                remote = is_remote(place)  # where only an overwrite is copied by the store itself
                copy(source, place, overwrite=remote, kms_key=self._kms_key, link=link)
            self._sources[basename(pair[1])] = place

        deque(map_ahead(add, zip(sources, uris, strict=True), REQUESTS_AT_ONCE), maxlen=0)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if isinstance(error, StorageError):  # the user knows the file by its final name
            error.args = (str(error).replace(self._hidden, self._folder),)
        if kind is not None:
            self._withdraw()
            return
        with ExitStack() as held:
            try:
                with local.explain_errors("write", self._name):
                    held.enter_context(locked(self._hidden))
                self._claim()
            except BaseException:
                self._withdraw()
                raise
            self._swap()
        with suppress(StorageError):
            remove_many(self._abandoned)
            _remove_folders(self._abandoned_folders)

    def _list_hidden(self) -> set[str]:
        return {file.uri for file in scan(self._prefix, recursive=True)}

    def _own_files(self) -> list[str]:
        waiting = [uri for uri in self._sources.values() if uri.startswith(self._hidden)]
        return [*waiting, self._hidden + CLAIM]

    def _claim(self) -> None:
        self.open(CLAIM).commit()
        hidden, own = self._list_hidden() - self._abandoned, set(self._own_files())
        rivals = CLAIM in map(basename, hidden - own)
        # A rival gives up its claim only after its swap, so its files are looked for second.
        if rivals or own - hidden or set(self._find()) != set(self._earlier):
            raise AlreadyExists(
                f"another run wrote to {self._name} at the same time, so this one's files were "
                "removed. Give each run an output of its own, or try again later."
            )

    def _withdraw(self) -> None:
        for draft in self._drafts:
            draft.abort()
        with suppress(StorageError):
            remove_many(file.uri for file in scan(self._hidden, recursive=False))
        _remove_folders([self._hidden])

    def _swap(self) -> None:
        names = sorted(self._sources, key=natural_key)
        steps: deque[Callable[[], None]] = deque()
        steps.append(partial(remove_many, [file.uri for file in reversed(self._earlier)]))
        steps += [partial(self._place_all, some) for some in (names[:-1], names[-1:])]
        steps.append(partial(remove_many, self._own_files()))
        try:
            _take_steps(steps)
        except BaseException as error:
            try:
                _take_steps(steps)  # neither a Ctrl-C nor one fault may leave it half done
            except StorageError as again:
                if len(steps) > 1:  # or else all are in place, and only hidden files are left over
                    raise self._give_up(again) from error
            if not isinstance(error, StorageError):
                raise
        finally:
            _remove_folders([self._hidden])

    def _place_all(self, names: Sequence[str]) -> None:
        threads = REQUESTS_AT_ONCE if is_remote(self._hidden) else 1
        deque(map_ahead(self._place, names, threads), maxlen=0)

    def _place(self, name: str) -> None:
        source, uri = self._sources[name], self._folder + name
        if is_remote(uri):
            copy(source, uri, overwrite=True, kms_key=self._kms_key)
            return
        if self._mode is not None:
            with suppress(OSError):  # some file systems have no modes
                os.chmod(source, self._mode)
        local.move(source, uri)

    def _give_up(self, error: StorageError) -> StorageError:
        if self._earlier:  # some are gone, so the new files are the only whole set
            return StorageError(
                f"{error} The new files of {self._name} are whole, but some are still in "
                f"{self._hidden}. Write it again, or move them up in place of the old ones."
            )
        with suppress(StorageError):
            remove_many(self._folder + name for name in self._sources)
        self._withdraw()
        return error


def _is_stale(claim: str, overwrite: bool) -> bool:
    """Whether the run that made a claim is dead. On S3 and GCS only the user can tell."""
    if is_remote(claim):
        return overwrite
    with local.explain_errors("open", claim), locked(parent(claim), wait=False) as free:
        return free


def _shared_mode(files: Iterable[FileInfo]) -> int | None:
    """The permissions that all of these files have, if they are local."""
    modes = []
    for file in files:
        if not is_remote(file.uri):
            with suppress(OSError):
                modes.append(os.stat(file.uri).st_mode & 0o666)
    return reduce(and_, modes) if modes else None


def _take_steps(steps: deque[Callable[[], None]]) -> None:
    while steps:
        steps[0]()
        steps.popleft()


def _remove_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        if not is_remote(folder):
            with suppress(OSError):  # it is not empty
                local.remove_abandoned_drafts(folder, None)
                os.rmdir(folder)
