import inspect
import random
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from sparsewire.model.kernels import accelerate
from support.kernels import assert_same_bits, assert_same_refusal, native_twin, quietly, without

WORDS = ["a", "b", "", "nan", "None", "é", "東京", "a\0", "x" * 24, "x" * 25, "x" * 70]
ENCODERS = [
    (OneHotEncoder, {"handle_unknown": "ignore"}),
    (OneHotEncoder, {"handle_unknown": "ignore", "drop": "first", "dtype": np.float32}),
    (OneHotEncoder, {"handle_unknown": "ignore", "drop": "if_binary", "sparse_output": False}),
    (OneHotEncoder, {"handle_unknown": "ignore", "max_categories": 3, "dtype": bool}),
    (OneHotEncoder, {"handle_unknown": "infrequent_if_exist", "min_frequency": 5}),
    (
        OneHotEncoder,
        {"handle_unknown": "infrequent_if_exist", "max_categories": 4, "drop": "first"},
    ),
    (OrdinalEncoder, {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}),
    (
        OrdinalEncoder,
        {
            "handle_unknown": "use_encoded_value",
            "unknown_value": -1,
            "encoded_missing_value": -2,
            "dtype": np.int16,
        },
    ),
]
if "max_categories" in inspect.signature(OrdinalEncoder).parameters:
    ENCODERS.append((OrdinalEncoder, {**ENCODERS[-1][1], "max_categories": 3}))
STRING_DTYPES = [object, "category", "string[pyarrow]", pd.ArrowDtype(pa.large_string())]
if pd.__version__ >= "2.3":
    STRING_DTYPES.append(pd.StringDtype("pyarrow", na_value=np.nan))


def table(chance, pools, rows=60):
    def draw(pool):
        return chance.choices(pool, range(1, len(pool) + 1), k=rows)

    frame = pd.DataFrame({name: draw(pool) for name, pool in pools.items()}, dtype=object)
    return frame.astype({"count": np.int64, "size": float, "flag": bool}).set_index(
        np.arange(rows)[::-1]
    )


def assert_agrees(step, twin, X):
    expected = quietly(step.transform, X)
    with without(type(step), "transform"):
        assert_same_bits(quietly(twin.transform, X), expected)


@pytest.mark.parametrize(("kind", "options"), ENCODERS)
def test_unknown_infrequent_dropped_and_null_categories(kind, options):
    chance = random.Random(0)
    known = {
        "plain": WORDS[:-1],
        "two": ["yes", "no"],
        "nan": ["a", "b", np.nan],
        "none": [None, "a", "b"],
        "both": [None, np.nan, "a"],
        "count": [3, -1, 7, 2**60],
        "size": [0.5, np.nan, 0.0, 2.0],
        "flag": [True, False],
    }
    texts = list(known)[:5]
    wider = {**known, "count": [3, 4, 2**60, 2**60 + 1], "size": [-0.0, 9, np.nan, 0.5]}
    wider |= {name: [*WORDS, "yes", None, float("nan")] for name in texts}
    step = kind(**options).fit(table(chance, known))
    twin = native_twin(step)
    for pools in (known, wider):
        for dtype in STRING_DTYPES:
            frame = table(chance, pools).astype(dict.fromkeys(texts, dtype))
            assert_agrees(step, twin, pd.concat([frame[3:], frame[:9]]))  # sliced, and in chunks


@pytest.mark.parametrize("kind", [OneHotEncoder, OrdinalEncoder])
def test_arrays_and_arrow_tables(kind):
    strings = np.array([["a", "x"], ["bb", "y"], ["a", "z"]])
    for X in (strings, strings.astype(object), np.array([[1, 5], [2, 5]]), np.eye(2, dtype="f4")):
        step = kind().fit(X)
        assert_agrees(step, native_twin(step), X)
    frame = pd.DataFrame({"s": ["a", None, "b"], "n": [1, 2, 1]}).astype({"s": object})
    frame.loc[1, "s"] = None
    step = kind().fit(frame)
    assert_same_bits(native_twin(step).transform(pa.table(frame)), step.transform(frame))


@pytest.mark.parametrize("dtype", ["category", "Int64", "int64[pyarrow]", "Float64", np.float32])
def test_numbers_in_other_dtypes(dtype):
    step = OneHotEncoder(handle_unknown="ignore").fit(pd.DataFrame({"n": [1, 5, 2**53]}))
    twin = native_twin(step)
    assert_agrees(step, twin, pd.DataFrame({"n": [5, 2, 1]}).astype(dtype))
    for cells in ([5, None], [5, 2**53 + 1]):
        frame = pd.DataFrame({"n": pd.Series(cells, dtype=dtype)})
        assert_same_bits(twin.transform(frame), step.transform(frame))


FRAME = pd.DataFrame({"s": ["a", "b", "c"], "n": [1.0, 2.0, 1.0]}, index=[7, 8, 9])


@pytest.mark.parametrize("kind", [OneHotEncoder, OrdinalEncoder])
def test_bad_input_gets_scikit_learns_own_error(kind):
    step = kind().fit(FRAME)
    twin = native_twin(step)
    for bad in (
        FRAME.assign(s=["a", "new", "newer"]),
        FRAME.assign(n=[1, np.inf, 2]),
        FRAME.assign(s=[[], [], []]),
        FRAME[["n", "s"]],
        FRAME[["s"]],
        FRAME[:0],
        FRAME.s,
    ):
        assert_same_refusal(twin.transform, step.transform, bad)


def test_unknown_categories_warn_where_the_step_would():
    new = FRAME.assign(n=5.0)
    with pytest.warns(UserWarning, match=r"Found unknown categories in columns \[1\]"):
        native_twin(OneHotEncoder(handle_unknown="ignore", drop="first").fit(FRAME)).transform(new)
    with warnings.catch_warnings(action="error", category=UserWarning):
        native_twin(OneHotEncoder(handle_unknown="ignore").fit(FRAME)).transform(new)


@pytest.mark.parametrize("handle_unknown", ["ignore", "infrequent_if_exist"])
@pytest.mark.parametrize("new", [FRAME.assign(n=5.0), FRAME.to_numpy()], ids=["unknown", "unnamed"])
def test_warnings_are_the_steps_own(handle_unknown, new):
    step = OneHotEncoder(handle_unknown=handle_unknown, drop="first").fit(FRAME)
    twin = native_twin(step)
    with pytest.warns(UserWarning, match="unknown|names") as theirs:
        step.transform(new)
    with pytest.warns(UserWarning, match="unknown|names") as ours, without(type(step), "transform"):
        twin.transform(new)
    ours, theirs = (
        [str(each.message) for each in raised if each.category is UserWarning]
        for raised in (ours, theirs)
    )
    assert ours == theirs


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_a_categoricals_null_is_that_of_its_categories(dtype):
    step = OneHotEncoder(handle_unknown="ignore").fit(np.array([["a"], [np.nan]], object))
    new = pd.DataFrame(["a", None, "b"], dtype=dtype).astype("category")
    assert_agrees(step, native_twin(step), new)


def test_set_output_gives_a_frame():
    for step in (OrdinalEncoder(), OneHotEncoder(sparse_output=False)):
        twin = native_twin(step.fit(FRAME))
        with sklearn.config_context(transform_output="pandas"):
            assert_agrees(step, twin, FRAME)
        assert_agrees(step.set_output(transform="pandas"), native_twin(step), FRAME)


def test_other_categories_run_as_they_are():
    step = OneHotEncoder().fit(np.array([[b"a"], [b"b"]]))
    assert "neither strings nor numbers" in accelerate(step)[1][0].reason
