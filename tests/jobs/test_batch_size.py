"""With batch_size, no cut between tasks, files or requests falls inside a call of the model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from support.jobs import toy_model

FRAME = pd.DataFrame({"a": np.arange(9000.0), "b": 1.0, "key": np.arange(9000)})
CENTERING = """
class Toy:
    n_features_in_ = 2

    def __init__(self, _):
        pass

    def predict(self, X):
        first = np.asarray(X.toarray() if hasattr(X, "toarray") else X)[:, 0]
        return first - first.mean()
"""


@pytest.fixture
def centering(tmp_path):
    return toy_model(tmp_path, extra=CENTERING)


def expected(size):
    return FRAME.a - FRAME.a.groupby(FRAME.index // size).transform("mean")


def write_csv(folder):
    folder.mkdir()
    for number, rows in enumerate((FRAME[:2500], FRAME[2500:2501], FRAME[2501:])):
        rows.to_csv(folder / f"{number}.csv", index=False)
    return folder


def test_files(centering, tmp_path):
    data = write_csv(tmp_path / "in")
    with pytest.raises(sw.DataError, match='batch_size="all"'):
        sw.transform(centering, data, keep="key")
    found = sw.transform(centering, data, keep="key", batch_size=700)
    np.testing.assert_allclose(found.values, expected(700))


@pytest.mark.parametrize("form", ["frame", "records", "posted"])
def test_all_is_one_call(form, centering, tmp_path):
    data, options = FRAME, {"keep": "key"}
    if form == "records":
        sw.write(FRAME[["a", "b"]].to_numpy(), data := f"{tmp_path}/in/", shards=3)
        options = {}
    elif form == "posted":  # the workers cannot deal out ids
        data, options = write_csv(tmp_path / "in"), {"ids": FRAME.key, "columns": ["a", "b"]}
    found = sw.transform(centering, data, batch_size="all", **options)
    np.testing.assert_allclose(found.values, expected(len(FRAME)))


@pytest.mark.parametrize("size", [0, "ALL", 1.5, True])
def test_other_sizes_are_refused(size, centering):
    with pytest.raises(ValueError, match='must be "all" or a whole number'):
        sw.transform(centering, FRAME, batch_size=size)


def test_a_column_of_our_choice_that_the_model_knows_nothing_of(tmp_path):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["good", "bad"], [1, 0])
    (path := tmp_path / "wrong.csv").write_text("sku,stars\nab12,4\ncd34,5\n")
    with pytest.raises(sw.JobError, match=r"no word in column 'sku'.*text_column="):
        sw.transform(model, path, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    assert len(sw.transform(model, path, text_column="sku")) == 2
