"""From what a user names (a file, folder, glob or shard spec) to the files that hold the rows."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError, Denied, MissingShard, NotFound, StorageError, UsageError
from sparsewire.storage import shards
from sparsewire.storage.files import REQUESTS_AT_ONCE, read_bytes, scan, stat
from sparsewire.storage.folders import choose_data_files, pass_over
from sparsewire.storage.paths import (
    Archived,
    FileInfo,
    Uri,
    as_uri,
    basename,
    is_hidden,
    is_remote,
    join,
    natural_key,
    parent,
    split_bucket,
    strip_partitions,
)
from sparsewire.storage.table_logs import ReadLog, follow_logs

_WILDCARD = re.compile(r"[*?\[]")
_SPARK_LOG = "_spark_metadata/"


def list_inputs(
    uris: Uri | Iterable[Uri], read_log: ReadLog | None = None, *, archived: bool = False
) -> list[FileInfo]:
    """The data files that one or more paths name, in row order. Partial shard sets are refused.

    Files of no bytes are left out, unless there are no others. Without `read_log` a Delta table is
    refused, and without `archived` so is a file in Glacier.
    """
    single = isinstance(uris, str | bytes | os.PathLike) or not isinstance(uris, Iterable)
    paths = [as_uri(uri) for uri in ([uris] if single else uris)]  # type: ignore[arg-type,union-attr]
    if not paths:
        raise UsageError("the list of inputs is empty. Name at least one file.")
    files = [file for path in paths for file in _expand(path, read_log)]
    # A shell expands `folder/*` before we see it.
    named = [file for file in set(files) if shards.parse_part(file.uri)] if paths[1:] else []
    if named[1:]:
        shards.check_parts(named, _list_siblings(named))
    files = files if archived else require_restored(files)
    return [file for file in files if file.size] or files


def require_restored(files: list[FileInfo]) -> list[FileInfo]:
    uris = [file.uri for file in files if isinstance(file, Archived) and file.size]
    for file in map_ahead(stat, uris, REQUESTS_AT_ONCE) if uris else ():
        if isinstance(file, Archived):
            raise StorageError(
                f"{file.uri} is archived in S3 Glacier, so it cannot be read. Restore it with "
                "`aws s3api restore-object` and wait for that, or name only the other files."
            )
    return [FileInfo(*file) for file in files] if uris else files


def visible_files(folder: str) -> list[FileInfo]:
    """The files in a folder and below, without those under a name that starts with . or _."""
    return scan(join(folder, ""), recursive=True, hidden=False)


def _expand(uri: str, read_log: ReadLog | None) -> list[FileInfo]:
    file, failure = None, None
    try:
        file = stat(uri)
    except Denied as error:  # S3's answer for a prefix, if the policy covers only what is below it
        failure = error
    if file is not None and file.size:
        return [file]
    folder = join(uri, "")
    listed = scan(folder, recursive=True, hidden=is_remote(uri))  # a store lists them anyway
    found = [f for f in listed if _matches(f.uri.removeprefix(folder).split("/"), ())]
    if listed or os.path.isdir(uri):  # a table without rows has only its log
        found = follow_logs(_keep_committed(found, folder, listed), folder, listed, None, read_log)
    if found := choose_data_files(found):
        shards.check_parts(found, found)
        found = _keep_shard_sets(found)
        _refuse_hidden_data(found, listed, folder, ["**"])
        shards.check_counted(found, found)
        return found
    if file is not None:
        return [file]
    if spec := shards.parse_spec(uri):
        return _expand_spec(spec)
    if _WILDCARD.search(uri):
        return _expand_glob(uri, read_log)
    if os.path.isdir(uri):
        raise NotFound(f"{uri} holds no data files. (Names that start with . or _ do not count.)")
    raise failure or NotFound(f"{uri} does not exist, or holds no data files. Check the path.")


def _refuse_hidden_data(
    found: Sequence[FileInfo], listed: Sequence[FileInfo], folder: str, pattern: Sequence[str]
) -> None:
    """Spark skips `_other.csv` beside `north.csv`, and a shell does not. So neither is assumed."""
    kinds = {(parent(file.uri), os.path.splitext(file.uri)[1]) for file in found}
    if not is_remote(folder):  # a store has listed them already
        places = sorted({place for place, suffix in kinds if suffix})
        listed = [file for place in places for file in scan(f"{place}_", recursive=False)]
    chosen = set(found)
    for file in listed:
        place, name, suffix = parent(file.uri), basename(file.uri), os.path.splitext(file.uri)[1]
        if not (name.startswith("_") and suffix and file.size) or name.startswith("_sparsewire"):
            continue
        above = place[len(folder) :].split("/")[:-1]
        named = _matches([*above, name.lstrip("_")], pattern) and (
            len(pattern) <= len(above) or fnmatchcase(name, pattern[-1])
        )
        if named and (place, suffix) in kinds and file not in chosen:
            raise DataError(
                "its name starts with _, which marks a file without rows, but it ends like the "
                "data beside it. To read it, rename it. To leave it out, give the input as "
                f"'{place}[!_]*'.",
                file.uri,
            )


def _keep_committed(
    files: list[FileInfo], folder: str, listed: Sequence[FileInfo], *, whole: bool = True
) -> list[FileInfo]:
    """Where Spark streams into a folder, only the files that its log names are committed."""
    roots = {strip_partitions(parent(file.uri)) for file in files}
    if is_remote(folder):  # each look costs a request, and the listing tells where to look
        seen = {file.uri.partition(_SPARK_LOG)[0] for file in listed if _SPARK_LOG in file.uri}
        # A log above the folder, or beside what a glob matches, is not in the listing.
        unseen = len(folder) + (not whole)
        roots = {root for root in roots if root in seen or len(root) < unseen}
    for root in sorted(roots):
        log = []
        with suppress(Denied):  # a policy may cover only the folder that was named
            log = scan(root + _SPARK_LOG, recursive=False)
        if log:
            names = _read_spark_log(log)
            files = [f for f in files if basename(f.uri) in names or not f.uri.startswith(root)]
            if not files:
                raise DataError("Spark streams into this folder, and has committed nothing.", root)
    return files


def _read_spark_log(log: Sequence[FileInfo]) -> set[str]:
    """The files' names. The paths are absolute, and the folder may have been moved since."""
    batches = [file for file in log if re.fullmatch(r"\d+(\.compact)?", basename(file.uri))]
    # A compact file has all that the batches before it had.
    first = max((at for at, file in enumerate(batches) if file.uri.endswith("compact")), default=0)
    names = set()
    for batch in batches[first:]:
        try:
            version, *lines = read_bytes(batch).splitlines()
            if version != b"v1":
                raise ValueError(version)
            names |= {unquote(basename(json.loads(line)["path"])) for line in lines}
        except (ValueError, TypeError, KeyError):
            raise DataError(
                "this log of a Spark stream cannot be read, so its folder may hold uncommitted "
                "rows. Name the files one by one.",
                batch.uri,
            ) from None
    return names


