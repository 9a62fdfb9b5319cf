"""What a destination's name and the options mean: its format, compression and kind."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple

from sparsewire import storage
from sparsewire.data.lmdb import database as lmdb
from sparsewire.data.lmdb.store import import_lmdb
from sparsewire.errors import UsageError
from sparsewire.formats.registry import FORMATS, Format, format_by_suffix, format_named
from sparsewire.storage import sets
from sparsewire.storage.compression import (
    SUFFIXES,
    Compression,
    compression_by_suffix,
    compression_named,
)
from sparsewire.storage.files import names_folder, refuse_existing
from sparsewire.storage.shards import MAX_SHARDS, Spec, parse_spec

# Names that promise a format which is not in the registry, and which RecordIO would belie.
_OTHER_FORMATS = re.compile(
    r"\.(json|xls[xmb]?|ods|arrow|feather|ipc|orc|avro|h5|hdf5?|mat|xml|db|sqlite3?|zip|tar|tgz)"
    r"(\.(gz|gzip|zlib|zz|bz2|xz|lzma|zst|zstd))?/*\Z",
    re.IGNORECASE,
)


class Destination(NamedTuple):
    """A folder of shards, a spec, or else one file (or one LMDB)."""

    uri: str
    format: Format
    compression: Compression | None
    is_folder: bool
    spec: Spec | None

    @property
    def suffix(self) -> str:
        """How the names of a folder's shards end."""
        if self.format.is_database:
            return ".mdb"  # the data file alone
        return self.format.suffixes[0] + (SUFFIXES[self.compression][0] if self.compression else "")


def parse_destination(
    uri: storage.Uri,
    format: str | None = None,
    compression: str | None = None,
    shards: int | None = None,
) -> Destination:
    """The arguments decide, and then the name.

    An LMDB is a folder itself, so `x.lmdb/`, or a folder that is an LMDB already, means one LMDB.
    """
    uri = storage.as_uri(uri)
    if shards is not None and (
        isinstance(shards, bool) or not (isinstance(shards, Integral) and 0 < shards <= MAX_SHARDS)
    ):
        raise UsageError(f"shards must be an integer from 1 to {MAX_SHARDS:,}, not {shards!r}.")
    spec = parse_spec(uri)
    if spec and shards not in (None, spec.shards):
        raise UsageError(f"{uri} names {spec.shards} shards, but shards={shards}. Give only one.")

    name = spec.base + spec.suffix if spec else uri
    named = None if _OTHER_FORMATS.search(name) else format_by_suffix(name)
    chosen = format_named(format) if format is not None else named or FORMATS["recordio"]
    writable = ", ".join(name for name, each in FORMATS.items() if each.writable)
    if not chosen.writable:
        raise UsageError(f"{chosen.name} cannot be written. Use one of: {writable}.")
    unwritable = format_by_suffix(name, reading=True) or _OTHER_FORMATS.search(name)
    if format is None and named is None and unwritable:
        raise UsageError(
            f"{uri} is named like a format that cannot be written. Name it .rec, or give "
            f"format= (--format), one of: {writable}."
        )
    packing = compression_by_suffix(name) if compression is None else compression_named(compression)

    if chosen.is_database:
        if packing or spec:
            raise UsageError(
                "an LMDB can be neither compressed nor named like name@8. Use recordio for that."
            )
        is_set = shards not in (None, 1) or (
            names_folder(uri) and named is None and storage.stat(lmdb.data_file(uri)) is None
        )
        return Destination(uri, chosen, None, is_set, None)
    sharded = shards is not None and (shards > 1 or named is None)
    return Destination(uri, chosen, packing, not spec and (sharded or _is_folder(uri)), spec)


def check_free(target: Destination, *, overwrite: bool) -> None:
    """Refuse a destination that is taken, before any work is done."""
    if target.format.is_database:
        import_lmdb()
    if target.is_folder:
        sets.check_folder(target.uri, target.suffix, overwrite=overwrite)
    elif target.format.is_database:
        lmdb.check_destination(target.uri, overwrite=overwrite)
    elif target.spec is not None:
        sets.check_spec(target.spec, overwrite=overwrite)
    elif not overwrite:
        refuse_existing(target.uri)


def find_replaced(target: Destination) -> list[str]:
    """The files that writing there would replace, besides one of that very name."""
    if target.spec:
        return [file.uri for file in sets.spec_files(target.spec, any_count=True)]
    if target.is_folder:
        return [file.uri for file in sets.part_files(target.uri)]
    return [lmdb.data_file(target.uri)] if target.format.is_database else []


def _is_folder(uri: str) -> bool:
    if names_folder(uri):
        return True
    if not storage.is_remote(uri):
        return os.path.isdir(uri)
    with suppress(storage.Denied):  # writing one object needs no right to list
        return bool(storage.list_files(uri))
    return False
