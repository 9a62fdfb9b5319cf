"""The rehearse stage: score the first rows on this machine, so that a mistake shows early."""

from __future__ import annotations

import io
import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparsewire.common.progress import show_progress
from sparsewire.errors import JobError, ModelError, RowFailure
from sparsewire.jobs.delivery.staging import PARQUET, name_request_columns
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.fingerprint import server_environment
from sparsewire.jobs.inputs.record_stream import EncodedRecords, read_first_batch
from sparsewire.jobs.inputs.table_stream import TableStream, encode_request
from sparsewire.jobs.local.batch import container_environment, post_records
from sparsewire.jobs.manifest import Transport, absolute
from sparsewire.jobs.opening import Input, advise_on_input
from sparsewire.jobs.origins import make_row_failure
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.jobs.runner import Failure
from sparsewire.jobs.server.process import relay_warnings, serving
from sparsewire.results.frames import RESULT_TYPE, ReplyEnd, read_frames
from sparsewire.results.statistics import Statistics, statistics_of, sum_statistics
from sparsewire.results.summary import find_doubts
from sparsewire.results.table import from_arrow
from sparsewire.results.writers import check_output, write_part
from sparsewire.worker.cutting import measure_density, measure_head
from sparsewire.worker.settings import Settings

logger = logging.getLogger(__name__)

REHEARSED_ROWS = 100
# The request that is timed: long enough to outweigh HTTP, and within any payload limit.
TIMED_SECONDS, TIMED_BYTES = 0.2, 500_000
# As a server logs them when it starts.
_STEP_NOTE = re.compile(r"^.* (?:is native\.|runs as it is: .*)$", re.MULTILINE)


@dataclass(frozen=True)
class Rehearsal:
    """What trying the first rows showed."""

    passed: bool = False
    row_seconds: float | None = None  # what a row takes one worker
    work: float | None = None  # the seconds that all the rows would take it
    steps: Sequence[str] = ()  # for each of the model's steps, whether it runs natively


class Sample(NamedTuple):
    """The first rows of the first file that has any."""

    file: int
    rows: int  # that are at hand
    encode: Callable[[int], bytes]  # so many of the first as a request
    transport: Transport


def rehearse_job(request: Request, package: Package, opened: Input) -> Rehearsal:
    """The sample is always posted, since a local server lacks the credentials of a `session`."""
    if request.is_idle or not (request.preflight and request.rehearse):
        return Rehearsal()
    if mismatch := package.info.mismatch:
        logger.warning("The job is not rehearsed on this machine: %s", mismatch)
        return Rehearsal()
    sample = _take_sample(request, package, opened)
    source = absolute(opened.files[sample.file].uri) if opened.files else None

    def fail_row(row: int, cause: str) -> RowFailure:
        return make_row_failure(cause, source, row, opened.source_split_type)

    try:
        reply, row_seconds, steps = _score_sample(package, sample, fail_row)
    except ModelError as refusal:
        raise ModelError(
            f"{refusal}\nThat was the rehearsal on this machine, and no job was started. "
            "If only the image can run the model, use rehearse=False (--no-rehearse)."
        ) from None
    if sample.rows and not package.raw:
        _check_answers(request, package, opened, reply, fail_row)
    rows = _estimate_rows(opened) if row_seconds else None
    work = rows * row_seconds if row_seconds and rows is not None else None
    return Rehearsal(bool(sample.rows), row_seconds, work, steps)


def _take_sample(request: Request, package: Package, opened: Input) -> Sample:
    environment = server_environment(request, package, opened)
    transport = Transport(
        opened.format.content_types[0],
        opened.format.split_type,
        package.accept if package.raw else RESULT_TYPE,
        strategy=request.space.machines.strategy,
        max_concurrency=1,
        environment=environment | Settings(statistics=True, workers=1).to_environ(),
    )
    if isinstance(opened, TableStream):
        if opened.first is not None:
            file, table = opened.first
            columns = name_request_columns(table.ids is not None, table.labels is not None)
            transport = replace(
                transport,
                content_type=PARQUET,
                split_type="None",
                environment=transport.environment | columns,
            )
            return Sample(file, len(table), lambda rows: encode_request(table[:rows]), transport)
    elif block := read_first_batch(opened.blocks(), opened.source):
        cut = block.split
        return Sample(block.source, len(block.ends), lambda n: bytes(cut(n)[0].data), transport)
    logger.warning("The rehearsal only loads the model: no row could be read cheaply.")
    return Sample(0, 0, bytes, transport)


@show_progress("Trying the first rows on this machine")
def _score_sample(
    package: Package, sample: Sample, fail_row: Callable[[int, str], RowFailure]
) -> tuple[bytes, float | None, list[str]]:
    """The reply under the job's settings, a row's seconds, and the notes on the model's steps."""
    rows, answer, row_seconds = min(REHEARSED_ROWS, sample.rows), b"", None
    body = memoryview(sample.encode(rows))
    transport = replace(sample.transport, max_payload_mb=len(body) // 10**6 + 1)
    environment = container_environment(transport)
    with serving(package.folder, environment, loaded=package.loaded) as server:
        if rows:
            started = time.perf_counter()
            reply = post_records(server.url, body, transport)
            if isinstance(reply, Failure):
                if reply.first_record is None or reply.record is None:
                    raise JobError(
                        "the first rows failed on this machine, so no job was started: "
                        + reply.message
                    )
                cause = reply.reply.get("cause") or reply.message
                raise fail_row(reply.first_record + reply.record, cause)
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


def _check_answers(
    request: Request,
    package: Package,
    opened: Input,
    reply: bytes,
    fail_row: Callable[[int, str], RowFailure],
) -> None:
    """Refuse answers that are all marked, or that the output has no way to hold."""
    frames = list(read_frames(io.BytesIO(reply)))
    tables = [frame for frame in frames if not isinstance(frame, ReplyEnd)]
    counts = [end.statistics for end in frames if isinstance(end, ReplyEnd) and end.statistics]
    answers = from_arrow(tables)
    if len(answers.errors) == REHEARSED_ROWS:
        error = fail_row(0, answers.errors[0])
        error.sequel = (
            f"All of the first {REHEARSED_ROWS} rows would be marked, so no job was started. "
            "To start it regardless, use rehearse=False (--no-rehearse)."
        )
        raise error
    statistics = sum_statistics(map(Statistics.from_json, counts)) if counts else None
    for doubt in find_doubts(statistics or statistics_of(answers), advise_on_input(opened)):
        logger.warning("Warning, from a trial of the first rows: %s", doubt)
    output, marking = request.output.uri, request.marking
    if output is None or len(answers.errors) == len(answers):
        return
    if is_folder(output):
        part_type = request.output_format or package.accept
        write_part(io.BytesIO(), tables, part_type, marking=marking, exact_text=True)
    else:
        check_output(output, overwrite=True, marking=marking, sample=tables[0])


def _estimate_rows(opened: Input) -> float | None:
    """The input's rows, estimated from the largest file."""
    if isinstance(opened, TableStream) and opened.table is not None:
        return len(opened.table)
    if not (files := opened.stored_files):
        assert isinstance(opened, EncodedRecords)
        return sum(len(batch) for _, batch in opened.batches())
    file = max(files, key=lambda file: file.size)
    if opened.source:
        density = measure_density(opened.source, file, at_any_cost=True)
    else:
        density = measure_head(file, opened.format.split_type)
    return density and density * sum(file.size for file in files)
