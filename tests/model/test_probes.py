import json
import os
import shutil
import signal
import time
import tracemalloc
from functools import partial

import joblib
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Normalizer,
    OneHotEncoder,
    PowerTransformer,
    RobustScaler,
)

from sparsewire.batch.rows import as_rows
from sparsewire.errors import DataError, ModelError
from sparsewire.model import probes
from sparsewire.model.archive import lay_out
from sparsewire.model.facts import facts_of
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import MANIFEST
from sparsewire.model.probe_rows import synthetic_rows
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.startup import start_scorer
from support.common import random_csr
from support.models import CLASSES, NAMES, X, assert_same_answers
from support.server import failed_start

MODEL = LogisticRegression(max_iter=500).fit(X, NAMES)


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laid-out")
    lay_out(MODEL, folder)
    return folder


def test_other_answers_stop_the_server_and_name_both_sets_of_versions(staged, tmp_path):
    folder = shutil.copytree(staged, tmp_path / "model")
    joblib.dump(LogisticRegression(C=0.9, max_iter=500).fit(X, NAMES), folder / "model.joblib")
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["versions"]["scikit-learn"] = "1.1.7"
    (folder / MANIFEST).write_text(json.dumps(manifest))
    log = failed_start(folder)
    assert "does not answer as it did" in log and "sparsewire image build" in log
    assert "scikit-learn 1.1.7" in log and f"scikit-learn {sklearn.__version__}" in log


def test_rounding_is_no_difference_but_other_labels_are(staged):
    model = load_model(staged)
    model.coef_ *= 1 + 1e-9
    assert_same_answers(start_scorer(model, staged).score(as_rows(X)).values, MODEL.predict(X))
    model.classes_ = model.classes_[::-1]
    with pytest.raises(ModelError, match="predict differs"):
        start_scorer(model, staged)


def test_wide_answers_are_stored_small_and_still_compared():
    model = Normalizer().fit(random_csr(2, 100_000))
    recorded = probes.record(Caller(model), ("transform",), synthetic_rows(100_000))
    assert len(json.dumps(recorded["answers"])) < 4000
    assert probes.replay(Caller(model), json.loads(json.dumps(recorded))) is None
    assert "differs on 8 of 8" in probes.replay(Caller(model.set_params(norm="l1")), recorded)


@pytest.mark.parametrize("seed", [None, 0])
def test_chance_gets_a_warning_and_a_seeded_draw_for_each_batch_is_refused(seed, caplog):
    model = DummyClassifier(strategy="uniform", random_state=seed).fit(X, NAMES)
    model.n_features_in_ = X.shape[1]  # scikit-learn 1.2's dummies record no width
    scorer = start_scorer(model, method="predict,predict_proba", in_job=True)
    assert ("depend on chance" in caplog.text) == (seed is None)
    if seed is None:
        assert len(scorer.score(as_rows(X))) == 120
    else:
        with pytest.raises(DataError, match="other rows of its batch"):
            scorer.score(as_rows(X))


def test_a_change_to_a_few_large_weights_is_caught():
    wide = LogisticRegression().fit(random_csr(4, 100_000), [0, 1] * 2)
    words = " ".join(f"w{number}" for number in range(9000))
    text = make_pipeline(CountVectorizer(), LogisticRegression()).fit([words, "w1"], [0, 1])
    for model, linear in ((wide, wide), (text, text[-1])):
        caller, linear.coef_[0, 4321] = Caller(model), 9
        X = probes.run_trial(partial(caller, "predict"), caller.usage, facts_of(model), print)
        recorded = probes.record(caller, ("predict", "decision_function"), X)
        assert probes.replay(caller, recorded) is None
        linear.coef_[0, 4321] = -9
        assert "differs" in probes.replay(caller, recorded)


def test_no_probe_rests_on_a_tie_between_neighbours():
    rows, labels = sp.eye(40, 100_000, format="csr"), np.arange(40) % 4
    model = KNeighborsClassifier(3).fit(rows, labels)
    recorded = probes.record(Caller(model), ("predict_proba",), synthetic_rows(100_000))
    # The same neighbours in another order break ties differently, as another CPU does.
    assert probes.replay(Caller(model.fit(rows[::-1], labels[::-1])), recorded) is None
    recorded = probes.record(Caller(model.fit(X, NAMES)), ("predict_proba",), synthetic_rows(12))
    assert "differs" in probes.replay(Caller(model.fit(X, NAMES[::-1])), recorded)


@pytest.mark.parametrize(
    ("steps", "rows", "warns"),
    [
        ([MODEL], X.toarray(), False),
        ([CategoricalNB()], X.sign().toarray(), False),
        ([PowerTransformer("box-cox"), MODEL], X.toarray() + 1, False),
        ([OneHotEncoder(), MODEL], CLASSES[:, None] + 2000, True),
    ],
)
def test_a_model_that_takes_only_certain_values_starts(steps, rows, warns, caplog):
    model = sklearn.clone(make_pipeline(*steps)).fit(rows, NAMES)
    assert_same_answers(start_scorer(model).score(as_rows(rows)).values, model.predict(rows))
    assert [("synthetic rows" in record.message) for record in caplog.records] == [True] * warns


def test_a_model_that_treats_the_layouts_differently_is_warned_of(caplog):
    model = make_pipeline(RobustScaler(), LogisticRegression()).fit(X.toarray(), NAMES)
    start_scorer(model)
    assert "differently for sparse and for dense" in caplog.text
    found = start_scorer(model, input_layout="dense").score(as_rows(X))
    assert_same_answers(found.values, model.predict(X.toarray()))


class Broken:
    n_features_in_ = 3

    def __init__(self, fault):
        self.predict = lambda rows: fault()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: np.absent, "trial prediction failed with AttributeError"),
        (lambda: 1 / 0, "trial prediction failed with ZeroDivisionError"),
        (lambda: [1, 2], "returned 2 answers for 8 rows"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9"),
    ],
)
def test_a_model_that_cannot_predict_does_not_start(fault, message):
    with pytest.raises(ModelError, match=message):
        start_scorer(Broken(fault))


def test_an_interrupt_ends_a_trial_that_hangs(tmp_path):
    def hang():
        (tmp_path / "pid").write_text(str(os.getpid()))
        time.sleep(0.5)
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(900)

    with pytest.raises(KeyboardInterrupt):
        start_scorer(Broken(hang))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_the_starting_process_never_predicts():
    model, calls = Broken(None), []
    model.predict = lambda rows: calls.append(1) or np.zeros(rows.shape[0])
    assert start_scorer(model).blank is not None
    assert calls == []


def test_layouts_are_compared_on_few_rows_where_the_classes_are_many():
    model = LogisticRegression()
    model.classes_, model.intercept_ = np.arange(40_000), np.zeros(40_000)
    model.coef_, model.n_features_in_ = np.random.default_rng(0).normal(size=(40_000, 4)), 4
    tracemalloc.start()
    matters = probes.layout_matters(Caller(model), "decision_function", synthetic_rows(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not matters and peak < 50e6  # the scores of 256 rows alone are 82 MB


def test_many_tags_agree_across_a_last_bit_of_their_weights_but_not_across_one_tag():
    tags = np.random.default_rng(0).integers(0, 2, (2, 50_000))
    recorded = probes.digest(tags)
    recorded["values"] = np.nextafter(recorded["values"], np.inf).tolist()
    tags[1, 7] ^= 1
    assert probes.agreeing_rows(recorded, probes.digest(tags)).tolist() == [True, False]
