"""Tables with a log, whose folders also hold the files of earlier versions and of failed writes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from sparsewire.errors import DataError, Denied
from sparsewire.storage.files import scan
from sparsewire.storage.paths import FileInfo, basename, is_hidden, is_remote, natural_key, parent

DELTA = "Delta Lake"
OWN_LOG = "_sparsewire/"  # has the record of which files a table answers

# Gives the current files of the Delta table in a folder.
ReadLog = Callable[[str], list[FileInfo]]

# Below a table's folder: where its log is, and the name of a file that proves it.
_LOGS = {
    DELTA: ("_delta_log/", r"\d{20}\..*"),
    "Hudi": (".hoodie/", r"hoodie\.properties"),
    "Iceberg": ("metadata/", r".*\.metadata\.json(\.gz)?"),
}
_WAYS_OUT = {"Iceberg": "Only its catalog knows which. Give it as iceberg://CATALOG/database.table"}
_IN_LOG = re.compile("(.*?/)(?:" + "|".join(re.escape(log) for log, _ in _LOGS.values()) + ")")
_BELOW_TABLE = re.compile(r"(?:(?<=/)|^)(?:data/)?(?:[^/=]+=[^/]*/)*\Z")
_DATA_SUFFIXES = (".parquet", ".orc", ".avro")


def follow_logs(
    files: list[FileInfo],
    folder: str,
    listed: Sequence[FileInfo],
    is_wanted: Callable[[str], bool] | None,
    read_log: ReadLog | None,
) -> list[FileInfo]:
    """The files that were found in a folder, with a table's current files in place of all of its.

    `is_wanted` is for a glob. In a store, `listed` has the hidden files too.
    """
    folders = {parent(file.uri) for file in files if file.uri.endswith(_DATA_SUFFIXES)}
    if files and not folders:
        return files
    roots = {folder, _BELOW_TABLE.sub("", folder, count=1)}
    if is_remote(folder):  # each look costs a request, and the listing tells where to look
        roots |= {match[1] for file in listed if (match := _IN_LOG.match(file.uri))}
    else:
        roots |= {
            each[: slash.end()]
            for each in folders
            for slash in re.finditer("/", each)
            if slash.end() > len(folder)
        }
    for root in sorted(roots):
        is_skipped = is_wanted is None and any(map(is_hidden, root[len(folder) :].split("/")))
        if is_skipped or (kind := find_log(root)) is None:
            continue
        if kind != DELTA or read_log is None:
            way_out = _WAYS_OUT.get(kind, "Export the table to plain Parquet")
            raise DataError(
                f"this is a table of {kind}, so some of its files may hold rows that were deleted "
                f"or replaced. {way_out}, or name its current files one by one.",
                root or ".",
            )
        # A whole table may have files outside its folder.
        current = [f for f in read_log(root) if root.startswith(folder) or f.uri.startswith(folder)]
        files = [file for file in files if not file.uri.startswith(root)]
        files += [file for file in current if is_wanted is None or is_wanted(file.uri)]
        if not files:
            raise DataError(f"this table of {kind} has no current files here.", folder or ".")
        files.sort(key=lambda file: natural_key(file.uri))
    return files


def has_record(folder: str) -> bool:
    """Whether it is a folder of parts that runs have committed to."""
    with suppress(Denied):  # a policy may allow no listing
        return bool(scan(f"{folder}{OWN_LOG}commit-", recursive=False))
    return False


def find_log(root: str) -> str | None:
    """The kind of table that this folder is, if it has a log."""
    for kind, (place, proof) in _LOGS.items():
        with suppress(Denied):  # a policy may cover only the folder that was named
            log = scan(root + place, recursive=False)
            if any(re.fullmatch(proof, basename(file.uri)) for file in log):
                return kind
    return None
