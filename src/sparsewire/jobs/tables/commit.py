"""The commit stage for a table with a record: all of a job's increment is added, or none of it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from sparsewire import storage
from sparsewire.common.documents import dump_json
from sparsewire.errors import JobError, StorageError
from sparsewire.jobs.summary import check_errors
from sparsewire.jobs.tables.columns import choose_columns, spell_partition
from sparsewire.jobs.tables.files import NewFile
from sparsewire.jobs.tables.groups import match_parts
from sparsewire.jobs.tables.increment import Increment, load_increment
from sparsewire.jobs.tables.opening import open_table
from sparsewire.jobs.tables.parts import PartWriter, Piece
from sparsewire.jobs.tables.record import (
    Group,
    Record,
    normalize_uri,
    remove_dead_runs,
    save_record,
)
from sparsewire.jobs.tables.repeats import describe_row, refuse_repeats
from sparsewire.jobs.tables.target import Change, Part, Raced, Target, name_part
from sparsewire.jobs.verify import Finished
from sparsewire.results.writers import LAKEHOUSES, PART_SUFFIXES

logger = logging.getLogger(__name__)

ATTEMPTS = 8  # another writer, such as the table's optimizer, may get ahead of a commit


def commit_table(finished: Finished, output: str, exact_text: bool | None) -> None:
    """Any process may call it, and again after a kill: the record names the runs that it holds."""
    manifest, kms_key = finished.manifest, finished.manifest.tasks.kms_key
    increment = load_increment(manifest.folder, run := manifest.plan.run)
    drafted: Change | None = None
    failure: Exception | None = None
    for _ in range(ATTEMPTS):
        target, latest = open_table(output, increment.format, kms_key, increment.overwrite)
        if run in latest.runs or (groups := _find_kept(increment, target, latest, output)) is None:
            break
        if failure:
            raise failure
        if groups == latest.groups and not (len(manifest.tasks) or increment.removed):
            return _tidy(target, latest)
        check_errors(manifest, output)
        try:
            drafted = drafted or _write_parts(finished, increment, target, output, exact_text)
            unsettled = [path for path in latest.replaced if path in target.parts]
            record = msgspec.structs.replace(
                drafted.record,
                groups=[*groups, *drafted.record.groups],
                replaced=[] if increment.format in LAKEHOUSES else [*increment.removed, *unsettled],
            )
            save_record(target.root, record, kms_key)
            target.commit(replace(drafted, record=record))
        except Raced:
            continue
        except storage.NotFound as error:  # the winner of a race removes the loser's drafts
            failure = error
            continue
        return _tidy(target, record)
    _tidy(target, latest)
    if run in latest.runs:
        return None
    if drafted and target.latest != increment.base:  # so these can never be committed
        with suppress(StorageError):
            storage.remove_many(target.find_place(path, drafted.record) for path in drafted.added)
    if not _holds_same(increment, latest):
        raise JobError(
            f"{output} was changed by another run or writer while job {manifest.name} ran, so its "
            "answers were not added. Nothing is lost or doubled. Run it again."
        )
    return logger.info("Another run has added the same answers to %s meanwhile.", output)


def _tidy(target: Target, latest: Record) -> None:
    target.settle()
    remove_dead_runs(target.root, latest)


def _find_kept(
    increment: Increment, target: Target, latest: Record, output: str
) -> list[Group] | None:
    """The groups that stay, as the table has them now. None if the increment no longer applies."""
    parts, removed = target.select_current(latest), set(increment.removed)
    if target.latest != increment.base or not removed <= parts.keys():
        return None
    planned = increment.record.groups
    groups = match_parts(planned, {p: parts[p] for p in parts.keys() - removed}, output)
    return groups if sum(g.stale for g in groups) == sum(g.stale for g in planned) else None


def _holds_same(increment: Increment, latest: Record) -> bool:
    """Whether a rival's record says just what this job's would."""

    def list_files(groups: Sequence[Group]) -> dict[str, str]:
        return {uri: version for group in groups for uri, version in group.files.items()}

    ours, new = increment.record, {uri: file.version for uri, file in increment.files.items()}
    same_job = (ours.model, ours.settings) == (latest.model, latest.settings)
    same_files = list_files(ours.groups) | new == list_files(latest.groups)
    return same_job and same_files and bool(ours.origin.root) and latest.name != increment.base


def _write_parts(
    finished: Finished, increment: Increment, target: Target, output: str, exact_text: bool | None
) -> Change:
    """Put the parts where they wait. The change's record has only the new groups."""
    tasks, record = finished.manifest.tasks, increment.record
    writer = PartWriter(finished, exact_text)
    columns = choose_columns(increment, target, writer, output)
    files = increment.files or ({"": NewFile("")} if len(tasks) else {})  # "" for data in memory
    uris = [normalize_uri(file.uri) for file in tasks.files] or [""]
    suffix, paths = PART_SUFFIXES[increment.format], dict[Piece, str]()
    for number, piece in enumerate(writer.pieces):
        uri = uris[piece.file]
        name = name_part(uri.removeprefix(record.origin.root), record.runs[-1], number, suffix)
        paths[piece] = target.data_folder + files[uri].folder + name
    names = list(increment.partition_types)
    partitions = {
        values: spell_partition(dict(zip(names, values, strict=True)), columns.table, output)
        for values in {file.partition for file in files.values()}
    }
    spelled = {piece: partitions[files[uris[piece.file]].partition] for piece in paths}
    refuse_repeats(record.groups, writer, {p: (*spelled[p].values(),) for p in paths}, output)
    has_ids = increment.files and "id_column" in record.settings
    first_rows = writer.map_first_tables(describe_row) if has_ids else {}
    places = {piece: target.find_place(path, record) for piece, path in paths.items()}
    sizes = writer.write(places, columns.cast)
    pieces: dict[str, list[Piece]] = {uri: [] for uri in files}
    for piece in paths:
        pieces[uris[piece.file]].append(piece)
    groups = [
        Group(
            {uri: file.version},
            [paths[piece] for piece in pieces[uri]],
            sum(piece.rows for piece in pieces[uri]),
            tuple(partitions[file.partition].values()),
            first_rows=first_rows.get(pieces[uri][0], {}) if pieces[uri] else {},
        )
        for uri, file in files.items()
    ]
    return Change(
        record=msgspec.structs.replace(record, groups=groups, schema=columns.recorded),
        added={
            path: Part(piece.rows, spelled[piece], sizes[piece]) for piece, path in paths.items()
        },
        removed=increment.removed,
        schema=columns.table,
        partition_by=names,
        provenance=dump_json({"job": finished.manifest.name, **(tasks.provenance or {})}).decode(),
    )
