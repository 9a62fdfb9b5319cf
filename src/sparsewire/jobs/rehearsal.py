"""Trying a few rows on this machine, to learn in seconds what a job would find in minutes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sparsewire import storage
from sparsewire.core.predictions import Predictions
from sparsewire.errors import JobError, ModelError, SparsewireError
from sparsewire.formats.records import framing
from sparsewire.jobs.failures import Places, bad_row, message_of
from sparsewire.jobs.feed import Feed
from sparsewire.jobs.manifest import Manifest, Transport
from sparsewire.jobs.runners.local.batch import container_environment, run_batch
from sparsewire.jobs.runners.local.server import relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure
from sparsewire.replies import RECORDIO, decode_reply
from sparsewire.replies.layout import layout_of
from sparsewire.storage.scratch import Scratch

REHEARSED_ROWS = 100
SAMPLE_BYTES = 2**16


def rehearse(model: str, feed: Feed, manifest: Manifest) -> Predictions | None:
    """The answers to the first rows under the job's own settings, or None if they are raw."""
    piece = next(feed.pieces())
    sample, _ = piece.split(min(REHEARSED_ROWS, len(piece.ends)))
    transport = replace(manifest.transport, max_concurrency=1)
    environment = container_environment(transport) | {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}
    places = Places(manifest.sources, manifest.collecting.source_split_type)

    def answer(accept: str) -> bytes:
        reply = _answer(server.url, sample.data, replace(transport, accept=accept))
        if isinstance(reply, Failure):
            raise bad_row(reply, 0, places) or JobError(
                f"the first rows failed on this machine, so no job was started: {message_of(reply)}"
            )
        return reply

    try:
        with serving(model, environment) as server:
            reply = answer(transport.accept)
            if not manifest.raw and transport.accept != RECORDIO:
                reply = answer(RECORDIO)  # for the dtypes and classes
            relay_warnings(server)
    except ModelError as refusal:
        raise ModelError(
            f"{refusal}\nThat was the rehearsal on this machine, and no job was started. "
            "If only the image can run the model, use rehearse=False (--no-rehearse)."
        ) from None
    if manifest.raw:
        return None
    answers = decode_reply(reply, RECORDIO)
    if len(answers.errors) == REHEARSED_ROWS:
        error = places.error(0, feed.unreadable.get(0, answers.errors[0]))
        error.sequel = (
            f"All of the first {REHEARSED_ROWS} rows would be marked, so no job was started. "
            "To start it regardless, use rehearse=False (--no-rehearse)."
        )
        raise error
    return answers


def layout_from(answers: Predictions | None) -> dict[str, Any] | None:
    return layout_of(answers) if answers and len(answers.errors) < len(answers) else None


def sample_layout(url: str, shard: str, transport: Transport) -> dict[str, Any] | None:
    """The layout of a running server's answers. Any fault is left for the job itself to meet."""
    with suppress(SparsewireError, OSError), storage.open_read(shard) as stream:
        for chunk in framing.iter_chunks(stream, transport.split_type, SAMPLE_BYTES):
            reply = _answer(url, chunk.data, replace(transport, accept=RECORDIO, retries=0))
            if isinstance(reply, Failure):
                break
            if layout := layout_from(decode_reply(reply, RECORDIO)):
                return layout
    return None


def _answer(url: str, records: memoryview, transport: Transport) -> bytes | Failure:
    with Scratch() as scratch:
        request, reply = scratch.path / "sample", scratch.path / "sample.out"
        request.write_bytes(records)
        files = [(str(request), str(reply))]
        failures = run_batch(url, files, replace(transport, compression="None"))
        return failures[str(request)] if failures else reply.read_bytes()
