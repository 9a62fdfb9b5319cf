"""The increment stage: which of the input's files a table lacks, and which answers it must lose."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from sparsewire import storage
from sparsewire.batch.names import listed
from sparsewire.common.documents import dump_json, dump_stored, read_stored
from sparsewire.common.wording import format_count
from sparsewire.data.lakehouse.listing import NO_ROWS, Listing, name_version
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.tables.files import NewFile, describe_files
from sparsewire.jobs.tables.groups import (
    USE_MIRROR,
    follow_commits,
    keep_appended,
    keep_mirrored,
    match_parts,
)
from sparsewire.jobs.tables.opening import open_table
from sparsewire.jobs.tables.origin import check_same_job, find_folder, find_origin, follow_move
from sparsewire.jobs.tables.record import BACKFILL, Group, Origin, Record, normalize_uri
from sparsewire.results.predictions import ERROR, ID, LABEL, REASONS, SCORE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableOutput:
    """The arguments of `transform` that describe a table with a record."""

    uri: str
    format: str
    incremental: str | None
    partition_by: tuple[str, ...]


class Increment(msgspec.Struct, frozen=True, kw_only=True):
    """What a job is to commit. It is stored in the job's folder.

    Attributes
    ----------
    base : the record that it builds on. If the table has moved on from that, it cannot commit.
    record : the next one, but for the groups of the new files.
    files : those to score, by URI.
    removed : the parts that go.
    partition_types : Arrow's alias for each column that the output is partitioned by.
    """

    format: str
    base: str | None
    record: Record
    files: dict[str, NewFile]
    removed: list[str]
    partition_types: dict[str, str]
    overwrite: bool

    def digest(self) -> str:
        """The same for a second submission of the same work."""
        return hashlib.sha256(dump_json([self.base, self.files, self.removed])).hexdigest()


def save_increment(increment: Increment, folder: str, kms_key: str | None) -> None:
    uri = storage.join(folder, f"increment-{increment.record.runs[-1]}.json")
    storage.write_bytes(uri, dump_stored(increment, 1), overwrite=True, kms_key=kms_key)


def load_increment(folder: str, run: str) -> Increment:
    uri = storage.join(folder, f"increment-{run}.json")
    remedy = "Submit the job under a new name."
    return read_stored(storage.read_bytes(uri), {1: Increment}, uri, remedy, error=JobError)


def plan_increment(
    asked: TableOutput,
    listing: Listing,
    path: str,
    provenance: Mapping[str, Any],
    *,
    columns: Sequence[str] | None,
    run: str,
    earlier_run: str | None,
    overwrite: bool,
    kms_key: str | None,
) -> Increment | None:
    """It writes nothing. `path` is the input as it was given, if it was one path.

    `columns` are those that the job reads, if they are known by name. Returns None if the job is
    not incremental, and its `earlier_run` has committed.
    """
    target, earlier = open_table(asked.uri, asked.format, kms_key, overwrite)
    if earlier_run in earlier.runs and not asked.incremental:
        return None
    parts = target.select_current(earlier)
    types, files = describe_files(listing, asked.partition_by)
    can_partition = asked.format == "iceberg" and (overwrite or not parts)
    partitioned = None if can_partition and not target.partition_by else target.partition_by
    _check_place(asked, target.root, partitioned, list(types), files)
    origin = find_origin(listing, path, files, columns)
    if listing.emptied:  # a folder that has had files may be without any, but no other
        if overwrite or not earlier.origin.root.startswith(find_folder(path)):
            raise listing.emptied
        origin = earlier.origin
    if earlier.runs and not overwrite:  # the output has its columns already
        files = {uri: file for uri, file in files.items() if storage.basename(uri) != NO_ROWS}
    record = Record(
        [*earlier.runs, run], provenance["model"]["digest"], provenance["settings"], origin
    )
    versions = {uri: file.version for uri, file in files.items()}
    groups: list[Group] = []
    if parts and not overwrite and not (asked.incremental and earlier.runs):
        how = "does not say which files they answer" if asked.incremental else "is not empty"
        more = "" if asked.incremental else " To add to it, give incremental= (--incremental)."
        raise storage.AlreadyExists(f"{asked.uri} holds rows, and {how}.{more} {BACKFILL}")
    if asked.incremental and earlier.runs and not overwrite:
        check_same_job(asked.uri, earlier, record)
        groups = match_parts(follow_move(earlier, origin, versions, asked.uri), parts, asked.uri)
        groups = _keep_groups(asked, groups, earlier.origin, listing, path, files)
        record = msgspec.structs.replace(record, groups=groups, schema=earlier.schema)
    scored = {uri for group in groups for uri in group.files}
    kept_parts = {path for group in groups for path in group.parts}
    increment = Increment(
        format=asked.format,
        base=target.latest,
        record=record,
        files={uri: file for uri, file in files.items() if uri not in scored},
        removed=[path for path in parts if path not in kept_parts],
        partition_types=types,
        overwrite=overwrite,
    )
    if asked.incremental:
        _announce(increment, len(files))
    return increment


def _announce(increment: Increment, total: int) -> None:
    new, removed = len(increment.files), len(increment.removed)
    dropping = f" {format_count(removed, 'part')} of the output will be removed." * bool(removed)
    if new:
        logger.info("%s of %s to score.%s", f"{new:,}", format_count(total, "file"), dropping)
    else:
        logger.info("Nothing is new, so nothing is launched.%s", dropping)


def _check_place(
    asked: TableOutput,
    root: str,
    partitioned: Sequence[str] | None,
    names: list[str],
    files: Iterable[str],
) -> None:
    inside = storage.join(normalize_uri(root), "")
    if any(uri.startswith(inside) for uri in files):
        raise UsageError(f"{asked.uri} holds the input, which is never replaced. Write elsewhere.")
    if taken := [name for name in names if name.lower() in (ID, LABEL, SCORE, REASONS, ERROR)]:
        raise UsageError(
            f"the answers have a column {taken[0]!r} of their own, so it cannot be a partition too."
        )
    if partitioned is not None and list(partitioned) != names:
        raise UsageError(
            f"{asked.uri} is partitioned by {listed(partitioned) or 'nothing'}, and partition_by "
            f"names {listed(names) or 'nothing'}. Give the same columns, or write to a new table."
        )


def _keep_groups(
    asked: TableOutput,
    groups: list[Group],
    before: Origin,
    listing: Listing,
    path: str,
    files: Mapping[str, NewFile],
) -> list[Group]:
    appending = asked.incremental == "append"
    listed = present = {uri: file.version for uri, file in files.items()}
    deleted: set[str] = set()
    for snapshot in listing.snapshots:
        present = {normalize_uri(uri): name_version(file) for uri, file in snapshot.files.items()}
        if before.id == snapshot.id and before.version is not None and _find_lost(groups, present):
            groups, deleted = follow_commits(groups, snapshot, before.version, appending=appending)
    if not appending:
        if any(
            group.gone and group.parts and not group.files.items() <= listed.items()
            for group in groups
        ):
            raise UsageError(
                f'{asked.uri} keeps the answers of files that have gone, and incremental="mirror" '
                f'would drop them. Go on with "append". {BACKFILL}'
            )
        folder = find_folder(path) if path else ""
        outside = (uri for group in groups for uri in group.files.keys() - listed.keys())
        for uri in islice((uri for uri in outside if not uri.startswith(folder)), 1):
            if uri in present or (not listing.snapshots and storage.stat(uri)):
                raise UsageError(
                    f'{uri} still exists, but is not in {path}, so incremental="mirror" would drop '
                    f'its answers. Name the whole input, or use "append". {BACKFILL}'
                )
        return keep_mirrored(groups, listed)
    kept = keep_appended(groups, listed, present)
    scored = {uri for group in kept for uri in group.files}
    may_have_moved = listing.snapshots and not scored.issuperset(files)
    for uri, group in _find_lost(groups, present).items() if may_have_moved else ():
        if uri not in deleted and group.parts:
            raise UsageError(
                f"{uri} has left the table, whose history does not tell whether its rows were "
                "deleted or moved to a new file. So they might be scored twice. Keep its history "
                f"for longer than the time between two runs. To go on, delete that file's answers "
                f"from {asked.uri}. {USE_MIRROR}"
            )
    return kept


def _find_lost(groups: Iterable[Group], present: Mapping[str, str]) -> dict[str, Group]:
    """The files that have left a table, or changed, since the last commit."""
    return {
        uri: group
        for group in groups
        for uri in group.files.keys() - set(group.gone)
        if present.get(uri) != group.files[uri]
    }
