"""Whether a run carries on the work of a record: with the same model, settings and input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from sparsewire import storage
from sparsewire.batch.names import has_column
from sparsewire.data.lakehouse.listing import Listing
from sparsewire.errors import UsageError
from sparsewire.jobs.tables.record import BACKFILL, Group, Origin, Record, normalize_uri
from sparsewire.storage.paths import common_folder, parent, strip_partitions


def find_origin(
    listing: Listing, path: str, files: Iterable[str], columns: Sequence[str] | None
) -> Origin:
    for snapshot in listing.snapshots:
        root = storage.join(normalize_uri(snapshot.root), "")
        ids = {
            n: i for n, i in snapshot.column_ids.items() if not columns or has_column(n, columns)
        }
        return Origin(root, snapshot.id, snapshot.version, ids)
    paths = [*files, find_folder(path)] if path else [*files]
    return Origin(strip_partitions(common_folder(paths)))


def find_folder(path: str) -> str:
    """The path as a folder, or the folder above its first wildcard."""
    return parent(re.split(r"[*?\[]", storage.join(normalize_uri(storage.as_uri(path)), ""))[0])


def check_same_job(output: str, earlier: Record, now: Record) -> None:
    names = dict.fromkeys([*earlier.settings, *now.settings])
    settings = [
        f"{name} was {earlier.settings.get(name, 'not given')}, and is now "
        f"{now.settings.get(name, 'not given')}"
        for name in names
        if earlier.settings.get(name) != now.settings.get(name)
    ]
    before = earlier.origin.column_ids
    columns = [n for n, found in now.origin.column_ids.items() if before.get(n, found) != found]
    if earlier.model != now.model:
        fault = f"another model (its digest starts with {earlier.model[:12]}, not {now.model[:12]})"
    elif settings:
        fault = f"other settings ({'; '.join(settings)})"
    elif columns and earlier.origin.id == now.origin.id:
        fault = f"an earlier column {columns[0]!r}, which the input has since replaced"
    else:
        return
    raise UsageError(
        f"the answers in {output} were made with {fault}, and are never mixed with others. "
        + BACKFILL
    )


def follow_move(
    earlier: Record, origin: Origin, versions: Mapping[str, str], output: str
) -> list[Group]:
    """The groups under today's paths, if the input has been moved or is mounted elsewhere."""
    old, new = earlier.origin.root, origin.root
    if not (versions and earlier.groups) or (old and (old.startswith(new) or new.startswith(old))):
        return earlier.groups

    def move(uri: str) -> str:
        return new + uri.removeprefix(old) if uri.startswith(old) else uri

    moved = [
        msgspec.structs.replace(
            group,
            files={move(uri): version for uri, version in group.files.items()},
            gone=list(map(move, group.gone)),
        )
        for group in earlier.groups
    ]
    if not any(group.files.items() & versions.items() for group in moved):
        raise UsageError(
            f"{output} holds the answers to another input, {old or 'which was not files'}. Choose "
            f"another output, or name a folder that holds both inputs. A copy of the input "
            f"must keep its files' ETags, or on a disk their times (cp -a). {BACKFILL}"
        )
    return moved
