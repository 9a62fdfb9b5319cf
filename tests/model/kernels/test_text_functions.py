import random
import re
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from sparsewire.batch.table import Table
from sparsewire.model.startup import start_scorer
from support.kernels import (
    assert_same_bits,
    assert_same_refusal,
    native_twin,
    needs_plain_rounding,
    quietly,
    without,
)

pytestmark = needs_plain_rounding

TEXTS = [
    *"\n\n".join(topics.values()).split("\n\n")[:30],
    *("", ",", "New York,the,,New,York, the ,a b,a,b", "ΟΔΟΣ É\0ÿ,東京  \U0001f600", "x" * 99),
]
KINDS = [CountVectorizer, TfidfVectorizer, HashingVectorizer]


def at_commas(text):
    return text.split(",")


def one_by_one(text):
    yield from text.split(" ")


def unchanged(value):
    return value


@pytest.mark.parametrize("seed", range(6))
def test_random_functions_and_options(seed):
    chance = random.Random(seed)
    splitters = [str.split, at_commas, lambda text: tuple(re.split(r"(\W)", text))]
    choices = {
        "preprocessor": [None, str.upper, lambda text: re.sub(r"\d+", " 0 ", text)],
        "tokenizer": [None, None, *splitters],
        "analyzer": ["word"] * 5 + ["char", "char_wb", at_commas, one_by_one, set],
        "strip_accents": [None, "ascii", str.swapcase],
        "lowercase": [True, False],
        "ngram_range": [(1, 1), (1, 2), (2, 3)],
        "stop_words": [None, "english", ["", " the ", "New York", "A"]],
        "binary": [False, True],
    }
    for _ in range(15):
        step = chance.choice(KINDS)(**{name: chance.choice(of) for name, of in choices.items()})
        expected = quietly(quietly(step.fit, TEXTS[::2]).transform, TEXTS)
        twin = native_twin(step)
        with without(type(step), "build_analyzer"):
            assert_same_bits(twin.transform(TEXTS), expected)


@pytest.mark.parametrize(
    "container", [iter, np.array, pd.Series, pa.array, lambda texts: map(str.encode, texts)]
)
def test_any_container_of_texts(container):
    step = TfidfVectorizer(preprocessor=str.upper).fit(TEXTS)
    assert_same_bits(native_twin(step).transform(container(TEXTS)), step.transform(TEXTS))


class Caseless(str):
    def __hash__(self):
        return hash(self.lower())

    def __eq__(self, other):
        return self.lower() == other


ODD_RESULTS = {
    "number": lambda: ["a", 5],
    "bytes": lambda: ["a", b"b"],
    "unhashable": lambda: ["a", ["b"]],
    "surrogate": lambda: ["a", "\ud800"],
    "subclass": lambda: ["a", Caseless("B")],
    "generator": lambda: iter(["a", "b"]),
    "odd generator": lambda: iter(["a", None, "b"]),
    "set": lambda: {"a", "b"},
    "array": lambda: np.array(["a", "b"]),
    "text": lambda: "aa b",
    "odd text": lambda: "aa \ud800",
    "encoded text": lambda: b"aa b",
    "nan": lambda: np.nan,
    "none": lambda: None,
}


@pytest.mark.parametrize("odd", ODD_RESULTS)
@pytest.mark.parametrize("stage", ["preprocessor", "tokenizer", "analyzer"])
def test_an_odd_result_is_treated_as_scikit_learn_does_and_nothing_is_called_twice(stage, odd):
    calls = []

    def function(text):
        calls.append(text)
        if text == "odd":
            return ODD_RESULTS[odd]()
        return text if stage == "preprocessor" else text.split(" ")

    def outcome(step, texts):
        calls.clear()
        try:
            matrix = quietly(step.transform, texts)
        except Exception as error:
            return repr(error), list(calls)
        return matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist(), list(calls)

    for options in ({}, {"ngram_range": (1, 2)}, {"ngram_range": (1, 2), "stop_words": ["aa"]}):
        for step in (CountVectorizer(**options), HashingVectorizer(**options)):
            quietly(step.set_params(**{stage: function}).fit, ["a b aa bb é"])
            quietly(step.transform, ["a"])  # the first call tries the functions on the stop words
            calls.clear()
            twin = native_twin(step)
            assert not calls
            for texts in (["a b", "", "é  bb", "odd", "bb a"], ["odd"]):
                assert outcome(twin, texts) == outcome(step, texts)


def test_documents_that_are_tokens_already():
    documents = [["new york", "a"], [], [""], ("a", "new", "york")]
    step = TfidfVectorizer(preprocessor=unchanged, tokenizer=unchanged, ngram_range=(1, 2))
    expected, twin = quietly(step.fit, documents).transform(documents), native_twin(step)
    with without(TfidfVectorizer, "build_analyzer"):
        assert_same_bits(twin.transform(documents), expected)


def test_a_function_may_fill_the_same_list_each_time():
    tokens = []

    def refill(text):
        tokens[:] = text.split()
        return tokens

    step = CountVectorizer(analyzer=refill).fit(TEXTS)
    assert_same_bits(native_twin(step).transform(TEXTS), step.transform(TEXTS))


@pytest.mark.parametrize("bad", [["a", " ", "b"], ["a", np.nan], [None], "one text", 5])
def test_errors_are_scikit_learns_own_and_stop_iteration_loses_no_rows(bad):
    step = CountVectorizer(analyzer=lambda text: [next(iter(text.split()))]).fit(["a", "b"])
    assert_same_refusal(native_twin(step).transform, step.transform, bad)


def test_no_documents():
    step = CountVectorizer(analyzer=str.split).fit(TEXTS)
    assert_same_bits(native_twin(step).transform([]), step.transform([]))
    step = HashingVectorizer(analyzer=str.split)
    assert_same_bits(native_twin(step).transform([""]), step.transform([""]))


def test_the_row_on_which_a_function_raises_is_the_bad_one():
    def split(text):
        if "poison" in text:
            raise ValueError("cannot split it")
        return text.split()

    model = make_pipeline(TfidfVectorizer(analyzer=split), LogisticRegression())
    model.fit(TEXTS, np.arange(len(TEXTS)) % 2)
    assert all(note.native for note in sw.load(model).notes)
    scorer = start_scorer(model, on_error="mark", in_child=False)
    answers = scorer.score(Table(pa.table({"text": [*TEXTS[:7], "poison", *TEXTS[7:]]})))
    assert list(answers.errors) == [7]
    assert "ValueError" in answers.errors[7]
    assert answers.labels.compressed().tolist() == model.predict(TEXTS).tolist()


def test_a_missing_text_reaches_a_function_as_it_does_without_kernels():
    model = make_pipeline(CountVectorizer(preprocessor=repr), LogisticRegression())
    model.fit(["nan", "None", "other"], [0, 1, 2])
    table = Table(pa.table({"text": ["other", None]}))
    native, plain = (
        start_scorer(model, on_error="mark", kernel=kernel, in_child=False).score(table)
        for kernel in (True, False)
    )
    assert (native.labels.tolist(), native.errors) == (plain.labels.tolist(), plain.errors)
