import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import all_estimators

from sparsewire.model import structure
from sparsewire.model.kernels import accelerate, twins
from support.kernels import assert_same_bits, native_twin, needs_plain_rounding, quietly, without
from support.models import texts

pytestmark = needs_plain_rounding

DOCUMENTS, TOPICS = texts(90)
SPORT = TOPICS == "sport"
TAGS = np.column_stack([SPORT, TOPICS == "news"]).astype(int)
KINDS = dict(all_estimators())


def text_model(last=None):
    return Pipeline([("tfidf", TfidfVectorizer()), ("last", last or LogisticRegression())])


def wrapped():
    grid, pair = {"last__C": [1, 2]}, [("a", LogisticRegression()), ("b", MultinomialNB())]
    yield make_pipeline(CountVectorizer(), "passthrough", TfidfTransformer(), LinearSVC()), TOPICS
    union = [("w", CountVectorizer()), ("c", HashingVectorizer(n_features=64)), ("no", "drop")]
    yield make_pipeline(FeatureUnion(union, transformer_weights={"c": 0.3}), Ridge()), SPORT
    yield model_selection.GridSearchCV(text_model(), grid, cv=2), TOPICS
    yield model_selection.RandomizedSearchCV(text_model(), grid, n_iter=1, cv=2), TOPICS
    yield model_selection.HalvingGridSearchCV(text_model(), grid, cv=2), TOPICS
    yield model_selection.HalvingRandomSearchCV(text_model(), grid, cv=2, random_state=0), SPORT
    yield text_model(CalibratedClassifierCV(LinearSVC(), cv=2)), TOPICS
    yield text_model(OneVsRestClassifier(MultinomialNB())), TAGS
    yield text_model(OneVsRestClassifier(LinearSVC())), SPORT
    yield OneVsRestClassifier(text_model()), TOPICS
    yield text_model(MultiOutputClassifier(LogisticRegression())), TAGS
    yield text_model(MultiOutputRegressor(Ridge())), TAGS
    yield text_model(VotingClassifier(pair, voting="soft")), TOPICS
    yield text_model(StackingClassifier(pair, cv=2)), TOPICS
    yield VotingRegressor([("a", text_model(Ridge())), ("b", text_model(Ridge(2)))]), SPORT
    yield text_model(StackingRegressor([("a", Ridge()), ("b", Ridge(2))], cv=2)), SPORT
    yield (
        text_model(TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1)),
        SPORT,
    )
    if "FrozenEstimator" in KINDS:
        yield KINDS["FixedThresholdClassifier"](text_model(LinearSVC()), threshold=0.3), SPORT
        yield KINDS["TunedThresholdClassifierCV"](text_model(), cv=2), SPORT
        yield text_model(KINDS["SelfTrainingClassifier"](LogisticRegression())), SPORT
        frozen = KINDS["FrozenEstimator"](text_model().fit(DOCUMENTS, TOPICS))
        yield CalibratedClassifierCV(frozen, cv=2), TOPICS


@pytest.mark.parametrize(("model", "y"), list(wrapped()))
def test_kernels_reach_through_wrappers_and_leave_the_model_unchanged(model, y):
    quietly(model.fit, DOCUMENTS, y * 1 if y.dtype == bool else y)
    before, unseen = pickle.dumps(model), texts(30, seed=1)[0]
    twin = native_twin(model)
    with without(CountVectorizer, "build_analyzer"), without(sp.csr_matrix, "__matmul__"):
        answers = {name: getattr(twin, name)(unseen) for name in structure.methods_of(twin)}
    assert pickle.dumps(model) == before
    assert tuple(answers) == structure.methods_of(model)
    for name, answer in answers.items():
        assert_same_bits(answer, getattr(model, name)(unseen))
    assert_same_bits(pickle.loads(pickle.dumps(twin)).predict(unseen), answers["predict"])


@pytest.mark.skipif("FrozenEstimator" not in KINDS, reason="some of the types came later")
def test_the_tables_name_real_types():
    named = {*structure.WRAPPERS, *(name for kernel in twins.KERNELS for name in kernel.step_types)}
    named = {name for name in named if not name.startswith(("LGBM", "XGB"))}
    assert named - KINDS.keys() <= {
        "BaseSearchCV",
        "_CalibratedClassifier",
        "PassiveAggressiveClassifier",
        "PassiveAggressiveRegressor",
    }


class Shouting(CountVectorizer):
    def build_preprocessor(self):
        return str.upper


def test_the_notes_say_which_steps_are_native_and_why_not():
    frame = pd.DataFrame({"body": DOCUMENTS, "shop": TOPICS[::-1], "price": np.arange(90.0)})
    columns = [
        ("body", TfidfVectorizer(), "body"),
        ("loud", Shouting(), "body"),
        ("split", CountVectorizer(analyzer=str.split), "body"),
        ("shop", make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()), ["shop"]),
        ("price", PolynomialFeatures(), ["price"]),
        ("none", OneHotEncoder(), []),
    ]
    model = Pipeline([("columns", ColumnTransformer(columns)), ("svc", LinearSVC())])
    expected = quietly(model.fit, frame, TOPICS).decision_function(frame)
    model["columns"].n_jobs = 2
    twin, notes = accelerate(model)
    assert list(map(str, notes)) == [
        "columns__body (TfidfVectorizer) is native.",
        "columns__loud (Shouting) runs as it is: it is a subclass of CountVectorizer.",
        "columns__split (CountVectorizer) is native.",
        "columns__shop__simpleimputer (SimpleImputer) is native.",
        "columns__shop__onehotencoder (OneHotEncoder) is native.",
        "columns__price (PolynomialFeatures) runs as it is: there is no kernel for it.",
        "columns__none (OneHotEncoder) runs as it is: it is not fitted.",
        "svc (LinearSVC) is native.",
    ]
    assert (model["columns"].n_jobs, twin["columns"].n_jobs) == (2, 1)
    with without(OneHotEncoder, "transform"), without(TfidfVectorizer, "transform"):
        assert_same_bits(twin.decision_function(frame), expected)


def test_a_model_without_a_native_step_is_its_own_twin():
    for model in (text_model(), ColumnTransformer([]), make_pipeline(StandardScaler()), object()):
        twin, notes = accelerate(model)
        assert twin is model
        assert notes
        assert not any(note.native for note in notes)


def test_other_arguments_reach_the_step():
    step = CountVectorizer().fit(DOCUMENTS)
    assert_same_bits(
        native_twin(step).transform(raw_documents=DOCUMENTS), step.transform(DOCUMENTS)
    )
