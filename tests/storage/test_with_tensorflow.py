"""TensorFlow itself confirms the TFRecord interface and the ragged layout."""

import subprocess
import sys

import numpy as np
import pytest

from sparsewire import DataError, ragged, tfrecord
from sparsewire.formats.records import messages
from sparsewire.ragged import Ragged

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def records(tf, files, compression=""):
    return [record.numpy() for record in tf.data.TFRecordDataset(files, compression)]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_reads_the_others_files(tf, tmp_path, compression):
    examples = [
        tf.train.Example(features={"feature": {"a": {"int64_list": {"value": range(-n, n)}}}})
        for n in range(50)
    ]
    payloads = [example.SerializeToString() for example in examples]
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    assert list(tfrecord.read_tfrecords(tmp_path / "theirs", tf.train.Example)) == examples
    tfrecord.write_tfrecords(tfrecord.Reader(tmp_path / "theirs"), tmp_path / "a@2", compression)
    files = sorted(map(str, tmp_path.glob("a-*")))
    assert records(tf, files, compression) == payloads[::2] + payloads[1::2]


def test_the_message_classes_equal_the_originals(tf):
    from sagemaker.amazon.record_pb2 import Record

    def outline(message):
        return {
            (field.number, field.name, field.type, field.is_packed, bool(field.containing_oneof)): (
                field.message_type and outline(field.message_type)
            )
            for field in message.fields
        }

    for original in (tf.train.Example, tf.train.SequenceExample, Record):
        assert outline(getattr(messages, original.__name__).DESCRIPTOR) == outline(
            original.DESCRIPTOR
        )


def test_tensorflow_can_be_imported_second(tmp_path):
    script = """if True:
        from sparsewire import ragged, tfrecord
        ragged.write("a", {"a": [[1], []]})
        import tensorflow as tf
        assert tfrecord.Example is not tf.train.Example
        assert len(list(tfrecord.read_tfrecords("a", tf.train.Example))) == 2
        assert ragged.read("a")["a"].to_tensorflow().to_list() == [[1], []]
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_rows_of_two_shapes_parse_as_one_tensor(tf, tmp_path):
    rows = [np.random.default_rng(n).random((3 + n // 10, 1), np.float32) for n in range(20)]
    files = ragged.write(tmp_path / "a", {"x": Ragged.from_lists(rows)})
    spec = ragged.feature_spec(tmp_path / "a")
    assert isinstance(spec["x"], tf.io.RaggedFeature)
    parsed = tf.io.parse_example(records(tf, files), spec)["x"]
    assert parsed.shape.as_list() == [20, None, 1]
    assert parsed.to_list() == [row.tolist() for row in rows]


def test_ragged_tensors_go_in_and_come_out(tf, tmp_path):
    tensors = {
        "deep": tf.ragged.constant([[[[1], []], []], [], [[[2, 3]]]], tf.int32),
        "inner": tf.RaggedTensor.from_nested_row_splits(
            np.arange(18.0).reshape(3, 2, 3), [[0, 2, 2, 3], [0, 0, 2, 3]]
        ),
        "bytes": tf.ragged.constant([[b"a\0", b""], [], [b"\xff"]], row_splits_dtype=tf.int32),
        "empty": tf.ragged.constant([[], [], []], tf.string),
    }
    dense = {"matrix": tf.reshape(tf.range(12), (3, 2, 2)), "name": tf.constant(["a", "b", "c"])}
    files = ragged.write(tmp_path / "a", tensors | dense)
    spec, serialized, back = (
        ragged.feature_spec(files[0]),
        records(tf, files),
        ragged.read(files[0]),
    )
    parsed = tf.io.parse_example(serialized, spec)
    last = tf.io.parse_single_example(serialized[2], spec)
    for name, tensor in tensors.items():
        out = back[name].to_tensorflow()
        assert out.to_list() == parsed[name].to_list() == tensor.to_list()
        assert out.shape.as_list() == parsed[name].shape.as_list() == tensor.shape.as_list()
        assert out.dtype == tensor.dtype
        assert tf.ragged.stack([last[name]]).to_list() == tensor[2:].to_list()
    for name, tensor in dense.items():
        assert back[name].tolist() == parsed[name].numpy().tolist() == tensor.numpy().tolist()


def test_foreign_examples_read_as_tensorflow_parses_them(tf, samples):
    folder = samples / "tfrecord" / "taxi"
    columns = ragged.read(folder)
    spec = {name: tf.io.RaggedFeature(c.to_tensorflow().dtype) for name, c in columns.items()}
    parsed = tf.io.parse_example(records(tf, sorted(map(str, folder.iterdir())), "GZIP"), spec)
    assert len(columns) > 10
    for name, column in columns.items():
        assert column.to_lists() == parsed[name].to_list()
    with pytest.raises(DataError, match="does not state its features"):
        ragged.feature_spec(folder)


def test_foreign_sequence_examples_read_as_tensorflow_parses_them(tf, tmp_path):
    payloads = []
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        for n in range(4):
            message = tf.train.SequenceExample()
            message.context.feature["id"].int64_list.value.append(n)
            for step in range(n):
                steps = message.feature_lists.feature_list["steps"].feature
                steps.add().float_list.value.extend([0.5] * step)
            payloads.append(message.SerializeToString())
            writer.write(payloads[-1])
    context, sequences, _ = tf.io.parse_sequence_example(
        payloads, {"id": tf.io.RaggedFeature(tf.int64)}, {"steps": tf.io.RaggedFeature(tf.float32)}
    )
    assert {name: column.to_lists() for name, column in ragged.read(tmp_path / "a").items()} == {
        name: tensor.to_list() for name, tensor in (context | sequences).items()
    }
