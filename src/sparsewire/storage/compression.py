"""gzip and zlib: telling them by their content, and streaming in and out of them."""

from __future__ import annotations

import io
import zlib
from typing import IO, Any, Literal, TypeAlias

from sparsewire.errors import DataError, UsageError

Compression: TypeAlias = Literal["gzip", "zlib"]

HEAD_BYTES = 1024
SUFFIXES: dict[Compression, tuple[str, ...]] = {"gzip": (".gz", ".gzip"), "zlib": (".zlib", ".zz")}

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_BLOCK_BYTES = 2**18


def compression_named(name: str | None) -> Compression | None:
    """A caller's choice, in any letter case. None, "" and "none" mean plain."""
    choice = str(name or "none").lower()
    if choice != "none" and choice not in SUFFIXES:
        raise UsageError(f"unknown compression {name!r}. Use 'gzip', 'zlib' or 'none'.")
    return next((kind for kind in SUFFIXES if kind == choice), None)


def compression_by_suffix(uri: str) -> Compression | None:
    return next((kind for kind, ends in SUFFIXES.items() if uri.lower().endswith(ends)), None)


def sniff(head: bytes) -> Compression | None:
    """The compression of a file whose first `HEAD_BYTES` bytes these are."""
    kind: Compression
    if head.startswith(b"\x1f\x8b\x08"):
        kind = "gzip"
    elif _starts_zlib_stream(head):
        kind = "zlib"
    else:
        return None
    from sparsewire.formats.records.framing import is_framed

    # A TFRecord starts with a length: 376 reads as a zlib header, and 559,903 as gzip's.
    return None if is_framed(head, "TFRecord") else kind


def _starts_zlib_stream(head: bytes) -> bool:
    if len(head) < 2 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return False
    if head[:2] in (b"\x78\x01", b"\x78\x9c", b"\x78\xda"):
        return True
    # The rarer headers are also the start of text such as "x^2" or "HK,US".
    trial = zlib.decompressobj()
    try:
        trial.decompress(head)
    except zlib.error:
        return False
    return trial.eof or min(head) < ord("\t")


def compressor(kind: Compression) -> Any:
    """Its output holds no time or name, so the same data gives the same file."""
    from isal import isal_zlib  # not at the top: the hooks run on the stock image, which lacks it

    return isal_zlib.compressobj(wbits=_WINDOW_BITS[kind])


def _inflater(kind: Compression) -> Any:
    from isal.igzip_lib import DECOMP_GZIP, DECOMP_ZLIB, IgzipDecompressor

    return IgzipDecompressor(DECOMP_GZIP if kind == "gzip" else DECOMP_ZLIB)


class Decompressor(io.RawIOBase):
    """The content of one or more compressed streams, end to end. It closes its source."""

    def __init__(self, source: IO[bytes], kind: Compression, uri: str) -> None:
        self._source = source
        self._kind = kind
        self._uri = uri
        self._inflater = _inflater(kind)
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self._next(min(len(view), _BLOCK_BYTES)) if view else b""
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(_BLOCK_BYTES), b""))

    def _next(self, size: int) -> bytes:
        from isal import igzip_lib

        while True:
            packed = b""
            if self._inflater.eof:
                if not (packed := self._next_member()):
                    return b""
                self._inflater = _inflater(self._kind)
            elif self._inflater.needs_input and not (packed := self._source.read(_BLOCK_BYTES)):
                raise self._damaged("is cut short")
            try:
                data: bytes = self._inflater.decompress(packed, size)
            except igzip_lib.IsalError as error:  # type: ignore[misc]  # a slip in its stub
                raise self._damaged(f"is damaged ({error})") from None
            if data:
                self._position += len(data)
                return data

    def _next_member(self) -> bytes:
        packed: bytes = self._inflater.unused_data.lstrip(b"\0")  # gzip allows padding with zeros
        while len(packed) < HEAD_BYTES and (more := self._source.read(_BLOCK_BYTES)):
            packed = (packed + more).lstrip(b"\0")
        return packed

    def _damaged(self, how: str) -> DataError:
        cause = f"the {self._kind} stream {how}. Copy or write the file again."
        return DataError(cause, self._uri, offset=self._position)

    def close(self) -> None:
        self._source.close()
        super().close()
