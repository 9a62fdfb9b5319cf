import gc
import gzip
import inspect
import os
import pickle
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

from sparsewire import DataError, storage, tfrecord
from support.stores import names


class Raw(bytes):
    """The least that can stand for a message."""

    @classmethod
    def FromString(cls, data):
        return cls(data)

    def SerializeToString(self):
        return bytes(self)


def example(number, text=b""):
    message = tfrecord.Example()
    message.features.feature["n"].int64_list.value.append(number)
    message.features.feature["text"].bytes_list.value.append(text)
    return message


def number(message):
    return message.features.feature["n"].int64_list.value[0]


def framed(payload):
    from google_crc32c import value

    def masked(data):
        crc = value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(payload))
    return length + masked(length) + payload + masked(payload)


def test_the_signatures_are_those_of_nucleus():
    def signature(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    def expected(required, optional):
        return [(n, inspect.Parameter.empty) for n in required.split()] + [
            (name, None) for name in [*optional.split(), "compression_type"]
        ]

    assert signature(tfrecord.Reader) == expected("path", "proto")
    assert signature(tfrecord.Writer) == expected("path", "")
    assert signature(tfrecord.read_tfrecords) == expected("path", "proto max_records")
    assert signature(tfrecord.read_shard_sorted_tfrecords) == expected(
        "path key", "proto max_records"
    )
    assert signature(tfrecord.write_tfrecords) == expected("protos output_path", "")


@pytest.mark.parametrize(
    ("name", "kind", "unpack"),
    [
        ("a", None, bytes),
        ("a.gz", None, gzip.decompress),
        ("a.gz", "", bytes),
        ("a", "GZIP", gzip.decompress),
        ("a", "ZLIB", zlib.decompress),
    ],
)
def test_bytes_and_compression(tmp_path, name, kind, unpack):
    payloads = [Raw(b"x" * size) for size in (376, 0, 600_000, 3)]
    tfrecord.write_tfrecords(payloads, tmp_path / name, kind)
    assert unpack((tmp_path / name).read_bytes()) == b"".join(map(framed, payloads))
    for told in (None, kind):
        assert list(tfrecord.read_tfrecords(tmp_path / name, Raw, None, told)) == payloads
    for wrong in {"", "GZIP", "ZLIB"} - {kind} if kind is not None else ():
        with pytest.raises(DataError):
            list(tfrecord.Reader(tmp_path / name, Raw, wrong))


def test_records_are_dealt_round_robin(root):
    spec = f"{root}/at@2/a@3.gz"
    tfrecord.write_tfrecords(map(example, range(7)), spec)
    assert names(root) == [f"at@2/a-0000{shard}-of-00003.gz" for shard in range(3)]
    assert list(map(number, tfrecord.read_tfrecords(spec))) == [0, 3, 6, 1, 4, 2, 5]
    assert list(map(number, tfrecord.read_tfrecords(spec, max_records=4))) == [0, 3, 6, 1]
    assert list(tfrecord.read_tfrecords(spec, max_records=0)) == []
    assert list(map(number, tfrecord.read_shard_sorted_tfrecords(spec, number))) == list(range(7))

    tfrecord.write_tfrecords(tfrecord.read_tfrecords(spec, max_records=2), spec)
    assert len(names(root)) == 3
    assert list(map(number, tfrecord.read_tfrecords(spec))) == [0, 3]

    storage.remove(f"{root}/at@2/a-00002-of-00003.gz")
    with pytest.raises(OSError, match=r"a-00002-of-00003\.gz is missing"):
        next(tfrecord.read_tfrecords(spec))


@pytest.mark.parametrize("name", ["a", "a.gz", "a@2"])
def test_no_records(tmp_path, name):
    tfrecord.write_tfrecords([], tmp_path / name)
    assert list(tfrecord.read_tfrecords(tmp_path / name)) == []


@pytest.mark.parametrize("name", ["a", "a@2"])
def test_a_failing_source_keeps_the_old_files(tmp_path, name):
    tfrecord.write_tfrecords([example(1)], tmp_path / name)
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(ValueError, match="expected a protobuf message, but got a bytes"):
        tfrecord.write_tfrecords([example(2), b"bytes"], tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == before
    assert list(tfrecord.read_tfrecords(tmp_path / name)) == [example(1)]


def test_the_merge_is_lazy_stable_and_checks_the_order(tmp_path):
    for shard, numbers in enumerate([[1, 2, 2, 9], [1, 2, 5, 4]]):
        messages = [example(n, b"ba"[shard : shard + 1]) for n in numbers]
        tfrecord.write_tfrecords(messages, tmp_path / f"a-0000{shard}-of-00002")
    merged = tfrecord.read_shard_sorted_tfrecords(tmp_path / "a@2", number, max_records=6)
    assert b"".join(m.features.feature["text"].bytes_list.value[0] for m in merged) == b"babbaa"
    with pytest.raises(DataError, match="a-00001-of-00002, record 3: the shard is not sorted"):
        list(tfrecord.read_shard_sorted_tfrecords(tmp_path / "a@2", number))


def test_reader(tmp_path):
    with pytest.raises(OSError, match="nothing"):
        tfrecord.Reader(tmp_path / "nothing")
    tfrecord.write_tfrecords(map(example, range(3)), tmp_path / "a")
    with tfrecord.Reader(tmp_path / "a") as reader:
        assert next(reader.iterate()) == example(0)
        assert list(reader) == [example(1), example(2)]
    with pytest.raises(ValueError, match="closed"):
        next(reader)
    assert pickle.loads(pickle.dumps(example(1))) == example(1)


def test_writer(tmp_path, caplog):
    writer = tfrecord.Writer(tmp_path / "a")
    writer.write(example(1))
    assert not (tmp_path / "a").exists()
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write(example(2))
    tfrecord.Writer(tmp_path / "a").write(example(3))
    gc.collect()
    assert "never closed" in caplog.text
    assert os.listdir(tmp_path) == ["a"]
    assert list(tfrecord.Reader(tmp_path / "a")) == [example(1)]


def test_any_cut_or_changed_byte_raises_after_the_sound_records(tmp_path):
    first, second = framed(b"a" * 300_000), framed(b"second")
    spoiled = [second[:size] for size in range(1, len(second))]
    spoiled += [second[:i] + bytes([second[i] ^ 1]) + second[i + 1 :] for i in range(len(second))]
    for tail in spoiled:
        (tmp_path / "a").write_bytes(first + second + tail)
        reader = tfrecord.Reader(tmp_path / "a", Raw)
        assert [len(next(reader)), len(next(reader))] == [300_000, 6]
        with pytest.raises(DataError) as caught:
            next(reader)
        error = caught.value
        assert (Path(error.source).name, error.record, error.offset) == (
            "a",
            2,
            len(first + second),
        )


def test_a_record_of_another_type(tmp_path):
    (tmp_path / "a").write_bytes(framed(b"") + framed(b"\xff"))
    with pytest.raises(DataError, match=r"record 1 \(byte 16\): .* not the expected message"):
        list(tfrecord.read_tfrecords(tmp_path / "a"))


def test_sample_files(samples):
    folder = samples / "tfrecord"
    plain = list(tfrecord.read_tfrecords(folder / "test_features.gff.tfrecord", Raw))
    assert len(plain) == 2
    assert b"".join(map(framed, plain)) == (folder / "test_features.gff.tfrecord").read_bytes()
    assert list(tfrecord.read_tfrecords(folder / "test_features.gff.tfrecord.gz", Raw)) == plain
    assert len(list(tfrecord.read_tfrecords(folder / "taxi" / "data_tfrecord@12.gz"))) == 2459
    penguins = list(tfrecord.read_tfrecords(folder / "penguin"))
    assert [len(penguin.features.feature) for penguin in penguins] == [5] * 100


@pytest.mark.slow
def test_with_protobuf_3_20_and_numpy_1(old_python, tmp_path):
    script = """if True:
        import pickle
        from sparsewire import ragged, tfrecord
        from sparsewire.formats.records.messages import Record
        columns = {"a": [[[0.1], []], []], "b": [["é"], []], "c": [[1, 2], [3]]}
        ragged.write("a.gz", columns)
        assert {k: v.to_lists() for k, v in ragged.read("a.gz").items()} == columns
        example = next(tfrecord.read_tfrecords("a.gz"))
        assert pickle.loads(pickle.dumps(example)) == example
        body = bytes.fromhex("0a0f0a0676616c756573120512031a0104")
        assert Record.FromString(body).features["values"].float32_tensor.shape == [4]
    """
    for implementation in ({}, {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}):
        command = [old_python, "-c", script]
        subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | implementation)
        (tmp_path / "a.gz").unlink()


@pytest.mark.parametrize(
    "payload", [b"\n\x07\n\x05\n\x01\xd6\x12\x00", b"\x7b" * 5000], ids=["name", "nesting"]
)
def test_a_name_that_is_no_text_and_endless_nesting_are_bad_data(tmp_path, payload):
    tfrecord.write_tfrecords([example(0), Raw(payload)], tmp_path / "a")
    with pytest.raises(DataError, match=r"record 1.*not the expected message"):
        list(tfrecord.read_tfrecords(tmp_path / "a"))
