"""The one place that chooses how the input travels.

Posted   Records, from files or from a matrix in memory. The runner splits them.
         All else too, where the workers cannot read it themselves.
Read     Other files, a copy of a table in memory, and files of records that are to become a table.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import cast

from sparsewire.batch.signature import Signature
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.delivery.reading import plan_reading
from sparsewire.jobs.delivery.record_files import plan_record_files
from sparsewire.jobs.delivery.staging import (
    sketch_staging,
    stage_one_request,
    stage_records,
    stage_tables,
)
from sparsewire.jobs.inputs.record_stream import FileRecords
from sparsewire.jobs.inputs.table_stream import TableStream, store_table
from sparsewire.jobs.opening import Input
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.worker.cutting import is_cheap_to_read

logger = logging.getLogger(__name__)


def choose_delivery(
    request: Request, package: Package, opened: Input, work: float | None, scratch: Path
) -> Delivery:
    """For `work` seconds of scoring, if that is known. The input is read only as far as needed."""
    source, can_read = opened.source, package.obstacle is None
    one_task = request.settings.batch_size is not None  # so that no cut falls inside a call
    as_table = can_read and source and request.output_format
    is_posted = isinstance(opened, FileRecords) and not (as_table or one_task)
    if is_posted and (delivery := plan_record_files(request, cast(FileRecords, opened), work)):
        return delivery
    if can_read and isinstance(opened, TableStream) and opened.table is not None:
        signature = package.info.signature or Signature("table")
        source = store_table(opened.table, f"{scratch}/rows.parquet", signature)
    if can_read and source:
        options = {"temporary": not opened.files, "whole": one_task, "apart": bool(request.table)}
        return plan_reading(request.space, source, work, **options)
    if opened.files or isinstance(opened, TableStream):
        logger.warning(
            "The input is staged by this machine, not read by the workers: %s.", package.obstacle
        )
    if request.dry_run and not is_cheap_to_read(opened.files):
        return sketch_staging(request, opened, work)
    if one_task:
        return stage_one_request(request, opened)
    if isinstance(opened, TableStream):
        return stage_tables(request, opened, work)
    return stage_records(request, opened, work)
