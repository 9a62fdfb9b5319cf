"""Every kind of estimator, from a saved model and a request's bytes, against its own answers.

A server costs ten times what its engine does. So real ones run the composed models, and one
estimator of each of scikit-learn's modules. The others need --full.
"""

import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import ensemble, linear_model, multiclass, multioutput, preprocessing
from sklearn.base import is_classifier, is_regressor
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from sklearn.utils import all_estimators
from threadpoolctl import threadpool_limits

import sparsewire as sw
from sparsewire.model.structure import methods_of
from sparsewire.worker.engine import Engine
from sparsewire.worker.exchange import Exchange
from sparsewire.worker.settings import Settings
from support.answers import read_back
from support.models import CLASSES, FLAGS, NAMES, NUMBERS, TARGETS, X, assert_same_answers
from support.neighbours import by_full_sort
from support.server import RECORDIO, TFRECORD, model_folder, running

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

QUICK = {"n_estimators": 3, "max_iter": 10, "random_state": 0, "n_components": 2, "cv": 2, "k": 5}
QUICK |= {"n_features_to_select": 1, "max_subpopulation": 50, "nu": 0.1, "step": 5}

# What cannot be fitted on a matrix of numbers, or has no method that answers for new rows.
NOT_FOR_A_MATRIX = {
    *("CountVectorizer", "DictVectorizer", "FeatureHasher", "HashingVectorizer", "TfidfVectorizer"),
    *("LabelBinarizer", "LabelEncoder", "MultiLabelBinarizer", "IsotonicRegression"),
    *("KernelCenterer", "PatchExtractor", "SparseCoder"),
}
# These are built from parts, in COMPOSED.
BUILT = {"ColumnTransformer", "FeatureUnion", "Pipeline", "FrozenEstimator"}
BUILT |= {"GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"}


def logistic():
    return linear_model.LogisticRegression(max_iter=5)


def build(kind):
    parameters = inspect.signature(kind).parameters
    part = linear_model.Ridge if "Regress" in kind.__name__ else logistic
    given = {name: value for name, value in QUICK.items() if name in parameters}
    for name in {"estimator", "base_estimator"} & set(parameters):
        if "estimator" not in given and (name == "estimator" or "estimator" not in parameters):
            given[name] = part() if not kind.__name__.startswith(("AdaBoost", "RANSAC")) else None
    if "estimators" in parameters:
        given["estimators"] = [("a", part()), ("b", part())]
    return kind(**given)


def fit(model, targets):
    """Fitted on the first target that suits it, and on sparse rows if it will take them."""
    errors = []
    for y in targets:
        for rows in (X, X.toarray()):
            try:
                return model.fit(rows, y)
            except (ValueError, TypeError, IndexError) as error:
                errors.append(error)
    raise errors[0]


with warnings.catch_warnings(action="ignore"):
    KINDS = [
        kind
        for name, kind in all_estimators()
        if name not in NOT_FOR_A_MATRIX | BUILT and methods_of(build(kind))
    ]
SERVED = {kind.__module__.split(".")[1]: kind for kind in KINDS}.values()

COMPOSED = {
    "pipeline": (make_pipeline(SelectKBest(chi2, k=8), TruncatedSVD(4), GaussianNB()), NAMES),
    "dense-pipeline": (make_pipeline(preprocessing.StandardScaler(), logistic()), NAMES),
    "union": (
        make_pipeline(make_union(TruncatedSVD(2), preprocessing.Binarizer()), logistic()),
        NAMES,
    ),
    "columns": (
        make_pipeline(
            make_column_transformer((preprocessing.MaxAbsScaler(), [0, 3, 4])), LinearSVC()
        ),
        CLASSES,
    ),
    "grid": (GridSearchCV(make_pipeline(LinearSVC()), {"linearsvc__C": [0.1, 1]}, cv=2), NAMES),
    "random": (RandomizedSearchCV(MultinomialNB(), {"alpha": [1, 2]}, n_iter=2, cv=2), NAMES),
    "multi-label": (multiclass.OneVsRestClassifier(logistic()), FLAGS),
    "multi-label-sparse": (multiclass.OneVsRestClassifier(LinearSVC()), sp.csr_matrix(FLAGS)),
    "multi-label-mlp": (MLPClassifier(5, max_iter=20), FLAGS),
    "multi-label-ridge": (linear_model.RidgeClassifier(), FLAGS),
    "multi-output-forest": (ensemble.RandomForestClassifier(3), np.c_[CLASSES, FLAGS]),
    "multi-output-text": (KNeighborsClassifier(), np.c_[NAMES, NAMES[::-1]]),
    "multi-output-wrapper": (multioutput.MultiOutputClassifier(logistic()), np.c_[CLASSES, FLAGS]),
    "multi-target": (linear_model.Ridge(), TARGETS),
    "one-target-column": (linear_model.LinearRegression(), TARGETS[:, :1]),
    "bool-labels": (LinearSVC(), CLASSES == 1),
    "object-labels": (logistic(), NAMES.astype(object)),
    "float-labels": (logistic(), CLASSES.astype(np.float32)),
    "large-labels": (MultinomialNB(), CLASSES + 2**60),
    "pandas-output": (preprocessing.StandardScaler().set_output(transform="pandas"), None),
}


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


