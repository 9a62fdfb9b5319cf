"""The RecordIO functions of SageMaker SDK v2, which v3 dropped, with v2's signatures.

Replace `sagemaker.amazon.common` with `sparsewire.compat` in the import. New code is better off
with `sparsewire.write` and `sparsewire.read`, which make no Python object per record.

For sorted indices without duplicates, the bytes are those that v2 writes. Unlike v2, these write
`csr_array`, bool and all integer types exactly (or say why they cannot), refuse labels unless there
is one for each row, and read multi-part records.
"""

from __future__ import annotations

from dataclasses import replace
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.rows import Rows, as_rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import slice_rows
from sparsewire.formats.records import framing
from sparsewire.formats.records.messages import (  # noqa: F401 (pickles look for them here)
    PARSE_ERRORS,
    Bytes,
    Float32Tensor,
    Float64Tensor,
    Int32Tensor,
    Record,
    Value,
)
from sparsewire.formats.registry import FORMATS

__all__ = [
    "Record",
    "read_records",
    "write_numpy_to_dense_tensor",
    "write_spmatrix_to_sparse_tensor",
]


def write_spmatrix_to_sparse_tensor(file: IO[bytes], array: Any, labels: Any = None) -> None:
    """Write a sparse matrix to an open binary file, one Record per row.

    Parameters
    ----------
    file
        Anything with a `write` method that takes bytes.
    array
        Any SciPy sparse matrix or array.
    labels
        One per row, or None.
    """
    if not sp.issparse(array):
        raise TypeError("array must be sparse. For a dense one, use write_numpy_to_dense_tensor.")
    _write(file, as_rows(array, labels=labels))


def write_numpy_to_dense_tensor(file: IO[bytes], array: Any, labels: Any = None) -> None:
    """Write a 2-D NumPy array to an open binary file, one dense Record per row."""
    if sp.issparse(array):
        raise TypeError("array must be dense. Use write_spmatrix_to_sparse_tensor.")
    _write(file, as_rows(array, labels=labels))


def read_records(file: IO[bytes]) -> list[Any]:
    """Read the rest of an open binary file as a list of `Record` messages.

    Unlike v2's, it raises `DataError` if the file is cut short or has trailing bytes.
    """
    records = []
    for number, payload in enumerate(framing.payloads(file.read(), "RecordIO")):
        try:
            records.append(Record.FromString(payload))
        except PARSE_ERRORS as error:
            raise DataError(f"this is not a Record message ({error}).", record=number) from error
    return records


def _write(file: IO[bytes], rows: Rows) -> None:
    for batch in slice_rows(replace(rows, X=_narrow_int64(rows.X), feature_names=None)):
        file.write(FORMATS["recordio"].encode(batch))


def _narrow_int64(array: Any) -> Any:
    """v2 writes int64 as int32, where we would also note the wider type in each record."""
    if array.dtype != np.int64:
        return array
    narrow = array.astype(np.int32)
    return array if (narrow != array).sum() else narrow
