"""`encode` and `decode`: a matrix to and from the bytes of one body."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from sparsewire.batch.reading import checked_reading
from sparsewire.batch.rows import Rows, as_rows, with_csr
from sparsewire.errors import UsageError
from sparsewire.formats.records.framing import Buffer
from sparsewire.formats.registry import format_named


def encode(
    X: Any,
    format: str = "recordio",
    *,
    ids: Any = None,
    labels: Any = None,
    dtype: DTypeLike | None = None,
) -> bytes:
    """Encode a matrix, one record per row. Encoded batches can be joined end to end.

    Parameters
    ----------
    X
        Any SciPy sparse matrix or array, a 2-D NumPy array, a numeric DataFrame, or `Rows`. It is
        never changed, and dense input stays dense.
    format
        "recordio" or "tfrecord", or the content type of either.
    ids
        Text or integers, one per row.
    labels
        Numbers or text, one value or one row of values per row.
    dtype
        Convert the values first. A float type may round them; no other type may change them.
    """
    return format_named(format).encode(as_rows(X, ids, labels), dtype)


def decode(
    body: Buffer, format: str, *, n_features: int | None = None, index_base: int | None = None
) -> Rows:
    """Decode a body into `Rows`, whose X is a canonical `csr_array`.

    Parameters
    ----------
    body
        Framed records, or one bare message.
    format
        A format's name or content type.
    n_features
        The width that the rows must have. Needed only if the records do not state it.
    index_base
        For libsvm, 0 or 1: what its indices count from.
    """
    reading = checked_reading(n_features=n_features, index_base=index_base)
    if not isinstance(body, bytes):
        try:
            body = memoryview(body).cast("B")
        except TypeError:
            raise UsageError(
                f"body must be bytes, not a {type(body).__name__}. For a file, use sparsewire.read."
            ) from None
    return with_csr(format_named(format).decode(body, reading))
