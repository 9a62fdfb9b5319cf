"""Table steps and ColumnTransformer beside their own `transform`: bits, dtypes and memory order."""

import pickle
from contextlib import ExitStack
from copy import deepcopy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn import feature_selection as selection
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

import sparsewire as sw
from sparsewire._native.kernels.dicts import hash_names
from sparsewire.batch.table import Table
from sparsewire.model.kernels import accelerate
from sparsewire.model.startup import start_scorer
from support.kernels import assert_same_bits, assert_same_refusal, native_twin, quietly, without

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 40
Y = np.arange(ROWS) % 2
IMPUTERS = [
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    SimpleImputer(strategy="most_frequent"),
    SimpleImputer(strategy="constant", fill_value=-1, add_indicator=True),
]
TAKE_NAN = [
    *IMPUTERS,
    StandardScaler(),
    StandardScaler(with_std=False),
    MinMaxScaler((-0.1, 0.7), clip=True),
    MinMaxScaler(),
    RobustScaler(),
]
TAKE_SPARSE = [
    StandardScaler(with_mean=False),
    RobustScaler(with_centering=False),
    MaxAbsScaler(),
    Normalizer("l1"),
    Normalizer("l2"),
    selection.VarianceThreshold(),
    selection.SelectKBest(k=5),
    selection.SelectPercentile(percentile=30),
    selection.SelectFromModel(Ridge()),
    selection.RFE(Ridge(), step=5),
]
STEPS = [*TAKE_NAN, *TAKE_SPARSE, Normalizer("max"), SimpleImputer(missing_values=0)]


def numbers(seed, gaps=False):
    """Columns of very different sizes, with zeros, a row of them, and a constant column."""
    random = np.random.default_rng(seed)
    X = random.normal(1, 3, (ROWS, 12)) * 10.0 ** (np.arange(12) % 6 - 2)
    X[random.random(X.shape) < 0.2], X[:, 3], X[5] = 0, 0.1 * seed, 0
    if gaps:
        X[:, 2:][random.random((ROWS, 10)) < 0.2] = np.nan
    return X


def assert_same(ours, theirs):
    assert_same_bits(ours, theirs)
    if not sp.issparse(theirs):
        assert np.asarray(ours).flags.f_contiguous == np.asarray(theirs).flags.f_contiguous


def assert_native(step, twin, X):
    before = deepcopy(X)
    with without(type(step), "transform"):
        ours = twin.transform(X)
    if not isinstance(X, list):
        assert_same_bits(X, before)
    assert_same(ours, step.transform(before))


@pytest.mark.parametrize("fitted_as", [np.float64, np.float32])
@pytest.mark.parametrize("step", STEPS, ids=str)
def test_arrays_of_each_dtype_and_order(step, fitted_as):
    gaps = step in TAKE_NAN
    step = quietly(clone(step).fit, numbers(1, gaps).astype(fitted_as), Y)
    twin = native_twin(step)
    for seed, order in enumerate("CF", 2):
        for dtype in (np.float64, np.float32):
            X = numbers(seed, gaps).astype(dtype, order)
            assert_native(step, twin, X)
            assert_native(step, twin, X[:1].copy())
        if getattr(step, "strategy", None) not in ("most_frequent", "constant"):
            assert_native(step, twin, numbers(seed).astype(np.int32, order))
    assert_same(twin.transform(numbers(4)[::2]), step.transform(numbers(4)[::2]))


