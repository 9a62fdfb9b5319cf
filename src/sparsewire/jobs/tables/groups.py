"""Following the groups of a record through what has happened to the output and to the input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from sparsewire import storage
from sparsewire.data.lakehouse.listing import name_version
from sparsewire.data.lakehouse.snapshot import Snapshot, TableFile
from sparsewire.errors import UsageError
from sparsewire.jobs.tables.record import BACKFILL, Group, Values, normalize_uri
from sparsewire.jobs.tables.target import Part, is_part

Version = tuple[str, str]  # a file's URI, and its version

USE_MIRROR = (
    'With incremental="mirror" (--incremental mirror), changed rows are scored again, and the '
    "output holds only the rows that the input has."
)


def join_groups(groups: Sequence[Group]) -> Group:
    return Group(
        {uri: version for group in groups for uri, version in group.files.items()},
        [path for group in groups for path in group.parts],
        sum(group.rows for group in groups),
        groups[0].partition,
        [uri for group in groups for uri in group.gone],
        any(group.stale for group in groups),
        {name: kept for group in groups for name, kept in group.first_rows.items()},
    )


def match_parts(groups: Iterable[Group], parts: Mapping[str, Part], output: str) -> list[Group]:
    """The groups with the parts that the output has now.

    One that has lost a part is stale. But if its partition has files of another writer's, with just
    as many rows as were lost, then the output was compacted and those files are its parts.
    """
    matched, known = [], set()
    broken: dict[Values, list[Group]] = defaultdict(list)
    for group in groups:
        known.update(group.parts)
        present = [path for path in group.parts if path in parts]
        if present == group.parts:
            matched.append(group)
        else:
            broken[group.partition].append(replace(group, parts=present))
    others: dict[Values, list[str]] = defaultdict(list)
    for path in sorted(parts.keys() - known):
        others[tuple((parts[path].partition or {}).values())].append(path)
    for partition, paths in others.items():
        joined = join_groups(broken.pop(partition, [Group({}, [], 0)]))
        joined = replace(joined, parts=[*joined.parts, *paths])
        counts = [parts[path].rows for path in joined.parts]
        # A part of ours that the record lacks is from an earlier version, which was restored.
        if None in counts or sum(filter(None, counts)) != joined.rows or any(map(is_part, paths)):
            raise storage.AlreadyExists(
                f"{output} has been changed by something else: its record of what was scored does "
                f"not account for {paths[0]}. {BACKFILL}"
            )
        matched.append(joined)
    for group in (group for lost in broken.values() for group in lost):
        rows = sum(parts[path].rows or 0 for path in group.parts)
        matched.append(replace(group, rows=rows, stale=True))
    return matched


def follow_commits(
    groups: Iterable[Group], snapshot: Snapshot, since: int, *, appending: bool
) -> tuple[list[Group], set[str]]:
    """The groups under the names that compactions have given their files; and the deleted files."""
    groups = list(groups)
    owners = {file: at for at, group in enumerate(groups) for file in group.files.items()}
    numbered, deleted = dict(enumerate(groups)), set()
    for removed, added, is_compaction in _list_rewrites(snapshot, since, everything=appending):
        touched = sorted({owners[file] for file in removed if file in owners})
        if not (touched and added):
            deleted |= {uri for uri, _ in removed}
        elif not is_compaction:
            raise UsageError(
                f"rows of {snapshot.name} that are already scored have been updated, deleted or "
                f'overwritten, and incremental="append" only adds. {USE_MIRROR}'
            )
        else:
            joined = join_groups([numbered.pop(at) for at in touched])
            files = dict((joined.files.items() - removed) | added)
            stale = joined.stale or not owners.keys() >= removed  # it has unscored rows too
            numbered[touched[0]] = replace(joined, files=dict(sorted(files.items())), stale=stale)
            owners |= dict.fromkeys(files.items(), touched[0])
            for file in removed:
                owners.pop(file, None)
    return list(numbered.values()), deleted


def _list_rewrites(
    snapshot: Snapshot, since: int, *, everything: bool
) -> Iterator[tuple[set[Version], set[Version], bool]]:
    """What each commit removed and added. A compaction is taken one partition at a time."""
    list_files = lru_cache(1)(snapshot.list_files)  # a commit often starts where the last ended
    for commit in snapshot.list_commits(since):
        if not (everything or commit.is_compaction):
            continue
        before, after = list_files(commit.before), list_files(commit.after)
        if before is None or after is None:
            continue
        removed, added = _subtract(before, after), _subtract(after, before)
        if commit.is_compaction and removed.keys() == added.keys():
            yield from ((removed[key], added[key], True) for key in removed)
        else:
            yield set().union(*removed.values()), set().union(*added.values()), commit.is_compaction


def _subtract(
    files: Mapping[str, TableFile], others: Mapping[str, TableFile]
) -> dict[object, set[Version]]:
    """The files that are not among the others, by partition."""
    found: dict[object, set[Version]] = defaultdict(set)
    for uri, file in files.items():
        if uri not in others or others[uri].deletes != file.deletes:
            found[tuple(file.partition.items())].add((normalize_uri(uri), name_version(file)))
    return found


def keep_mirrored(groups: Iterable[Group], listed: Mapping[str, str]) -> list[Group]:
    """Those that answer files of the input as it is now."""
    return [
        replace(group, gone=[])
        for group in groups
        if not group.stale and group.files.items() <= listed.items()
    ]


def keep_appended(
    groups: Iterable[Group], listed: Mapping[str, str], present: Collection[str]
) -> list[Group]:
    """All, but for stale ones that can be scored again. `present` may be more than is listed."""
    kept = []
    for group in groups:
        here = [uri for uri in group.files if uri in listed]
        for uri in here:
            if listed[uri] != group.files[uri]:
                raise UsageError(
                    f'{uri} has changed since it was scored, and incremental="append" only adds. '
                    "Give new rows a new file. To go on, remove this file from the input, or its "
                    f"answers from the output. {USE_MIRROR}"
                )
        if group.stale and here and len(here) < len(group.files):
            raise UsageError(
                f"{here[0]} must be scored again, but its answers are stored with those of files "
                f"that are no longer in the input, and cannot be told from them. Copy the old "
                f"answers elsewhere if you need them. {BACKFILL} With partition_by, answers are "
                "stored apart."
            )
        if not (group.stale and here) and (here or group.parts):
            kept.append(replace(group, gone=[uri for uri in group.files if uri not in present]))
    return kept
