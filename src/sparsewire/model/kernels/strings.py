"""Strings as the native code reads them: Arrow's bytes and offsets, without a copy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsewire._native.kernels.vocabulary import Vocabulary
from sparsewire.model.kernels.contract import Uncovered


def arrow_behind(column: Any) -> Any:
    """The ChunkedArray that an Arrow array or an Arrow-backed Series is. Otherwise None."""
    import pyarrow as pa

    dtype = getattr(column, "dtype", None)
    if str(getattr(dtype, "storage", "")).startswith("pyarrow"):
        column = pa.array(getattr(column, "array", column))
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return None
    plain = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if str(plain) == "string_view":
        plain = pa.large_string()
    if plain != column.type:  # a copy, in which a dictionary's own nulls count too
        column = column.cast(plain)
    return pa.chunked_array([column]) if isinstance(column, pa.Array) else column


def chunks_of(column: Any, *, binary: bool = False) -> list[tuple[Any, NDArray[Any]]] | None:
    """Each chunk's bytes and offsets, if it holds strings (or bytes). Nulls hold anything."""
    import pyarrow as pa

    offset_types = {pa.string(): np.int32, pa.large_string(): np.int64}
    if binary:
        offset_types |= {pa.binary(): np.int32, pa.large_binary(): np.int64}
    if column.type not in offset_types:
        return None
    chunks = []
    for chunk in filter(len, column.chunks):
        _, offsets, data = chunk.buffers()
        places = np.frombuffer(offsets, offset_types[column.type], chunk.offset + len(chunk) + 1)
        chunks.append((data or b"", places[chunk.offset :]))
    return chunks


def vocabulary_of(terms: Iterable[str], columns: ArrayLike) -> Vocabulary:
    try:
        encoded = list(map(str.encode, terms))
    except (TypeError, UnicodeEncodeError):
        raise Uncovered("some of its terms are not valid strings") from None
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    return Vocabulary(b"".join(encoded), offsets, columns)
