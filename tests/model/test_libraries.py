"""Other libraries' models and plain classes answer as their own `predict` does on a DataFrame."""

import pickle
from decimal import Decimal
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from sparsewire.batch.frames import as_table
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import as_rows
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import open_source
from sparsewire.errors import DataError
from sparsewire.model.inputs.checks import with_plain_numbers
from sparsewire.model.startup import start_scorer
from sparsewire.results.predictions import concat_predictions
from support.models import assert_same_answers
from support.pipelines import FILES

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RANDOM.integers(9, size=60),
        "b": RANDOM.integers(400, size=60) / 4,
        "plan": RANDOM.choice(["basic", "pro", "gold"], 60),
        "zip": RANDOM.choice(["010", "020", "030"], 60),
        "zone": RANDOM.choice([1, 2, 3], 60),
    }
)
TARGET = FRAME.a * 9 - FRAME.b + (FRAME.plan == "pro") * 40 + FRAME.zip.astype(int) * FRAME.zone
NUMBERS = FRAME[["a", "b"]]
FORMS = ["memory", *FILES]


def score(model, frame, form, folder, **reading):
    scorer = start_scorer(model, in_child=False)
    signature = scorer.info.signature
    if form == "memory":
        return scorer.score(as_table(frame, signature, Reading(**reading))).values
    path = folder / f"rows.{form}"
    FILES[form](frame, path)
    return score_files(scorer, path, **reading)


def score_files(scorer, path, **reading):
    source = open_source(path, signature=scorer.info.signature, **reading)
    batches = (batch for file in source.files for batch in iter_file(source, file))
    return concat_predictions(map(scorer.score, batches)).values


def make(path, *arguments, **options):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)(*arguments, **options)


def catboost(**options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return make("catboost.CatBoostRegressor", iterations=9, **quiet, **options)


def before_ridge(path, **options):
    return lambda: make_pipeline(make(path, **options), Ridge())


def resampled():
    steps = (
        make("imblearn.over_sampling.RandomOverSampler", random_state=0),
        make("sklearn.preprocessing.OneHotEncoder"),
        make("sklearn.linear_model.LogisticRegression"),
    )
    return make("imblearn.pipeline.make_pipeline", *steps)


LIBRARIES = {
    "catboost": (catboost, ["a", "b"]),
    "catboost-categories": (lambda: catboost(cat_features=["plan", "zone"]), ["plan", "b", "zone"]),
    "one-hot": (before_ridge("category_encoders.OneHotEncoder"), ["zip", "a", "plan"]),
    "ordinal": (before_ridge("category_encoders.OrdinalEncoder"), ["zip", "a"]),
    "target": (
        before_ridge("category_encoders.TargetEncoder", cols=["zip", "zone"]),
        ["zone", "zip"],
    ),
    "count": (before_ridge("category_encoders.CountEncoder"), ["zip", "a"]),
    "binary": (before_ridge("category_encoders.BinaryEncoder"), ["zip", "a"]),
    "leave-one-out": (before_ridge("category_encoders.LeaveOneOutEncoder"), ["zip", "a"]),
    "imbalanced-learn": (resampled, ["zip", "plan"]),
    "feature-engine": (before_ridge("feature_engine.encoding.MeanEncoder"), ["zip", "b", "plan"]),
    "skrub": (before_ridge("skrub.TableVectorizer"), ["zip", "b", "plan", "a"]),
}


@pytest.mark.peers
@pytest.mark.parametrize("name", LIBRARIES)
def test_columns_are_found_by_name(name, tmp_path):
    build, names = LIBRARIES[name]
    target = TARGET.quantile(0.6) < TARGET if name == "imbalanced-learn" else TARGET
    model = pickle.loads(pickle.dumps(build().fit(FRAME[names], target)))
    expected = model.predict(FRAME[names])
    assert len(set(expected)) > 1
    for form in FORMS:
        assert_same_answers(score(model, FRAME[FRAME.columns[::-1]], form, tmp_path), expected)
    with pytest.raises(DataError, match=repr(names[0])):
        score(model, FRAME.rename(columns={names[0]: "other"}), "csv", tmp_path)


class Wrapper:
    def __init__(self, predict, width=None):
        self.predict = predict
        if width:
            self.n_features_in_ = width


@pytest.mark.parametrize("width", [None, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_plain_class_gets_the_names(form, width, tmp_path):
    ridge = Ridge().fit(NUMBERS, TARGET)
    expected, swapped = ridge.predict(NUMBERS), FRAME[["b", "a"]]
    strict = Wrapper(ridge.predict, width)
    assert_same_answers(score(strict, NUMBERS, form, tmp_path), expected)
    with pytest.raises(DataError, match=r"refuses the columns 'b', 'a'.*columns="):
        score(strict, swapped, form, tmp_path)
    assert_same_answers(score(strict, swapped, form, tmp_path, columns=["a", "b"]), expected)
    choosing = Wrapper(lambda X: ridge.predict(X[["a", "b"]]))
    found = score(choosing, FRAME[["b", "plan", "a"]], form, tmp_path, keep=["plan"])
    assert_same_answers(found, expected)
    by_position = Wrapper(lambda X: X[:, 0] - X[:, 1])
    assert_same_answers(score(by_position, NUMBERS, form, tmp_path), FRAME.a - FRAME.b)


def test_quoted_numbers_for_a_dict_vectorizer(tmp_path):
    frame = FRAME[["zip", "a"]]
    model = make_pipeline(DictVectorizer(), Ridge()).fit(frame.to_dict("records"), TARGET)
    expected = model.predict(frame.to_dict("records"))
    assert_same_answers(score(model, frame.astype(str), "jsonl", tmp_path), expected)
    with pytest.raises(DataError, match="column 'a' holds text, but the model takes numbers"):
        score(model, frame.astype(str), "parquet", tmp_path)


@pytest.mark.parametrize("steps", [[], [SimpleImputer()]])
def test_a_model_that_takes_only_float32(steps, tmp_path):
    model = make_pipeline(*steps, KMeans(3, n_init=1)).fit(narrow := NUMBERS.astype("float32"))
    assert_same_answers(score(model, NUMBERS, "csv", tmp_path), model.predict(narrow))


def test_decimals_are_numbers():
    model, frame = Ridge().fit(NUMBERS, TARGET), NUMBERS.assign(b=FRAME.b.map(Decimal))
    found = start_scorer(model, in_child=False).score(as_rows(with_plain_numbers(frame)))
    assert_same_answers(found.values, model.predict(frame))
    assert frame.b.dtype == object


@pytest.mark.parametrize("steps", [[], [SimpleImputer()]])
def test_a_partition_of_flags_is_numbers(steps, tmp_path):
    frame = NUMBERS.assign(flag=FRAME.index >= 30)
    model = make_pipeline(*steps, Ridge()).fit(frame, TARGET)
    frame.to_parquet(tmp_path, partition_cols=["flag"])
    found = score_files(start_scorer(model, in_child=False), tmp_path)
    assert_same_answers(found, model.predict(frame))
