"""threshold= is FixedThresholdClassifier, and the curves are those of sklearn.metrics."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier, OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sparsewire.batch.rows import as_rows
from sparsewire.errors import ModelError, UsageError
from sparsewire.results.predictions import concat_predictions
from sparsewire.results.report.page import render_report
from sparsewire.results.statistics import Statistics, sum_statistics
from sparsewire.results.summary import Outcome, summarize
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6000, 5))
Y = np.where(X[:, 0] + X[:, 1] + RANDOM.normal(size=6000) > 1, "spam", "ham")
BOTH = ("predict", "predict_proba")


def start(model, **options):
    engine = Engine(model, Settings(statistics=True, **options))
    engine.prove()
    return engine


def score(engine, X=X, labels=Y):
    return concat_predictions(engine.score(replace(as_rows(X), labels=labels)))


@pytest.mark.skipif(not hasattr(model_selection, "FixedThresholdClassifier"), reason="too old")
@pytest.mark.parametrize(
    ("model", "threshold", "method"),
    [
        (LogisticRegression(), 0.3, ("predict",)),
        (LogisticRegression(), 0.0, BOTH),
        (LogisticRegression(), 0.8, ("predict", "decision_function")),
        (LinearSVC(), -0.4, ("predict", "decision_function")),
        (DecisionTreeClassifier(min_samples_leaf=3, random_state=0), 1.0, BOTH),  # ties
    ],
)
def test_labels_and_summary_are_those_of_a_fixed_threshold(model, threshold, method):
    fixed = model_selection.FixedThresholdClassifier(model, threshold=threshold).fit(X, Y)
    model, expected = fixed.estimator_, fixed.predict(X)
    assert (expected != model.predict(X)).any()
    found = score(start(model, threshold=threshold, method=method))
    assert found.labels.tolist() == expected.tolist()
    if method[1:]:
        np.testing.assert_array_equal(found.scores, getattr(model, method[1])(X))
    summary = summarize(found.statistics)
    assert summary["labels"]["spam"] == (expected == "spam").sum()
    assert summary["metrics"]["accuracy"] == metrics.accuracy_score(Y, expected)
    if method == BOTH:
        confidence = np.where(expected == "spam", *found.scores.T[::-1])
        assert summary["scores"]["mean"] == pytest.approx(confidence.mean())


def test_reasons_are_for_the_class_that_the_threshold_chose():
    model = LogisticRegression().fit(X, Y)
    found = score(start(model, threshold=0.0, explain=1), X[:50], None)
    assert [row[0]["weight"] for row in found.reasons] == (X[:50] * model.coef_).max(1).tolist()


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (LogisticRegression(), Y, {"threshold": 30}, "from 0 to 1"),
        (LogisticRegression(), Y, {"top_k": 1}, "cannot go with top_k"),
        (LogisticRegression(), Y, {"method": ("predict_proba",)}, "scores alone"),
        (LogisticRegression(), np.arange(6000) % 3, {}, "two classes"),
        (Ridge(), X[:, 0], {}, "two classes"),
        (OneVsRestClassifier(GaussianNB()), X[:, :2] > 0, {}, "two classes"),
        (DecisionTreeClassifier(), X[:, :2] > 0, {}, "two classes"),
        (OutputCodeClassifier(GaussianNB(), random_state=0), Y, {}, "no predict_proba or"),
    ],
)
def test_what_a_threshold_cannot_decide_is_refused_at_the_start(model, y, options, message):
    with pytest.raises((ModelError, UsageError), match=message):
        start(model.fit(X[:99], y[:99]), **{"threshold": 0.3, **options})


@pytest.mark.parametrize("text", ["nan", "inf", "half"])
def test_the_variable_is_a_finite_number(text):
    assert Settings.from_environ(Settings(threshold=0.0).to_environ()).threshold == 0
    with pytest.raises(UsageError, match="finite number"):
        Settings.from_environ({"SPARSEWIRE_THRESHOLD": text})


@pytest.mark.parametrize(
    ("model", "copies", "error"),
    [
        (LogisticRegression(), 1, 3e-3),
        (LogisticRegression(C=1e-7), 1, 3e-3),  # all scores are nearly the same
        (GaussianNB(), 8, 3e-3),  # most are nearly 0 or 1
        (LinearSVC(), 1, 3e-3),
        (DecisionTreeClassifier(max_depth=6, random_state=0), 1, 1e-12),
    ],
)
def test_curves_are_sklearns_however_the_rows_are_split(model, copies, error):
    data = np.tile(X, copies)
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    engine = start(model.fit(data, Y), method=(method,))
    labels = np.ma.array(Y, mask=np.arange(6000) % 10 == 0)
    whole = summarize(score(engine, data, labels).statistics)["metrics"]
    parts = [score(engine, data[a:b], labels[a:b]) for a, b in pairwise([0, 1, 2, 900, 6000])]
    stored = [Statistics.from_json(part.statistics.to_json()) for part in parts[::-1]]
    assert summarize(sum_statistics(stored))["metrics"] == whole

    truth = labels.compressed() == "spam"
    scores = getattr(model, method)(data).reshape(6000, -1)[~labels.mask, -1]
    assert whole["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores), abs=error)
    expected = metrics.average_precision_score(truth, scores)
    assert whole["average_precision"] == pytest.approx(expected, abs=3 * error)
    for row in whole["thresholds"]:
        chosen = scores >= row["threshold"]
        rates = metrics.precision_recall_fscore_support(
            truth, chosen, average="binary", zero_division=0
        )
        expected = [chosen.sum(), *rates[:3], chosen[~truth].mean()]
        assert list(row.values())[1:] == pytest.approx(expected)
    # Each point lies on scikit-learn's curve.
    exact = {*zip(*metrics.roc_curve(truth, scores, drop_intermediate=False)[:2], strict=True)}
    assert exact.issuperset(zip(*sum_statistics(stored).curves.points()[:2], strict=True))


def test_the_report_has_curves_only_with_labels_of_both_classes():
    engine = start(LogisticRegression().fit(X, Y), method=BOTH)
    page = render_report(Outcome(job="j", statistics=score(engine).statistics))
    assert "Finding class spam" in page and 'id="roc"' in page and 'id="precision"' in page
    one_class = score(engine, labels=np.full(6000, "ham")).statistics
    assert "roc_auc" not in summarize(one_class)["metrics"]
