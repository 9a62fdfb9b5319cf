"""Putting a set of shards in place: beside an old set, among other files, or against a rival.

There is no lock, as nothing could release one on S3 after a kill. Instead each run looks at the
folder after its last commit. Of two runs, at least one then sees the other, and withdraws.

Both may withdraw. Another file of the same format in the folder is refused by writers and readers
alike, as the rows would mix. Any other file is left alone, and reading passes over it with a
warning.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sparsewire.errors import DataError
from sparsewire.storage import shards
from sparsewire.storage.files import scan, stat
from sparsewire.storage.listing import visible_files
from sparsewire.storage.paths import (
    AlreadyExists,
    Denied,
    FileInfo,
    StorageError,
    join,
    parent,
    taken_error,
)
from sparsewire.storage.replacement import Replacement, protecting, remove_all, rival_error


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
        raise taken_error(f"a set of shards in {folder}, whole or not,")
    return earlier


def part_files(folder: str) -> list[FileInfo]:
    """The shards of every run in a folder."""
    files = scan(join(folder, "part-"), recursive=False)
    return [file for file in files if shards.parse_part(file.uri)]


def _list_runs(folder: str) -> dict[str, list[FileInfo]]:
    runs: dict[str, list[FileInfo]] = {}
    for file in part_files(folder):
        if part := shards.parse_part(file.uri):
            runs.setdefault(part.run, []).append(file)
    return runs


def withdraw_run(folder: str, run: str) -> None:
    """Remove a failed run's shards. If that fails too, readers refuse what is left."""
    with suppress(StorageError):
        remove_all(_list_runs(folder).get(run, []))


def finish_run(folder: str, run: str, earlier: Collection[str]) -> None:
    """After the last commit: withdraw if there is a rival, else remove the earlier runs."""
    runs = _list_runs(folder)
    own = runs.pop(run, [])
    try:
        shards.check_parts(own, own)
    except DataError:
        intact = False
    else:
        intact = bool(own)
    if not intact or runs.keys() - earlier:
        withdraw_run(folder, run)
        raise rival_error(folder)
    for files in runs.values():
        remove_all(files)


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
        raise taken_error(earlier[0].uri)
    return earlier


@contextmanager
def replacing_spec(
    spec: shards.Spec, *, overwrite: bool, any_count: bool = True, kms_key: str | None = None
) -> Iterator[Replacement]:
    """Write the spec's shards in the block. Without `any_count`, `name@4` stays beside `name@8`."""
    find = partial(spec_files, spec, any_count=any_count)
    earlier = check_spec(spec, overwrite=overwrite) if any_count else find()
    with (
        Replacement(
            spec.base + spec.suffix, earlier, find, kms_key, overwrite=overwrite
        ) as replacement,
        protecting(file.uri for file in earlier if shards.spec_of(file.uri) != spec),
    ):
        yield replacement
