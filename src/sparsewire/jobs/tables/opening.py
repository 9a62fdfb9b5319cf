"""Opening a table of any kind, with its record."""

from __future__ import annotations

from sparsewire import storage
from sparsewire.errors import DataError
from sparsewire.jobs.tables.delta import DeltaTarget
from sparsewire.jobs.tables.folder import FolderTarget
from sparsewire.jobs.tables.iceberg import IcebergTarget
from sparsewire.jobs.tables.record import BACKFILL, Record, load_record
from sparsewire.jobs.tables.target import Target


def open_table(
    uri: str, format: str, kms_key: str | None, overwrite: bool
) -> tuple[Target, Record]:
    """With `overwrite`, a record that is missing or damaged counts as one without groups."""
    tried = None
    while True:
        target: Target
        if format == "iceberg":
            target = IcebergTarget(uri)
        else:
            target = (
                DeltaTarget(uri, kms_key)
                if format == "delta"
                else FolderTarget(uri, format, kms_key)
            )
        try:
            return target, load_record(target.root, target.latest)
        except (storage.NotFound, DataError) as error:
            if target.latest != tried:  # a later commit may have just removed it
                tried = target.latest
            elif overwrite and tried:
                number, _, run = tried.partition("-")
                return target, Record([""] * (int(number) - 1) + [run], replaced=list(target.parts))
            elif isinstance(error, DataError):
                raise
            else:
                raise storage.NotFound(
                    f"{uri} has lost its record of what was scored: {error} {BACKFILL}"
                ) from None
