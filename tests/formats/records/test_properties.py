"""Both codecs, in both directions, against the protobuf library."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sparsewire as sw
from sparsewire.formats.records.messages import Example, Record
from support import oracle, wire
from support.common import assert_same_matrix

both_formats = pytest.mark.parametrize("format", wire.FORMATS)
many = settings(max_examples=120, deadline=None, suppress_health_check=list(HealthCheck))

# Around every change in a varint's length, and the change to int64 indices.
widths = st.sampled_from([1, 5, 130, 2**14 + 2, 2**21 + 2, 2**28 + 2, 2**31 - 1, 2**31, 2**40])
NUMBERS = {
    "float32": st.floats(width=32),
    "float64": st.floats(),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "int64": st.integers(-(2**53), 2**53),
}


def random_keys(draw, width, count):
    """Keys of every length that the width allows, in no order and maybe repeated."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    keys = np.minimum(float(width) ** random.random(count), width - 1).astype(np.int64)
    return np.where(random.random(count) < 0.05, width - 1, keys).tolist()


@st.composite
def matrices(draw):
    width, dtype = draw(widths), draw(st.sampled_from(list(NUMBERS)))
    lengths = draw(st.lists(st.integers(0, 70), min_size=1, max_size=4))
    rows = [sorted(set(random_keys(draw, width, length))) for length in lengths]
    indptr = np.cumsum([0, *map(len, rows)])
    data = draw(arrays.arrays(dtype, int(indptr[-1]), elements=NUMBERS[dtype]))
    indices = np.array([key for row in rows for key in row], np.int64)
    return sp.csr_matrix((data, indices, indptr), shape=(len(rows), width))


def per_row(draw, count, *kinds):
    kind = draw(st.sampled_from([None, *kinds]))
    return None if kind is None else draw(st.lists(kind, min_size=count, max_size=count))


@both_formats
@many
@given(X=matrices(), data=st.data())
def test_protobuf_reads_what_we_write(format, X, data):
    ids = per_row(data.draw, X.shape[0], st.text(), st.integers(-(2**63), 2**63 - 1))
    labels = per_row(data.draw, X.shape[0], st.text(), st.floats(), NUMBERS["int64"])
    body = sw.encode(X, format, ids=ids, labels=labels)

    oracle.assert_read_as_protobuf_does(sw.Rows(X, _column(ids), _column(labels)), body, format)
    rows = sw.decode(body, format)
    assert_same_matrix(rows.X, X)
    assert rows.X.indices.dtype == (np.int32 if X.shape[1] < 2**31 else np.int64)
    for found, given_ in ((rows.ids, ids), (rows.labels, labels)):
        assert repr(None if found is None else found.tolist()) == repr(given_)


def _column(items):
    return None if items is None else np.array(items, object)


@both_formats
@many
@given(X=matrices())
def test_our_records_are_as_compact_as_protobufs(format, X):
    message, payloads = {
        "recordio": (Record, oracle.recordio_payloads),
        "tfrecord": (Example, oracle.tfrecord_payloads),
    }[format]
    for (payload,) in payloads(sw.encode(X, format, ids=range(X.shape[0]))):
        assert message.FromString(payload).ByteSize() == len(payload)


@both_formats
@many
@given(X=matrices())
def test_we_read_what_protobuf_writes(format, X):
    if format == "recordio":
        X = X.astype(np.float64) if X.dtype == np.int64 else X
        payloads = [
            wire.record(row.data.tolist(), row.indices.tolist(), [X.shape[1]], X.dtype.name)
            for row in X
        ]
    else:
        with np.errstate(over="ignore"):
            X = X.astype(np.float32)
        payloads = [
            wire.sparse_row(format, row.data.tolist(), row.indices.tolist(), X.shape[1])
            for row in X
        ]
    assert_same_matrix(sw.decode(b"".join(map(oracle.FRAME[format], payloads)), format).X, X)
    assert_same_matrix(sw.decode(payloads[0], format).X, X[:1])


@both_formats
@many
@given(data=st.data())
def test_we_read_odd_but_legal_records(format, data):
    draw = data.draw
    build, kinds = {
        "recordio": (wire.odd_record, ["float32", "float64", "int32"]),
        "tfrecord": (wire.odd_example, ["float32", "int64"]),
    }[format]
    shape = draw(st.sampled_from([[6], [2, 3], [300], [2**20, 2**15]]))
    width = int(np.prod(shape))
    body = b""
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(kinds))
        dense = width == 6 and draw(st.booleans())
        keys = None if dense else random_keys(draw, width, draw(st.integers(0, 8)))
        count = width if dense else len(keys)
        values = draw(st.lists(NUMBERS[kind], min_size=count, max_size=count))
        body += oracle.FRAME[format](build(draw, kind, values, keys, shape))
    oracle.assert_read_as_protobuf_does(sw.decode(body, format), body, format)


@both_formats
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("width", [40, 5000, 2**31 - 1, 2**33])
def test_unsorted_rows_come_out_as_scipy_sorts_and_sums_them(format, dtype, width):
    random = np.random.default_rng(0)
    for repeats in (False, True):
        rows = [
            random.choice(width, min(length, width), replace=repeats)
            for length in (0, 1, 12, 13, 95, 512, 513, 3000)
        ]
        indptr = np.cumsum([0, *map(len, rows)])
        data = random.uniform(-100, 100, indptr[-1]).astype(dtype)
        X = sp.csr_matrix((data, np.concatenate(rows), indptr), shape=(len(rows), width))
        assert_same_matrix(sw.decode(sw.encode(X, format), format).X, X)
        if dtype == "float32":
            theirs = [
                wire.sparse_row(format, data[start:end].tolist(), keys.tolist(), width)
                for keys, start, end in zip(rows, indptr, indptr[1:], strict=False)
            ]
            decoded = sw.decode(b"".join(map(oracle.FRAME[format], theirs)), format).X
            assert_same_matrix(decoded, X)
