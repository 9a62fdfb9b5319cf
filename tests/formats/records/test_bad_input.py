"""Bad bytes raise a DataError that says which record, at which byte, and why."""

import io
import pickle
import struct

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.formats.records.framing import iter_runs
from sparsewire.formats.registry import FORMATS
from support import oracle, wire
from support.common import random_csr

both_formats = pytest.mark.parametrize("format", wire.FORMATS)


def frames(format):
    X = random_csr(3, 300, density=0.1)
    return [sw.encode(X[[row]], format, ids=[row], labels=["a"]) for row in range(3)]


def failure(body, format, **options):
    with pytest.raises(sw.DataError) as caught:
        sw.decode(body, format, **options)
    return caught.value


def read_as_a_file(body, format, max_bytes=100):
    runs = iter_runs(io.BytesIO(body), FORMATS[format].split_type, max_bytes)
    return [bytes(run.data) for run in runs]


@both_formats
def test_a_body_cut_at_every_byte(format):
    records = frames(format)
    body, starts = b"".join(records), np.cumsum([0, *map(len, records)]).tolist()
    for cut in range(len(body) + 1):
        record = int(np.searchsorted(starts, cut, side="right")) - 1
        if cut in starts:
            assert len(sw.decode(body[:cut], format)) == record
            assert read_as_a_file(body[:cut], format) == records[:record]
            continue
        with pytest.raises(sw.DataError) as from_file:
            read_as_a_file(body[:cut], format)
        for error in (failure(body[:cut], format), from_file.value):
            assert (error.record, error.offset) == (record, starts[record])
            assert "cut short" in error.cause


def test_every_bit_of_a_tfrecord_flipped():
    records = frames("tfrecord")
    for record, frame in enumerate(records):
        before, after = b"".join(records[:record]), b"".join(records[record + 1 :])
        for bit in range(8 * len(frame)):
            flipped = (int.from_bytes(frame, "little") ^ 1 << bit).to_bytes(len(frame), "little")
            error = failure(before + flipped + after, "tfrecord")
            assert (error.record, error.offset) == (record, len(before))
            assert "checksum" in error.cause


@both_formats
@pytest.mark.parametrize("extra", [b"\n", b"\0" * 3, b"\0" * 8, b"x" * 40])
def test_trailing_bytes(format, extra):
    body = b"".join(frames(format))
    error = failure(body + extra, format)
    assert (error.record, error.offset) == (3, len(body))
    assert "trailing bytes" in error.cause


@both_formats
@pytest.mark.parametrize(
    ("values", "keys", "width", "cause"),
    [
        ([1.0, 2.0], [1], 4, "1 keys (indices) and 2 values"),
        ([1.0], [1, 2], 4, "2 keys (indices) and 1 values"),
        ([], [1], 4, "1 keys (indices) and 0 values"),
        ([1.0], [], 4, "0 keys (indices) and 1 values"),
        ([1.0], [4], 4, "column 4 is outside the width of 4"),
        ([1.0] * 3, [0, 9, 1], 4, "column 9 is outside the width of 4"),
        ([1.0] * 30, [1] * 29 + [2**32 + 1], 4, "column 4,294,967,297 is outside"),
        ([1.0], [1], 5, "the row has 5 columns, but the rows before it have 4"),
        ([1.0], [1], 2**60, "more than the limit"),
    ],
)
def test_a_bad_row_among_good_ones(format, values, keys, width, cause):
    good = oracle.FRAME[format](wire.sparse_row(format, [1.0], [0], 4))
    bad = oracle.FRAME[format](wire.sparse_row(format, values, keys, width))
    error = failure(good * 2 + bad + good, format)
    assert (error.record, error.offset) == (2, 2 * len(good))
    assert cause in error.cause


@both_formats
def test_a_width_that_is_not_the_models_states_both(format):
    error = failure(wire.sparse_row(format, [1.0], [0], 185_200), format, n_features=185_128)
    assert str(error).startswith("record 0 (byte 0): the row has 185,200 columns, but 185,128 ")


def tagged(tag, payload=None):
    return (payload or wire.record([1.5], uid="x")) + wire.field(4, b'{"sparsewire":%s}' % tag)


