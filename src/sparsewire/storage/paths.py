"""Paths as text, what is known of a file, and the messages for a store's refusals."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from sparsewire.errors import AlreadyExists, Changed, UsageError

Uri: TypeAlias = str | os.PathLike[str]

_REMOTE = ("s3://", "gs://")
_PARTITIONS = re.compile(r"(?:(?<=/)|^)(?:[^/=]+=[^/]*/)*\Z")


class FileInfo(NamedTuple):
    uri: str
    size: int
    etag: str  # changes whenever the file does


class Archived(FileInfo):
    """A file that must be restored before it is read. If it is from a listing, it may have been."""

    __slots__ = ()


def changed_error(uri: str) -> Changed:
    return Changed(
        f"{uri} was changed, replaced or removed while it was being read. Try again when nothing "
        "writes to it."
    )


def taken_error(uri: str) -> AlreadyExists:
    return AlreadyExists(
        f"{uri} already exists. Choose another name, or replace it with overwrite=True "
        "(--overwrite)."
    )


def as_uri(uri: Uri) -> str:
    """A caller's path as text, checked, with `~` expanded."""
    text = os.fspath(uri) if isinstance(uri, os.PathLike) else uri
    if not isinstance(text, str) or not text:
        given = "an empty string" if isinstance(text, str) else f"a {type(uri).__name__}"
        raise UsageError(f"expected a path or an s3:// or gs:// URI, but got {given}.")
    if text.startswith(_REMOTE):
        if not split_bucket(text)[0]:
            raise UsageError(f"{text} names no bucket. Write {text[:5]}bucket/key.")
        return text
    if re.match(r"(s3|gs):/", text):
        raise UsageError(f"{text} lacks a slash. Give URIs as strings: pathlib drops one.")
    if text.startswith("file://"):
        return text.removeprefix("file://")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text):
        raise UsageError(f"cannot open {text}: a path is local, or starts with s3:// or gs://.")
    return os.path.expanduser(text)


def is_remote(uri: Uri) -> bool:
    return os.fspath(uri).startswith(_REMOTE)


def split_bucket(uri: str) -> tuple[str, str]:
    """The bucket and the key. A key is taken literally: `?`, `#` and `%` mean nothing."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


def join(folder: Uri, *names: str) -> str:
    return os.path.join(folder, *names)


def basename(uri: Uri) -> str:
    return os.fspath(uri).rstrip("/").rpartition("/")[2]


def parent(uri: str) -> str:
    """All of a file's path before its name: empty, or ending in a slash."""
    return uri[: uri.rfind("/") + 1]


def common_folder(uris: Sequence[str]) -> str:
    """The deepest one that holds them all, as `parent` spells it."""
    return parent(os.path.commonprefix(uris))  # noqa: RUF071 (commonpath would spoil s3://)


def strip_partitions(folder: str) -> str:
    """The folder without those at its end that are named like `dt=2/`."""
    return _PARTITIONS.sub("", folder, count=1)


def is_hidden(name: str) -> bool:
    """Whether a file or folder by this name holds no data, as Hadoop and Spark have it."""
    return name.startswith((".", "_"))


def natural_key(uri: str) -> list[tuple[list[str | int], str]]:
    """Sorts part-2 before part-10, and keeps the files of a folder together."""
    return [
        ([int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", name))], name)
        for name in uri.split("/")
    ]


def resolve_uri(uri: Uri) -> str:
    """One spelling for each place, so that two can be compared."""
    uri = as_uri(uri)
    return uri.rstrip("/") if is_remote(uri) else os.path.realpath(uri)
