"""From what a user names (a file, folder, glob or shard spec) to the files that hold the rows."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from sparsewire.errors import DataError, UsageError
from sparsewire.storage import shards
from sparsewire.storage.files import scan, stat
from sparsewire.storage.folders import choose_data_files, pass_over
from sparsewire.storage.paths import (
    Denied,
    FileInfo,
    NotFound,
    Uri,
    as_uri,
    is_hidden,
    is_remote,
    join,
    natural_key,
    parent,
    split_bucket,
)
from sparsewire.storage.table_logs import follow_logs

_WILDCARD = re.compile(r"[*?\[]")


class MissingShard(DataError, NotFound):
    """Damage to a set of shards, and also a file that is not there: callers may catch either."""


def list_inputs(uris: Uri | Iterable[Uri]) -> list[FileInfo]:
    """The data files that one or more paths name, in row order. Partial shard sets are refused.

    Files of no bytes are left out, unless there are no others.
    """
    single = isinstance(uris, str | bytes | os.PathLike) or not isinstance(uris, Iterable)
    paths = [as_uri(uri) for uri in ([uris] if single else uris)]  # type: ignore[arg-type,union-attr]
    if not paths:
        raise UsageError("the list of inputs is empty. Name at least one file.")
    files = [file for path in paths for file in _expand(path)]
    # A shell expands `folder/*` before we see it.
    named = [file for file in set(files) if shards.parse_part(file.uri)] if paths[1:] else []
    if named[1:]:
        shards.check_parts(named, _list_siblings(named))
    return [file for file in files if file.size] or files


def visible_files(folder: str) -> list[FileInfo]:
    """The files in a folder and below, without those under a name that starts with . or _."""
    return scan(join(folder, ""), recursive=True, hidden=False)


def _expand(uri: str) -> list[FileInfo]:
    file, failure = None, None
    try:
        file = stat(uri)
    except Denied as error:  # S3's answer for a prefix, if the policy covers only what is below it
        failure = error
    if file is not None and file.size:
        return [file]
    folder = join(uri, "")
    listed = scan(folder, recursive=True, hidden=is_remote(uri))  # a store lists them anyway
    if found := [f for f in listed if _matches(f.uri.removeprefix(folder).split("/"), ())]:
        found = choose_data_files(follow_logs(found, folder, listed))
        shards.check_parts(found, found)
        found = _keep_shard_sets(found)
        shards.check_counted(found, found)
        return found
    if file is not None:
        return [file]
    if spec := shards.parse_spec(uri):
        return _expand_spec(spec)
    if _WILDCARD.search(uri):
        return _expand_glob(uri)
    if os.path.isdir(uri):
        raise NotFound(f"{uri} holds no data files. (Names that start with . or _ do not count.)")
    raise failure or NotFound(f"{uri} does not exist, or holds no data files. Check the path.")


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


def _expand_glob(pattern: str) -> list[FileInfo]:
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
    found = [file for file in candidates if _matches(file.uri[start:].split("/"), wanted)]
    if not found:
        raise NotFound(f"no data file matches {pattern}. Check the pattern.")
    found = choose_data_files(follow_logs(found, pattern[:start], candidates, whole=False))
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
