"""The files that a new set of shards replaces, in a folder or under a spec such as `name@8`.

Another file of the same format in a folder of shards is refused by writers and readers alike, as
the rows would mix. Any other file is left alone, and reading passes over it with a warning.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sparsewire.errors import AlreadyExists, Denied
from sparsewire.storage import shards
from sparsewire.storage.files import scan, stat
from sparsewire.storage.listing import visible_files
from sparsewire.storage.paths import FileInfo, join, parent, taken_error
from sparsewire.storage.replacement import Replacement, protecting


def check_folder(folder: str, suffix: str, *, overwrite: bool) -> list[FileInfo]:
    """Refuse a folder that cannot take new shards. Returns the earlier ones, to be replaced."""
    with suppress(Denied):
        if (file := stat(folder.rstrip("/") or "/")) and file.size:
            raise AlreadyExists(f"{file.uri} is a file, and shards need a folder. Choose another.")
    folder, earlier = join(folder, ""), []
    for file in visible_files(folder):
        if shards.parse_part(file.uri) and parent(file.uri) == folder:
            earlier.append(file)
        elif file.size and shards.could_mix(file.uri, suffix):
            raise AlreadyExists(
                f"{file.uri} already exists, and would be mixed with the new shards. Only a "
                "folder's own set of shards is ever replaced. Move it, or choose another folder."
            )
    if earlier and not overwrite:
        raise taken_error(f"a set of shards in {folder}, whole or not,")
    return earlier


def part_files(folder: str) -> list[FileInfo]:
    """The shards of every run in a folder."""
    files = scan(join(folder, "part-"), recursive=False)
    return [file for file in files if shards.parse_part(file.uri)]


def replacing_parts(
    folder: str, suffix: str, *, overwrite: bool, kms_key: str | None = None
) -> Replacement:
    """For a folder's new shards, which `shards.part_name` names."""
    earlier, find = check_folder(folder, suffix, overwrite=overwrite), partial(part_files, folder)
    return Replacement(join(folder, ""), earlier, find, kms_key, overwrite=overwrite)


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
