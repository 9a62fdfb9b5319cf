"""Files that other tools wrote read as the README beside them says."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import sparsewire as sw
from sparsewire.batch.signature import Signature
from sparsewire.data.source.source import open_source
from support.common import assert_same_matrix
from support.reading import refusal

PENGUIN = ["culmen_length_mm", "culmen_depth_mm", "flipper_length_mm", "body_mass_g"]


@pytest.mark.parametrize(
    ("name", "count", "entries"), [("train", 6513, 143_286), ("test", 1611, 35_442)]
)
def test_mushrooms(samples, name, count, entries):
    path = samples / "libsvm" / f"agaricus.txt.{name}"
    assert "index_base" in refusal(path).cause
    assert "index_base" in refusal(path, n_features=127).cause
    rows = sw.read(path, index_base=0)
    assert (rows.X.shape, rows.X.nnz) == ((count, 127), entries)
    X, y = load_svmlight_file(str(path), zero_based=True)
    assert_same_matrix(rows.X, X)
    np.testing.assert_array_equal(rows.labels, y)


@pytest.mark.parametrize("options", [{"index_base": 1}, {"n_features": 21}])
def test_scikit_learns_libsvm(samples, options):
    rows = sw.read(samples / "libsvm" / "svmlight_classification.txt", **options)
    assert (rows.X.shape, rows.labels.tolist()) == ((6, 21), [1, 2, 3, 4, 1, 2])
    assert (rows.X[0, 2], rows.X[2, 20]) == (2.5, 27)


def test_invalid_libsvm(samples):
    assert "line 1" in refusal(samples / "libsvm" / "svmlight_invalid.txt", index_base=0).cause


def test_weights(samples):
    rows = sw.read(samples / "libsvm" / "train.libsvm.weights", index_base=0, labelled=True)
    assert (rows.X.shape, rows.X.indices.tolist()) == ((5, 5), [2, 2, 2, 2, 4])
    assert rows.labels.tolist() == [1, 1, 1, 1, 0]


def test_unsorted(samples):
    rows = sw.read(samples / "libsvm" / "unsorted.txt", index_base=0)
    assert (rows.X.shape, rows.labels.tolist()) == ((3, 6), [1, 1, 2])
    assert rows.X[1, 3] == np.inf
    np.testing.assert_array_equal(rows.X.data[6:], [0.105, np.nan, 2.5])


def test_matrix_market(samples):
    first, second = (sw.read(path).X for path in (samples / "mtx").iterdir())
    assert (first.shape, first.nnz, first.sum()) == ((5, 5), 8, pytest.approx(33.335))
    assert_same_matrix(first, second)


def test_penguins(samples):
    folder = samples / "tfrecord" / "penguin"
    rows = sw.read(folder, columns=PENGUIN, label_column="species")
    assert (rows.X.shape, rows.feature_names.tolist()) == ((100, 4), PENGUIN)
    assert set(rows.labels) <= {0, 1, 2} and rows.layout == "dense"
    assert open_source(folder, signature=Signature(columns=tuple(PENGUIN))).feature_names == tuple(
        PENGUIN
    )
    assert "columns" in refusal(folder).cause


@pytest.mark.peers
def test_penguins_as_tensorflow_reads_them(samples):
    import tensorflow as tf

    (path,) = (samples / "tfrecord" / "penguin").iterdir()
    records = list(tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator())
    parsed = tf.io.parse_example(
        records, dict.fromkeys(PENGUIN, tf.io.FixedLenFeature([], "float32"))
    )
    expected = np.column_stack([parsed[name] for name in PENGUIN])
    np.testing.assert_array_equal(sw.read(path, columns=PENGUIN).X.toarray(), expected)


def test_taxi_trips_with_gaps(samples):
    spec = samples / "tfrecord" / "taxi" / "data_tfrecord@12.gz"
    columns = ["fare", "dropoff_latitude"]
    assert "missing=" in refusal(spec, columns=columns).cause
    X = sw.read(spec, columns=columns, missing=np.nan).X.toarray()
    assert X.shape == (2459, 2) and np.isnan(X[:, 1]).any()
    assert "is text" in refusal(spec, columns=["payment_type"]).cause


def test_what_is_not_rows_is_refused(samples):
    assert refusal(samples / "tfrecord" / "test_features.gff.tfrecord.gz").record == 0
    assert "not written by sparsewire" in refusal(samples / "lmdb").cause
