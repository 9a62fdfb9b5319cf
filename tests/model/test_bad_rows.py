from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import as_rows
from sparsewire.errors import DataError, ModelError
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import start_scorer
from support.models import NAMES, X, assert_same_answers, score

MODEL = LogisticRegression(max_iter=500).fit(X, NAMES)


class Picky:
    """Refuses negative rows, and quotes them."""

    def __init__(self, error=RuntimeError):
        self.error = error
        self.calls = 0

    def predict(self, rows):
        self.calls += 1
        if rows.min() < 0:
            raise self.error(f"cannot score {rows.min()}")
        return MODEL.predict(rows)


def spoiled(rows, value, matrix=X):
    bad = matrix.copy()
    bad.data[bad.indptr[rows]] = value
    return bad


def assert_marked(answers, rows, expected):
    assert sorted(answers.errors) == sorted(rows)
    good = ~np.isin(np.arange(len(expected)), rows)
    assert np.ma.getmaskarray(answers.values).reshape(len(good), -1).all(axis=1).tolist() == [
        *~good
    ]
    assert_same_answers(answers.values.data[good], expected[good])


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("kernel", [True, False])
def test_the_first_rejected_row_is_located_across_slices(value, word, kernel, monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.SLICE_ROWS", 50)
    with pytest.raises(DataError, match=f"record 77: .* holds {word}.*on_error") as caught:
        start_scorer(MODEL, kernel=kernel).score(as_rows(spoiled([77, 78, 110], value)))
    assert caught.value.record == 77


@pytest.mark.parametrize("rows", [[0], [119], [3, 50, 51], list(range(50, 100)), list(range(120))])
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_marked_rows_keep_their_places(rows, method, monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.SLICE_ROWS", 50)
    scorer = start_scorer(MODEL, method=method, on_error="mark")
    for bad in (spoiled(rows, np.nan), spoiled(rows, np.nan).toarray()):
        assert_marked(scorer.score(as_rows(bad)), rows, getattr(MODEL, method)(X))


def test_many_nan_rows_cost_few_calls():
    many, model = sp.vstack([X] * 100, format="csr"), Picky()
    rows = list(range(0, many.shape[0], 2))
    answers = score(model, spoiled(rows, np.nan, many), on_error="mark")
    assert_marked(answers, rows, MODEL.predict(many))
    assert model.calls < 60


def test_other_rejections_cost_little_more_than_a_call_a_row():
    model = Picky()
    model.n_features_in_ = 12
    assert len(start_scorer(model, on_error="mark").score(as_rows(-X)).errors) == 120
    assert model.calls <= 120 * 8 / 7


def test_the_search_ends_at_its_deadline(monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.SEARCH_SECONDS", -1)
    with pytest.raises(DataError, match="rejects so many rows"):
        score(Picky(), -X, on_error="mark")


def test_time_spent_on_sound_rows_does_not_count_towards_the_deadline(monkeypatch):
    model = Picky()
    clock = SimpleNamespace(monotonic=lambda: 100.0 * min(model.calls, 11))
    monkeypatch.setattr("sparsewire.model.scoring.scorer.SLICE_ROWS", 10)
    for module in ("scorer", "bad_rows"):
        monkeypatch.setattr(f"sparsewire.model.scoring.{module}.time", clock)
    assert_marked(score(model, spoiled([115], -1), on_error="mark"), [115], MODEL.predict(X))


def test_nan_is_marked_only_in_the_columns_where_the_model_refuses_it():
    imputing = make_column_transformer((SimpleImputer(), [5]), remainder="passthrough")
    model = make_pipeline(imputing, LogisticRegression(max_iter=500)).fit(X.toarray(), NAMES)
    rows = X.toarray()
    rows[100, 5] = np.nan
    expected = model.predict(rows)
    rows[:80, 2] = np.nan
    assert_marked(score(model, rows, on_error="mark"), list(range(80)), expected)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_a_row_with_two_nans_does_not_condemn_the_column_that_is_imputed(layout):
    imputing = make_column_transformer((SimpleImputer(), [2]), remainder="passthrough")
    model = make_pipeline(imputing, LogisticRegression(max_iter=500)).fit(X.toarray(), NAMES)
    rows = X.toarray()
    rows[:80, 2] = np.nan
    expected = model.predict(rows)
    rows[0, 5] = np.nan
    assert_marked(score(model, layout(rows), on_error="mark"), [0], expected)


def test_a_nan_in_a_sparse_row_does_not_make_the_model_dense_only():
    tree = DecisionTreeClassifier().fit(X, NAMES)  # it takes NaN, but only in dense rows
    assert_marked(score(tree, spoiled([0], np.nan), on_error="mark"), [0], tree.predict(X))


def test_no_message_holds_a_value_of_the_row():
    bad = spoiled([4], -31337.0)
    encoder = OneHotEncoder().fit(X.toarray())
    for model, method in ((Picky(), "predict"), (encoder, "transform")):
        (message,) = score(model, bad, method=method, on_error="mark").errors.values()
        with pytest.raises(DataError) as caught:
            score(model, bad, method=method)
        assert "31337" not in f"{message} {caught.value} {caught.value.__context__}"
        assert "RuntimeError in predict" in message or "category" in message


def test_a_fault_of_the_model_is_not_blamed_on_rows():
    with pytest.raises(ModelError, match=r"failed with TypeError in predict \(test_bad") as caught:
        score(Picky(TypeError), spoiled([4], -31337.0), on_error="mark")
    assert "31337" not in str(caught.value)


def test_the_one_imputed_column_among_many_sparse_ones_is_not_marked():
    imputing = make_column_transformer((SimpleImputer(), [1]), remainder="passthrough")
    rows = np.eye(66)
    model = make_pipeline(imputing, LogisticRegression()).fit(rows, np.arange(66) % 2)
    rows[rows == 1] = np.nan
    found = score(model, sp.csr_matrix(rows), on_error="mark")
    assert list(found.errors) == [0, *range(2, 66)]
    assert found.values[1] == model.predict(rows[1:2])[0]


@pytest.mark.parametrize("cells", [{"code": "new"}, {"size": "big"}, {"size": np.inf}])
@pytest.mark.parametrize("every", [1, 2])
def test_many_bad_cells_cost_few_calls(cells, every, monkeypatch):
    frame = pd.DataFrame({"code": ["a", "b", "c"] * 80, "size": np.arange(240.0)})
    columns = make_column_transformer((OneHotEncoder(), ["code"]), (StandardScaler(), ["size"]))
    model = make_pipeline(columns, LogisticRegression()).fit(frame, frame.code)
    [(name, cell)], rows = cells.items(), list(range(0, 240, every))
    bad = frame.astype({name: type(cell)})
    bad.loc[rows, name] = cell
    scorer, calls = Scorer(model, on_error="mark"), []
    monkeypatch.setattr(scorer, "answer", lambda X, real=scorer.answer: calls.append(1) or real(X))
    found = scorer.score(as_table(bad, None))
    assert list(found.errors) == rows and repr(name) in found.errors[0] and len(calls) < 20
    if every > 1:
        assert_marked(found, rows, model.predict(frame))
