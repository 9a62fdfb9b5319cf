"""Steps of the user's own: what is learned from made-up cells never changes an answer."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sparsewire.batch.frames import as_table
from sparsewire.batch.table import Table, with_gaps
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import open_source
from sparsewire.errors import DataError, ModelError
from sparsewire.model.archive import lay_out
from sparsewire.model.facts import facts_of
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.startup import start_scorer
from support.models import assert_same_answers

FRAME = pd.DataFrame(
    {
        "title": ["red cat", "blue dog", "red dog"] * 4,
        "body": ["sun", "moon"] * 6,
        "code": ["10", "20", "30"] * 4,
        "zip": ["01", "1"] * 6,
        "n": [1, 2, 3, 4] * 3,
        "share": np.float32([0.1, 0.2, 0.7] * 4),
        "gappy": [1, 2, np.nan] * 4,
    }
)
TARGET = np.arange(12.0) ** 2


class Own(TransformerMixin, BaseEstimator):
    """Unlike a FunctionTransformer, it records no names."""

    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return self.function(X)


class Holder(RegressorMixin, BaseEstimator):
    def __init__(self, parts):
        self.parts = parts

    def predict(self, X):
        return self.parts["model"].predict(X)


def hot(*names):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((encoder, list(names))) if names else encoder


def fit(data, *steps):
    steps = [step if hasattr(step, "fit") else FunctionTransformer(step) for step in steps]
    return make_pipeline(*steps, Ridge()).fit(data, TARGET)


def score(model, data):
    scorer = start_scorer(model, in_child=False)
    table = data if isinstance(data, Table) else as_table(data, scorer.info.signature)
    return scorer.score(table).values


def score_file(model, path):
    source = open_source(path, None, signature=facts_of(model).signature)
    [table] = iter_file(source, source.files[0])
    return score(model, table)


def test_a_vectorizer_that_opens_files_is_refused(tmp_path):
    paths = [tmp_path / str(row) for row in range(12)]
    for path, text in zip(paths, FRAME.title, strict=True):
        path.write_text(text)
    model = fit(paths, CountVectorizer(input="filename"))
    expected = model.predict(paths)
    for refused in (model, Holder({"model": model})):
        with pytest.raises(ModelError, match=r'set_params\(input="content"\)'):
            score(refused, list(map(str, paths)))
    assert facts_of(model, from_step="ridge").signature.kind == "matrix"
    model[0].set_params(input="content")
    assert_same_answers(score(model, FRAME.title), expected)


def described(rows):
    return [{"size": len(row), "start": str(row)[:14]} for row in rows]


def spelled(rows):
    return [str(row) for row in rows]


RECORDS = FRAME[["title", "n"]].to_dict("records")
NOT_ONLY_TEXT = {
    "dicts": (RECORDS, described, DictVectorizer()),
    "spelled-dicts": (RECORDS, spelled, CountVectorizer()),
    "preprocessor": (RECORDS, CountVectorizer(preprocessor=lambda row: row["title"])),
    "numbers": (FRAME.n * 10, lambda series: series.astype(str), CountVectorizer()),
    "frame": (
        FRAME[["title", "body"]],
        Own(lambda rows: pd.DataFrame(rows).agg(" ".join, axis=1)),
        CountVectorizer(),
    ),
}


@pytest.mark.parametrize("name", NOT_ONLY_TEXT)
def test_what_is_not_text_reaches_the_step_whole(name):
    data, *steps = NOT_ONLY_TEXT[name]
    model = fit(data, *steps)
    assert_same_answers(score(model, data), model.predict(data))


def test_no_column_is_dropped_for_a_step_that_takes_anything(tmp_path):
    model, frame = fit(RECORDS, spelled, CountVectorizer()), pd.DataFrame(RECORDS)
    frame.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(DataError, match="text_column="):
        score(model, frame)
    with pytest.raises(DataError, match="text_column="):
        score_file(model, tmp_path / "rows.parquet")
    assert lay_out(model, tmp_path / "model").signature.any_cell
    assert read_manifest(tmp_path / "model")[0].signature.any_cell


def test_lists_of_words_in_a_file(tmp_path):
    words = FRAME.title.str.split()
    model = fit(words, CountVectorizer(analyzer=list))
    words.to_frame().to_parquet(tmp_path / "words.parquet")
    assert_same_answers(score_file(model, tmp_path / "words.parquet"), model.predict(words))


def doubled(frame):
    return frame.assign(twice=frame.n * 2)


IN_FILES = {
    "replaced": (["n"], lambda f: f.replace({1: "lo", 2: "lo", 3: "hi", 4: "hi"}), hot()),
    "recoded": (["n"], lambda f: f.replace({1: "01", 2: "01", 3: "02", 4: "02"}), hot()),
    "reordered": (["n", "body"], lambda f: f[["body", "n"]].to_numpy(), hot()),
    "ranges": (["n"], lambda f: pd.cut(f.n, [0, 2, 4], labels=["0-2", "3-4"]).to_frame(), hot()),
    "passed": (["code", "n"], doubled, hot("code", "twice")),
    "passed-twice": (["code", "n"], doubled, doubled, hot("code", "twice")),
    "passed-unnamed": (["code", "zip", "n"], Own(doubled), hot("code", "zip", "twice")),
    "beside-text": (["code", "body"], lambda f: f.assign(n=f.body.str.len()), hot("code", "n")),
    "records": (["zip", "n"], lambda f: f.to_dict("records"), DictVectorizer()),
    "records-unnamed": (["zip", "n"], Own(lambda f: f.to_dict("records")), DictVectorizer()),
    "float32": (["share", "body"], hot()),
    "spelled-gaps": (["gappy", "n"], lambda f: f.astype(str), hot()),
    "filled-gaps": (["gappy", "n"], lambda f: f.astype(object).fillna("none").astype(str), hot()),
}


@pytest.mark.parametrize("name", IN_FILES)
def test_a_csv_gets_the_types_of_training(name, tmp_path):
    names, *steps = IN_FILES[name]
    model = fit(FRAME[names], *steps)
    whole = FRAME.gappy.notna()  # so that nothing in the file shows that they were floats
    FRAME[whole].astype({"gappy": int})[names].to_csv(tmp_path / "rows.csv", index=False)
    expected = model.predict(FRAME[names])[whole]
    assert_same_answers(score_file(model, tmp_path / "rows.csv"), expected)


def test_integers_with_nulls_elsewhere_are_floats_in_dicts_too():
    records = FRAME[["gappy", "body"]].to_dict("records")
    model = fit(records, lambda rows: [{str(row["gappy"]): 1} for row in rows], DictVectorizer())
    schema = pa.schema([with_gaps(pa.field("gappy", pa.int64())), ("body", pa.string())])
    table = Table(pa.table({"gappy": [1, 2], "body": ["sun", "moon"]}, schema))
    assert_same_answers(score(model, table), model.predict(records[:2]))


def test_a_step_that_reads_the_index_is_refused():
    frame = FRAME.set_index("n")[["gappy"]].fillna(0)
    for steps in ([lambda f: f.assign(n=f.index)], [lambda f: f.reset_index(), hot("n")]):
        with pytest.raises(DataError, match=r"reads the index.*reset_index"):
            score(fit(frame, *steps), frame)
    model = fit(frame, lambda f: f.assign(more=f.gappy + 1))
    assert_same_answers(score(model, frame), model.predict(frame))


def test_a_lone_row_survives_squeeze():
    frame = FRAME[["title"]]
    model = fit(frame, lambda f: f.squeeze(), CountVectorizer())
    assert_same_answers(score(model, frame[:1]), model.predict(frame)[:1])


def test_one_trial_tells_of_all_columns():
    calls = []
    frame = pd.DataFrame({f"c{at}": FRAME.n for at in range(30)})
    model = fit(frame, lambda f: calls.append(1) or f.astype(str), hot())
    calls.clear()
    assert facts_of(model).signature.types == dict.fromkeys(frame, "integer")
    assert len(calls) == 1
