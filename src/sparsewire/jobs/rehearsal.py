"""The rehearse stage: a few rows on this machine find in seconds what a job would in minutes."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sparsewire.core.settings import Settings
from sparsewire.core.statistics import statistics_of
from sparsewire.core.summary import find_doubts
from sparsewire.core.table import Table
from sparsewire.errors import JobError, ModelError
from sparsewire.jobs.delivery.as_parquet import PARQUET, request_environment
from sparsewire.jobs.inputs.record_stream import Block, read_first_batch
from sparsewire.jobs.inputs.table_stream import TableStream, encode_request
from sparsewire.jobs.manifest import File, Transport, absolute
from sparsewire.jobs.outputs.destination import is_folder
from sparsewire.jobs.plan import Plan, Rehearsal
from sparsewire.jobs.row_origins import RowOrigins
from sparsewire.jobs.runners.local.batch import container_environment, find_layout, post_records
from sparsewire.jobs.runners.local.server import relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure
from sparsewire.replies import RECORDIO, decode_reply
from sparsewire.replies.files import check_output

logger = logging.getLogger(__name__)

REHEARSED_ROWS = 100
# The request that is timed: long enough to outweigh HTTP, and within any payload limit.
TIMED_SECONDS, TIMED_BYTES = 0.2, 500_000
# As a server logs them when it starts.
_STEP_NOTE = re.compile(r"^.* (?:is native\.|runs as it is: .*)$", re.MULTILINE)


class Sample(NamedTuple):
    rows: int  # that are at hand
    encode: Callable[[int], bytes]  # so many of the first as a request


def rehearse_plan(plan: Plan) -> Rehearsal:
    request = plan.request
    # A job that outlasts this call must not be the one to find that its model cannot explain.
    doubts_model = request.settings.explain and plan.package.source and not request.runner.temporary
    if not ((request.preflight or doubts_model) and request.rehearse):
        return Rehearsal()
    if mismatch := plan.package.info.mismatch:
        logger.warning("The job is not rehearsed on this machine: %s", mismatch)
        return Rehearsal()
    manifest = plan.preview()
    source, sample, transport = _take_sample(plan, manifest.transport)
    files = [File(absolute(file.uri)) for file in plan.input.files[source : source + 1]]
    origins = RowOrigins(replace(manifest, sources=files))
    try:
        reply, row_seconds, steps = _score_sample(plan, sample, transport, origins)
    except ModelError as refusal:
        raise ModelError(
            f"{refusal}\nThat was the rehearsal on this machine, and no job was started. "
            "If only the image can run the model, use rehearse=False (--no-rehearse)."
        ) from None
    if plan.package.raw or not sample.rows:
        return Rehearsal(passed=bool(sample.rows), row_seconds=row_seconds, steps=steps)
    answers = decode_reply(reply, RECORDIO)
    if len(answers.errors) == REHEARSED_ROWS:
        error = origins.error(0, answers.errors[0])
        error.sequel = (
            f"All of the first {REHEARSED_ROWS} rows would be marked, so no job was started. "
            "To start it regardless, use rehearse=False (--no-rehearse)."
        )
        raise error
    for doubt in find_doubts(statistics_of(answers), manifest.collecting.advice):
        logger.warning("Warning, from a trial of the first rows: %s", doubt)
    layout = find_layout(answers)
    if layout and request.destination and not is_folder(request.destination):
        check_output(request.destination, overwrite=True, marking=request.marking, sample=answers)
    return Rehearsal(passed=True, layout=layout, row_seconds=row_seconds, steps=steps)


def _take_sample(plan: Plan, transport: Transport) -> tuple[int, Sample, Transport]:
    """The first file that has rows, the first of them, and how to post those.

    Pieces are rehearsed so too: a server here would not have the credentials of a `session`.
    """
    opened = plan.input
    transport = replace(
        transport,
        content_type=opened.format.content_types[0],
        split_type=opened.format.split_type,
        accept=plan.package.accept,
        environment=plan.environment,
        max_concurrency=1,
    )
    if isinstance(opened, TableStream):
        if opened.first is not None:
            source, table = opened.first
            transport = replace(
                transport,
                content_type=PARQUET,
                split_type="None",
                max_payload_mb=len(_encode_table(table, REHEARSED_ROWS)) // 10**6 + 1,
                environment=plan.environment
                | request_environment(table.ids is not None, table.labels is not None),
            )
            return source, Sample(len(table), partial(_encode_table, table)), transport
    elif block := read_first_batch(opened.blocks(), opened.source):
        sample, _ = block.split(min(REHEARSED_ROWS, len(block.ends)))
        if plan.delivery.inventory.pieces:  # no record of the job's will have to fit
            transport = replace(transport, max_payload_mb=len(sample.data) // 10**6 + 1)
        return block.source, Sample(len(block.ends), partial(_cut_block, block)), transport
    logger.warning("Only the model's start is rehearsed: no row was found within easy reach.")
    return 0, Sample(0, bytes), transport


def _encode_table(table: Table, rows: int) -> bytes:
    return encode_request(table[:rows])


def _cut_block(block: Block, rows: int) -> bytes:
    return bytes(block.split(rows)[0].data)


def _score_sample(
    plan: Plan, sample: Sample, transport: Transport, origins: RowOrigins
) -> tuple[bytes, float | None, list[str]]:
    """The reply under the job's settings, as RecordIO unless it is raw; a row's seconds; steps."""
    environment = container_environment(transport) | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    environment |= Settings(statistics=True).to_environ()
    accepts = [transport.accept] if plan.package.raw else [transport.accept, RECORDIO]
    rows, answer, row_seconds = min(REHEARSED_ROWS, sample.rows), b"", None
    body = memoryview(sample.encode(rows))
    with serving(plan.model, environment) as server:
        for accept in dict.fromkeys(accepts if rows else ()):  # only RecordIO tells the dtypes
            started = time.perf_counter()
            reply = post_records(server.url, body, replace(transport, accept=accept))
            if isinstance(reply, Failure):
                raise origins.find_bad_row(reply, 0) or JobError(
                    f"the first rows failed on this machine, so no job was started: {reply.message}"
                )
            answer, row_seconds = reply, (time.perf_counter() - started) / rows
        relay_warnings(server)
        if row_seconds and row_seconds * rows < 5 * TIMED_SECONDS:
            most = min(sample.rows, max(rows, rows * TIMED_BYTES // len(body)))
            row_seconds = _time_rows(server.url, sample, most, transport, row_seconds)
        return answer, row_seconds, _STEP_NOTE.findall(server.log.read_text(errors="replace"))


def _time_rows(url: str, sample: Sample, most: int, transport: Transport, seconds: float) -> float:
    """A better figure for a row's `seconds`, now that the server has done its imports."""
    for _ in range(2):
        rows = min(most, max(REHEARSED_ROWS, int(TIMED_SECONDS / seconds)))
        body, started = memoryview(sample.encode(rows)), time.perf_counter()
        if isinstance(post_records(url, body, replace(transport, retries=0)), Failure):
            break  # a bad row beyond the rehearsed ones is for the job to meet
        seconds = min(seconds, (time.perf_counter() - started) / rows)
    return seconds
