"""What other writers produce."""

import struct

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.registry import FORMATS
from support import oracle, wire
from support.common import assert_same_matrix

ROW = [[0, 1.5, 0, 2]]
MAGIC_AS_FLOAT = struct.unpack("<f", oracle.MAGIC)[0]

# Bytes that SDK v2 wrote, after the magic number.
SDK_BYTES = [
    (
        sp.csr_matrix(ROW, dtype="f4"),
        None,
        "1f0000000a1d0a0676616c756573121312110a080000c03f00000040120201031a010400",
    ),
    (
        sp.csr_matrix(ROW, dtype="f8"),
        None,
        "270000000a250a0676616c756573121b1a190a10000000000000f83f0000000000000040120201031a010400",
    ),
    (
        sp.csr_matrix([[0, -1, 0, 2]], dtype="i4"),
        None,
        "220000000a200a0676616c75657312163a140a0bffffffffffffffffff0102120201031a01040000",
    ),
    (sp.csr_matrix((1, 4), dtype="f4"), None, "110000000a0f0a0676616c756573120512031a0104000000"),
    (
        sp.csr_matrix(ROW, dtype="f4"),
        np.float32([1]),
        "330000000a1d0a0676616c756573121312110a080000c03f00000040120201031a0104"
        "12120a0676616c756573120812060a040000803f00",
    ),
    (
        np.float32(ROW),
        None,
        "200000000a1e0a0676616c756573121412120a10000000000000c03f0000000000000040",
    ),
    (
        sp.csr_matrix([[MAGIC_AS_FLOAT]], dtype="f4"),
        None,
        "1a0000000a180a0676616c756573120e120c0a040a23d7ce1201001a01010000",
    ),
]


@pytest.mark.parametrize(("X", "labels", "tail"), SDK_BYTES)
def test_the_sdks_bytes(X, labels, tail):
    body = oracle.MAGIC + bytes.fromhex(tail)
    assert sw.encode(X, labels=labels) == body
    rows = sw.decode(body, "Application/X-RecordIO-Protobuf; version=1")
    assert_same_matrix(rows.X, X)
    np.testing.assert_array_equal(rows.labels, labels)


def read_sample(samples, name):
    return sw.decode((samples / "recordio" / name).read_bytes(), "recordio")


def test_samples_from_the_xgboost_container(samples):
    corners = {"top_left": 0, "top_right": 2, "center": 4, "bot_left": 6, "bot_right": 8}
    expected = {f"single_value_{name}": np.eye(9)[at].reshape(3, 3) for name, at in corners.items()}
    expected |= {"diagonal": np.eye(3), "dense_as_sparse": np.ones((3, 3))}
    expected["rectangular_sparse"] = np.eye(3)[[0, 0, 0, 0]]
    assert sum(map(len, expected.values())) == 25
    for name, dense in expected.items():
        rows = read_sample(samples, f"{name}.pbr")
        assert_same_matrix(rows.X, dense.astype(np.int32))
        assert rows.labels.tolist() == [1] * len(dense)
    rows = read_sample(samples, "single_feature_label.pb")
    assert (rows.X.shape, rows.X.nnz, rows.labels.tolist()) == ((1, 1), 0, [0])


@pytest.mark.parametrize("name", ["complete_records.pr", "split_records.pr"])
def test_samples_from_ml_io(samples, name):
    rows = read_sample(samples, name)
    assert_same_matrix(rows.X, np.float32([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 2, 0], [0, 0, 0]]))
    assert rows.labels.tolist() == [1, 2, 3, 4, 5]


def test_sample_from_the_sdk(samples):
    rows = read_sample(samples, "matrix_0.pbr")
    assert (rows.X.shape, rows.X.dtype, rows.layout) == ((100, 784), np.float32, "dense")
    assert rows.X.sum() == pytest.approx(9886.28, abs=0.01)


def cut_as_dmlc_does(payload):
    cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == oracle.MAGIC]
    starts, ends = [0, *(at + 4 for at in cuts)], [*cuts, len(payload)]
    return [payload[start:end] for start, end in zip(starts, ends, strict=True)]


