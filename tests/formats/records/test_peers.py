"""The codecs against SDK v2 and TensorFlow themselves."""

import io

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire.workload import bag_of_words
from support.common import assert_same_matrix, random_csr
from support.peers import sdk_decode, sdk_encode, tensorflow_write

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def X():
    words = bag_of_words(300)
    return sp.vstack([words, sp.csr_matrix((2, words.shape[1]), dtype=words.dtype)], "csr")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("label_type", [None, "float32", "float64", "int64"])
def test_our_bytes_are_the_sdks(X, dtype, label_type):
    X = X.astype(dtype)
    labels = label_type and (np.arange(X.shape[0]) - 5).astype(label_type)
    body = sdk_encode(X, labels)
    assert sw.encode(X, labels=labels) == body
    rows = sw.decode(body, "recordio")
    assert_same_matrix(rows.X, X)
    assert repr(rows.labels) == repr(labels)


def test_dense_bytes_are_the_sdks():
    from sagemaker.amazon.common import write_numpy_to_dense_tensor

    dense, theirs = random_csr().toarray(), io.BytesIO()
    write_numpy_to_dense_tensor(theirs, dense)
    assert sw.encode(dense) == theirs.getvalue()


def test_we_read_the_sdks_integers():
    X = random_csr(dtype=np.int64) * -1
    assert_same_matrix(sw.decode(sdk_encode(X), "recordio").X, X.astype(np.int32))


def test_the_sdk_reads_our_records_with_ids(X):
    from sagemaker.amazon.common import read_records

    body = sw.encode(X, ids=np.arange(X.shape[0]))
    assert [record.uid for record in read_records(io.BytesIO(body))] == list(map(str, range(302)))
    assert_same_matrix(sdk_decode(body), X)


@pytest.mark.parametrize("form", ["float32", "float64", "int64", "dense"])
def test_tensorflow_parses_our_records(form, tmp_path):
    import tensorflow as tf

    X = random_csr(dtype=np.float64 if form == "dense" else form, density=0.05)
    ids = [f"é{row}" for row in range(X.shape[0])]
    path = tmp_path / "ours.tfrecord"
    given = X.toarray() if form == "dense" else X
    path.write_bytes(sw.encode(given, "tfrecord", ids=ids, labels=range(X.shape[0])))
    parsed = tf.io.parse_example(
        next(iter(tf.data.TFRecordDataset(str(path)).batch(1000))),
        {
            "X": tf.io.SparseFeature("indices", "values", tf.float32, X.shape[1]),
            "id": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        },
    )
    np.testing.assert_array_equal(tf.sparse.to_dense(parsed["X"]), X.toarray().astype(np.float32))
    assert [id.decode() for id in parsed["id"].numpy()] == ids
    assert parsed["label"].numpy().tolist() == list(range(X.shape[0]))


def test_we_read_what_tensorflow_writes(X, tmp_path):
    tensorflow_write(X, tmp_path / "theirs.tfrecord")
    body = (tmp_path / "theirs.tfrecord").read_bytes()
    assert_same_matrix(sw.decode(body, "tfrecord", n_features=X.shape[1]).X, X)
