import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MultiLabelBinarizer
from sklearn.svm import SVC, LinearSVC

from sparsewire.batch.rows import as_rows
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.model.scoring.methods import rank_classes
from sparsewire.model.scoring.scorer import SLICE_BYTES, Scorer
from sparsewire.model.startup import start_scorer
from support.models import CLASSES, FLAGS, NAMES, NUMBERS, X, assert_same_answers, score


class Answers:
    """A model that is no estimator, and answers as a function says."""

    n_features_in_ = X.shape[1]

    def __init__(self, predict):
        self.predict = predict


@pytest.fixture(scope="module")
def logistic():
    return LogisticRegression(max_iter=500).fit(X, NAMES)


def test_labels_and_scores_have_their_own_fields(logistic):
    alone = score(logistic)
    assert_same_answers(alone.labels, logistic.predict(X))
    assert (alone.scores, alone.classes) == (None, None)
    both = score(logistic, method="predict_proba,predict")
    assert_same_answers(both.labels, logistic.predict(X))
    assert_same_answers(both.scores, logistic.predict_proba(X))
    assert_same_answers(both.classes, logistic.classes_)
    for model in (Ridge().fit(X, NUMBERS), KMeans(3, n_init=1).fit(X)):
        answers = score(model)
        assert answers.labels is None
        assert_same_answers(answers.scores, model.predict(X))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "predict_proba"}, ModelError, "It has: predict, decision_function"),
        ({"method": "fit"}, UsageError, "leaves the model as it is"),
        ({"method": ["transform", "decision_function"]}, UsageError, "predict and one other"),
        ({"method": "score_samples", "top_k": 2}, UsageError, "ranks predict_proba"),
        ({"top_k": 0}, UsageError, "1 or more"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        Scorer(LinearSVC().fit(X, CLASSES), **options)


def test_a_wrong_width_states_both(logistic):
    with pytest.raises(DataError, match="11 columns, but the model takes 12"):
        score(logistic, X[:, :11])


def test_no_rows_have_the_dtype_and_shape_of_some(logistic):
    answers = start_scorer(logistic, method="predict,predict_proba").score(as_rows(X[:0]))
    assert (answers.labels.dtype, answers.scores.shape) == (NAMES.dtype, (0, 4))


@pytest.mark.parametrize("k", [1, 3, 9, 12, 50])
def test_top_k_ranks_as_a_stable_sort(k):
    scores = np.random.default_rng(0).integers(4, size=(50, 12)).astype(np.float32)
    classes = np.arange(12) * 10
    labels, best = rank_classes(scores, classes, k)
    for row, (found, values) in enumerate(zip(labels, best, strict=True)):
        order = sorted(range(12), key=lambda column: -scores[row, column])[:k]
        assert (found.tolist(), values.tolist()) == ([*classes[order]], [*scores[row, order]])
    assert best.dtype == np.float32


def test_top_k_names_no_class_twice_among_infinite_scores():
    labels, _ = rank_classes(np.array([[-np.inf, 0, -np.inf]]), np.arange(3), 3)
    assert labels.tolist() == [[1, 0, 2]]


def test_top_k_prefers_probabilities_and_mirrors_a_binary_score(logistic):
    ranked = score(logistic, top_k=2)
    assert_same_answers(ranked.labels[:, 0], logistic.predict(X))
    assert_same_answers(ranked.scores, np.sort(logistic.predict_proba(X))[:, :-3:-1])
    binary = LinearSVC().fit(X, CLASSES == 1)
    ranked, margin = score(binary, top_k=2), abs(binary.decision_function(X))
    assert_same_answers(ranked.labels[:, 0], binary.predict(X))
    assert_same_answers(ranked.scores, np.column_stack([margin, -margin]))


@pytest.mark.parametrize(
    "model",
    [
        OneVsRestClassifier(LinearSVC()),
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression()),
        RandomForestClassifier(5, random_state=0),
        RidgeClassifier(),
    ],
)
@pytest.mark.parametrize("named", [False, True])
def test_top_k_gives_the_best_tags(model, named):
    binarizer = MultiLabelBinarizer().fit([["art", "law", "war"]])
    model = make_pipeline(clone(model)).fit(X, FLAGS)
    if named:
        model.binarizer_ = binarizer
    scores = getattr(model, "predict_proba", None) or model.decision_function
    scores = scores(X)
    scores = np.array([part[:, 1] for part in scores]).T if isinstance(scores, list) else scores
    best = np.argsort(-scores, axis=1, kind="stable")[:, :2]
    ranked = start_scorer(model, top_k=2, in_child=False).score(as_rows(X))
    assert_same_answers(ranked.labels, binarizer.classes_[best] if named else best)
    assert_same_answers(ranked.scores, np.take_along_axis(scores, best, 1))