@pytest.mark.parametrize("step", TAKE_SPARSE, ids=str)
def test_sparse_rows_unsorted_and_with_stored_zeros(step):
    step = quietly(clone(step).fit, sp.csr_matrix(numbers(1)), Y)
    twin = native_twin(step)
    for dtype in (np.float64, np.float32, np.int64):
        X = sp.csr_matrix(numbers(2).astype(dtype))
        X.data[::7] = 0
        assert_native(step, twin, X)
        backwards = X[:, ::-1]
        assert_same(twin.transform(backwards.copy()), step.transform(backwards))


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_frames_of_mixed_dtypes_and_bad_input(step):
    frame = pd.DataFrame(
        dict(zip("abcdefghijkl", numbers(1).T, strict=True)), np.arange(ROWS)[::-1]
    )
    step = quietly(clone(step).fit, frame, Y)
    twin = native_twin(step)
    narrow = frame.astype(np.float32)
    for X in (frame, narrow, frame.astype({"e": int, "f": bool}), narrow.astype({"b": np.int16})):
        assert_native(step, twin, X)
    nullable = frame.round().astype({"e": "Int64", "f": "Float32"})
    assert_same(twin.transform(nullable), step.transform(nullable))
    bad = [frame.iloc[:, ::-1], frame.iloc[:, 1:], frame[:0], frame.a]
    for X in (*bad, frame.assign(b=np.inf), frame.assign(b=np.nan), frame.assign(b="x")):
        try:
            expected = step.transform(X.copy())
        except ValueError:
            assert_same_refusal(twin.transform, step.transform, X)
        else:
            assert_same(twin.transform(X), expected)
    step.set_output(transform="pandas")
    assert_same(accelerate(step)[0].transform(frame), step.transform(frame))


def test_a_later_branch_sees_what_a_step_changed_in_place():
    union = make_union(StandardScaler(copy=False), MinMaxScaler()).fit(numbers(1))
    assert_same(accelerate(union)[0].transform(numbers(2)), union.transform(numbers(2)))


def test_floats_in_the_other_byte_order_are_scaled_as_float64():
    step, X = StandardScaler().fit(numbers(1)), numbers(2).astype(np.dtype("f4").newbyteorder())
    assert_same(native_twin(step).transform(X), step.transform(X))


def test_what_is_not_covered_says_why():
    X = numbers(1)
    reasons = {
        "empty in training": SimpleImputer().fit(X * np.r_[np.nan, np.ones(11)]),
        "missing_values is <NA>": SimpleImputer(missing_values=pd.NA).fit(X),
        "other code": selection.SelectFromModel(Ridge(), max_features=len).fit(X[:9], Y[:9]),
        "not strings": DictVectorizer().fit([{1: 2}]),
    }
    for reason, step in reasons.items():
        assert reason in accelerate(step)[1][0].reason


def table(seed, strings=None, rows=ROWS):
    random = np.random.default_rng(seed)

    def draw(*pool):
        return random.choice(np.array(pool, object), rows)

    frame = pd.DataFrame(
        {
            "x": draw(np.nan, 0.0, -0.0, *random.normal(size=9)).astype(float),
            "y": random.normal(size=rows),
            "narrow": draw(np.nan, *random.normal(size=9)).astype(np.float32),
            "count": random.integers(0, 4, rows),
            "flag": random.random(rows) < 0.5,
            "city": draw("Oslo", "東京", "", np.nan, f"only {seed}"),
            "plan": draw("free", "paid", np.nan),
            "note": draw("very good", "not good at all", ""),
        },
        index=random.permutation(rows) // 2,
    )
    return frame.astype(dict.fromkeys(["city", "plan"], strings)) if strings else frame


def one_hot(**options):
    return OneHotEncoder(handle_unknown="ignore", **options)


def scaled():
    return make_pipeline(SimpleImputer(add_indicator=True), "passthrough", StandardScaler())


def encoded(encoder, **options):
    return make_pipeline(SimpleImputer(strategy="most_frequent", **options), make_pipeline(encoder))


ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
BRANCHES = [
    (scaled(), ["x", "narrow", "count"]),
    (make_pipeline(SimpleImputer(), Normalizer()), ["y", "x", "flag"]),
    (make_pipeline(SimpleImputer(), RobustScaler(), selection.SelectKBest(k=2)), slice(0, 4)),
    (MinMaxScaler(), ["narrow"]),
    (encoded(one_hot()), ["city", "plan"]),
    (encoded(one_hot(sparse_output=False, drop="first"), add_indicator=True), ["plan", "count"]),
    (make_pipeline(encoded(one_hot(dtype=np.float32)), MaxAbsScaler()), [5]),
    (encoded(ORDINAL), ["plan", "city"]),
    (one_hot(dtype=np.int8), ["count", "city", "flag"]),
    (TfidfVectorizer(), "note"),
    ("passthrough", ["count", "y"]),
    ("passthrough", ["flag"]),
    ("drop", ["x"]),
    (StandardScaler(), []),
]


