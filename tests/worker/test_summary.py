"""The summary equals sklearn.metrics on the whole data, however that was split."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from sparsewire.batch.frames import as_table
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import as_rows
from sparsewire.results.predictions import Predictions
from sparsewire.results.statistics import Statistics, redact, sum_statistics
from sparsewire.results.summary import format_summary, summarize
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, 5))
Y = (X[:, :3] + RANDOM.normal(size=(2000, 3))).argmax(axis=1)
TEXTS = ["free prize now", "see you at lunch", "free lunch offer", "call me now"] * 3


def summary_of(model, data, labels=None, **options):
    """The summary, which must be the same for uneven parts that travel as JSON, in reverse."""
    engine = Engine(model, Settings(statistics=True, **options))
    engine.prove()
    is_matrix = isinstance(data, np.ndarray) or sp.issparse(data)
    rows = as_rows(data) if is_matrix else as_table(data, engine.signature, Reading())
    rows = replace(rows, labels=labels)

    def counted(*cuts):
        for start, stop in pairwise([0, *cuts, len(rows)]):
            for answers in engine.score(rows[start:stop]):
                stored = json.dumps(answers.statistics.to_json(), allow_nan=False)
                yield Statistics.from_json(json.loads(stored))

    whole = summarize(sum_statistics(counted()))
    parts = list(counted(1, 1, len(rows) // 3))
    assert json.dumps(summarize(sum_statistics(parts)), allow_nan=False) == json.dumps(whole)
    assert summarize(sum_statistics(parts[::-1])) | {"first_marked": 0} == whole | {
        "first_marked": 0
    }
    assert format_summary(whole).startswith("  Rows ")
    return whole


@pytest.mark.parametrize("options", [{}, {"method": ("predict_proba",)}, {"top_k": 2}])
def test_classification_metrics_are_sklearns(options):
    model = LogisticRegression().fit(X, Y * 5)
    truth, predicted = np.where(np.arange(2000) % 100, Y * 5, 7), model.predict(X)
    summary = summary_of(model, sp.csr_array(X), truth, **options)
    found = summary["metrics"]
    assert summary["labels"] == {str(c): int((predicted == c).sum()) for c in model.classes_}
    assert list(found["classes"]) == ["0", "5", "7", "10"]
    assert found["accuracy"] == metrics.accuracy_score(truth, predicted)
    assert found["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    expected = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    np.testing.assert_allclose(
        [[*c.values()] for c in found["classes"].values()], np.transpose(expected)
    )
    for kind in ("macro", "weighted"):
        assert found[f"{kind}_f1"] == pytest.approx(
            metrics.f1_score(truth, predicted, average=kind)
        )
    assert "20 rows as wrong" in summary["warnings"][0]
    if options:
        best = model.predict_proba(X).max(axis=1)
        assert summary["scores"]["kind"] == "confidence" and summary["scores"]["max"] == best.max()
        assert summary["scores"]["percentiles"]["50"] == pytest.approx(np.median(best), abs=2e-3)


@pytest.mark.parametrize("classes", [int, str, float, bool, "S"])
@pytest.mark.parametrize("labels", [int, str, float, bool])
def test_labels_match_classes_across_types(classes, labels):
    y = (Y[:50] > 0).astype(int)
    model = LogisticRegression().fit(X[:50], y)
    expected, model.classes_ = model.score(X[:50], y), model.classes_.astype(classes)
    summary = summary_of(model, X[:50], y.astype(labels))
    assert summary["metrics"]["accuracy"] == expected and not summary["warnings"]


def test_labels_that_are_missing_or_no_class_are_not_just_wrong():
    model = LogisticRegression().fit(X, Y)
    some = np.ma.array(np.where(Y == 1, np.nan, Y), mask=Y == 2)
    assert summary_of(model, X, some)["metrics"]["rows"] == (Y == 0).sum()
    summary = summary_of(model, X, np.array([f"user {row}" for row in range(2000)], object))
    assert summary["metrics"] is None and "none of the input's labels" in summary["warnings"][0]


@pytest.mark.parametrize("outputs", [1, 2])
def test_regression_metrics_are_sklearns_far_from_zero(outputs):
    y = (1e9 + X[:, :outputs] + RANDOM.normal(size=(2000, outputs))).squeeze()
    model = Ridge().fit(X, y)
    predicted = model.predict(X)
    assert summary_of(model, sp.csr_array(X), y)["metrics"] == pytest.approx(
        {
            "rows": 2000,
            "mae": metrics.mean_absolute_error(y, predicted),
            "rmse": np.sqrt(
                metrics.mean_squared_error(y, predicted, multioutput="raw_values")
            ).mean(),
            "r2": metrics.r2_score(y, predicted),
        },
        rel=1e-7,
    )


def test_multi_label_metrics_are_sklearns():
    y = (X[:, :3] + RANDOM.normal(size=(2000, 3)) > 0).astype(int)
    model = OneVsRestClassifier(LogisticRegression()).fit(X, y)
    found = summary_of(model, X, sp.csr_array(y))["metrics"]
    assert found["accuracy"] == metrics.accuracy_score(y, model.predict(X))
    assert found["macro_f1"] == pytest.approx(
        metrics.f1_score(y, model.predict(X), average="macro")
    )


def test_outputs_of_many_classes_are_not_taken_for_tags():
    y = np.column_stack([Y, Y[::-1]])
    model = MultiOutputClassifier(LogisticRegression()).fit(X, y)
    # The first row is a part of its own, and its answers look like tags.
    order = np.argsort(model.predict(X).max(axis=1), kind="stable")
    summary = summary_of(model, X[order], np.minimum(y, 1))
    assert summary["metrics"] is None and not summary["labels"]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda m: CalibratedClassifierCV(m, cv=2)])
def test_empty_and_marked_rows_of_text(wrap):
    steps = make_pipeline(
        TfidfVectorizer(), TruncatedSVD(2), StandardScaler(), LogisticRegression()
    )
    model = wrap(steps).fit(TEXTS, [0, 1] * 6)
    texts = ["free now", "secret", None, "", "unheard", "words", "only"]
    summary = summary_of(model, texts, on_error="mark", method=("predict",))
    assert (summary["rows"], summary["marked"], summary["empty_rows"]) == (7, 1, 5)
    assert summary["first_marked"][0]["row"] == 2 and "secret" not in json.dumps(summary)
    assert summary["warnings"][0].startswith("5 of 7 rows hold nothing that the model knows")


def test_a_stored_zero_is_no_feature():
    rows = sp.csr_array(([0.0, 0.0, 1.0], [0, 0, 1], [0, 1, 3, 3]), (3, 5))
    assert summary_of(LogisticRegression().fit(X, Y), rows)["empty_rows"] == 2


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(handle_unknown="ignore", drop="first"),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
        ),
    ],
)
def test_unseen_categories_by_column_stay_bounded(encoder):
    known = pd.DataFrame({"plan": ["basic", "pro"], "city": ["Oslo", "Rome"]})
    model = make_pipeline(
        make_column_transformer((encoder, ["city", "plan"])), LogisticRegression()
    )
    cities = ["Oslo", "Bonn", "Bonn", *(f"Town {number}" for number in range(997))]
    frame = pd.DataFrame({"plan": ["basic"] * 999 + ["gold"], "city": cities})
    summary = summary_of(model.fit(known, [0, 1]), frame)
    assert summary["unseen"]["plan"] == {"rows": 1, "values": {"gold": 1}}
    city = summary["unseen"]["city"]
    assert (city["rows"], len(city["values"]), city["values"]["Bonn"]) == (999, 20, 2)
    assert summary["empty_rows"] == (not isinstance(encoder, OrdinalEncoder))
    assert "column 'city' that the model never saw, such as 'Bonn'" in summary["warnings"][0]


def test_two_thousand_classes_make_a_small_summary():
    classes, statistics = np.arange(2000), Statistics()
    predicted, truth = RANDOM.integers(2000, size=(2, 30_000))
    statistics.count_answers(Predictions(predicted), truth, classes)
    summary = summarize(statistics)
    assert summary["metrics"]["confusion"] is None and len(json.dumps(summary)) < 300_000
    expected = metrics.f1_score(truth, predicted, average="macro")
    assert summary["metrics"]["macro_f1"] == pytest.approx(expected)


def test_causes_quote_no_input():
    cause = """column 'age': "it's 7" isn't a number, nor is 'secret'."""
    assert redact(cause) == "column 'age': '...' isn't a number, nor is '...'."
