import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import ragged
from sparsewire.tensorflow import dataset, ragged_dataset
from support.common import random_csr

X = random_csr(400, 20, density=0.4) / 10
y = (X @ np.repeat([1.0, -1.0], 10) > 0).astype(np.int64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    sw.write(X.toarray(), folder / "train.lmdb", labels=y)
    (folder / "tfidf.pkl").write_bytes(pickle.dumps(X))
    return folder


@pytest.mark.skipif(find_spec("tensorflow") is not None, reason="TensorFlow is installed")
def test_without_tensorflow_it_says_what_to_do(folder):
    with pytest.raises(sw.SparsewireError, match="pip install tensorflow"):
        dataset(folder / "train.lmdb", 8)


@pytest.mark.peers
@pytest.mark.parametrize(("name", "labels"), [("train.lmdb", None), ("tfidf.pkl", y)])
def test_keras_learns(folder, name, labels):
    import keras

    keras.utils.set_random_seed(0)
    features = keras.Input((20,), sparse=name == "tfidf.pkl")
    model = keras.Sequential([features, keras.layers.Dense(1, activation="sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    batches = dataset(folder / name, 32, shuffle=True, seed=0, labels=labels)
    assert len(batches) == 13
    model.fit(batches, epochs=8, verbose=0)
    answers = model.predict(dataset(folder / name, 64), verbose=0)
    assert np.mean((answers[:, 0] > 0.5) == y) > 0.93


@pytest.mark.peers
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_tensors_hold_the_rows_and_every_pass_has_a_new_order(tmp_path, dense, drop_last):
    import tensorflow as tf

    sw.write(X, tmp_path / "rows.rec", labels=[f"é{number}" for number in range(400)])
    options = {"dense": dense, "drop_last": drop_last, "dtype": tf.float64}
    batches = dataset(tmp_path / "rows.rec", 150, shuffle=True, seed=1, **options)
    assert batches.element_spec[0].shape[1] == 20
    orders = [[], []]
    for order in orders:
        for features, labels in batches:
            numbers = [int(label.decode()[1:]) for label in labels.numpy()]
            array = (features if dense else tf.sparse.to_dense(features)).numpy()
            np.testing.assert_array_equal(array, X[numbers].toarray().astype(float), strict=True)
            order += numbers
    assert orders[0] != orders[1]
    assert len(set(orders[0])) == len(orders[0]) == (300 if drop_last else 400)


@pytest.mark.peers
def test_a_split_of_a_matrix_begins_at_the_epoch_given_and_goes_on():
    options = {"labels": np.arange(400), "shuffle": True, "seed": 2, "split": (0.2, 0.7)}
    batches = dataset(X, 50, epoch=4, **options)
    for epoch in (4, 5):
        expected = [each.labels.tolist() for each in sw.iter_batches(X, 50, epoch=epoch, **options)]
        assert [labels.numpy().tolist() for _, labels in batches] == expected
        assert len(batches) == len(expected)


@pytest.mark.peers
def test_ragged_batches_are_what_tensorflow_parses(tmp_path):
    import tensorflow as tf

    path = str(tmp_path / "rows.tfrecord")
    columns = {
        "tokens": [[[n] * (n % 3)] * (n % 4) for n in range(10)],
        "steps": [np.full((n % 3, 2), n, np.float32) for n in range(10)],
        "words": [["é"] * (n // 5) for n in range(10)],
        "label": np.arange(10),
    }
    ragged.write(path, columns)
    theirs = tf.data.TFRecordDataset(path).batch(4)
    for batch, records in zip(ragged_dataset(path, 4), theirs, strict=True):
        parsed = tf.io.parse_example(records, ragged.feature_spec(path))
        assert batch.keys() == parsed.keys()
        assert batch.pop("label").numpy().tolist() == parsed["label"].numpy().tolist()
        for name, column in batch.items():
            assert (column.dtype, column.to_list()) == (parsed[name].dtype, parsed[name].to_list())
        assert batch["steps"].shape[1:] == (None, 2)


@pytest.mark.peers
def test_labels_are_never_rounded_to_the_type_of_the_first(tmp_path):
    import tensorflow as tf

    sw.write(X[:1], tmp_path / "1.rec", labels=[1])
    sw.write(X[:1], tmp_path / "2.rec", labels=[0.5])
    with pytest.raises(tf.errors.OpError, match="labels start as int64"):
        list(dataset(tmp_path, 1))


@pytest.mark.peers
@pytest.mark.parametrize("first", ["tensorflow", "sparsewire.tensorflow"])
def test_either_may_be_imported_first(tmp_path, first):
    (tmp_path / "in.csv").write_text("y,a\n1,2\n0,3\n")
    script = f"""
import {first}
from sparsewire import tfrecord
from sparsewire import convert
convert("in.csv", "rows.lmdb", label_column="y")
import tensorflow, sparsewire.tensorflow
print([(x.tolist(), y.tolist()) for x, y in
       sparsewire.tensorflow.dataset("rows.lmdb", 2).as_numpy_iterator()])
"""
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert out == "[([[2.0], [3.0]], [1, 0])]\n"
