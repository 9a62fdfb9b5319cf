"""A model whose answers depend on the batch gets one call's answers, or is refused."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.decomposition import NMF
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import as_rows
from sparsewire.errors import DataError
from sparsewire.results.predictions import concat_predictions
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.models import assert_same_answers

RISING = np.linspace([0, 5], [90, 7], 9000)


def centered(X):
    return X - X.mean(axis=0)


def month(frame):
    return pd.to_datetime(frame["day"]).dt.month.to_frame()


def fit(step, X, last=None):
    y = np.arange(len(X)) >= len(X) / 2
    return make_pipeline(FunctionTransformer(step), last or LogisticRegression()).fit(X, y)


def score(model, *batches, **settings):
    engine = Engine(model, Settings(**{"batch": True, "model_dir": "absent"} | settings))
    engine.prove()
    read = (as_table(X, engine.signature) if hasattr(X, "iloc") else as_rows(X) for X in batches)
    return concat_predictions(part for batch in read for part in engine.score(batch))


class Plain:
    def __init__(self, predict):
        self.predict = predict


@pytest.mark.parametrize("on_error", ["fail", "mark"])
@pytest.mark.parametrize("states_width", [True, False])
def test_a_step_that_takes_a_mean(states_width, on_error):
    model = fit(centered, RISING)
    given = model if states_width else Plain(model.predict)
    with pytest.raises(DataError, match=r'other rows of its batch.*batch_size="all"'):
        score(given, RISING, on_error=on_error)
    found = score(given, RISING, batch_size="all", on_error=on_error)
    assert_same_answers(found.values, model.predict(RISING))


def test_a_request_outside_a_job_is_refused_only_if_it_is_cut():
    model = fit(centered, RISING)
    assert_same_answers(score(model, RISING[:99], batch=False).values, model.predict(RISING[:99]))
    with pytest.raises(DataError, match="other rows of its batch"):
        score(model, RISING, batch=False)


@pytest.mark.filterwarnings("ignore:Parsing dates")
@pytest.mark.parametrize("last", [Ridge(), LogisticRegression()])
def test_a_date_format_that_is_guessed_in_each_batch(last):
    model = fit(month, pd.DataFrame({"day": ["2024-01-05", "2024-12-05"]}), last)
    days = pd.DataFrame({"day": ["25/03/2024", *["04/03/2024"] * 99]})
    for batches in ([days], [days.iloc[[0, 0, 0]], days[1:]]):
        with pytest.raises(DataError, match="other rows of its batch"):
            score(model, *batches)
    with pytest.raises(DataError, match="rows that it answers apart"):
        score(model, days[::-1])
    assert_same_answers(score(model, days, batch_size="all").values, model.predict(days))


def test_a_step_that_fails_on_few_rows_is_still_checked():
    def above_median(X):
        return X[:, 0] > np.sort(X[:, 0])[40]

    with pytest.raises(DataError, match="other rows of its batch"):
        score(Plain(above_median), RISING[:200])


@pytest.mark.filterwarnings("ignore:Mean of empty")
def test_bad_rows_keep_their_places_in_calls_of_a_given_size():
    model, rows = fit(lambda X: X - np.nanmean(X, axis=0), RISING, Ridge()), RISING[:25].copy()
    rows[12] = np.nan
    found = score(model, rows, batch_size=10, on_error="mark")
    calls = [rows[:10], np.delete(rows[10:20], 2, axis=0), rows[20:]]
    assert list(found.errors) == [12]
    assert_same_answers(found.values.compressed(), np.hstack(list(map(model.predict, calls))))
    with pytest.raises(DataError, match="record 12"):
        score(model, rows, batch_size=10)


@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
def test_the_last_digits_of_nmf_are_no_batch_effect():
    rows = sp.random(800, 300, density=0.04, format="csr", random_state=0)
    model = make_pipeline(FunctionTransformer(abs), NMF(10, random_state=0)).fit(rows[:400])
    found = score(model, rows[:400], rows[400:], method=("transform",))
    expected = model.transform(rows)
    np.testing.assert_allclose(found.values, expected, atol=1e-3 * expected.max())


def test_chance_on_real_rows_is_one_warning(caplog):
    random = np.random.default_rng(0)
    assert len(score(Plain(lambda X: random.random(len(X))), RISING)) == len(RISING)
    assert caplog.text.count("depend on chance") == 1


def test_checks_take_a_small_share_of_the_calls(monkeypatch):
    calls = []
    monkeypatch.setattr("time.monotonic", lambda: float(len(calls)))
    score(Plain(lambda X: calls.append(1) or X[:, 0]), *[RISING[:40]] * 300)
    assert 304 < len(calls) <= 306
