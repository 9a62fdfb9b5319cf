"""What SageMaker does with a running server: split files, post them, and assemble the replies."""

from __future__ import annotations

import json
import shutil
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import IO

from urllib3.exceptions import HTTPError, NewConnectionError

from sparsewire import storage
from sparsewire.errors import DataError, JobError, SparsewireError
from sparsewire.formats.records import framing
from sparsewire.jobs.manifest import Transport
from sparsewire.jobs.runner import Failure
from sparsewire.jobs.server.connection import call
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.settings import DEFAULT_PAYLOAD_MB, MB

# A reply can be far larger than its request: a thousand classes for each tiny row.
REPLY_BYTES_IN_MEMORY = 16 * MB


@dataclass(frozen=True)
class _Request:
    body: framing.Buffer
    records: int
    first_record: int
    offset: int


class _Failed(Exception):
    """One file cannot be finished. The argument is its Failure."""


class ServerGone(JobError):
    """Nothing listens any more, so no other file can be finished either."""


def container_environment(transport: Transport) -> dict[str, str]:
    """The job's variables, and those that SageMaker adds for the settings that the job names."""
    strategy = transport.strategy and transport.strategy.replace("Record", "_RECORD").upper()
    added = {
        "SAGEMAKER_BATCH_STRATEGY": strategy,
        "SAGEMAKER_MAX_PAYLOAD_IN_MB": transport.max_payload_mb,
        "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": transport.max_concurrency,
    }
    return transport.environment | {k: str(v) for k, v in added.items() if v is not None}


def run_batch(
    url: str,
    files: Sequence[tuple[str, str]],
    transport: Transport,
    *,
    advance: Callable[[int], None] = lambda rows: None,
    stop: threading.Event | None = None,
    keep_going: bool = True,
    ahead: int = 1,
) -> dict[str, Failure]:
    """Turn each (input, output) file into its output, and return the inputs that failed.

    A failed file leaves no output, and the others go on. `stop` ends the work between replies.
    `ahead` requests for each worker are read and queued beyond the one that is awaited.
    """
    transport = _fill_defaults(url, transport)
    stop = stop or threading.Event()
    outputs = dict(files)
    failures: dict[str, Failure] = {}
    pool = ThreadPoolExecutor(transport.max_concurrency, thread_name_prefix="sparsewire-post")
    try:
        with closing(_post_ahead(pool, url, list(outputs), transport, failures, ahead)) as replies:
            for uri, group in groupby(replies, key=lambda entry: entry[0]):
                try:
                    with storage.atomic_write(outputs[uri], overwrite=True) as output:
                        for _, records, reply in group:
                            with reply.result() as body:
                                shutil.copyfileobj(body, output, MB)
                            if records and transport.assemble_with == "Line":
                                output.write(b"\n")
                            advance(records)
                            if stop.is_set():
                                raise _Failed(None)
                except _Failed as failed:
                    if stop.is_set():
                        break
                    failures[uri] = failed.args[0]
                    if not keep_going:
                        break
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return failures


def post_records(url: str, records: memoryview, transport: Transport) -> bytes | Failure:
    """The reply to a few records, which are sent as a job would send them."""
    with Scratch() as scratch:
        request, reply = scratch.path / "sample", scratch.path / "sample.out"
        request.write_bytes(records)
        files = [(str(request), str(reply))]
        failures = run_batch(url, files, replace(transport, compression="None"))
        return failures[str(request)] if failures else reply.read_bytes()


def _fill_defaults(url: str, transport: Transport) -> Transport:
    """SageMaker's precedence: the job, then /execution-parameters, then its own defaults."""
    try:
        with call(url, "GET", "/execution-parameters", timeout=60) as reply:
            offered = reply.json() if reply.status == 200 else {}
    except HTTPError as error:
        raise ServerGone(f"the server stopped answering ({error.args[-1]})") from error
    single = str(offered.get("BatchStrategy")).upper().startswith("SINGLE")
    payload = transport.max_payload_mb
    return replace(
        transport,
        strategy=transport.strategy or ("SingleRecord" if single else "MultiRecord"),
        max_payload_mb=offered.get("MaxPayloadInMB", DEFAULT_PAYLOAD_MB)
        if payload is None
        else payload,
        max_concurrency=transport.max_concurrency or offered.get("MaxConcurrentTransforms") or 1,
    )


