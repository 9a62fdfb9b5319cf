"""The input's files as a record knows them: each one's version, and its partition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from sparsewire.batch.names import folded, listed
from sparsewire.data.lakehouse.listing import Listing
from sparsewire.data.source.partitions import NULL, parse_partition
from sparsewire.errors import UsageError
from sparsewire.jobs.tables.record import Values, normalize_uri


class NewFile(NamedTuple):
    version: str
    partition: Values = ()
    folder: str = ""  # of its parts


def describe_files(
    listing: Listing, wanted: Sequence[str]
) -> tuple[dict[str, str], dict[str, NewFile]]:
    """The types of the partition columns, as the input spells them; and the files with rows."""
    if len(listing.snapshots) > 1 or (
        listing.snapshots and not all(listing.find_snapshot(f.uri) for f in listing.files)
    ):
        raise UsageError(
            f"the input is {listing.snapshots[0].name} and more. Into such an output, score one "
            "table at a time."
        )
    found = {normalize_uri(file.uri): file.etag for file in listing.files if file.size}
    if listing.snapshots:
        types = listing.name_partition_types()
        values = {
            normalize_uri(file.uri): listing.find_partition(file.uri) for file in listing.files
        }
    else:
        values = {uri: parse_partition(uri) for uri in found} if wanted else {}
        # Always text, since month=10 is followed by month=01.
        types = {name: "text" for each in values.values() for name in each}
    spelled = {folded(name): name for name in types}
    names = [name if name in types else spelled.get(folded(name), name) for name in wanted]

    def describe(uri: str) -> NewFile:
        partition = values.get(uri, {})
        for name in names:
            if name not in partition:
                others = f"It has {listed(partition)}." if partition else "It has none."
                if name in types and listing.snapshots:
                    others += " Rewrite the table's older files in its present partitions."
                raise UsageError(
                    f"partition_by names {name!r}, which is not a partition of {uri}. {others} A "
                    f"partition is a folder named {name}=VALUE/, or that of a Delta or "
                    "Iceberg table. To carry any other column to the output, use keep= (--keep)."
                )
        folders = {} if listing.snapshots else _find_folders(uri)
        return NewFile(
            found[uri],
            tuple(partition[name] for name in names),
            "".join(folders.get(name) or _name_folder(name, partition[name]) for name in names),
        )

    files = {uri: describe(uri) for uri in found}
    return {name: types.get(name, "text") for name in names}, files


def _find_folders(uri: str) -> dict[str, str]:
    """Each partition's folder, escaped as the input has it."""
    folders = (f"{name}/" for name in uri.split("/")[:-1])
    return {name: folder for folder in folders for name in parse_partition(folder)}


def _name_folder(name: str, value: str | None) -> str:
    return f"{quote(name, safe='')}={NULL if value is None else quote(value, safe='')}/"