def test_tags_are_named_by_the_models_classes_and_one_that_never_occurs_is_last():
    model = OneVsRestClassifier(LogisticRegression()).fit(X, FLAGS)
    model.classes_ = np.array(["art", "law", "war"])
    best = model.classes_[model.predict_proba(X).argmax(axis=1)]
    assert_same_answers(score(model, top_k=1).labels[:, 0], best)
    forest = RandomForestClassifier(3).fit(X, np.c_[np.zeros(120, int), np.ones(120, int)])
    ranked = score(forest, top_k=2)
    assert (ranked.labels == [1, 0]).all() and (ranked.scores == [1, 0]).all()


PAIRS = SVC(decision_function_shape="ovo")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (PAIRS, CLASSES % 3, "one-vs-one"),
        (GridSearchCV(make_pipeline(PAIRS), {"svc__C": [1]}, cv=2), CLASSES % 3, "one-vs-one"),
        (RandomForestClassifier(2), np.c_[CLASSES, FLAGS], "gives several"),
        (Ridge(), NUMBERS, "no predict_proba or decision_function"),
    ],
)
def test_top_k_refuses_what_has_no_ranking(model, y, message):
    with pytest.raises(ModelError, match=message):
        start_scorer(model.fit(X, y), top_k=2)


@pytest.mark.parametrize("model", [PAIRS, BaggingClassifier(PAIRS, n_estimators=2)])
def test_pair_scores_are_not_named_by_class(model):
    assert score(model.fit(X, CLASSES % 3), method="decision_function").classes is None


def test_slices_join_to_the_whole(logistic, monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.SLICE_ROWS", 7)
    scorer = start_scorer(logistic, method="predict,predict_proba", kernel=False)
    assert {len(part) for part in scorer.iter_scores(as_rows(X))} == {7, 1}
    assert_same_answers(scorer.score(as_rows(X)).scores, logistic.predict_proba(X))


@pytest.mark.parametrize("kernel", [True, False])
def test_many_tiny_rows_and_classes_stay_within_the_bound(kernel):
    model = LinearSVC()
    model.classes_, model.intercept_ = np.arange(1000), np.zeros(1000)
    model.coef_ = np.eye(1000, 5)
    rows = sp.csr_matrix((np.ones(40_000), np.arange(40_000) % 5, np.arange(40_001)))
    scorer = start_scorer(model, kernel=kernel)
    tracemalloc.start()
    answers = scorer.score(as_rows(rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same_answers(answers.labels, np.arange(40_000) % 5)
    assert peak < 3 * SLICE_BYTES  # all the scores at once are ten times SLICE_BYTES


def test_a_dense_only_model_gets_bounded_slices_and_one_log_line(monkeypatch, caplog):
    model, sizes = GaussianNB().fit(X.toarray(), NAMES), []

    def predict(rows):
        answers = model.predict(rows)
        sizes.append(rows.nbytes)
        return answers

    monkeypatch.setattr("sparsewire.model.scoring.calling.DENSE_BYTES", 1000)
    with caplog.at_level("INFO"):
        scorer = start_scorer(Answers(predict))
        assert_same_answers(scorer.score(as_rows(X)).values, model.predict(X.toarray()))
    assert 0 < max(sizes) <= 1000
    assert caplog.text.count("needs dense input") == 1


def test_the_model_sees_the_layout_and_dtype_that_were_sent():
    seen = []
    model = Answers(lambda rows: seen.append((type(rows), rows.dtype)) or np.zeros(rows.shape[0]))
    for rows in (X.astype(np.uint8), X.astype(np.float32).toarray()):
        score(model, rows)
    assert seen == [(sp.csr_matrix, np.uint8), (np.ndarray, np.float32)]


def test_a_step_that_changes_its_input_does_not_spoil_the_second_method():
    model = make_pipeline(MaxAbsScaler(copy=False), LogisticRegression()).fit(X.copy(), NAMES)
    for rows in (X.copy(), X.toarray()):
        answers = score(model, rows, method="predict,predict_proba")
        assert_same_answers(answers.scores, model.predict_proba(X.copy()))


@pytest.mark.parametrize(
    "predict",
    [lambda rows: np.zeros(rows.shape[0] - 1), lambda rows: 0, lambda rows: [np.eye(2)] * 2],
)
@pytest.mark.parametrize("on_error", ["fail", "mark"])
def test_a_wrong_number_of_answers_fails(predict, on_error):
    with pytest.raises(ModelError, match="exactly one answer for each row"):
        score(Answers(predict), on_error=on_error)


def test_a_lone_row_keeps_the_axis_that_the_model_drops():
    model = Answers(lambda rows: np.squeeze(rows[:, :3].toarray()))
    assert_same_answers(score(model, X[:1]).values, X[:1, :3].toarray())


def test_rows_of_width_a_billion_are_probed_and_scored():
    model = Answers(lambda rows: np.diff(rows.indptr))
    model.n_features_in_ = 10**9
    rows = sp.csr_matrix((np.ones(10), [10**9 - 1] * 10, np.arange(11)))
    assert start_scorer(model).score(as_rows(rows)).values.tolist() == [1] * 10
