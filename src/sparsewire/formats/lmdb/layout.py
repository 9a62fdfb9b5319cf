"""How rows are laid out in an LMDB. This is the specification. No I/O here.

One entry per row would cost a B-tree search and a Python call per row, which is more than parsing
the row from CSV. So rows are packed into blocks, in which any one row can be found by arithmetic.

Blocks are about 64 KiB. A run is a series of blocks with the same fields and, except for the last,
the same number of rows. Runs and blocks are numbered from 0 through the store. The entries are:

    sparsewire    JSON: version (2), finished, rows, width, feature_names
    r + number    a run: its rows and rows per block (two uint32), then its fields as JSON
    b + number    a block: a head for each row, then the parts of variable size

Numbers in keys are big-endian uint64, and all others little-endian. Every value ends with the
CRC-32 of its key and content.

A field is `[name, type, shape]`, with a NumPy type or "text". A head holds the fields in order,
unpadded. Dense `values` (shape `[width]`) and numeric `ids` and `labels` (`[]` or `[k]`) lie in the
head. Sparse `indices` and `values` (shape `null`), and each UTF-8 text, have two uint32 there: a
start in the block and a size in bytes. Runs of different types are read in the widest. Sparse
labels are the same text as in records, in a field named `labels/DTYPE/WIDTH`.
"""

from __future__ import annotations

import math
import re
import struct
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import scipy.sparse as sp

from sparsewire.batch.csr import INT32_MAX, as_csr, canonical, csr_from_arrays
from sparsewire.batch.rows import Array, Rows, as_given
from sparsewire.common.documents import dump_json
from sparsewire.errors import DataError
from sparsewire.formats.label_lists import format_lists, parse_lists

_MAGIC = (0xBEEFC0DE).to_bytes(4, sys.byteorder)
VERSION = 2  # version 1 is the same, without sparse labels
META_KEY = b"sparsewire"
RUN_PREFIX = b"r"
BLOCK_PREFIX = b"b"
TEXT = "text"
# The name of a text field that holds sparse labels, with their dtype and width.
_SPARSE_LABELS = re.compile(r"labels/(bool|u?int(?:8|16|32|64)|float(?:32|64))/(\d{1,15})")

# LMDB pages in the whole of a value that is asked for, so a block is about one disk read.
# The slack is for its page header and our checksum.
BLOCK_BYTES = 64 * 1024 - 64
RUN_BYTES = 8 * 2**20
_RUN_HEADER = struct.Struct("<II")
_CHECKSUM = struct.Struct("<I")
_NUMBER_TYPES = {np.dtype(code).newbyteorder("<").str for code in "?bBhHiIqQefdg"}

# gather(starts, sizes): for each row in turn, those bytes of that row's block, joined.
Gather = Callable[[Array, Array], Array]


class Field(NamedTuple):
    name: str  # values, indices, ids or labels
    dtype: str  # a little-endian NumPy type, or TEXT
    shape: tuple[int, ...] | None  # of one row's share; None for the entries of a sparse row

    @property
    def in_head(self) -> bool:
        return self.shape is not None and self.dtype != TEXT


class Run(NamedTuple):
    """Consecutive rows with the same fields, in blocks of equally many rows."""

    rows: int
    rows_per_block: int
    fields: tuple[Field, ...]

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.rows_per_block)

    def pack(self) -> bytes:
        return _RUN_HEADER.pack(self.rows, self.rows_per_block) + dump_json(self.fields)


def key(prefix: bytes, number: int) -> bytes:
    return prefix + number.to_bytes(8, "big")


def _checksum(key: Any, content: Any) -> bytes:
    import isal.isal_zlib  # not at the top: the hooks run on the stock image, which lacks it

    return _CHECKSUM.pack(isal.isal_zlib.crc32(content, isal.isal_zlib.crc32(key)))


def seal(key: bytes, content: bytes) -> bytes:
    """An entry's value. The checksum covers the key, so that no block passes for another."""
    return content + _checksum(key, content)


def unseal(key: bytes, value: bytes | memoryview) -> memoryview | None:
    """An entry's content, or None if it does not match its checksum."""
    content = memoryview(value)[: -_CHECKSUM.size]
    checksum = _checksum(key, content)
    return content if value[-_CHECKSUM.size :] == checksum else None


