"""A row's weights and the intercept sum to its score, and features have the names people use."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model, naive_bayes
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sparsewire.batch.frames import as_table
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import as_rows
from sparsewire.errors import ModelError, UsageError
from sparsewire.results.predictions import concat_predictions
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(RANDOM.uniform(0, 1.5, (60, 1)), (60, 12)).astype(float)
TEXTS = ["free prize now", "see you at lunch", "free lunch offer", "call me now"] * 3
SPAM = ["spam", "ham", "spam", "ham"] * 3
EVERY = 10**9


def explained(model, data, k=EVERY, **settings):
    engine = Engine(model, Settings(explain=k, **settings))
    engine.prove()
    is_matrix = isinstance(data, np.ndarray) or sp.issparse(data)
    rows = as_rows(data) if is_matrix else as_table(data, engine.signature, Reading())
    return concat_predictions(engine.score(rows))


def totals(answers):
    return np.array([sum(reason["weight"] for reason in row) for row in answers.reasons])


def names(row):
    return [reason["feature"] for reason in row]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(random_state=0),
        LinearSVC(dual=False),
        LinearDiscriminantAnalysis(),
        OneVsRestClassifier(linear_model.LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_weights_and_intercept_sum_to_the_decision_function(model, layout, classes):
    model.fit(X, np.arange(60) % classes * 10)
    answers, chosen = explained(model, layout(X)), model.predict(X) // 10
    scores, intercept = model.decision_function(X), model.decision_function(X[:1] * 0)[0]
    if classes == 2:
        scores, intercept = np.c_[-scores, scores], np.array([-intercept, intercept])
    np.testing.assert_allclose(totals(answers) + intercept[chosen], scores[range(60), chosen])
    best = explained(model, layout(X), 3, method=("decision_function",))
    for row, first in zip(answers.reasons, best.reasons, strict=True):
        assert row == sorted(row, key=lambda reason: -reason["weight"]) and first == row[:3]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "kind", ["Multinomial", "Complement", "Bernoulli", "Gaussian", "Categorical"]
)
def test_naive_bayes_weights_sum_to_the_lead_over_the_other_classes(kind, classes):
    model = getattr(naive_bayes, f"{kind}NB")().fit(X, np.arange(60) ** 2 % 7 % classes)
    count = len(model.classes_)

    def lead(logs):
        return logs - (logs.sum(axis=1, keepdims=True) - logs) / (count - 1)

    dense = kind in ("Gaussian", "Categorical")
    base = np.log(np.bincount(np.arange(60) ** 2 % 7 % classes)[model.classes_][None])
    intercept = lead(base if dense else model.predict_log_proba(X[:1] * 0))[0]
    logs = model.predict_log_proba(X)
    chosen = logs.argmax(axis=1)
    found = totals(explained(model, X if dense else sp.csr_array(X))) + intercept[chosen]
    np.testing.assert_allclose(found, lead(logs)[range(60), chosen], atol=1e-9)


def test_a_regressors_weights_sum_to_its_prediction():
    model = linear_model.Ridge().fit(X, X @ np.arange(12) + 5)
    np.testing.assert_allclose(totals(explained(model, X)) + model.intercept_, model.predict(X))


def test_words_are_named_through_cleaning_selection_and_a_search():
    clean = FunctionTransformer(lambda texts: [text.lower() for text in texts])
    steps = make_pipeline(
        clean, CountVectorizer(), SelectKBest(chi2, k=8), naive_bayes.MultinomialNB()
    )
    model = GridSearchCV(steps, {"multinomialnb__alpha": [0.1, 1]}, cv=2).fit(TEXTS, SPAM)
    answers = explained(model, ["FREE, now", "unheard of", None], 1, top_k=2, on_error="mark")
    assert list(map(names, answers.reasons)) == [["free"], [], []] and list(answers.errors) == [2]


def test_columns_and_categories_are_named():
    frame = pd.DataFrame({"plan": ["basic_1", "pro"] * 6, "age": range(12), "a": TEXTS, "b": TEXTS})
    branches = [
        ("cat", make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["plan"]),
        ("num", StandardScaler(), ["age"]),
        ("title", TfidfVectorizer(), "a"),
        ("body", TfidfVectorizer(vocabulary=["free"]), "b"),
    ]
    model = make_pipeline(ColumnTransformer(branches), LinearSVC(dual=False)).fit(frame, SPAM)
    found = set(names(explained(model, frame).reasons[0]))
    assert found == {
        "plan=basic_1",
        "age",
        "title__free",
        "title__prize",
        "title__now",
        "body__free",
    }
    rows = frame[["plan", "age"]].to_dict("records")
    model = make_pipeline(DictVectorizer(), linear_model.LogisticRegression()).fit(rows, SPAM)
    assert set(names(explained(model, rows).reasons[1])) == {"plan=pro", "age"}
    numbers = pd.DataFrame(X[:, :2] + 1, columns=["height", "age"])
    model = LinearSVC(dual=False).fit(numbers, np.arange(60) % 2)
    assert set(names(explained(model, numbers.to_numpy()).reasons[0])) == {"height", "age"}


def test_other_models_are_refused():
    class Own(linear_model.LogisticRegression):
        def decision_function(self, X):
            return super().decision_function(X) ** 3

    y = np.arange(60) % 3
    hashing = make_union(CountVectorizer(), HashingVectorizer())
    for model, fault in [
        (DecisionTreeClassifier().fit(X, X[:, :2]), "several outputs"),
        (SVC().fit(X, y), "ends in a SVC"),
        (Own().fit(X, y), "ends in a Own"),
        (SVC(kernel="linear").fit(X, y), "pairs of classes"),
        (OneVsRestClassifier(LinearSVC(dual=False)).fit(X, X[:, :3] > 0), "several outputs"),
        (linear_model.Ridge().fit(X, X[:, :2]), "several outputs"),
        (
            make_pipeline(hashing, LinearSVC(dual=True)).fit(TEXTS, SPAM),
            "HashingVectorizer cannot name",
        ),
        (
            make_pipeline(FunctionTransformer(np.fliplr), LinearSVC(dual=False)).fit(X, y),
            "FunctionTransformer cannot",
        ),
    ]:
        with pytest.raises(ModelError, match=fault):
            Engine(model, Settings(explain=1)).prove()
    with pytest.raises(UsageError, match="transform makes none"):
        explained(LinearDiscriminantAnalysis().fit(X, y), X, method=("transform",))


def test_wide_sparse_rows_are_made_dense_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.ENCODED_BYTES", 1 << 19)
    rows = sp.eye(1000, 2000, format="csr")
    model = make_pipeline(StandardScaler(), linear_model.Ridge()).fit(rows[:9].toarray(), range(9))
    tracemalloc.start()
    answers = explained(model, rows, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert names(answers.reasons[8]) == ["x8"]
    assert peak < 8 << 20, "all at once they are 16 MB"
