"""What a destination's name and the options mean: its format, compression and kind."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple

from sparsewire import storage
from sparsewire.data import lmdb
from sparsewire.data.lmdb.store import import_lmdb
from sparsewire.errors import UsageError
from sparsewire.formats.table import FORMATS, Format, format_by_suffix, format_named
from sparsewire.storage import sets
from sparsewire.storage.compression import (
    SUFFIXES,
    Compression,
    compression_by_suffix,
    compression_named,
)
from sparsewire.storage.files import names_folder, refuse_existing
from sparsewire.storage.shards import MAX_SHARDS, Spec, parse_spec

logger = logging.getLogger(__name__)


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
    *,
    lmdb_shards: bool = False,
) -> Destination:
    """The arguments decide, and then the name.

    An LMDB is a folder itself. Only with `lmdb_shards` does `shards` ask for a set of them, and so
    does `name/` unless it is one already.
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
    named = format_by_suffix(name)
    chosen = format_named(format) if format is not None else named or FORMATS["recordio"]
    if not chosen.writable:
        names = [name for name, each in FORMATS.items() if each.writable]
        raise UsageError(f"{chosen.name} cannot be written. Use one of: {', '.join(names)}.")
    if format is None and named is None and (meant := format_by_suffix(name, reading=True)):
        logger.warning(
            "%s is named like %s, which cannot be written, and will hold RecordIO. Name it .rec.",
            uri,
            meant.name,
        )
    packing = compression_by_suffix(name) if compression is None else compression_named(compression)

    if chosen.is_database:
        several = shards not in (None, 1)
        if packing or spec or (several and not lmdb_shards):
            raise UsageError(
                "an LMDB can be neither compressed nor sharded. Use recordio for that."
            )
        is_set = lmdb_shards and names_folder(uri) and named is None and shards is None
        is_set = several or (is_set and storage.stat(lmdb.data_file(uri)) is None)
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