def _post_ahead(
    pool: ThreadPoolExecutor,
    url: str,
    inputs: list[str],
    transport: Transport,
    failures: dict[str, Failure],
    ahead: int,
) -> Generator[tuple[str, int, Future[IO[bytes]]], None, None]:
    """(input, records, reply) in order, posting a few requests ahead, across files too."""
    window: deque[tuple[str, int, Future[IO[bytes]]]] = deque()
    for uri in inputs:
        # Each file ends with an entry of its own: it carries a fault in reading, and it gives
        # an empty file its empty output.
        last: Future[IO[bytes]] = Future()
        try:
            for request in _split_file(uri, transport):
                window.append((uri, request.records, pool.submit(_post, url, request, transport)))
                while len(window) > ahead * (transport.max_concurrency or 1):
                    yield window.popleft()
                if uri in failures:
                    break
            last.set_result(_spool())
        except DataError as error:
            place = {"cause": error.cause, "record": error.record, "offset": error.offset}
            last.set_exception(_Failed(Failure(json.dumps(place), None, 0, 0)))
        except (SparsewireError, OSError) as error:
            last.set_exception(_Failed(Failure(str(error))))
        window.append((uri, 0, last))
    yield from window


def _split_file(uri: str, transport: Transport) -> Iterator[_Request]:
    limit = (transport.max_payload_mb or 0) * MB  # 0: no limit
    split_type = transport.split_type
    opener = storage.open_read if transport.compression == "Gzip" else storage.open_raw
    with opener(uri) as stream:
        if split_type == "None":
            body = stream.read(limit + 1 if limit else -1)
            if limit and len(body) > limit:
                raise DataError(f"the file is larger than MaxPayloadInMB, {limit // MB} MB.")
            yield _Request(body, 1, 0, 0)
            return
        for chunk in framing.iter_runs(stream, split_type, limit or DEFAULT_PAYLOAD_MB * MB):
            if limit and len(chunk.data) > limit:
                cause = f"the record is larger than MaxPayloadInMB, {limit // MB} MB."
                raise DataError(cause, None, chunk.first_record, chunk.offset)
            if transport.strategy == "MultiRecord":
                yield _Request(chunk.data, len(chunk.ends), chunk.first_record, chunk.offset)
            else:
                yield from _split_into_records(chunk, split_type)


def _split_into_records(chunk: framing.RecordRun, split_type: str) -> Iterator[_Request]:
    """SingleRecord: SageMaker takes the frame off a binary record."""
    ends = chunk.ends.tolist()
    for record, (start, end) in enumerate(zip([0, *ends], ends, strict=False), chunk.first_record):
        body: framing.Buffer = chunk.data[start:end]
        if split_type != "Line":
            try:
                [body] = framing.payloads(body, split_type)
            except DataError as error:
                raise error.within(records=record, offset=chunk.offset + start) from None
        yield _Request(body, 1, record, chunk.offset + start)


def _spool() -> IO[bytes]:
    return SpooledTemporaryFile(REPLY_BYTES_IN_MEMORY)


def _post(url: str, request: _Request, transport: Transport) -> IO[bytes]:
    """The whole reply. A 5xx, a timeout or a dropped connection is tried again; a 4xx is not.

    urllib3's own retries do not cover a reply that is streamed, and breaks off.
    """
    for _ in range(transport.retries + 1):
        try:
            status, body = _exchange(url, request, transport)
        except NewConnectionError as error:
            raise ServerGone("the server stopped answering") from error
        except HTTPError as error:
            status = None
            message = (
                f"the server gave no reply in {transport.retries + 1} tries ({error.args[-1]}). "
                "Did a worker crash, or run out of memory?"
            )
            continue
        if status == 200:
            return body
        with body:
            message = body.read().decode(errors="replace")
        if (status or 0) < 500:
            break
    raise _Failed(Failure(message, status, request.first_record, request.offset))


def _exchange(url: str, request: _Request, transport: Transport) -> tuple[int, IO[bytes]]:
    named = {"Content-Type": transport.content_type, "Accept": transport.accept}
    headers = {name: value for name, value in named.items() if value}
    timeout = transport.timeout_seconds
    with (
        call(
            url, "POST", "/invocations", body=request.body, headers=headers, timeout=timeout
        ) as reply,
        ExitStack() as on_failure,
    ):
        body = on_failure.enter_context(_spool())
        for chunk in reply.stream(MB, decode_content=False):
            body.write(chunk)
        on_failure.pop_all()
    body.seek(0)
    return reply.status, body