def assert_native_once_proven(step, twin, X):
    expected = step.transform(X)
    assert_same(twin.transform(X), expected)
    with ExitStack() as stack:
        for kind in (ColumnTransformer, SimpleImputer, OneHotEncoder, StandardScaler):
            stack.enter_context(without(kind, "transform"))
        assert_same(twin.transform(X), expected)


@pytest.mark.parametrize("seed", range(20))
def test_any_branches_joined_dense_or_sparse(seed):
    random = np.random.default_rng(seed)
    chosen = [seed % 10, *random.choice(len(BRANCHES), random.integers(4))]
    branches = [(f"b{n}", *BRANCHES[at]) for n, at in enumerate(random.permutation(chosen))]
    weighed = [name for name, step, _ in branches if step != "passthrough" and seed % 3 == 0]
    step = ColumnTransformer(
        branches,
        sparse_threshold=random.integers(2),
        transformer_weights=dict.fromkeys(weighed[:1], 0.3),
    )
    twin = accelerate(step.fit(table(0), Y))[0]
    assert_native_once_proven(step, twin, table(seed + 1).iloc[:, ::-1].assign(other=1))
    assert_native_once_proven(step, twin, table(seed + 2, [object, "category"][seed % 2])[3:])
    assert_native_once_proven(step, twin, table(seed + 3)[:1])


@pytest.mark.parametrize("names", [["a", "b", "c"], ["c", "a", "d"], ["b"]])
def test_a_frame_that_is_stored_by_rows(names):
    frame = pd.DataFrame(numbers(1)[:, :4].copy(), columns=list("abcd"), copy=False)
    step = ColumnTransformer([("n", StandardScaler(), names)]).fit(frame)
    assert_native_once_proven(step, native_twin(step), frame)


def usual(**options):
    branches = [("n", scaled(), ["x", "narrow"]), ("c", encoded(one_hot()), ["city", "plan"])]
    return ColumnTransformer([*branches, ("no", "drop", ["note", "flag"])], **options)


@pytest.mark.parametrize("remainder", ["drop", "passthrough", MaxAbsScaler()], ids=str)
@pytest.mark.parametrize("container", ["default", "pandas"])
def test_remainders_and_set_output(remainder, container):
    step = usual(remainder=remainder).set_params(c__pipeline__onehotencoder__sparse_output=False)
    if not isinstance(remainder, str):  # which scikit-learn 1.2 passes over
        step.remainder = clone(remainder).set_output(transform=container)
    step.set_output(transform=container).fit(table(0))
    assert_native_once_proven(step, native_twin(step), table(1, rows=5000))


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_odd_cells_get_the_librarys_answer_or_error(sparse_threshold):
    step = usual(remainder="passthrough", sparse_threshold=sparse_threshold).fit(table(0))
    twin, X = native_twin(step), table(1, object)
    twin.transform(X)
    late = np.arange(ROWS) == ROWS - 1  # past the rows that prove a set of dtypes
    for odd in (
        *(X.assign(city=X.city.mask(late, cell)) for cell in (None, pd.NA, 3)),
        X.assign(city=pd.array(np.where(late, None, "Oslo"), "string[pyarrow]")),
        X.assign(x=pd.array(np.where(late, None, 1), "Int64")),
        *(X.assign(**{name: np.where(late, np.inf, 1)}) for name in "xy"),
        X.assign(x="1.5"),
        X.assign(x="many"),
        X.assign(y=True),
        X.drop(columns="x"),
        X[:0],
        X[::2],
        X.to_numpy(),
    ):
        try:
            expected = step.transform(odd)
        except (ValueError, TypeError, KeyError):
            assert_same_refusal(twin.transform, step.transform, odd)
        else:
            if expected.dtype == object:  # in which NaN equals nothing
                assert pd.DataFrame(twin.transform(odd)).equals(pd.DataFrame(expected))
            else:
                assert_same(twin.transform(odd), expected)


def test_a_branch_of_the_users_own_leaves_the_others_native():
    step = ColumnTransformer([("n", scaled(), ["x"]), ("f", FunctionTransformer(abs), ["y"])])
    twin, notes = accelerate(step.fit(table(0)))
    assert [note.native for note in notes] == [True, True, False]
    expected = step.transform(table(1))
    with without(SimpleImputer, "transform"):
        assert_same(twin.transform(table(1)), expected)


