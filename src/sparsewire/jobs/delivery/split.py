"""The split stage: the one place that chooses how the input travels.

Matrices in memory, and record files      records, which the runner splits (as_records.py)
Other files                               pieces, which the workers read (as_pieces.py)
Tables in memory, files out of reach      written or copied to the job's folder, then pieces
Whatever pieces cannot serve              staged: as records, or a table as Parquet requests
"""

from __future__ import annotations

import logging
from pathlib import Path

from sparsewire.core.takes import Takes
from sparsewire.data.source import open_source
from sparsewire.jobs.delivery.as_parquet import stage_tables
from sparsewire.jobs.delivery.as_pieces import split_files
from sparsewire.jobs.delivery.as_records import split_records, stage_records, use_files_uncounted
from sparsewire.jobs.delivery.inventory import Delivery
from sparsewire.jobs.inputs.opening import Input
from sparsewire.jobs.inputs.record_stream import EncodedRecords, FileRecords, is_cheap_to_read
from sparsewire.jobs.inputs.table_stream import TableStream, store_table
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.replies import RECORDIO

logger = logging.getLogger(__name__)


def split_input(request: Request, package: Package, opened: Input, scratch: Path) -> Delivery:
    """Choose how the input travels, reading it only as far as that needs."""
    obstacle = package.obstacle
    wants_parts = request.output_format is not None and obstacle is None
    if isinstance(opened, FileRecords) and not (wants_parts and opened.source):
        if is_cheap_to_read(opened.files):
            return split_records(request, opened)
        if in_place := use_files_uncounted(
            request, opened, package.accept == RECORDIO and not package.raw
        ):
            return in_place
    if isinstance(opened, EncodedRecords) and not opened.files:
        if not wants_parts or opened.kept or opened.columns:
            return split_records(request, opened)
        staged = stage_records(request, opened, f"{scratch}/rows/").write(None)
        if not staged.shards:  # there are no rows
            return split_records(request, opened)
        source = open_source([shard.uri for shard in staged.shards], takes=Takes())
        return split_files(request, package, source, [shard.rows for shard in staged.shards])
    if obstacle is not None:
        logger.warning(
            "The input is staged by this machine, not read by the workers: %s.", obstacle
        )
        if isinstance(opened, TableStream):
            return stage_tables(request, opened)
        return split_records(request, opened)
    if isinstance(opened, TableStream) and opened.table is not None:
        takes = package.info.takes or Takes("table")
        source = store_table(opened.table, f"{scratch}/rows.parquet", takes)
        return split_files(request, package, source, [None], settled=True)
    assert opened.source is not None, "only lines that are sent unread have none"
    return split_files(request, package, opened.source)
