"""A request's body, whole or refused: never cut short, never larger than the limit."""

from __future__ import annotations

import gzip
import io
import socket
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from gunicorn.http.errors import ParseException

from sparsewire.batch.limits import MAX_INFLATED_REQUEST_BYTES, MAX_REQUEST_BYTES
from sparsewire.worker.errors import Refusal
from sparsewire.worker.settings import DEFAULT_PAYLOAD_MB, MB

# Large bodies that a worker holds in memory: one being scored, and others arriving meanwhile.
LARGE_BODIES = 3
SMALL_BODY_BYTES = 64 * 1024
# How long a further one waits for a slot. Then it goes to disk, as slow uploads may hold them all.
SLOT_WAIT_SECONDS = 1


class BodyReceiver:
    """Receives a worker's bodies, in memory that does not grow with the number of clients."""

    def __init__(self, payload_mb: int) -> None:
        self._payload_mb = payload_mb
        # SageMaker may not count framing as payload, and frames can be a third of tiny records.
        self._limit = min(2 * payload_mb * MB or MAX_REQUEST_BYTES, MAX_REQUEST_BYTES)
        self._memory_slots = threading.Semaphore(LARGE_BODIES)

    @contextmanager
    def receive(
        self, environ: dict[str, Any], content_type: str | None
    ) -> Iterator[Callable[[], bytes]]:
        """Wait for a whole body. Yields a function that loads and decompresses it when called."""
        chunked = "HTTP_TRANSFER_ENCODING" in environ
        length = None if chunked else int(environ.get("CONTENT_LENGTH") or 0)
        with ExitStack() as held:
            spool = None
            if length is None or SMALL_BODY_BYTES < length <= self._limit:
                if self._memory_slots.acquire(timeout=SLOT_WAIT_SECONDS):
                    held.callback(self._memory_slots.release)
                else:
                    spool = held.enter_context(tempfile.TemporaryFile())
            try:
                store = self._read(environ["wsgi.input"], length, spool)
            except BaseException:
                environ["wsgi.input"].abandon()  # see WorkerHooks.pre_request
                raise
            store.seek(0)
            encoding = environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
            if encoding in ("", "identity"):
                yield store.getvalue if isinstance(store, io.BytesIO) else store.read
            elif encoding in ("gzip", "x-gzip"):
                yield lambda: _inflate(store, self._inflated_limit(content_type))
            else:
                raise Refusal(
                    415, f"Content-Encoding {encoding!r} is not supported. Use gzip, or none."
                )

    def _read(self, stream: Any, length: int | None, spool: IO[bytes] | None) -> IO[bytes]:
        if length is not None and length > self._limit:
            raise self._size_refusal()
        store = spool or io.BytesIO()
        try:
            if spool is None and length is not None and length > SMALL_BODY_BYTES:
                store = io.BytesIO(io.BufferedReader(_SocketBody(stream.reader)).read(length))
                store.seek(0, io.SEEK_END)
            else:
                _copy_up_to(self._limit, stream, store)
        except (OSError, ParseException):
            raise Refusal(
                400, "the body stopped before its end, or its chunks are malformed. Send it again."
            ) from None
        if store.tell() > self._limit:
            raise self._size_refusal()
        if length is not None and store.tell() < length:
            raise Refusal(
                400,
                f"the body ended after {store.tell():,} bytes, but its Content-Length is "
                f"{length:,}. Send it again.",
            )
        return store

    def _inflated_limit(self, content_type: str | None) -> int:
        """Parsed text takes up to 20 times its size, so gzip must not let in more of it."""
        kind = (content_type or "json").lower()
        if kind.startswith("text/") or "json" in kind:
            return min(max(self._limit, 2 * DEFAULT_PAYLOAD_MB * MB), MAX_INFLATED_REQUEST_BYTES)
        return MAX_INFLATED_REQUEST_BYTES

    def _size_refusal(self) -> Refusal:
        if self._limit == MAX_REQUEST_BYTES:
            setting = f"{self._limit // MB} MB, which no SAGEMAKER_MAX_PAYLOAD_IN_MB can raise"
        else:
            setting = (
                f"{self._payload_mb} MB, which MaxPayloadInMB (SAGEMAKER_MAX_PAYLOAD_IN_MB) "
                "can raise"
            )
        return Refusal(
            413,
            f"the body is over the limit of {setting}. Send fewer rows at a time: in a batch job, "
            "set SplitType to RecordIO, TFRecord or Line.",
        )


class _SocketBody(io.RawIOBase):
    """A body of known length. gunicorn's copying would add a tenth to a request's CPU time.

    A BufferedReader over this fills its `bytes` in place, without clearing them first.
    """

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._ahead = io.BytesIO(reader.read(len(reader.unreader.buf.getvalue())))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        reader = self._reader
        count = self._ahead.readinto(buffer)
        if not count and reader.length:
            count = reader.unreader.sock.recv_into(buffer[: reader.length], 0, socket.MSG_WAITALL)
            reader.length -= count
        return count


def _copy_up_to(limit: int, stream: Any, store: IO[bytes]) -> None:
    """All of a stream, or else somewhat more than `limit` bytes of it."""
    while store.tell() <= limit and (part := stream.read(MB)):
        store.write(part)


def _inflate(compressed: IO[bytes], limit: int) -> bytes:
    body = io.BytesIO()
    try:
        _copy_up_to(limit, gzip.GzipFile(fileobj=compressed, mode="rb"), body)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "Content-Encoding is gzip, but the body is not whole gzip.") from None
    if body.tell() > limit:
        remedy = ", or raise SAGEMAKER_MAX_PAYLOAD_IN_MB" * (limit < MAX_INFLATED_REQUEST_BYTES)
        raise Refusal(
            413,
            f"the body decompresses to more than {limit // MB} MB. "
            f"Send fewer rows at a time{remedy}.",
        )
    return body.getvalue()