def joined(format, *messages):
    return b"".join(map(oracle.FRAME[format], messages))


ONE = wire.record([1.0])
NESTED = b"\xa3\x01" * 1000 + b"\xa4\x01" * 1000
BAD_RECORDS = [
    (oracle.recordio_frame(b""), "no 'values' feature"),
    (ONE.replace(b"values", b"others"), "no 'values' feature"),
    (wire.record([1.0], [7]), "Give n_features"),
    (wire.record(), "Give n_features"),
    (wire.record([1.0], [0], [2**32, 2**32]), "more than the limit"),
    (ONE[:-1], "not a well-formed"),
    (ONE + NESTED, "not a well-formed"),
    (b"1,2,3\n4,5,6\n", "magic number"),
    (oracle.MAGIC + struct.pack("<I", 500_000_000) + bytes(12), "500,000,000 bytes"),
    (oracle.recordio_frame(ONE, 1), "last part is missing"),
    (oracle.recordio_frame(ONE, 3), "flag 3 is out of place"),
    (oracle.recordio_frame(ONE, 1) + oracle.recordio_frame(ONE), "flag 0 is out of place"),
    (joined("recordio", ONE, wire.record([1.0], uid="a")), "record 1 .* only some .* have an id"),
    (ONE + wire.field(3, b"\xff"), "not UTF-8"),
    (tagged(b'1,"id":"int64"'), "not an int64"),
    (tagged(b'1,"id":"int64"', wire.record([1.0], uid=str(2**63))), "not an int64"),
    (tagged(b'1,"dtype":"int8"'), "says int8"),
    (tagged(b'1,"dtype":"O"'), "metadata of a record is damaged"),
    (tagged(b"4"), "version 4, .* Upgrade"),
]
BAD_EXAMPLES = [
    (wire.example(indices=[1]), "no 'values' feature"),
    (wire.example(values=[b"a"]), "does not hold numbers"),
    (wire.example(values=[1.0], indices=[1.0], shape=[2]), "lists of int64"),
    (wire.example(values=[1.0], indices=[-1], shape=[2]), "column -1 is outside"),
    (wire.example(values=[1.0], indices=[0], shape=[-2]), "negative"),
    (wire.example(values=[1.0], id=[1, 2]), "one text or one integer"),
    (wire.example(values=[1.0], id=[1.0]), "one text or one integer"),
    (wire.example(values=[1.0], values_float64=[struct.pack("<d", 2)]), "no longer agrees"),
    (wire.example(values=[1.0, 1.0], values_float64=[struct.pack("<d", 1)]), "no longer agrees"),
    (
        joined("tfrecord", wire.example(values=[2**53 + 1]), wire.example(values=[0.5])),
        "cannot be joined exactly",
    ),
    (
        joined("tfrecord", *(wire.example(values=[1.0], id=[id]) for id in (1, b"a"))),
        "cannot be joined exactly",
    ),
]


@pytest.mark.parametrize(
    ("format", "body", "message"),
    [("recordio", *case) for case in BAD_RECORDS] + [("tfrecord", *case) for case in BAD_EXAMPLES],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(format, body, message):
    with pytest.raises(sw.DataError, match=message):
        sw.decode(body, format)


def test_an_error_can_be_placed_in_its_file_and_cross_a_process_boundary():
    error = sw.DataError("bad.", record=4, offset=120).within("part-3.rec", 1200, 833_000)
    assert str(pickle.loads(pickle.dumps(error))) == "part-3.rec, record 1,204 (byte 833,120): bad."
    assert isinstance(error, ValueError)


@pytest.mark.parametrize("body", ["rows.rec", None, io.BytesIO()])
def test_a_body_must_be_bytes(body):
    with pytest.raises(sw.SparsewireError, match="body must be bytes"):
        sw.decode(body, "recordio")


@pytest.mark.parametrize("format", ["recordio", "tfrecord", "libsvm", "npz", "npy"])
def test_any_buffer_is_a_body(format):
    body = np.frombuffer(sw.encode(np.eye(2), format), np.uint8)
    rows = sw.decode(body, format, n_features=2, index_base=0)
    assert [row.X.toarray().tolist() for row in rows] == [[[1, 0]], [[0, 1]]]