def _keep_shard_sets(files: list[FileInfo]) -> list[FileInfo]:
    """A folder of our shards is that set, and nothing else that has been put there."""
    suffixes = {parent(f.uri): part.suffix for f in files if (part := shards.parse_part(f.uri))}
    passed = []
    for file in files:
        folders = (file.uri[: slash.end()] for slash in re.finditer("/", file.uri))
        folder = next((folder for folder in folders if folder in suffixes), None)
        if folder is None or (folder == parent(file.uri) and shards.parse_part(file.uri)):
            continue
        if file.size and shards.could_mix(file.uri, suffixes[folder]):
            raise DataError(
                f"it holds a set of shards and also {file.uri}, which is not one of them. "
                f"Move that file away, or say which you mean: {folder}part-* or {folder}*",
                folder,
            )
        passed.append(file)
    return pass_over(files, passed, "not in the folder's set of shards")


def _expand_spec(spec: shards.Spec) -> list[FileInfo]:
    present = {file.uri: file for file in scan(f"{spec.base}-", recursive=False)}
    uris = spec.uris()
    missing = [uri for uri in uris if uri not in present]
    if missing == uris:
        raise NotFound(f"{spec} does not exist: there is no {uris[0]}. Check the name and count.")
    if missing:
        raise MissingShard(
            f"{missing[0]} is missing ({len(missing):,} of {spec.shards:,} shards in all). "
            "Copy or write the set again.",
            str(spec),
        )
    return [present[uri] for uri in uris]


def _expand_glob(pattern: str, read_log: ReadLog | None) -> list[FileInfo]:
    if not is_remote(pattern):
        pattern = re.sub("//+", "/", pattern)
    fixed = _WILDCARD.split(pattern, maxsplit=1)[0]
    start = len(parent(fixed))
    wanted = [name for name in pattern[start:].split("/") if name]
    if not is_remote(pattern):
        candidates = _glob_local(pattern)
    elif "/" in fixed[5:]:
        candidates = scan(fixed, recursive=True)
    else:
        raise UsageError(f"a bucket's name cannot hold a wildcard: {split_bucket(pattern)[0]}")

    def is_wanted(uri: str) -> bool:
        return uri.startswith(pattern[:start]) and _matches(uri[start:].split("/"), wanted)

    if not (found := [file for file in candidates if is_wanted(file.uri)]):
        raise NotFound(f"no data file matches {pattern}. Check the pattern.")
    found = _keep_committed(found, pattern[:start], candidates, whole=False)
    found = choose_data_files(follow_logs(found, pattern[:start], candidates, is_wanted, read_log))
    _refuse_hidden_data(found, candidates, pattern[:start], wanted)
    present = _list_siblings(f for f in found if shards.parse_part(f.uri) or shards.spec_of(f.uri))
    shards.check_parts(found, present)
    shards.check_counted(found, present)
    return found


def _glob_local(pattern: str) -> list[FileInfo]:
    found: set[FileInfo] = set()
    for path in glob.iglob(pattern, recursive=True):
        file = stat(path)
        if file is None and not os.path.isdir(path):
            raise NotFound(f"{path} is a link to a file that does not exist.")
        found.update([file] if file else visible_files(path))
    return sorted(found, key=lambda file: natural_key(file.uri))


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this path, or a folder above it. `**` is any number of names."""
    if not pattern or not names:
        return not pattern and not any(map(is_hidden, names))
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (
            not is_hidden(names[0]) and _matches(names[1:], pattern)
        )
    return (
        fnmatchcase(names[0], pattern[0])
        and is_hidden(names[0]) <= is_hidden(pattern[0])
        and _matches(names[1:], pattern[1:])
    )


def _list_siblings(files: Iterable[FileInfo]) -> list[FileInfo]:
    folders = {parent(file.uri) for file in files}
    return [file for folder in folders for file in scan(folder, recursive=False)]
