"""Every kind of input reaches the model as the rows that it holds."""

import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import storage
from sparsewire.errors import UsageError
from sparsewire.jobs.opening import open_input
from sparsewire.jobs.package import Package
from sparsewire.model.package.manifest import ModelInfo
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

    def submit_job(request):
        records = open_input(request, Package("", request.model.model, None, "", raw=False))
        return sw.decode(b"".join(block.data for block in records.blocks()), records.format.name)

    monkeypatch.setattr("sparsewire.jobs.api.submit_job", submit_job)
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


@pytest.mark.parametrize("data", [None, {"a": [1]}, [X, X], iter([X])])
def test_what_is_not_data_is_told_so(sent, data):
    with pytest.raises(UsageError, match=f"the data is a {type(data).__name__}, but must be one"):
        sent(ModelInfo(), data)


@pytest.mark.parametrize("dtype", ["int64", "UInt64"])
def test_large_integers_are_not_rounded_to_the_other_columns(sent, tmp_path, dtype):
    for step in (256, 1):  # float64 holds the first exactly
        codes = frame().assign(f=2**60 + step * np.arange(30)).astype({"f": dtype})
        codes.to_parquet(tmp_path / "in.parquet")
        for data in (codes, tmp_path / "in.parquet"):
            if step == 1:
                with pytest.raises(sw.DataError, match=r"column 'f' holds integers beyond 2\^53"):
                    sent(ModelInfo(), data)
            else:
                assert list(map(int, sent(ModelInfo(), data).X.toarray()[:, -1])) == list(codes.f)


def test_one_sparse_file_among_dense_ones_leaves_the_layout_open(sent, tmp_path):
    sw.write(X.toarray(), tmp_path / "1.rec")
    sw.write(X, tmp_path / "2.rec")
    with pytest.raises(UsageError, match="input_layout"):
        sent(ModelInfo(layout_matters=True), tmp_path)


@pytest.mark.parametrize("option", [{"columns": NAMES}, {"id_column": "a"}, {"label_column": "a"}])
def test_lines_that_are_sent_unread_have_no_columns_to_choose(sent, tmp_path, option):
    frame().to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(UsageError, match=f"{min(option)} cannot apply"):
        sent(ModelInfo(), tmp_path / "in.csv", wire_format="csv", **option)


@pytest.mark.slow
def test_from_a_pickle_on_gcs_to_a_file_on_s3(toy, gcs_bucket, bucket):  # noqa: F811
    storage.write_bytes(f"{gcs_bucket}/tfidf.pkl", pickle.dumps(X))
    assert_answers(sw.transform(toy, f"{gcs_bucket}/tfidf.pkl", f"{bucket}/out.csv"), 30)
    assert storage.read_bytes(f"{bucket}/out.csv").split()[1:4] == [b"0", b"2", b"4"]


@pytest.mark.parametrize("options", [{}, {"text_column": "text"}])
def test_text_for_a_model_of_numbers_asks_for_its_vectorizer(tmp_path, options):
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    tickets = pd.DataFrame({"id": [1, 2], "text": ["red fox", "blue hen"]})
    model = LogisticRegression().fit(TfidfVectorizer().fit_transform(tickets.text), [0, 1])
    tickets.to_csv(tmp_path / "a.csv", index=False)
    tickets.to_parquet(tmp_path / "a.parquet")
    tickets.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    given = [*tmp_path.glob("a.*"), tickets, tickets.to_dict("records")]
    for data in given if options else [*given, list(tickets.text)]:
        with pytest.raises(sw.DataError, match=r"takes numbers.*before= \(--before vectorizer.pkl"):
            sw.transform(model, data, **options)
    with pytest.raises(sw.DataError, match=r"^the rows have 1 columns"):
        sw.transform(model, tickets, keep=["text"])
