"""The rehearse stage: a few rows on this machine find in seconds what a job would in minutes."""

from __future__ import annotations

import logging
from dataclasses import replace

from sparsewire.errors import JobError, ModelError
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.failures import Places, find_bad_row
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.plan import Plan, Rehearsal
from sparsewire.jobs.runners.local.batch import container_environment, find_layout, post_records
from sparsewire.jobs.runners.local.server import relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure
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
    manifest, block = plan.preview(), next(plan.records.blocks())
    sample, _ = block.split(min(REHEARSED_ROWS, len(block.ends)))
    try:
        reply = _score_sample(plan.model, sample.data, manifest)
    except ModelError as refusal:
        raise ModelError(
            f"{refusal}\nThat was the rehearsal on this machine, and no job was started. "
            "If only the image can run the model, use rehearse=False (--no-rehearse)."
        ) from None
    if manifest.raw:
        return Rehearsal(passed=True)
    answers = decode_reply(reply, RECORDIO)
    if len(answers.errors) == REHEARSED_ROWS:
        error = Places(manifest).error(0, answers.errors[0])
        error.sequel = (
            f"All of the first {REHEARSED_ROWS} rows would be marked, so no job was started. "
            "To start it regardless, use rehearse=False (--no-rehearse)."
        )
        raise error
    layout = find_layout(answers)
    if layout and request.destination and not is_folder(request.destination):
        check_output(request.destination, overwrite=True, marking=request.marking, sample=answers)
    return Rehearsal(passed=True, layout=layout)


def _score_sample(model: str, sample: memoryview, manifest: Manifest) -> bytes:
    """Score under the job's own settings. Unless the reply is raw, it is returned as RecordIO."""
    transport = replace(manifest.transport, max_concurrency=1)
    environment = container_environment(transport) | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    accepts = [transport.accept] if manifest.raw else [transport.accept, RECORDIO]
    with serving(model, environment) as server:
        for accept in dict.fromkeys(accepts):  # only RecordIO tells the dtypes and classes
            reply = post_records(server.url, sample, replace(transport, accept=accept))
            if isinstance(reply, Failure):
                raise find_bad_row(reply, 0, manifest) or JobError(
                    f"the first rows failed on this machine, so no job was started: {reply.message}"
                )
            answer = reply
        relay_warnings(server)
    return answer