def test_parts_with_the_magic_number_left_out():
    values = [MAGIC_AS_FLOAT, 1.0, MAGIC_AS_FLOAT, MAGIC_AS_FLOAT]
    parts = cut_as_dmlc_does(wire.record(values, [0, 1, 2, 3], [5], label=3.0))
    assert [len(part) for part in parts[:3]] == [16, 4, 0]
    rows = sw.decode(oracle.recordio_parts(parts) * 2, "recordio")
    assert rows.X.toarray().tolist() == [[*values, 0]] * 2


@pytest.mark.parametrize("sparse", [True, False])
def test_parts_cut_anywhere_with_nothing_left_out(sparse):
    """The last bytes of a dense record are a float, and some floats look like a field."""
    for values in np.random.default_rng(0).normal(size=(100, 3)).astype("f4").tolist():
        payload = wire.record(values, *([[0, 1, 2], [3]] if sparse else []))
        cuts = range(len(payload) + 1)
        body = b"".join(oracle.recordio_parts([payload[:at], payload[at:]]) for at in cuts)
        assert sw.decode(body, "recordio").X.toarray().tolist() == [values] * len(cuts)


def test_parts_that_are_valid_both_ways_are_refused():
    payload = wire.record([1.0, MAGIC_AS_FLOAT]) + wire.field(3, b"ab")
    with pytest.raises(sw.DataError, match="valid both with and without"):
        sw.decode(oracle.recordio_parts(cut_as_dmlc_does(payload)), "recordio")


def test_a_2d_shape_is_flattened():
    assert sw.decode(wire.record([7.0], [5], [2, 3]), "recordio").X.toarray().tolist() == [
        [0, 0, 0, 0, 0, 7]
    ]


def test_dense_rows_among_sparse_ones_keep_their_zeros():
    payloads = [wire.record([0.0, 1.0]), wire.record([2], [1], [2], "int32"), wire.record([3.0, 0])]
    rows = sw.decode(b"".join(map(oracle.recordio_frame, payloads)), "recordio")
    assert (rows.layout, rows.X.dtype) == ("sparse", np.float64)
    assert (rows.X.data.tolist(), rows.X.indices.tolist()) == ([0, 1, 2, 3, 0], [0, 1, 1, 0, 1])


@pytest.mark.parametrize("format", wire.FORMATS)
def test_the_width_comes_from_n_features_where_records_have_none(format):
    payloads = [wire.sparse_row(format, [], [], None), wire.sparse_row(format, [1.0], [2], None)]
    rows = sw.decode(b"".join(map(oracle.FRAME[format], payloads)), format, n_features=4)
    assert rows.X.toarray().tolist() == [[0, 0, 0, 0], [0, 0, 1, 0]]


def test_features_can_have_other_names():
    body = wire.example(i=[1], v=[2.0], n=[3], key=[b"k"], y=[4], values=[b"not these"])
    names = {"indices_feature": "i", "values_feature": "v", "shape_feature": "n"}
    rows = FORMATS["tfrecord"].decode(body, Reading(id_column="key", label_column="y", **names))
    assert (rows.X.toarray().tolist(), rows.ids[0], rows.labels[0]) == ([[0, 2, 0]], "k", 4)
    with pytest.raises(sw.DataError, match=r"no 'target' feature\. Check label_column"):
        FORMATS["tfrecord"].decode(body, Reading(label_column="target", **names))


def test_other_writers_metadata_is_ignored():
    payloads = [wire.record([1.0], uid="7") + wire.field(4, b'{"n": %d}' % n) for n in range(99)]
    rows = sw.decode(b"".join(map(oracle.recordio_frame, payloads)), "recordio")
    assert rows.ids.tolist() == ["7"] * 99


def test_scoring_is_not_held_up_by_labels():
    body = b"".join(oracle.recordio_frame(wire.record([1.0], label=label)) for label in (1, None))
    assert len(FORMATS["recordio"].decode(body, Reading(), labels=False)) == 2
    with pytest.raises(sw.DataError, match="has 0 labels, but those before it have 1"):
        sw.decode(body, "recordio")
