"""HTTP calls to a server, at an http:// URL or on a Unix socket."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import NewConnectionError

UNIX = "http+unix://"


def socket_url(path: Path) -> str:
    return UNIX + quote(str(path), safe="", errors="surrogateescape")


class _UnixConnection(HTTPConnection):
    def __init__(self, *arguments: Any, path: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        try:
            self.sock.connect(self._path)
        except (ConnectionRefusedError, FileNotFoundError) as error:
            raise NewConnectionError(self, error.strerror or "") from error


class _UnixPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _UnixConnection


@contextmanager
def call(
    url: str,
    method: str,
    route: str,
    *,
    timeout: float | None,
    body: Any = None,
    headers: Mapping[str, str] | None = None,
) -> Iterator[urllib3.BaseHTTPResponse]:
    """One request, whose reply is read inside the block. Failures are urllib3's `HTTPError`s.

    Each call has its own connection: a kept one would stay with one worker, busy or not.
    """
    pool: urllib3.HTTPConnectionPool
    if url.startswith(UNIX):
        pool = _UnixPool("localhost", path=unquote(url[len(UNIX) :], errors="surrogateescape"))
    else:
        pool = urllib3.connection_from_url(url)
    with (
        pool,
        pool.urlopen(
            method, route, body, headers, retries=False, timeout=timeout, preload_content=False
        ) as reply,
    ):
        yield reply