@pytest.mark.parametrize("last", [LogisticRegression(), Ridge()], ids=str)
@pytest.mark.parametrize("first", [usual(), ColumnTransformer([("n", scaled(), [0, 1, 2, 3])])])
def test_dense_rows_into_a_linear_model(first, last):
    model = make_pipeline(clone(first), clone(last)).fit(table(0), np.arange(ROWS) % 3)
    method, X = "predict_proba" if hasattr(last, "predict_proba") else "predict", table(1, rows=999)
    loaded = sw.load(model)
    for each in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_same_bits(getattr(each, method)(X), getattr(model, method)(X))
    rows = model[0].transform(X) * np.nan
    assert_same_refusal(loaded[-1].predict, model[-1].predict, rows)


@pytest.mark.parametrize("container", ["default", "pandas"])
def test_a_jobs_table_needs_no_frame_and_its_bad_rows_and_unseen_categories_are_found(container):
    step = usual(remainder="passthrough").set_output(transform=container)
    step.set_params(c__pipeline__onehotencoder__sparse_output=False)
    model = make_pipeline(step, Ridge()).fit(table(0), Y)
    scorer = start_scorer(model, on_error="mark", counts=True, in_child=False)

    def score(frame):
        return scorer.score(Table(pa.table(frame.reset_index(drop=True)).replace_schema_metadata()))

    frame = table(1)
    expected = model.predict(frame)
    score(frame)
    with without(ColumnTransformer, "transform"), without(SimpleImputer, "transform"):
        answers = score(frame)
    assert_same_bits(answers.scores, expected)
    assert list(answers.statistics.unseen) == ["city"]
    assert answers.statistics.unseen["city"].counts == {"only 1": (frame.city == "only 1").sum()}
    frame.iloc[7, 0], frame.iloc[30, 1] = np.inf, np.nan
    errors = score(frame).errors
    assert list(errors) == [7, 30]
    assert "'y'" in errors[30]


def dicts(seed):
    random = np.random.default_rng(seed)
    keys = ["a", "b", "a=x", "", "é", "k" * 30, f"only {seed}"]
    values = ["x", "", "東京", 0, 0.0, -0.0, 3, -(2**52) - 1, 0.1, np.float64(7), True]
    return [
        {key: values[random.integers(len(values))] for key in random.permutation(keys)[:n].tolist()}
        for n in random.integers(0, 8, 300)
    ]


@pytest.mark.parametrize(
    "step",
    [
        DictVectorizer(),
        DictVectorizer(dtype=np.float32, separator="→", sort=False),
        DictVectorizer(sparse=False),
        FeatureHasher(),
        FeatureHasher(5, dtype=np.float32),
        FeatureHasher(2**31 - 2, alternate_sign=False),
    ],
    ids=str,
)
def test_dicts(step):
    twin = native_twin(step.fit(dicts(0)))
    for X in (dicts(1), pd.Series(dicts(2)), [{}]):
        assert_native(step, twin, X)
    for value in (np.nan, None, ["x", "y"], 2**60 + 1, 10**400, "\ud800", np.int8(3), {}, b"x"):
        X = [*dicts(3)[:5], {"a": value}]
        try:
            expected = step.transform(X)
        except (TypeError, ValueError, OverflowError):
            assert_same_refusal(twin.transform, step.transform, X)
        else:
            assert_same_bits(twin.transform(X), expected)
    for X in ([], ["text"], [None]):
        assert_same_refusal(twin.transform, step.transform, X)


def test_the_hasher_reads_only_within_its_names():
    for data, offsets, width in ((b"abc", [0, 3], 5), (bytes(20), [5, 3], 5), (bytes(20), [0], 0)):
        with pytest.raises(ValueError, match=r"padded|offsets"):
            hash_names(data, np.array(offsets), width)


def test_hashing_lists_of_strings():
    step = FeatureHasher(64, input_type="string")
    twin = native_twin(step)
    assert_native(step, twin, [[*row, *row][1:] for row in dicts(1)])
    assert_same_refusal(twin.transform, step.transform, [["a", 1]])
