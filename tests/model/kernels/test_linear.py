import warnings
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import all_estimators

from sparsewire._native.kernels.linear import FLOATS, Weights
from sparsewire.batch.rows import as_rows
from sparsewire.model.kernels import accelerate, linear
from sparsewire.model.startup import start_scorer
from support.common import random_csr
from support.kernels import (
    FUSES,
    assert_same_bits,
    assert_same_refusal,
    native_twin,
    needs_plain_rounding,
    quietly,
    without,
)
from support.models import CLASSES, FLAGS, NAMES, NUMBERS, TARGETS, X

ROWS = random_csr(60, 12, seed=5, dtype=np.float64)
METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
# These tests also run under AddressSanitizer, whose locks a fork can inherit while they are held.
start_here = partial(start_scorer, in_child=False)


def assert_agrees(model):
    twin = native_twin(model)
    for method in METHODS:
        assert hasattr(twin, method) == hasattr(model, method)
        for dtype in (*FLOATS, np.int32, np.uint8, bool) if hasattr(model, method) else ():
            given = (abs(ROWS) * 3).astype(dtype)
            expected = quietly(getattr(model, method), given)
            with without(sp.csr_matrix, "__matmul__"):
                assert_same_bits(quietly(getattr(twin, method), given), expected)
    for other in (ROWS.toarray(), ROWS.tocsc(), sp.csr_array(ROWS)):
        assert_same_bits(twin.predict(other), model.predict(other))
    checks_rows = type(model).__name__ not in ("ElasticNet", "Lasso")
    for bad in (ROWS[:, :5], ROWS[:0], ROWS * np.nan)[: 3 if checks_rows else 1]:
        assert_same_refusal(twin.predict, model.predict, bad)


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("weight_type", FLOATS)
@pytest.mark.parametrize("data_type", FLOATS)
def test_the_product_adds_in_stored_order_for_any_number_of_outputs(
    data_type, weight_type, portable, monkeypatch
):
    monkeypatch.setenv("SPARSEWIRE_PORTABLE", portable)
    random = np.random.default_rng(0)
    indptr = np.array([0, 0, 1, 40, 40, 43, 90], np.int32)
    indices = random.integers(70, size=90, dtype=np.int32)  # unsorted, with repeats
    data = random.normal(size=90).astype(data_type)
    for outputs in [*range(1, 100), 200, 1001]:
        coef = random.normal(size=(outputs, 70)).astype(weight_type)
        expected = np.zeros((6, outputs), np.result_type(data_type, weight_type))
        for row, value, index in zip(
            np.repeat(range(6), np.diff(indptr)), data[:, None], indices, strict=True
        ):
            expected[row] += value * coef[:, index]
        weights = Weights(coef)
        assert weights.portable or portable == "0"
        assert_same_bits(weights.product(data, indices, indptr), expected)


@pytest.mark.parametrize("outputs", [1, 20])
@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([0, 5], [0, 2]), ([0, -1], [0, 2]), ([0, 1], [0, 3]), ([0, 1], [-1, 2])],
)
def test_the_product_trusts_no_index(outputs, indices, indptr):
    with pytest.raises(ValueError, match=r"outside|does not fit"):
        Weights(np.ones((outputs, 5))).product(np.ones(2), np.int32(indices), np.int32(indptr))


def fitted(kind, rows):
    classifies = kind.__name__ in linear.CLASSIFIERS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for y in (CLASSES == 1, NAMES) if classifies else (NUMBERS, TARGETS, TARGETS[:, :1]):
            quick = {"max_iter": 5, "cv": 2, "Cs": 2, "loss": "log_loss"}
            model = kind()
            known = model.get_params().keys() - ({"loss"} if kind is not SGDClassifier else set())
            model.set_params(**{name: quick[name] for name in quick.keys() & known})
            try:
                yield model.fit(rows, y.astype(rows.dtype) if not classifies else y)
            except ValueError:
                assert y.ndim == 2, "only several targets may be refused"


KNOWN = [kind for name, kind in all_estimators() if name in linear.CLASSIFIERS | linear.REGRESSORS]


