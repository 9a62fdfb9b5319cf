"""A folder has no history, so only rows show that a new file is an old one, renamed or merged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from sparsewire import storage
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa, pc, pq
from sparsewire.jobs.tables.groups import USE_MIRROR
from sparsewire.jobs.tables.record import Group, Record
from sparsewire.jobs.tables.target import Change, Target
from sparsewire.results.predictions import ID


def refuse_repeats(target: Target, latest: Record, kept: Iterable[Group], new: Change) -> None:
    """Raise if the first answer to a file that has just gone is among the new ones, id and all."""
    known = {uri for group in latest.groups for uri in group.gone}
    gone = [group for group in kept if group.parts and not known.issuperset(group.gone)]
    if new.record.origin.id is not None or "id_column" not in new.record.settings:
        return
    for partition in {group.partition for group in gone}:
        added = [p for g in new.record.groups if g.partition == partition for p in g.parts]
        firsts = {
            row[ID]: (repr(row), group.gone[0])
            for group in gone
            if added and group.partition == partition
            for batch in islice(_read_part(target.root + group.parts[0], rows=1), 1)
            for row in batch.to_pylist()
        }
        for path in added if firsts else ():
            for batch in _read_part(target.find_place(path, new.record), rows=2**16):
                ids = pa.array(firsts, batch.schema.field(ID).type)
                for row in batch.filter(pc.is_in(batch[ID], ids)).to_pylist():
                    if repr(row) == firsts[row[ID]][0]:
                        raise _make_error(firsts[row[ID]][1])


def _read_part(uri: str, rows: int) -> Iterator[Any]:
    if uri.removesuffix(".draft").endswith(".parquet"):
        with suppress(storage.NotFound), storage.open_raw(uri) as stream:
            yield from pq.ParquetFile(stream).iter_batches(rows)


def _make_error(uri: str) -> UsageError:
    return UsageError(
        f"{uri} has gone, and a new file has its rows, as after renaming or compacting files. "
        f'incremental="append" would answer them twice. {USE_MIRROR} If rows are meant to recur, '
        "tell them apart with partition_by= or keep=, such as by their date."
    )
