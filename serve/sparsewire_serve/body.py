"""A request's body, whole or refused: never cut short, never larger than the limit."""

from __future__ import annotations

import gzip
import io
import socket
import zlib
from typing import Any

from gunicorn.http.errors import ParseException

from sparsewire.core.limits import MAX_INFLATED_REQUEST_BYTES, MAX_REQUEST_BYTES
from sparsewire.core.settings import MB
from sparsewire_serve.failures import Refusal


def read_body(environ: dict[str, Any], length: int | None, payload_mb: int) -> bytes:
    """The body, decompressed. `length` is its Content-Length, and None if it is chunked."""
    stream = environ["wsgi.input"]
    try:
        body = _received(stream, length, payload_mb)
    except BaseException:
        stream.abandon()  # see Worker.handle_request
        raise
    encoding = environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Refusal(415, f"Content-Encoding {encoding!r} is not supported. Use gzip, or none.")
    return _inflated(body) if "gzip" in encoding else body


def _received(stream: Any, length: int | None, payload_mb: int) -> bytes:
    # SageMaker may not count framing as payload, and frames can be a third of tiny records.
    limit = min(2 * payload_mb * MB or MAX_REQUEST_BYTES, MAX_REQUEST_BYTES)
    if length is not None and length > limit:
        raise _too_large(payload_mb, limit)
    try:
        if length is None:
            body = _read_up_to(stream, limit)
        else:
            with io.BufferedReader(_Unbuffered(stream.reader)) as reader:
                body = reader.read(length)
    except (OSError, ParseException):
        raise Refusal(
            400, "the body stopped before its end, or its chunks are malformed. Send it again."
        ) from None
    if len(body) > limit:
        raise _too_large(payload_mb, limit)
    if length is not None and len(body) < length:
        raise Refusal(
            400,
            f"the body ended after {len(body):,} bytes, but its Content-Length is {length:,}. "
            "Send it again.",
        )
    return body


class _Unbuffered(io.RawIOBase):
    """The rest of a body of known length, straight from the socket.

    gunicorn's own reader copies each byte several times. A BufferedReader over this fills
    the final `bytes` in place, in one system call that does not need the GIL.
    """

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._ahead = reader.unreader.take_buffered()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        reader = self._reader
        count: int = min(len(buffer), reader.length)
        if self._ahead:
            count = min(count, len(self._ahead))
            buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        elif count:
            count = reader.unreader.sock.recv_into(buffer, count, socket.MSG_WAITALL)
        reader.length -= count
        return count

    def close(self) -> None:
        if not self.closed:
            self._reader.unreader.unread(self._ahead)  # the start of the next request
        super().close()


def _read_up_to(stream: Any, limit: int) -> bytes:
    """All of a stream, or else somewhat more than `limit` bytes of it."""
    whole = io.BytesIO()
    while whole.tell() <= limit and (piece := stream.read(MB)):
        whole.write(piece)
    return whole.getvalue()


def _inflated(body: bytes) -> bytes:
    try:
        body = _read_up_to(gzip.GzipFile(fileobj=io.BytesIO(body)), MAX_INFLATED_REQUEST_BYTES)
    except (OSError, EOFError, zlib.error):
        raise Refusal(400, "Content-Encoding is gzip, but the body is not whole gzip.") from None
    if len(body) > MAX_INFLATED_REQUEST_BYTES:
        raise Refusal(
            413,
            f"the body decompresses to more than {MAX_INFLATED_REQUEST_BYTES // MB} MB. "
            "Send fewer rows at a time.",
        )
    return body


def _too_large(payload_mb: int, limit: int) -> Refusal:
    if limit == MAX_REQUEST_BYTES:
        setting = f"{limit // MB} MB, which no SAGEMAKER_MAX_PAYLOAD_IN_MB can raise"
    else:
        setting = f"{payload_mb} MB, which MaxPayloadInMB (SAGEMAKER_MAX_PAYLOAD_IN_MB) can raise"
    return Refusal(
        413,
        f"the body is over the limit of {setting}. Send fewer rows at a time: in a batch job, "
        "set SplitType to RecordIO, TFRecord or Line.",
    )
