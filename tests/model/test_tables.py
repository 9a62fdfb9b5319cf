"""What a model tells of its columns, the rows that it rejects, and its probes."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from sparsewire.batch.frames import as_table, is_tabular
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table, with_gaps
from sparsewire.errors import DataError, ModelError
from sparsewire.model import probes
from sparsewire.model.archive import lay_out
from sparsewire.model.facts import facts_of
from sparsewire.model.inputs.checks import check_table
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import MANIFEST, read_manifest
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import check_probes, start_scorer
from support.models import assert_same_answers
from support.pipelines import LABELS, NEW, TABLES, TEXT, TRAIN, fitted, spelled

PROBA = {"method": "predict_proba"}


def hot(**options):
    return OneHotEncoder(handle_unknown="ignore", **options)


def fit(frame, *steps):
    steps = [step if hasattr(step, "fit") else FunctionTransformer(step) for step in steps]
    return make_pipeline(*steps, LogisticRegression(max_iter=500)).fit(frame, LABELS)


def score(model, data, **options):
    scorer = Scorer(model, **PROBA, **options)
    return scorer.score(data if isinstance(data, Table) else as_table(data, scorer.info.signature))


def test_what_models_take():
    def signature(name):
        return facts_of(fitted(name)[0]).signature

    assert [signature(name) for name in TEXT] == [Signature("text")] * len(TEXT)
    types = {"body": "text", "plan": "category", "code": "category", "zone": "number"}
    # scikit-learn 1.2 has an encoder's bools as numbers.
    member = fitted("mixed")[0][0].transformers_[1][1].categories_[3].tolist()[0]
    types |= {
        "member": "bool" if member is False else "number",
        "body mass": "number",
        "visits": "number",
    }
    assert (
        signature("mixed")
        == signature("mixed-calibrated")
        == Signature("table", tuple(types), types)
    )
    assert signature("spelled").types == {"zone": "integer", "member": "bool", "code": "category"}
    assert signature("unnamed").types == {"0": "category", "1": "category", "2": "number"}
    assert signature("dicts").types["code"] == "category" and signature("own-date-step").optional
    names = ["visits", "zone"]
    assert facts_of(fit(TRAIN[names], StandardScaler())).signature == Signature(
        "matrix", tuple(names)
    )
    countries = pd.DataFrame({"country": ["NA", "FR"] * 80})
    assert facts_of(fit(countries, hot())).signature.missing_words == {"country": ("NA",)}


def test_a_bag_of_words_in_dicts_is_not_listed_key_by_key():
    bags = [{f"w{40 * row + at}": 1 for at in range(40)} for row in range(160)]
    model = fit(bags, DictVectorizer())
    assert facts_of(model).signature.columns is None
    assert_same_answers(score(model, bags).values, model.predict_proba(bags))


def test_rows_of_mixed_cells_and_a_series_of_numbers():
    rows = TRAIN[["code", "zone"]].to_numpy()
    model = fit(rows, hot())
    scorer = start_scorer(model, in_child=False, **PROBA)
    for data in (rows.tolist(), pa.Table.from_pandas(TRAIN[["code", "zone"]])):
        found = scorer.score(as_table(data, scorer.info.signature))
        assert_same_answers(found.values, model.predict_proba(rows))
    scorer = Scorer(line := IsotonicRegression().fit(TRAIN.visits, TRAIN.visits**2))
    assert is_tabular(NEW.visits, scorer.info.signature)
    assert_same_answers(scorer.score(as_table(NEW.visits, None)).values, line.predict(NEW.visits))


def scaled_first():
    return make_column_transformer((StandardScaler(), [0]))


@pytest.mark.filterwarnings("ignore:y contains no unlabeled")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda part: StackingClassifier([("a", part)], passthrough=True, cv=2),
        lambda part: make_pipeline(make_union(scaled_first(), "passthrough"), part[-1]),
        SelfTrainingClassifier,
    ],
)
def test_a_column_that_one_part_drops_still_reaches_a_wrapper_that_reads_it(wrap):
    frame = TRAIN[["visits", "zone"]] % 7
    model = wrap(make_pipeline(scaled_first(), LogisticRegression()))
    model.fit(frame, pd.factorize(LABELS)[0])
    assert_same_answers(score(model, frame).values, model.predict_proba(frame))


def test_a_stack_behind_the_first_step_needs_no_dropped_column():
    stack = StackingClassifier([("a", LogisticRegression())], passthrough=True, cv=2)
    model = make_pipeline(scaled_first(), stack).fit(TRAIN[["visits", "zone"]], LABELS)
    assert facts_of(model).signature.columns == ("visits",)


def binned(frame):
    return (frame // 10).astype(int).astype(str)


def test_labels_that_a_step_makes_say_nothing_of_its_input():
    assert facts_of(fit(TRAIN[["visits"]] * 4.5, binned, hot())).signature.types == {}


def joined(frame):
    return pd.DataFrame(
        {"both": [f"{a}/{b}" for a, b in zip(frame.zone, frame.member, strict=True)]}
    )


@pytest.mark.parametrize("step", [spelled, joined])
def test_one_rows_null_changes_no_other_rows_answer(step):
    model = fit(TRAIN[["zone", "member"]], step, hot())
    rows = pa.table({"zone": [2001, None, 2000, 2002], "member": [True, False, None, False]})
    found = score(model, Table(rows)).values
    sound = pd.DataFrame({"zone": [2001, 2002], "member": [True, False]})
    assert_same_answers(found[[0, 3]], model.predict_proba(sound))
    assert_same_answers(
        found, np.vstack([score(model, Table(rows[at : at + 1])).values for at in range(4)])
    )


@pytest.mark.parametrize("step", [spelled, joined])
def test_integers_with_nulls_elsewhere_are_floats_as_in_pandas(step):
    frame = TRAIN[["zone", "member"]].astype({"zone": float})
    model = fit(frame, step, hot())
    schema = pa.schema([with_gaps(pa.field("zone", pa.int64())), ("member", pa.bool_())])
    found = score(model, Table(pa.Table.from_pandas(TRAIN, schema)))
    assert_same_answers(found.values, model.predict_proba(frame))


@pytest.mark.parametrize("null", [None, np.nan])
def test_a_files_null_is_the_one_that_the_model_knows(null):
    frame = pd.DataFrame({"plan": pd.Series(["a", null] * 80, dtype=object)})
    model = make_pipeline(hot(), LogisticRegression()).fit(frame, [0, 1] * 80)
    found = score(model, Table(pa.table({"plan": ["a", None]})))
    assert_same_answers(found.values, model.predict_proba(frame[:2]))


def test_gradient_boosting_takes_text_for_its_categories():
    frame = TRAIN[["code", "visits"]].astype({"code": "category"})
    try:
        model = HistGradientBoostingClassifier(max_iter=3, categorical_features="from_dtype").fit(
            frame, LABELS
        )
    except ValueError:
        pytest.skip("this scikit-learn takes only numbers as categories")
    assert facts_of(model).signature.types == {"code": "category", "visits": "number"}
    found = score(model, Table(pa.Table.from_pandas(NEW)))
    assert_same_answers(found.values, model.predict_proba(NEW[["code", "visits"]]))


@pytest.mark.parametrize("name", ["tfidf", "own-list-step", "calibrated", "mixed"])
@pytest.mark.parametrize("nulls", [[3], range(0, 40, 2), range(40)])
def test_null_texts_are_marked_in_place(name, nulls):
    model, expected = fitted(name)
    frame = NEW.assign(body=NEW.body.mask(NEW.index.isin(nulls)))
    data = frame if name in TABLES else frame.body
    found = score(model, data, on_error="mark")
    assert found.errors == dict.fromkeys(
        nulls, "the model rejects this row: column 'body' is null."
    )
    if len(nulls) < 40:
        assert_same_answers(np.delete(found.values.data, nulls, 0), np.delete(expected, nulls, 0))
    with pytest.raises(DataError, match=f"record {nulls[0]}: .*column 'body' is null"):
        score(model, data)


def test_many_nulls_cost_few_calls(monkeypatch):
    scorer, calls = Scorer(fitted("mixed")[0], on_error="mark"), []
    frame = pd.concat([NEW] * 6).assign(body=["w1", None] * 120)
    monkeypatch.setattr(scorer, "answer", lambda X, real=scorer.answer: calls.append(1) or real(X))
    assert list(scorer.score(as_table(frame, None)).errors) == list(range(1, 240, 2))
    assert len(calls) < 20


def test_a_step_that_fills_null_texts_gets_them():
    model = fitted("own-series-step")[0]
    series = pd.Series(["w1 w9", None])
    assert_same_answers(score(model, series).values, model.predict_proba(series))
    assert_same_answers(
        score(model, Table(pa.table({"t": series}))).values, model.predict_proba(series)
    )


def test_causes_name_the_column_and_quote_no_cell():
    columns = make_column_transformer(
        (OneHotEncoder(), ["code"]), (SimpleImputer(), ["body mass"]), ("passthrough", ["visits"])
    )
    frame = pd.DataFrame(
        {
            "code": ["7", "secret", "7", "7"],
            "body mass": np.nan,
            "visits": ["1", "2", "secret", None],
        }
    )
    errors = score(fit(TRAIN, columns), frame, on_error="mark").errors
    assert list(errors) == [1, 2, 3] and "secret" not in str(errors)
    assert "column 'code' holds a category" in errors[1]
    assert "column 'visits' holds text" in errors[2] and "column 'visits' is null" in errors[3]
    assert "holds a int, not text" in score(fitted("tfidf")[0], ["a", 5], on_error="mark").errors[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": 7}, "column 'code' holds int64, but the model takes text"),
        ({"body": NEW.day}, "column 'body' holds timestamp.*takes text"),
        ({"visits": "many"}, "column 'visits' holds text, but the model takes numbers"),
    ],
)
def test_a_wrong_type_is_no_rows_fault(change, message):
    model, table = fitted("mixed")[0], as_table(NEW.assign(**change), None)
    for refuse in (lambda: check_table(facts_of(model), table), lambda: score(model, table)):
        with pytest.raises(DataError, match=message) as refusal:
            refuse()
        assert refusal.value.record is None


def weekday(frame):
    return frame["day"].dt.day_of_week.to_frame()


def test_what_the_users_own_step_cannot_take_is_no_rows_fault_either():
    model = fit(TRAIN, weekday, hot())
    assert_same_answers(score(model, NEW[["day"]]).values, model.predict_proba(NEW))
    with pytest.raises(ModelError, match=r"\.dt accessor.*'day' \(text\)"):
        score(model, NEW.astype({"day": str}), on_error="mark")
    others = {"body": fitted("own-selectors")[0], "code": fitted("own-date-step")[0]}
    others["visits"] = fit(TRAIN[["visits", "zone"]], np.log1p, StandardScaler())
    for name, lacking in {"day": model, **others}.items():
        with pytest.raises(DataError, match=f"^the model needs .* lacks: '{name}'"):
            score(lacking, NEW.drop(columns=name), on_error="mark")


def test_a_dense_encoding_is_made_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr("sparsewire.model.scoring.scorer.ENCODED_BYTES", 1 << 20)
    frame = pd.DataFrame({"code": list(map(str, range(1600)))})
    model = fit(frame[:160], hot(sparse_output=False, categories=[list(frame.code)]))
    scorer = start_scorer(model, in_child=False)
    table = as_table(frame, None)
    tracemalloc.start()
    assert len(scorer.score(table)) == 1600
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20, "all at once it is 20 MB"


@pytest.mark.parametrize("name", [*TEXT, *TABLES])
def test_probes_are_rows_that_the_model_tells_apart(name):
    caller = Caller(fitted(name)[0])
    info, warnings = facts_of(caller.model), []
    X = probes.run_trial(lambda X: caller("predict", X), caller.usage, info, warnings.append)
    assert not warnings
    recorded = json.loads(json.dumps(probes.record(caller, info.methods, X)))
    assert probes.replay(Caller(caller.model), recorded) is None
    assert len({tuple(row) for row in recorded["answers"]["predict_proba"]["values"]}) > 2


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("tfidf", "mixed")}
    return {name: (folder, lay_out(fitted(name)[0], folder)) for name, folder in folders.items()}


def test_a_changed_vocabulary_or_category_is_caught(staged):
    for name, change in {
        "tfidf": lambda model: model[0].set_params(ngram_range=(1, 1)),
        "mixed": lambda model: (
            model[0].transformers_[1][1].categories_[1].put([0, 1], ["012", "007"])
        ),
    }.items():
        folder = staged[name][0]
        check_probes(model := load_model(folder), folder, in_child=False)
        change(model)
        with pytest.raises(ModelError, match="does not answer as it did"):
            check_probes(model, folder, in_child=False)


def test_only_a_model_for_tables_pins_pandas(staged):
    assert "pandas" not in staged["tfidf"][1].versions
    assert staged["mixed"][1].versions["pandas"] == pd.__version__
    assert all(read_manifest(folder)[0] == info for folder, info in staged.values())


def test_text_and_dicts_are_scored_without_pandas(tmp_path):
    cases = {"tfidf": NEW.body.astype("string"), "own-list-step": NEW.body, "dicts": NEW}
    for name, data in cases.items():
        features = as_table(data, facts_of(fitted(name)[0]).signature).features
        joblib.dump((*fitted(name), features.combine_chunks()), tmp_path / name)
    program = """if True:
        import sys
        class NoPandas:
            def find_spec(self, name, *_):
                if name == "pandas":
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, NoPandas())
        sys.modules["support.pipelines"] = sys.modules[__name__]
        def lowered(documents):
            return [document.lower() for document in documents]
        import joblib, numpy as np
        from sparsewire.batch.table import Table
        from sparsewire.model.startup import start_scorer
        for path in sys.argv[1:]:
            model, expected, features = joblib.load(path)
            scorer = start_scorer(model, method="predict_proba")
            assert scorer.blank is not None
            np.testing.assert_allclose(scorer.score(Table(features)).values, expected)
    """
    paths = [tmp_path / name for name in cases]
    done = subprocess.run(
        [sys.executable, "-c", program, *paths],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[1],
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["tfidf", "mixed"])
def test_an_archive_of_the_first_release_is_examined_again(name, staged, tmp_path):
    folder, info = staged[name]
    released = json.loads((folder / MANIFEST).read_text())
    assert released["probes"] is None
    released["format_version"] = 1
    del released["takes"], released["table_probes"]
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / MANIFEST).write_text(json.dumps(released))
    (tmp_path / "old" / info.model_file).write_bytes((folder / info.model_file).read_bytes())
    assert lay_out(tmp_path / "old", tmp_path / "unloaded", load=False).signature is None
    assert lay_out(tmp_path / "old", tmp_path / "loaded") == info