def unpack_run(value: bytes) -> Run:
    try:
        rows, rows_per_block = _RUN_HEADER.unpack_from(value)
        run = Run(rows, rows_per_block, _unpack_fields(value[_RUN_HEADER.size :]))
    except (struct.error, ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
        raise damaged(f"its table of runs cannot be read ({error})") from None
    if not (run.rows and run.rows_per_block):
        raise damaged("its table of runs has an empty entry")
    return run


@lru_cache(maxsize=64)
def _unpack_fields(text: bytes) -> tuple[Field, ...]:
    fields = msgspec.json.decode(text, type=tuple[Field, ...])
    outline = [(field.name, field.shape and len(field.shape), field.dtype) for field in fields]
    match outline:
        case [("values", 1, dtype), *rest] if dtype != TEXT:
            pass
        case [("indices", None, "<i4" | "<i8"), ("values", None, dtype), *rest] if dtype != TEXT:
            pass
        case _:
            raise ValueError("the rows have no values")
    if rest and _SPARSE_LABELS.fullmatch(rest[-1][0]) and rest[-1][1:] == ((), TEXT):
        rest[-1] = ("labels", *rest[-1][1:])
    if any(name not in ("ids", "labels") or axes is None for name, axes, _ in rest) or any(
        field.dtype not in {*_NUMBER_TYPES, TEXT} for field in fields
    ):
        raise ValueError("a field is unknown")
    head_type(fields)
    return fields


def damaged(what: str, record: int | None = None) -> DataError:
    return DataError(f"this LMDB is damaged: {what}. Copy or convert it again.", record=record)


@lru_cache(maxsize=64)
def head_type(fields: tuple[Field, ...]) -> np.dtype[Any]:
    """A row's fixed part: what has a fixed size, and a (start, size) for what has not."""
    return np.dtype(
        [
            tuple(field) if field.in_head else (field.name, "<u4", (*(field.shape or ()), 2))
            for field in fields
        ]
    )


def encode_runs(rows: Rows) -> Iterator[tuple[Run, list[bytes]]]:
    """The rows as runs of a bounded size, each with its blocks."""
    step = max(1, RUN_BYTES // bytes_per_row(rows))
    step = math.ceil(len(rows) / max(1, round(len(rows) / step))) or 1  # no sliver at the end
    for start in range(0, len(rows), step):
        yield _encode_run(rows[start : start + step])


def bytes_per_row(rows: Rows) -> int:
    """Roughly what a row takes on average, in memory or in a block."""
    X = rows.X
    if rows.layout == "dense":
        return int(X.shape[1] * X.dtype.itemsize) + 16
    return int(X.nnz * (X.dtype.itemsize + 4)) // max(1, len(rows)) + 32


def _encode_run(rows: Rows) -> tuple[Run, list[bytes]]:
    count = len(rows)
    fields, fixed, tails = _split_fields(rows)
    heads = np.empty(count, head_type(fields))
    for name, column in fixed.items():
        heads[name] = column
    size = heads.nbytes + sum(len(data) for data, _ in tails.values())
    run = Run(count, min(count, max(1, BLOCK_BYTES * count // max(1, size))), fields)
    edges = np.append(np.arange(0, count, run.rows_per_block), count)
    block_sizes = np.diff(edges) * heads.itemsize
    sections = [(heads.view(np.uint8).data, (edges * heads.itemsize).tolist())]
    for name, (data, bounds) in tails.items():
        items_per_row = (len(bounds) - 1) // count
        cuts = bounds[edges * items_per_row]
        shifts = np.repeat(block_sizes - cuts[:-1], np.diff(edges) * items_per_row)
        places = np.stack([bounds[:-1] + shifts, np.diff(bounds)], axis=1)
        heads[name] = places.reshape(heads[name].shape)
        block_sizes += np.diff(cuts)
        sections.append((data, cuts.tolist()))
    if block_sizes.max() > INT32_MAX:
        raise DataError("a row is too large for an LMDB, which holds rows of up to 2 GiB.")
    return run, [
        b"".join([data[at[number] : at[number + 1]] for data, at in sections])
        for number in range(run.blocks)
    ]


def _split_fields(
    rows: Rows,
) -> tuple[tuple[Field, ...], dict[str, Array], dict[str, tuple[memoryview, Array]]]:
    """The fields; the columns that go in the heads; the others' bytes, and their items' bounds."""
    fields, fixed, tails = [], {}, {}
    columns = {"ids": rows.ids, "labels": rows.labels}
    if rows.layout == "dense":
        columns = {"values": as_given(rows), **columns}
    else:
        X = canonical(rows.X)
        for name, entries in (("indices", X.indices), ("values", X.data)):
            entries = np.ascontiguousarray(entries, entries.dtype.newbyteorder("<"))
            fields.append(Field(name, entries.dtype.str, None))
            tails[name] = entries.view(np.uint8).data, X.indptr.astype(np.int64) * entries.itemsize
    for name, column in columns.items():
        if column is None:
            continue
        if sp.issparse(column):
            name, column = f"labels/{column.dtype.name}/{column.shape[1]}", format_lists(column)
        if column.dtype.kind == "O":
            texts = [text.encode("utf-8", "surrogatepass") for text in column.flat]
            fields.append(Field(name, TEXT, column.shape[1:]))
            tails[name] = memoryview(b"".join(texts)), np.cumsum([0, *map(len, texts)])
        else:
            fields.append(Field(name, column.dtype.newbyteorder("<").str, column.shape[1:]))
            fixed[name] = column
    return tuple(fields), fixed, tails


def decode_rows(fields: tuple[Field, ...], width: int, places: Array, gather: Gather) -> Rows:
    """The rows that stand at these places, each counted from the start of its own block."""
    head, count = head_type(fields), len(places)
    columns, sizes = {}, {}
    for field in fields:
        part, offset = head[field.name], head.fields[field.name][1]  # type: ignore[index]
        column = gather(places * head.itemsize + offset, np.full(count, part.itemsize))
        column = column.view(part.base).reshape(count, *part.shape)
        if not field.in_head:
            starts, sizes[field.name] = column[..., 0], column[..., 1].astype(np.int64)
            column = gather(starts, sizes[field.name])
        columns[field.name] = column
        if field.dtype == TEXT:
            columns[field.name] = _decode_texts(column.tobytes(), sizes[field.name])
    X = columns["values"] if fields[0].in_head else _decode_sparse(fields, columns, sizes, width)
    if X.shape[1] != width:
        raise damaged("its rows do not have the width that it states")
    labels = columns.get("labels")
    if sparse := _SPARSE_LABELS.fullmatch(fields[-1].name):
        labels = parse_lists(columns[sparse[0]].tolist(), int(sparse[2]), sparse[1])
    return Rows(X, columns.get("ids"), labels)


def _decode_sparse(
    fields: tuple[Field, ...], columns: dict[str, Array], sizes: dict[str, Array], width: int
) -> Any:
    index_type, value_type = (np.dtype(field.dtype) for field in fields[:2])
    lengths = sizes["values"] // value_type.itemsize
    if (lengths * index_type.itemsize != sizes["indices"]).any() or (
        lengths.sum() * value_type.itemsize != len(columns["values"])
    ):
        raise damaged("a row's indices and values differ in number")
    indices = columns["indices"].view(index_type)
    if index_type.itemsize == 8:
        indices = np.where((indices >= 0) & (indices < width), indices, -1)  # before narrowing
    indptr = np.append(0, np.cumsum(lengths))
    return as_csr(csr_from_arrays(columns["values"].view(value_type), indices, indptr, width))


def _decode_texts(data: bytes, sizes: Array) -> Array:
    bounds = pairwise([0, *np.cumsum(sizes).tolist()])
    try:
        texts = [data[start:end].decode("utf-8", "surrogatepass") for start, end in bounds]
    except UnicodeDecodeError:
        raise damaged("an id or a label is not UTF-8") from None
    return np.array(texts, dtype=object).reshape(sizes.shape)


def is_lmdb(head: bytes) -> bool:
    """Whether a file that starts with these 32 bytes is LMDB's data file."""
    return _MAGIC in (head[16:20], head[24:28])  # the page header grew in LMDB 1.0
