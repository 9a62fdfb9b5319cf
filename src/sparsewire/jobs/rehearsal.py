"""The rehearse stage: a few rows on this machine find in seconds what a job would in minutes."""

from __future__ import annotations

import logging
from dataclasses import replace

from sparsewire.errors import JobError, ModelError
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.failures import Places
from sparsewire.jobs.manifest import File, Transport, absolute
from sparsewire.jobs.plan import Plan, Rehearsal
from sparsewire.jobs.records import is_affordable
from sparsewire.jobs.runners.local.batch import container_environment, find_layout, post_records
from sparsewire.jobs.runners.local.server import relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure
from sparsewire.jobs.table_requests import PARQUET, request_environment
from sparsewire.jobs.tables import TableStream, encode_request
from sparsewire.replies import RECORDIO, decode_reply
from sparsewire.replies.files import check_output

logger = logging.getLogger(__name__)

REHEARSED_ROWS = 100


def rehearse_plan(plan: Plan) -> Rehearsal:
    request = plan.request
    if not (request.preflight and request.rehearse):
        return Rehearsal()
    if mismatch := plan.package.info.mismatch:
        logger.warning("The job is not rehearsed on this machine: %s", mismatch)
        return Rehearsal()
    manifest = plan.preview()
    source, sample, transport = _take_sample(plan, manifest.transport)
    files = [File(absolute(file.uri)) for file in plan.input.files[source : source + 1]]
    places = Places(replace(manifest, sources=files))
    try:
        reply = _score_sample(plan, sample, transport, places)
    except ModelError as refusal:
        raise ModelError(
            f"{refusal}\nThat was the rehearsal on this machine, and no job was started. "
            "If only the image can run the model, use rehearse=False (--no-rehearse)."
        ) from None
    if plan.package.raw or not sample:
        return Rehearsal(passed=bool(sample))
    answers = decode_reply(reply, RECORDIO)
    if len(answers.errors) == REHEARSED_ROWS:
        error = places.error(0, answers.errors[0])
        error.sequel = (
            f"All of the first {REHEARSED_ROWS} rows would be marked, so no job was started. "
            "To start it regardless, use rehearse=False (--no-rehearse)."
        )
        raise error
    layout = find_layout(answers)
    if layout and request.destination and not is_folder(request.destination):
        check_output(request.destination, overwrite=True, marking=request.marking, sample=answers)
    return Rehearsal(passed=True, layout=layout)


def _take_sample(plan: Plan, transport: Transport) -> tuple[int, bytes, Transport]:
    """The first file that has rows, the first of them as a request, and how to post that.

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
    if not is_affordable(opened.files[:1], opened.source and opened.source.format):
        logger.warning("No rows are rehearsed, since this format can only be read whole.")
    elif isinstance(opened, TableStream):
        for source, table in opened.tables():
            body = encode_request(table[:REHEARSED_ROWS])
            transport = replace(
                transport,
                content_type=PARQUET,
                split_type="None",
                max_payload_mb=len(body) // 10**6 + 1,
                environment=plan.environment | request_environment(table.ids is not None),
            )
            return source, body, transport
    else:
        for block in opened.blocks():
            sample, _ = block.split(min(REHEARSED_ROWS, len(block.ends)))
            if plan.delivery.inventory.pieces:  # no record of the job's will have to fit
                transport = replace(transport, max_payload_mb=len(sample.data) // 10**6 + 1)
            return block.source, bytes(sample.data), transport
    return 0, b"", transport


def _score_sample(plan: Plan, sample: bytes, transport: Transport, places: Places) -> bytes:
    """Score under the job's own settings. Unless the reply is raw, it is returned as RecordIO."""
    environment = container_environment(transport) | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    accepts = [transport.accept] if plan.package.raw else [transport.accept, RECORDIO]
    answer = b""
    with serving(plan.model, environment) as server:
        for accept in dict.fromkeys(accepts if sample else ()):  # only RecordIO tells the dtypes
            reply = post_records(server.url, memoryview(sample), replace(transport, accept=accept))
            if isinstance(reply, Failure):
                raise places.find_bad_row(reply, 0) or JobError(
                    f"the first rows failed on this machine, so no job was started: {reply.message}"
                )
            answer = reply
        relay_warnings(server)
    return answer