@needs_plain_rounding
@pytest.mark.parametrize("kind", KNOWN, ids=lambda kind: kind.__name__)
def test_every_known_type_gives_the_models_own_bits(kind):
    for trained_on in FLOATS:
        for model in fitted(kind, X.astype(trained_on)):
            assert_agrees(model)


@needs_plain_rounding
@pytest.mark.parametrize(
    "model", [MultinomialNB(), ComplementNB(norm=True), BernoulliNB(), BernoulliNB(binarize=None)]
)
def test_naive_bayes(model):
    for y in (NAMES, CLASSES == 1, CLASSES * 0):
        assert_agrees(model.fit(abs(X).sign(), y))


@needs_plain_rounding
@pytest.mark.parametrize(
    "part",
    [
        LogisticRegression(),
        LinearSVC(fit_intercept=False),
        RidgeClassifier(fit_intercept=False),
        SGDClassifier(loss="modified_huber", random_state=0),  # its probabilities tie, and sum to 0
    ],
)
def test_one_vs_rest_is_one_product(part):
    tags = np.column_stack([FLAGS, FLAGS[:, 0] * 0, FLAGS, FLAGS[:, 0] * 0 + 1])
    for rows, y in ((X, np.arange(120) % 9), (X.astype(np.float32), NAMES), (X, FLAGS), (X, tags)):
        model = quietly(OneVsRestClassifier(part).fit, rows, y)
        assert [note.estimator for note in accelerate(model)[1]] == ["OneVsRestClassifier"]
        assert_agrees(model)


@needs_plain_rounding
def test_one_vs_rest_breaks_ties_as_this_scikit_learn_does():
    model = OneVsRestClassifier(LinearSVC(fit_intercept=False)).fit(X, NAMES)
    empty = sp.csr_matrix((2, 12))
    assert_same_bits(native_twin(model).predict(empty), model.predict(empty))


@needs_plain_rounding
def test_probabilities_that_underflow_do_not_switch_the_kernel_off():
    model = SGDClassifier(loss="log_loss", random_state=0).fit(X, NAMES)
    model.coef_[:], model.intercept_[:] = 0, -1e6  # 0 / 0 in scikit-learn 1.2
    assert_agrees(model)


def test_the_server_uses_the_kernel_unless_it_is_switched_off(monkeypatch):
    model = LogisticRegression(max_iter=500).fit(X, NAMES)
    expected = model.predict_proba(X)
    on, off = (start_here(model, method="predict_proba", kernel=k) for k in (True, False))
    assert_same_bits(on.score(as_rows(X)).values, expected)
    monkeypatch.setattr(sp.csr_matrix, "__matmul__", lambda *_: 1 / 0, raising=False)
    with pytest.raises(Exception, match="ZeroDivisionError"):
        off.score(as_rows(X))
    if not FUSES:
        assert_same_bits(on.score(as_rows(X)).values, expected)


def test_only_exact_untouched_types_get_a_twin():
    class Subclass(LinearSVC):
        pass

    patched = LinearSVC().fit(X, NAMES)
    patched.predict = lambda rows: np.zeros(rows.shape[0])
    others = (Subclass().fit(X, NAMES), SVC(kernel="rbf").fit(X, NAMES), LinearSVC(), patched)
    for model in (*others, SGDClassifier().fit(X, NAMES).sparsify()):
        assert accelerate(model)[0] is model


def test_a_kernel_that_is_one_bit_off_is_not_used(monkeypatch, caplog):
    product = linear.Product.__call__
    monkeypatch.setattr(linear.Product, "__call__", lambda *given: np.nextafter(product(*given), 0))
    model = LinearSVC().fit(X, NAMES)
    with caplog.at_level("INFO"):
        scorer = start_here(model, method="decision_function")
    assert (
        "LinearSVC runs as it is: here its kernel does not give the very same answers"
        in caplog.text
    )
    assert_same_bits(scorer.score(as_rows(X)).values, model.decision_function(X))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_meets_only_zero_weights_is_still_refused(value):
    model = LinearSVC().fit(X, NAMES)
    model.coef_[:, 3] = 0
    with pytest.raises(ValueError, match="Input X contains"):
        accelerate(model)[0].predict(sp.csr_matrix(([value], [3], [0, 1]), (1, 12)))
