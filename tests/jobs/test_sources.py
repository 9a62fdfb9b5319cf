"""Every kind of input reaches the model as the rows that it holds."""

import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import storage
from sparsewire.client.given import identify
from sparsewire.client.inputs import open_feed
from sparsewire.model.info import ModelInfo
from support.common import assert_same_matrix
from support.gcs import gcs_bucket, gcs_emulator  # noqa: F401
from support.jobs import WIDTH, assert_answers, numbered

X = numbered(30)
NAMES = list("abcdef")


def frame():
    import pandas as pd

    return pd.DataFrame(X.toarray(), columns=NAMES)


def write_libsvm(path):
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(X, np.zeros(30), str(path), zero_based=True)


WRITERS = {
    "in.libsvm": write_libsvm,
    "in.npz": lambda path: sp.save_npz(path, X),
    "in.npy": lambda path: np.save(path, X.toarray()),
    "in.mtx": lambda path: scipy.io.mmwrite(path, X),
    "in.pkl": lambda path: path.write_bytes(pickle.dumps(X)),
    "in.csv.gz": lambda path: frame().to_csv(path, index=False),
    "in.parquet": lambda path: frame().to_parquet(path),
    "in.lmdb": lambda path: sw.write(X, path),
}


@pytest.fixture
def sent(monkeypatch):
    """What a job would send to a model of this description, without starting one."""

    def submit_order(order, runner):
        feed = open_feed(identify(order), order.model, "", marking=False)
        return sw.decode(b"".join(piece.data for piece in feed.pieces()), feed.format.name)

    monkeypatch.setattr("sparsewire.client.submit.submit_order", submit_order)
    return sw.submit


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(sent, tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = sent(ModelInfo(n_features=WIDTH), tmp_path / name)
    assert_same_matrix(rows.X.astype(np.float32), X)
    assert rows.layout == ("dense" if name in ("in.npy", "in.csv.gz", "in.parquet") else "sparse")
    with pytest.raises(sw.DataError, match=name):
        sent(ModelInfo(n_features=1), tmp_path / name)


def test_named_columns_take_the_models_order(sent, tmp_path):
    model = ModelInfo(n_features=WIDTH, feature_names=tuple(NAMES))
    shuffled = frame()[NAMES[::-1]].assign(key=[f"k{row}" for row in range(30)])
    shuffled.to_csv(tmp_path / "in.csv", index=False)
    for data in (shuffled, tmp_path / "in.csv"):
        for columns in (None, NAMES[::-1]):
            rows = sent(model, data, id_column="key", columns=columns)
            assert_same_matrix(rows.X.astype(np.float32), X)
            assert rows.ids.tolist() == list(shuffled["key"])


def test_names_that_cannot_be_read_from_the_model_get_a_warning(sent, caplog):
    old = ModelInfo(plain=False, versions={"scikit-learn": "0.20.0"})
    sent(old, frame(), columns=NAMES)
    assert not caplog.text
    sent(old, frame())
    assert "sent in their own order" in caplog.text


@pytest.mark.slow
def test_from_a_pickle_on_gcs_to_a_file_on_s3(toy, gcs_bucket, bucket):  # noqa: F811
    storage.write_bytes(f"{gcs_bucket}/tfidf.pkl", pickle.dumps(X))
    assert_answers(sw.transform(toy, f"{gcs_bucket}/tfidf.pkl", f"{bucket}/out.csv"), 30)
    assert storage.read_bytes(f"{bucket}/out.csv").split()[1:4] == [b"0", b"2", b"4"]
