"""A bad row is named by its place in the user's own input, or marked there."""

import csv
import gzip
import pickle

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.formats.records.framing import frame
from sparsewire.formats.records.messages import Record
from support.common import random_csr, run_cli
from support.jobs import WIDTH, answers, numbered, write_parts

ONE_MEGABYTE = {"SAGEMAKER_MAX_PAYLOAD_IN_MB": "1"}


def record(keys, values, name="values", width=WIDTH):
    message = Record()
    tensor = message.features[name].float32_tensor
    tensor.keys.extend(keys)
    tensor.values.extend(values)
    tensor.shape.append(width)
    return frame([message.SerializeToString()], "RecordIO")


BAD = {
    "outside": record([WIDTH], [1]),
    "values": record([1], [1], name="other"),
    "keys": record([1, 2], [1]),
    "7": record([1], [1], width=7),
    "NaN": record([1], [np.nan]),
}


def place(error):
    return error.source, error.record, error.offset


def test_a_record_in_a_later_request_of_a_later_compressed_file(toy, tmp_path):
    write_parts(tmp_path / "in", parts=1)
    good = sw.encode(numbered(70_000))
    assert len(good) > 2 * 2**20
    path = tmp_path / "in" / "rows-1.rec.gz"
    path.write_bytes(gzip.compress(good + BAD["outside"] + good, 1))

    with pytest.raises(sw.DataError, match="outside") as caught:
        sw.transform(toy, tmp_path / "in", tmp_path / "out.csv", environment=ONE_MEGABYTE)

    assert place(caught.value) == (str(path), 70_000, len(good))
    assert place(pickle.loads(pickle.dumps(caught.value))) == place(caught.value)
    assert not (tmp_path / "out.csv").exists()


def test_a_row_that_the_model_rejects_in_a_file_that_was_encoded_anew(toy, tmp_path):
    paths = write_parts(tmp_path / "in", orders={45: np.nan})
    with pytest.raises(sw.DataError, match="NaN") as caught:
        sw.transform(toy, tmp_path / "in", ids=range(60))
    assert place(caught.value) == (paths[2], 5, len(sw.encode(numbered(5, 40))))


def test_a_row_of_a_matrix(toy, monkeypatch):
    monkeypatch.setattr("sparsewire.jobs.delivery.staging.TASK_BYTES", 1000)
    with pytest.raises(sw.DataError, match=r"^row 1,204: .*NaN") as caught:
        sw.transform(toy, numbered(1300, orders={1204: np.nan}))
    assert place(caught.value) == (None, 1204, None)


def test_the_command_states_both_widths(toy, tmp_path):
    sw.write(random_csr(columns=40), tmp_path / "in.rec")
    done = run_cli("transform", toy, tmp_path / "in.rec", tmp_path / "out.csv", check=False)
    assert done.returncode == 1
    assert f"Error: {tmp_path}/in.rec, record 0 (byte 0): " in done.stderr
    assert " 40 " in done.stderr
    assert f" {WIDTH}" in done.stderr.partition("(byte 0)")[2]


@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
@pytest.mark.parametrize("on_error", ["fail", "mark"])
def test_broken_framing_is_found_before_the_job_starts(toy, tmp_path, format, on_error):
    good, path = sw.encode(numbered(9), format), tmp_path / "in"
    for tail in (sw.encode(numbered(1), format)[:-1], b"\x01\x02\x03"):
        path.write_bytes(good + tail)
        with pytest.raises(sw.DataError) as caught:
            sw.submit(toy, path, on_error=on_error)
        assert place(caught.value) == (str(path), 9, len(good))


def test_a_wrong_checksum_fails_the_shard_even_when_marking(toy, tmp_path):
    good, bad = sw.encode(numbered(9), "tfrecord"), bytearray(sw.encode(numbered(1), "tfrecord"))
    bad[-6] ^= 1
    (tmp_path / "in").write_bytes(good + bad + good)
    with pytest.raises(sw.DataError, match="checksum") as caught:
        sw.transform(toy, tmp_path / "in", on_error="mark")
    assert place(caught.value) == (str(tmp_path / "in"), 9, len(good))


def test_marked_records_keep_their_places(toy, tmp_path, caplog):
    write_parts(tmp_path / "in", parts=1)
    path = tmp_path / "in" / "rows-1.rec"
    pairs = (bad + sw.encode(numbered(1, 21 + 2 * n)) for n, bad in enumerate(BAD.values()))
    path.write_bytes(b"".join(pairs))

    found = sw.transform(toy, tmp_path / "in", tmp_path / "out.csv", on_error="mark")

    assert list(found.errors) == [20, 22, 24, 26, 28]
    for (row, message), word in zip(found.errors.items(), BAD, strict=True):
        assert message.startswith(f"{path}, record {row - 20}: ")
        assert word in message.partition(": ")[2]
    expected = [None if row in found.errors else n for row, n in enumerate(answers(30))]
    assert found.values.tolist() == expected
    assert caplog.text.count("5 of 30 rows are marked") == 1
    with open(tmp_path / "out.csv", newline="") as file:
        table = [(row["score"], row["error"]) for row in csv.DictReader(file)]
    assert table == [
        ("" if n is None else str(n), found.errors.get(row, "")) for row, n in enumerate(expected)
    ]


@pytest.mark.parametrize("wire_format", ["recordio", "tfrecord"])
def test_lines_that_the_client_cannot_read_are_marked_too(toy, tmp_path, wire_format):
    header = "key,a,b,c,d,e,f\n"
    (tmp_path / "in.csv").write_text(header + "x,oops,0,0,0,0,0\ny,1,0,0,0,0,0\nz,2,0,0,0,0,nan\n")
    options = {"id_column": "key", "wire_format": wire_format}

    found = sw.transform(toy, tmp_path / "in.csv", on_error="mark", **options)

    assert found.values.tolist() == [None, 2, None]
    assert found.ids.tolist() == ["x", "y", "z"]
    assert "in.csv, record 0: line 2" in found.errors[0]
    assert "in.csv, record 2: " in found.errors[2]
    with pytest.raises(sw.DataError, match=r"in.csv.*line 2"):
        sw.transform(toy, tmp_path / "in.csv", **options)


def test_a_line_that_cannot_be_read_keeps_the_id_that_the_caller_gave(toy, tmp_path):
    (tmp_path / "in.libsvm").write_text("0 0:1\n0 0:x\n0 0:3\n")
    options = {"index_base": 0, "n_features": WIDTH, "on_error": "mark"}
    found = sw.transform(toy, tmp_path / "in.libsvm", ids=[7, 8, 9], **options)
    assert (found.ids.tolist(), found.values.tolist()) == ([7, 8, 9], [2, None, 6])
