"""Compressed files: telling them by their content, and streaming in and out of them.

`bz2.open` and `lzma.open`, which xopen uses too, take a damaged second stream for the end of the
file, and lose its rows without an error. Nor does xopen read zlib. So the loop here is our own.
"""

from __future__ import annotations

import bz2
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any, Literal, NamedTuple, TypeAlias

from sparsewire.batch.names import listed
from sparsewire.errors import DataError, StorageError, UsageError
from sparsewire.formats.arrow import pa
from sparsewire.formats.workbook.package import is_workbook

Compression: TypeAlias = Literal["gzip", "zlib", "bz2", "xz", "zstd", "zip"]

HEAD_BYTES = 1024
_BLOCK_BYTES = 2**18
_NO_MEMBER = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")


def compression_named(name: str | None) -> Compression | None:
    """A caller's choice, in any letter case. None, "" and "none" mean plain."""
    choice = str(name or "none").lower()
    if choice != "none" and choice not in SUFFIXES:
        raise UsageError(f"unknown compression {name!r}. Use {', '.join(SUFFIXES)} or none.")
    return next((kind for kind in SUFFIXES if kind == choice), None)


def compression_by_suffix(uri: str) -> Compression | None:
    return next((kind for kind, ends in SUFFIXES.items() if uri.lower().endswith(ends)), None)


def sniff(head: bytes) -> Compression | None:
    """The compression of a file whose first `HEAD_BYTES` bytes these are."""
    kind = next((kind for kind, codec in _CODECS.items() if codec.starts(head)), None)
    if kind is None:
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


def _starts_zip_archive(head: bytes) -> bool:
    """Formats that are zip archives themselves are told by the first name in them."""
    first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    is_format = first.endswith(b".npy") or first == b"mimetype" or is_workbook(head)
    return head.startswith(b"PK\x03\x04") and not is_format


def member_name(stream: IO[bytes]) -> str | None:
    """That of the file in a zip archive, once some of its content has been read."""
    return getattr(getattr(getattr(stream, "raw", None), "reader", None), "name", None)


def compressor(kind: Compression) -> Any:
    """It has `compress` and `flush`. The same data gives the same bytes: no time, no name."""
    make = _CODECS[kind].compressor
    assert make, "compression_named refuses such a kind"
    return make()


def open_decompressed(source: IO[bytes], kind: Compression, uri: str) -> io.RawIOBase:
    """The content of one or more compressed streams, end to end. It closes its source."""
    return _Content(source, kind, uri)


class _Content(io.RawIOBase):
    def __init__(self, source: IO[bytes], kind: Compression, uri: str) -> None:
        self._source, self._kind, self._uri = source, kind, uri
        self.reader = _CODECS[kind].reader(source)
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
        try:
            data: bytes = self.reader.read(size)
        except (StorageError, MemoryError):
            raise
        except DataError as error:
            raise error.within(self._uri) from None
        except Exception as error:  # the libraries' errors share no base class
            how = "cut short" if type(error) is EOFError else f"damaged or cut short ({error})"
            cause = f"the {self._kind} stream is {how}. Copy or write the file again."
            raise DataError(cause, self._uri, offset=self._position) from None
        self._position += len(data)
        return data

    def close(self) -> None:
        self._source.close()
        super().close()


class _Streams:
    """Reads stream after stream, through objects with the interface of `bz2.BZ2Decompressor`."""

    def __init__(self, new_inflater: Callable[[], Any], source: IO[bytes]) -> None:
        self._new_inflater, self._source = new_inflater, source
        self._inflater = new_inflater()

    def read(self, size: int) -> bytes:
        while True:
            packed = b""
            if self._inflater.eof:
                if not (packed := self._next_stream()):
                    return b""
                self._inflater = self._new_inflater()
            elif self._inflater.needs_input and not (packed := self._source.read(_BLOCK_BYTES)):
                raise EOFError
            data: bytes = self._inflater.decompress(packed, size)
            if data:
                return data

    def _next_stream(self) -> bytes:
        # gzip and xz allow padding with zeros.
        packed: bytes = self._inflater.unused_data.lstrip(b"\0")
        while len(packed) < HEAD_BYTES and (more := self._source.read(_BLOCK_BYTES)):
            packed = (packed + more).lstrip(b"\0")
        return packed


