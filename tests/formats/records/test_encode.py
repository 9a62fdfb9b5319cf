import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.registry import FORMATS
from support import wire
from support.common import assert_same_matrix, random_csr

pytestmark = pytest.mark.parametrize("format", wire.FORMATS)

DTYPES = [np.dtype(code) for code in "?bBhHiIqQfdg"]


def round_trip(X, format, **options):
    return sw.decode(sw.encode(X, format, **options), format)


@pytest.mark.parametrize("container", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_scipy_format(format, layout, container):
    X = random_csr(7, 9)
    rows = round_trip(getattr(sp, f"{layout}_{container}")(X), format)
    assert type(rows.X) is sp.csr_array
    assert rows.X.has_canonical_format
    np.testing.assert_array_equal(rows.X.toarray(), X.toarray())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_type_and_its_extremes(format, dtype):
    if dtype.kind in "iu":
        values = [max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53), 1]
    else:
        values = [0.1, np.inf, 1]
    column = np.array(values).astype(dtype) if dtype.kind == "b" else np.array(values, dtype)
    X = sp.csr_matrix(np.diag(column))
    rows = round_trip(X, format, labels=column)
    assert_same_matrix(rows.X, X)
    assert rows.labels.dtype == dtype
    np.testing.assert_array_equal(rows.labels, column)


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("f2"), np.dtype(">f4")], ids=str)
def test_dense_rows_stay_dense(format, dtype):
    dense = np.asfortranarray([[0, 1, 0], [0, 0, 0]], dtype)
    body = sw.encode(dense, format)
    served = FORMATS[format].decode(body, Reading()).X
    assert (type(served), served.dtype.name) == (np.ndarray, dtype.name)
    np.testing.assert_array_equal(served, dense)
    rows = sw.decode(body, format)
    assert (rows.layout, rows.X.nnz) == ("dense", 1)
    assert FORMATS[format].decode(sw.encode(rows, format), Reading()).layout == "dense"


def test_a_full_sparse_matrix_stays_sparse(format):
    assert round_trip(sp.csr_matrix(np.ones((2, 3))), format).layout == "sparse"


@pytest.mark.parametrize(
    "values",
    [np.array([2**53 + 1]), np.array([2**63 - 1]), np.array([2**64 - 1], np.uint64)],
    ids=str,
)
def test_integers_that_would_round_are_refused(format, values):
    with pytest.raises(sw.DataError, match="cannot be written exactly"):
        sw.encode(sp.csr_matrix(values[None]), format)


def test_explicit_zeros_survive(format):
    X = sp.csr_matrix(([0.0, -0.0, 1.0], [0, 1, 2], [0, 3]), shape=(1, 4))
    data = round_trip(X, format).X.data
    assert data.tobytes() == X.data.tobytes()


def test_the_callers_matrix_is_never_changed(format):
    for indices in ([3, 0, 3], [3, 0, 2]):
        X = sp.csr_matrix(([1.0, 2.0, 4.0], indices, [0, 3]), shape=(1, 4))
        for array in (X.data, X.indices, X.indptr):
            array.flags.writeable = False
        assert round_trip(X, format, dtype="float32").X.sum() == 7
        assert (X.indices.tolist(), X.data.tolist()) == (indices, [1, 2, 4])


@pytest.mark.parametrize("shape", [(3, 5), (2, 0), (10, 10**9)])
def test_matrices_without_entries_keep_their_shape_and_dtype(format, shape):
    assert_same_matrix(round_trip(sp.csr_matrix(shape), format).X, sp.csr_matrix(shape))


def test_no_rows_is_no_bytes(format):
    assert sw.encode(sp.csr_matrix((0, 5)), format, ids=[]) == b""
    assert sw.decode(b"", format, n_features=5).X.shape == (0, 5)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "", 'a,"b"\n', "nul\0", "😀", "12"],
        np.array(["1", "2", "3", "4", "5", "6"]),
        pd.Series(list("abcdef"), dtype="string"),
        np.array([0, -1, 2**63 - 1, -(2**63), 10, 9]),
        np.arange(12, dtype=np.uint8)[::2],
        pd.RangeIndex(6),
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_ids_keep_their_type(format, ids):
    found = round_trip(random_csr(6), format, ids=ids).ids
    assert found.tolist() == list(ids)
    assert found.dtype == (object if isinstance(next(iter(ids)), str) else np.int64)


@pytest.mark.parametrize(
    "labels", [[[1], [2]], [[1.5, 2], [3, 4]], [["a", "b"], ["", "é"]], [True, False]], ids=str
)
def test_labels_keep_their_shape(format, labels):
    assert round_trip(random_csr(2), format, labels=labels).labels.tolist() == labels


def test_a_dataframe(format):
    frame = pd.DataFrame({"a": [1, 0], "b": pd.array([None, 2], dtype="Int64")})
    np.testing.assert_array_equal(round_trip(frame, format).X.toarray(), [[1, np.nan], [0, 2]])
    X = random_csr(4, dtype=np.int64)
    assert_same_matrix(round_trip(pd.DataFrame.sparse.from_spmatrix(X), format).X, X)


def test_dtype_rounds_floats_and_drops_the_float64_twin(format):
    X = random_csr(dtype=np.float64)
    assert sw.encode(X, format, dtype="float32") == sw.encode(X.astype(np.float32), format)


def test_batches_of_different_dtypes_join(format):
    parts = [random_csr(3, dtype=dtype) for dtype in (np.int64, np.float32, np.uint8, np.float64)]
    joined = sw.decode(b"".join(sw.encode(part, format) for part in parts), format)
    assert_same_matrix(joined.X, sp.vstack(parts))


def damaged(**arrays):
    X = sp.csr_matrix(np.eye(2))
    for name, values in arrays.items():
        setattr(X, name, np.array(values, np.int32))
    return X


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(2), {"ids": [1]}, "2 rows but 1 ids"),
        (np.eye(2), {"ids": [1, "a"]}, "all text or all numbers"),
        (np.eye(2), {"ids": ["a", None]}, "none missing"),
        (np.eye(2), {"ids": [1.0, 2.0]}, "text or integers"),
        (np.eye(2), {"ids": [1, 2**63]}, "int64|text or integers"),
        (np.eye(2), {"ids": ["a", "\ud800"]}, "record 1: the id is not valid Unicode"),
        (np.eye(2), {"labels": [1, 2, 3]}, "2 rows but 3 labels"),
        (np.eye(2) * 1e300, {"dtype": "float32"}, "float32 cannot hold"),
        (np.eye(2) / 2, {"dtype": "int32"}, "int32 cannot hold"),
        (np.eye(2) * 1j, {}, "complex128"),
        (np.ones(3), {}, "reshape"),
        (pd.DataFrame({"a": [1], "city": ["x"]}), {}, "'city'"),
        (sp.csr_matrix((1, 2**60)), {}, "the limit is"),
        (damaged(indices=[0, 2]), {}, "index 2 is outside"),
        (damaged(indices=[0, -1]), {}, "index -1 is outside"),
        (damaged(indptr=[0, 9, 2]), {}, "indptr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(format, X, options, message):
    with pytest.raises(sw.DataError, match=message):
        sw.encode(X, format, **options)
