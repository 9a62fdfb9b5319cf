"""Telling a file's format: by its content, and failing that by its name."""

from __future__ import annotations

import re
from collections.abc import Callable

from sparsewire import storage
from sparsewire.errors import DataError
from sparsewire.formats.lines import marked_encoding
from sparsewire.formats.records.framing import is_framed
from sparsewire.formats.table import FORMATS, Format, format_by_suffix

HEAD_BYTES = 1 << 16

# A label and index:value pairs, below any comments and rows that are only a label.
_LIBSVM = re.compile(
    r"(?:\s++|#[^\r\n]*+|[-+.\deE]++[ \t]*+(?=[#\r\n])|)*+"
    r"(?:(?:[-+.:\w]++|[\d,]++)[ \t]++)?"
    r"(?:qid|\d++):[-+.\w]++(?:[ \t]++\d++:|[ \t]*+(?:[#\r\n]|\Z))"
)
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(*c(?:copy_?reg|numpy|scipy)[.\w]*\n")


def _is_lmdb(head: bytes) -> bool:
    from sparsewire.data.lmdb import is_lmdb

    return is_lmdb(head)


# TFRecord comes first: its length field may look like anything, but has a checksum.
_SIGNATURES: dict[str, Callable[[bytes], object]] = {
    "tfrecord": lambda head: is_framed(head, "TFRecord"),
    "recordio": lambda head: is_framed(head, "RecordIO"),
    "npz": lambda head: head.startswith(b"PK\x03\x04"),
    "npy": lambda head: head.startswith(b"\x93NUMPY"),
    "parquet": lambda head: head.startswith(b"PAR1") and not head[4:5].isalnum(),
    "pickle": _PICKLE.match,
    "mtx": lambda head: _text(head).lstrip()[:14].lower() == "%%matrixmarket",
    "libsvm": lambda head: _LIBSVM.match(_text(head)),
    "lmdb": _is_lmdb,
}


def _text(head: bytes) -> str:
    return head.decode(marked_encoding(head) or "utf-8", "replace").removeprefix("\ufeff")


def detect_format(uri: str) -> Format:
    with storage.open_read(uri) as stream:
        head = stream.read(HEAD_BYTES)
    for name, matches in _SIGNATURES.items():
        if matches(head):
            return FORMATS[name]
    if named := format_by_suffix(uri):
        return named
    text = _text(head)
    if "\0" not in text and not text.lstrip().startswith(("{", "[")):
        delimited = [line for line in text.splitlines()[:20] if re.search(r"[,;\t|]", line)]
        if delimited and any(map(str.isdigit, "".join(delimited))):
            return FORMATS["csv"]
    raise DataError(
        "neither its content nor its name tells the format. If it is data, give format= "
        "(--format). If not, leave it out with a glob such as 'folder/*.csv'.",
        uri,
    )
