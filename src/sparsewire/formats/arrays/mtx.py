"""Matrix Market, through SciPy, after a look at what the header claims."""

from __future__ import annotations

import inspect
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsewire.batch.csr import as_csr, canonical
from sparsewire.batch.limits import MAX_INFLATED_REQUEST_BYTES
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows, as_rows
from sparsewire.errors import DataError
from sparsewire.formats.arrays.allowance import file_allowance, join_bounded
from sparsewire.formats.arrays.npy import dense_rows
from sparsewire.formats.arrays.sparse_parts import check_shape
from sparsewire.formats.chunks import Chunk, load_chunks
from sparsewire.formats.encoding import decode_text
from sparsewire.formats.read_plan import File, ReadPlan
from sparsewire.formats.text.lines import iter_text

_HEADER = re.compile(
    rb"\s*+%%MatrixMarket[ \t]++matrix[ \t]++(?P<layout>coordinate|array)[ \t]++"
    rb"(?P<field>real|double|integer|unsigned-integer|pattern|complex)[ \t]++"
    rb"(?P<symmetry>general|symmetric|skew-symmetric|hermitian)[ \t]*+\n"
    rb"(?:\s++|%[^\n]*+|)*+(?P<sizes>\d{1,20}+(?:[ \t]++\d{1,20}+){1,2})[ \t]*+\n",
    re.IGNORECASE,
)
_INTEGER = rb"[-+]?+\d++"
_REAL = rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?|(?i:nan|inf(?:inity)?))"


def decode(body: Any, reading: Reading) -> Rows:
    return _load(bytes(body), max(MAX_INFLATED_REQUEST_BYTES, len(body)))


def is_mtx(head: bytes) -> bool:
    return decode_text(head).lstrip()[:14].lower() == "%%matrixmarket"


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    runs = (text.data for text in iter_text(file.stream.read, plan.reading.encoding))
    return load_chunks(_load(join_bounded(runs, file.size), file_allowance(file.size)), plan)


def _load(text: bytes, allowance: int) -> Rows:
    from scipy.io import mmread

    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    header = _HEADER.match(text)
    if header is None:
        raise DataError("this does not start with a Matrix Market banner and a line of sizes.")
    layout, field, symmetry = (header[part].lower() for part in ("layout", "field", "symmetry"))
    sizes = [int(size) for size in header["sizes"].split()]
    if field == b"complex":
        raise DataError("the matrix holds complex values. Give integers or floats.")
    if len(sizes) != (3 if layout == b"coordinate" else 2):
        raise DataError("the line of sizes does not fit the Matrix Market banner.")
    if symmetry != b"general" and sizes[0] != sizes[1]:
        raise DataError("the banner says that the matrix is symmetric, but it is not square.")
    check_shape(sizes[0], sizes[1], allowance)
    entries = _count_entries(text, header.end(), layout, field)
    if entries != (claimed := _claimed_entries(sizes, symmetry)):
        raise DataError(f"the header claims {claimed:,} entries, but there are {entries:,}.")
    if layout == b"array" and not sizes[0] * sizes[1]:
        return dense_rows(np.empty(sizes))
    # SciPy's readers differ on letter case and blank lines, so they get a plain header.
    banner = b"%%%%MatrixMarket matrix %s %s %s" % (layout, field, symmetry)
    padding = b"\n%" * (text.count(b"\n", 0, header.end()) - 2)  # keeps SciPy's line numbers true
    plain = b"".join([banner, padding, b"\n", header["sizes"], b"\n", text[header.end() :]])
    # Either kind of result will do, but a newer SciPy warns unless one is chosen.
    as_array = {"spmatrix": False} if "spmatrix" in inspect.signature(mmread).parameters else {}
    try:
        matrix = mmread(io.BytesIO(plain), **as_array)
    except (ValueError, OverflowError, IndexError, RuntimeError) as error:
        raise DataError(f"the Matrix Market text is damaged: {error}") from None
    return as_rows(matrix if isinstance(matrix, np.ndarray) else canonical(as_csr(matrix)))


def _claimed_entries(sizes: list[int], symmetry: bytes) -> int:
    if len(sizes) == 3:
        return sizes[2]
    if symmetry == b"general":
        return sizes[0] * sizes[1]
    return sizes[0] * (sizes[0] + (-1 if symmetry == b"skew-symmetric" else 1)) // 2


def _count_entries(text: bytes, start: int, layout: bytes, field: bytes) -> int:
    """Check the form of every line, as SciPy reads `1,5` as 1 and passes over what follows it."""
    fields = [rb"\d++"] * 2 if layout == b"coordinate" else []
    if field != b"pattern":
        fields.append(_INTEGER if field.endswith(b"integer") else _REAL)
    lines = re.compile(rb"\s*+(?:%s[ \t]*+\n\s*+|)*+" % rb"[ \t]++".join(fields)).match(text, start)
    assert lines is not None, "the pattern matches empty text"
    if lines.end() < len(text):
        line = text.count(b"\n", 0, lines.end()) + 1
        raise DataError(
            f"line {line:,} is not an entry of a {layout.decode()} {field.decode()} matrix. "
            "Fields are separated by spaces, and the decimal mark is a point."
        )
    filled = np.frombuffer(text.translate(None, b" \t\f\v"), np.uint8) != ord("\n")
    header_lines = len([line for line in text[:start].split(b"\n") if line.strip()])
    return int(np.count_nonzero(filled[:-1] & ~filled[1:])) - header_lines