class _ZipMember:
    """Reads the one file in a zip archive. zipfile checks its length and its CRC."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source, self.name = source, ""
        self._member: IO[bytes] | None = None

    def read(self, size: int) -> bytes:
        self._member = self._member or self._open()
        return self._member.read(size)

    def _open(self) -> IO[bytes]:
        archive = zipfile.ZipFile(self._source)
        names = [name for name in archive.namelist() if not _NO_MEMBER.search(name)]
        if len(names) != 1:
            raise DataError(
                f"a zip archive must hold one file, but this one holds {listed(names) or 'none'}. "
                "Unpack it, and name the files that were in it."
            )
        self.name = names[0]
        try:
            return archive.open(self.name)
        except RuntimeError as error:  # a password, or a method such as Deflate64
            raise DataError(f"{self.name!r} cannot be read ({error}). Unpack it.") from None


class _ZstdCompressor:
    """A frame for every few megabytes. Readers take the frames of a file as one stream."""

    def __init__(self) -> None:
        self._codec = pa.Codec("zstd")
        self._waiting = bytearray()

    def compress(self, data: memoryview) -> bytes:
        self._waiting += data
        return self.flush() if len(self._waiting) >= 2**22 else b""

    def flush(self) -> bytes:
        data, self._waiting = self._waiting, bytearray()
        return bytes(self._codec.compress(data))


def _deflater(window_bits: int) -> Any:
    from isal import isal_zlib  # not at the top: the hooks run on the stock image, which lacks it

    return isal_zlib.compressobj(wbits=window_bits)


def _inflater(*, gzip: bool) -> Any:
    from isal.igzip_lib import DECOMP_GZIP, DECOMP_ZLIB, IgzipDecompressor

    return IgzipDecompressor(DECOMP_GZIP if gzip else DECOMP_ZLIB)


class _Codec(NamedTuple):
    suffixes: tuple[str, ...]
    starts: Callable[[bytes], object]
    compressor: Callable[[], Any] | None
    reader: Callable[[IO[bytes]], Any]  # gives an object with `read`


_CODECS: dict[Compression, _Codec] = {
    "gzip": _Codec(
        (".gz", ".gzip"),
        re.compile(rb"\x1f\x8b\x08").match,
        partial(_deflater, 31),
        partial(_Streams, partial(_inflater, gzip=True)),
    ),
    "zlib": _Codec(
        (".zlib", ".zz"),
        _starts_zlib_stream,
        partial(_deflater, 15),
        partial(_Streams, partial(_inflater, gzip=False)),
    ),
    "bz2": _Codec(
        (".bz2",),
        re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)").match,  # a first block, or the end
        bz2.BZ2Compressor,
        partial(_Streams, bz2.BZ2Decompressor),
    ),
    "xz": _Codec(
        (".xz", ".lzma"),
        re.compile(rb"\xfd7zXZ\0|\x5d\0\0..\xff{8}", re.DOTALL).match,  # or the older .lzma
        lzma.LZMACompressor,
        partial(_Streams, lzma.LZMADecompressor),
    ),
    "zstd": _Codec(
        (".zst", ".zstd"),
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18").match,  # or a frame to skip
        _ZstdCompressor,
        lambda source: pa.CompressedInputStream(source, "zstd"),
    ),
    "zip": _Codec((".zip",), _starts_zip_archive, None, _ZipMember),
}
SUFFIXES = {kind: codec.suffixes for kind, codec in _CODECS.items() if codec.compressor}
