"""The .npz of `scipy.sparse.save_npz`, or one that holds a single dense matrix.

We add members that SciPy passes over: `labels`, `ids`, and `sparsewire`, which is JSON with a
version, the layout, the feature names, and ids or labels that are text. For sparse labels it has
their width, and their CSR arrays are `labels_data` and so on.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Annotated, Any, Literal

import msgspec
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.batch.csr import canonical
from sparsewire.batch.limits import MAX_INFLATED_REQUEST_BYTES, MAX_WIDTH
from sparsewire.batch.names import listed
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Rows, as_rows, with_csr
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.errors import DataError
from sparsewire.formats.arrays import npy
from sparsewire.formats.arrays.allowance import file_allowance, read_bounded
from sparsewire.formats.arrays.sparse_parts import build_csr
from sparsewire.formats.chunks import Chunk, load_chunks
from sparsewire.formats.read_plan import File, ReadPlan

VERSION = 2  # version 1 is the same, without sparse labels
MAX_MEMBERS = 100
_CSR = ("data", "indices", "indptr")

Arrays = dict[str, NDArray[Any]]


def decode(body: Any, reading: Reading) -> Rows:
    return _load(io.BytesIO(body), max(MAX_INFLATED_REQUEST_BYTES, len(body)))


def read_chunks(file: File, plan: ReadPlan) -> Iterator[Chunk]:
    return load_chunks(_load(_make_seekable(file), file_allowance(file.size)), plan)


def read_names(files: Iterator[File], plan: ReadPlan) -> list[str] | None:
    """The feature names in a file of ours, without loading its matrix."""
    file = next(files)
    arrays = _read_members(_make_seekable(file), file_allowance(file.size), only="sparsewire.npy")
    return _read_extras(arrays).feature_names if arrays else None


def _make_seekable(file: File) -> IO[bytes]:
    stream = file.stream
    return stream if stream.seekable() else io.BytesIO(read_bounded(stream, file.size))


def _load(stream: Any, allowance: int) -> Rows:
    arrays = _read_members(stream, allowance)
    if "format" in arrays:
        layout = arrays["format"].tobytes().replace(b"\0", b"").decode("latin-1")
    elif {"indptr", "indices"} <= arrays.keys():
        raise DataError("the npz does not say whether it is CSR or CSC. Use scipy.sparse.save_npz.")
    elif len(arrays) == 1:
        return npy.dense_rows(*arrays.values())
    else:
        raise DataError(
            f"the npz holds {listed(arrays) or 'nothing'}, and not one matrix. Save the matrix "
            "alone, with scipy.sparse.save_npz or numpy.save."
        )
    X = build_csr(layout, arrays, allowance)
    return _with_extras(X, arrays, allowance) if "sparsewire" in arrays else Rows(X)


def _read_members(stream: Any, allowance: int, only: str | None = None) -> Arrays:
    try:
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
            if len(members) > MAX_MEMBERS:
                raise DataError(f"the npz has {len(members):,} members. Save one matrix alone.")
            # zipfile yields no more than a member claims, so the claims bound the memory.
            if (claimed := sum(member.file_size for member in members)) > allowance:
                raise DataError(
                    f"the npz decompresses to {claimed:,} bytes, and the limit for its size is "
                    f"{allowance:,}. Save it with compressed=False, or in smaller parts."
                )
            return {
                member.filename.removesuffix(".npy"): _read_member(archive, member)
                for member in members
                if only in (None, member.filename)
            }
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError):
        raise DataError("this is not an npz, or it is damaged or cut.") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    # NumPy writes only these two, and zipfile does not bound the others as it inflates them.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError("the npz is compressed in a way that NumPy never uses. Save it again.")
    if member.header_offset < 0:
        raise zipfile.BadZipFile
    with archive.open(member) as stream:
        return npy.read_array(stream)


class _Extras(msgspec.Struct, frozen=True):
    layout: Literal["sparse", "dense"] = "sparse"
    ids: list[Any] | None = None
    labels: list[Any] | None = None
    feature_names: list[str] | None = None
    label_width: Annotated[int, msgspec.Meta(ge=0, le=MAX_WIDTH)] | None = None


def _read_extras(arrays: Arrays) -> _Extras:
    text = arrays["sparsewire"].tobytes()
    readers = {1: _Extras, 2: _Extras}
    return read_stored(text, readers, "the npz's sparsewire member", "Save it again.")


def _with_extras(X: Any, arrays: Arrays, allowance: int) -> Rows:
    extras = _read_extras(arrays)
    names = extras.feature_names
    if names is not None and len(names) != X.shape[1]:
        raise DataError("the npz's feature names do not fit its columns.")
    labels = arrays.get("labels", extras.labels)
    if extras.label_width is not None:
        parts = {name: arrays[f"labels_{name}"] for name in _CSR if f"labels_{name}" in arrays}
        shape = np.array([X.shape[0], extras.label_width])
        labels = build_csr("csr", parts | {"shape": shape}, allowance)
    rows = as_rows(X, arrays.get("ids", extras.ids), labels)
    return replace(
        rows,
        feature_names=None if names is None else np.array(names, dtype=object),
        layout=extras.layout,
    )


def encode(rows: Rows) -> bytes:
    """One whole file, which `scipy.sparse.load_npz` reads. Dense rows are stored as CSR too."""
    X = canonical(with_csr(rows).X)
    arrays: dict[str, Any] = {
        "format": np.array(b"csr"),
        "shape": np.array(X.shape, dtype=np.int64),
        "data": X.data,
        "indices": X.indices,
        "indptr": X.indptr,
    }
    extras: dict[str, Any] = {"layout": rows.layout}
    for name in ("ids", "labels", "feature_names"):
        column = getattr(rows, name)
        if sp.issparse(column):
            extras["label_width"] = column.shape[1]
            arrays |= {f"labels_{part}": getattr(canonical(column), part) for part in _CSR}
        elif column is not None and column.dtype == object:
            extras[name] = column.tolist()  # NumPy's own text drops trailing NULs
        elif column is not None:
            arrays[name] = column
    arrays["sparsewire"] = np.frombuffer(dump_stored(extras, VERSION), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()
