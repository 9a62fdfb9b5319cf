"""Tables with a log, whose folders also hold the files of earlier versions and of failed writes.

A plain Delta Lake table is read as its log has it. Any other is refused.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from sparsewire.errors import DataError, Denied
from sparsewire.storage.files import read_bytes, scan
from sparsewire.storage.paths import FileInfo, basename, is_remote, parent

# Below a table's folder: where its log is, and the name of a file that proves it.
_LOGS = {
    "Delta Lake": ("_delta_log/", r"\d{20}\..*"),
    "Hudi": (".hoodie/", r"hoodie\.properties"),
    "Iceberg": ("metadata/", r".*\.metadata\.json(\.gz)?"),
}
_IN_LOG = re.compile("(.*?/)(?:" + "|".join(re.escape(log) for log, _ in _LOGS.values()) + ")")
_BELOW_TABLE = re.compile(r"(?:(?<=/)|^)(?:data/)?(?:[^/=]+=[^/]*/)*\Z")
_DATA_SUFFIXES = (".parquet", ".orc", ".avro")


def follow_logs(
    files: list[FileInfo], folder: str, listed: Sequence[FileInfo], *, whole: bool = True
) -> list[FileInfo]:
    """Of the files found in a folder, or in part of it, those that are current by any log.

    In a store, `listed` has the hidden ones too.
    """
    folders = {parent(file.uri) for file in files if file.uri.endswith(_DATA_SUFFIXES)}
    if not folders:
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
        for kind, (place, proof) in _LOGS.items():
            log = []
            with suppress(Denied):  # a policy may cover only the folder that was named
                log = scan(root + place, recursive=False)
            if not any(re.fullmatch(proof, basename(file.uri)) for file in log):
                continue
            if kind != "Delta Lake":
                raise _refusal(kind, root, f"its log, {root}{place}, is not one that we read")
            live = _replay_delta(root, log)
            files = [file for file in files if file.uri in live or not file.uri.startswith(root)]
            missing = {uri for uri in live if uri.startswith(folder)} - {f.uri for f in files}
            if whole and missing:
                raise _refusal(kind, root, f"{min(missing)}, which its log names, is missing")
            if not files:
                raise DataError(f"this table of {kind} has no current files here.", folder or ".")
    return files


def find_log(root: str) -> str | None:
    """The kind of table that this folder is, if it has a log."""
    for kind, (place, proof) in _LOGS.items():
        with suppress(Denied):
            log = scan(root + place, recursive=False)
            if any(re.fullmatch(proof, basename(file.uri)) for file in log):
                return kind
    return None


def _refusal(kind: str, root: str, why: str) -> DataError:
    return DataError(
        f"this is a table of {kind}, and {why}. Its files may hold rows that were deleted or "
        "replaced. Export the table to plain Parquet, or name its current files one by one.",
        root or ".",
    )


def _replay_delta(root: str, log: Sequence[FileInfo]) -> set[str]:
    """The files of the latest version. See "Action Reconciliation" in Delta's PROTOCOL.md."""
    commits = [file for file in log if re.fullmatch(r"\d{20}\.json", basename(file.uri))]
    latest = max(int(name[:20]) for file in log if (name := basename(file.uri))[:20].isdecimal())
    if len(commits) != latest + 1:
        raise _refusal("Delta Lake", root, "part of its history is only in a checkpoint")
    live: set[str] = set()
    for commit in commits:
        try:
            actions = [json.loads(line) for line in read_bytes(commit).splitlines() if line.strip()]
            for action in actions:
                if feature := _find_unread_feature(action):
                    raise _refusal("Delta Lake", root, f"it uses {feature}")
            live -= {unquote(each["remove"]["path"]) for each in actions if "remove" in each}
            live |= {unquote(each["add"]["path"]) for each in actions if "add" in each}
        except DataError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            raise _refusal("Delta Lake", root, f"{commit.uri} is damaged") from None
    return {root + path for path in live}


def _find_unread_feature(action: dict[str, Any]) -> str | None:
    """What keeps the table's rows from being simply those of its files."""
    added, features = action.get("add", {}), action.get("protocol", {}).get("readerFeatures")
    settings = action.get("metaData", {}).get("configuration")
    if added.get("deletionVector"):
        return "deletion vectors"
    if re.match(r"/|[a-z0-9]+:/", str(added.get("path", ""))):
        return "files outside its folder"
    if added.get("partitionValues") and "=" not in str(added["path"]):
        return "partitions that are not in its paths"
    if settings and settings.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    harmless = ("deletionVectors", "columnMapping", "timestampNtz", "vacuumProtocolCheck")
    others = [name for name in features or () if name not in harmless]
    return f"the feature {others[0]}" if others else None
