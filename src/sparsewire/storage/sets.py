"""Putting a set of shards in place: beside an old set, among other files, or against a rival.

There is no lock, as nothing could release one on S3 after a kill. Instead each run looks at the
folder after its last commit. Of two runs, at least one then sees the other, and withdraws.

Both may withdraw. Another file of the same format in the folder is refused by writers and readers
alike, as the rows would mix. Any other file is left alone, and reading passes over it with a
warning.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from sparsewire.errors import DataError
from sparsewire.storage import shards
from sparsewire.storage.files import Draft, remove, scan, stat
from sparsewire.storage.listing import visible_files
from sparsewire.storage.paths import (
    AlreadyExists,
    Denied,
    FileInfo,
    StorageError,
    join,
    parent,
    taken,
)

MAX_WAITING_DRAFTS = 128  # each keeps a file open, and macOS allows a process 256


def _concurrent_write(uri: str) -> AlreadyExists:
    return AlreadyExists(
        f"another run wrote to {uri} at the same time, so this one's shards were removed. "
        "Give each run an output of its own, or try again when the other has ended."
    )


def check_folder(folder: str, suffix: str, *, overwrite: bool, run: str = "") -> set[str]:
    """Refuse a folder that cannot take the run. Returns the earlier runs, which it will replace."""
    with suppress(Denied):
        if (file := stat(folder.rstrip("/") or "/")) and file.size:
            raise AlreadyExists(f"{file.uri} is a file, and shards need a folder. Choose another.")
    folder, earlier = join(folder, ""), set()
    for file in visible_files(folder):
        if (part := shards.parse_part(file.uri)) and parent(file.uri) == folder:
            earlier.add(part.run)
        elif file.size and shards.could_mix(file.uri, suffix):
            raise AlreadyExists(
                f"{file.uri} already exists, and would be mixed with the new shards. Only a "
                "folder's own set of shards is ever replaced. Move it, or choose another folder."
            )
    earlier.discard(run)
    if earlier and not overwrite:
        raise taken(f"a set of shards in {folder}, whole or not,")
    return earlier


def _runs(folder: str) -> dict[str, list[FileInfo]]:
    runs: dict[str, list[FileInfo]] = {}
    for file in scan(join(folder, "part-"), recursive=False):
        if part := shards.parse_part(file.uri):
            runs.setdefault(part.run, []).append(file)
    return runs


def _remove_all(files: list[FileInfo]) -> None:
    for file in reversed(files):  # the last one first, so that what remains never looks whole
        remove(file.uri)


def withdraw_run(folder: str, run: str) -> None:
    """Remove a failed run's shards. If that fails too, readers refuse what is left."""
    with suppress(StorageError):
        _remove_all(_runs(folder).get(run, []))


def finish_run(folder: str, run: str, earlier: Collection[str]) -> None:
    """After the last commit: withdraw if there is a rival, else remove the earlier runs."""
    runs = _runs(folder)
    own = runs.pop(run, [])
    try:
        shards.check_parts(own, own)
    except DataError:
        intact = False
    else:
        intact = bool(own)
    if not intact or runs.keys() - earlier:
        withdraw_run(folder, run)
        raise _concurrent_write(folder)
    for files in runs.values():
        _remove_all(files)


@contextmanager
def writing_run(folder: str, suffix: str, *, overwrite: bool) -> Iterator[str]:
    """Yield the name of a new run. An earlier set stays until the new one is whole."""
    earlier = check_folder(folder, suffix, overwrite=overwrite)
    run = shards.new_run()
    try:
        yield run
    except BaseException:
        withdraw_run(folder, run)
        raise
    finish_run(folder, run, earlier)


def spec_files(spec: shards.Spec, *, any_count: bool = False) -> list[FileInfo]:
    """The shards of the spec that exist; with `any_count`, those of `name@4` for `name@8` too."""
    return [
        file
        for file in scan(f"{spec.base}-", recursive=False)
        if (other := shards.spec_of(file.uri))
        and (other._replace(shards=spec.shards) if any_count else other) == spec
    ]


def check_spec(spec: shards.Spec, *, overwrite: bool) -> list[FileInfo]:
    """Refuse a spec that is taken. Returns the earlier files, which the new ones will replace."""
    earlier = spec_files(spec, any_count=True)
    if earlier and not overwrite:
        raise taken(earlier[0].uri)
    return earlier


class SpecWriter(AbstractContextManager["SpecWriter"]):
    """Commits the drafts of a spec in order, and withdraws them if the `with` block fails.

    These names do not tell one run from another, so the earlier files must go before the first
    commit. To keep them through a failure, finished drafts wait until the block ends.

    Past `MAX_WAITING_DRAFTS` shards they cannot wait, and a later failure leaves neither set.
    """

    def __init__(self, spec: shards.Spec, earlier: list[FileInfo]) -> None:
        self._spec = spec
        self._earlier = earlier
        self._opened: list[Draft] = []
        self._waiting: list[Draft] = []
        self._own: list[FileInfo] = []

    def open(self, uri: str, compression: str | None, kms_key: str | None = None) -> Draft:
        self._opened.append(Draft(uri, compression=compression, kms_key=kms_key))
        return self._opened[-1]

    def done(self, draft: Draft) -> None:
        self._waiting.append(draft)
        if self._earlier and len(self._waiting) <= MAX_WAITING_DRAFTS:
            draft.seal()
        else:
            self._commit_waiting()

    def _commit_waiting(self) -> None:
        _remove_all(self._earlier)
        waiting, self._waiting, self._earlier = self._waiting, [], []
        for draft in waiting:
            if len(self._own) == self._spec.shards - 1:
                self._check_own()
            try:
                self._own.append(draft.commit())
            except AlreadyExists:
                raise _concurrent_write(str(self._spec)) from None

    def _own_still_present(self) -> list[FileInfo]:
        present = set(spec_files(self._spec)) if self._own else set()
        return [file for file in self._own if file in present]

    def _check_own(self) -> None:
        if self._own_still_present() != self._own:
            raise _concurrent_write(str(self._spec))

    def __exit__(self, kind: object, *error: object) -> None:
        whole = False
        try:
            if kind is None:
                self._commit_waiting()
                self._check_own()
                whole = True
        finally:
            for draft in self._opened:
                draft.abort()
            with suppress(StorageError):
                _remove_all([] if whole else self._own_still_present())