def direct(model, method):
    try:
        return getattr(model, method)(X)
    except (TypeError, ValueError):
        return getattr(model, method)(X.toarray())


def ask_server(folder, method):
    with running(folder, SPARSEWIRE_METHOD=method) as server:
        return server.post(sw.encode(X), accept=RECORDIO).predictions()


def ask_engine(folder, method):
    variables = {"SPARSEWIRE_MODEL_DIR": str(folder), "SPARSEWIRE_METHOD": method}
    engine = Engine.open(Settings.from_environ(variables), in_child=True)
    body = engine.answer(Exchange(RECORDIO, RECORDIO, sw.encode(X))).body
    return read_back(body if isinstance(body, bytes) else body.read(), RECORDIO)


def assert_serves(folder, model, ask=ask_server):
    model_folder(folder, model)
    methods = set(methods_of(model))
    first = ["predict"] if "predict" in methods else []
    for asked in [[*first, other] for other in sorted(methods - {"predict"})] or [first]:
        found = ask(folder, ",".join(asked))
        if asked == ["kneighbors"]:
            for answers, expected in zip(
                (found.scores, found.labels), by_full_sort(model, X), strict=True
            ):
                assert_same_answers(answers, expected[:, : model.n_neighbors])
            continue
        given = [found.values] if len(asked) == 1 else [found.labels, found.scores]
        for answers, method in zip(given, asked, strict=True):
            assert_same_answers(answers, direct(model, method))


def test_the_sweep_is_not_empty():
    assert len(KINDS) > 150


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=() if kind in SERVED else pytest.mark.full) for kind in KINDS],
    ids=lambda kind: kind.__name__,
)
def test_every_estimator(kind, tmp_path):
    model = build(kind)
    labels = [NAMES.astype(object), CLASSES, CLASSES == 1, FLAGS]
    numbers = [NUMBERS, abs(NUMBERS) + 1, TARGETS]
    targets = (
        labels if is_classifier(model) else numbers if is_regressor(model) else [CLASSES, TARGETS]
    )
    assert_serves(tmp_path, fit(model, targets), ask_server if kind in SERVED else ask_engine)


@pytest.mark.parametrize("name", COMPOSED)
def test_composed_models_and_kinds_of_labels(name, tmp_path):
    model, y = COMPOSED[name]
    assert_serves(tmp_path, fit(model, [y]))


@pytest.mark.parametrize("model", [KMeans(4), ensemble.HistGradientBoostingClassifier(max_iter=5)])
def test_openmp_users_answer_from_several_workers(model, tmp_path):
    model = fit(model, [NAMES])
    folder = model_folder(tmp_path / "model", model)
    body = sw.encode(sp.vstack([X] * 10), "tfrecord")
    variables = {"SAGEMAKER_MODEL_SERVER_WORKERS": 3, "OMP_NUM_THREADS": 2}
    with running(folder, **variables) as server, ThreadPoolExecutor(6) as pool:
        for reply in pool.map(lambda _: server.post(body, TFRECORD, RECORDIO), range(12)):
            assert_same_answers(reply.predictions().values, np.tile(direct(model, "predict"), 10))
