"""Further models answer as each does alone, and the summary compares them."""

import json
import sys
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import as_rows
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.model.archive import lay_out
from sparsewire.model.package.manifest import ModelInfo, read_manifest, write_manifest
from sparsewire.results.predictions import concat_predictions
from sparsewire.results.report.page import render_report
from sparsewire.results.statistics import Statistics, sum_statistics
from sparsewire.results.summary import Outcome, format_summary, summarize
from sparsewire.worker.engine import Engine
from sparsewire.worker.exchange import Exchange
from sparsewire.worker.settings import Settings

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(300, 4))
Y = (X[:, 0] + X[:, 2] + RANDOM.normal(size=300) / 3 > 1).astype(int)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(city=RANDOM.choice(["7", "x"], 300))
LINEAR, BAYES = LogisticRegression().fit(X, Y), MultinomialNB().fit(X, Y)
BOTH = ("predict", "predict_proba")


@pytest.fixture
def start(tmp_path):
    def start(model, also, before=None, class_names=None, **settings):
        lay_out(
            model, tmp_path / "m", also=also, before=before, class_names=class_names, load=False
        )
        return Engine.open(Settings(model_dir=str(tmp_path / "m"), statistics=True, **settings))

    return start


def score(engine, rows, labels=None):
    return concat_predictions(engine.score(replace(rows, labels=labels)))


def test_each_model_gets_what_applies_to_it(start):
    names, ridge = np.array(["ham", "spam"]), Ridge().fit(X, X[:, 0])
    three = GaussianNB().fit(X, np.arange(300) % 3 + 5)
    also = {"new": BAYES, "size": ridge, "topic": three}
    engine = start(LINEAR, also, class_names=names, method=BOTH, threshold=0.45, explain=1)
    found = score(engine, as_rows(X), Y)
    ours, theirs = (names[1 * (m.predict_proba(X)[:, 1] >= 0.45)] for m in (LINEAR, BAYES))
    frame = found.to_pandas()
    assert list(frame)[:7] == [
        *("predicted_label", "score_ham", "score_spam", "new_predicted_label"),
        *("new_score_ham", "new_score_spam", "size_score"),
    ]
    assert frame.predicted_label.tolist() == ours.tolist() and len(found.reasons) == 300
    assert frame.new_predicted_label.tolist() == theirs.tolist()
    assert frame.new_score_spam.tolist() == BAYES.predict_proba(X)[:, 1].tolist()
    assert frame.size_score.tolist() == ridge.predict(X).tolist()
    assert frame.topic_predicted_label.tolist() == three.predict(X).tolist()

    summary = summarize(found.statistics)
    assert summary["agreement"] == {"new": (ours == theirs).mean(), "size": None, "topic": None}
    new = summary["also"]["new"]
    assert new["metrics"]["accuracy"] == (theirs == names[Y]).mean()
    assert new["agreement_by_class"]["ham"] == (theirs[ours == "ham"] == "ham").mean()
    assert sum(each["rows"] for each in new["differences"]) == (ours != theirs).sum()
    assert "new agrees on" in format_summary(summary)
    assert "model new agrees on" in render_report(Outcome(job="j", statistics=found.statistics))
    parts = [score(engine, as_rows(X[a:b]), Y[a:b]) for a, b in [(0, 1), (1, 1), (1, 300)]]
    stored = [Statistics.from_json(part.statistics.to_json()) for part in parts]
    assert summarize(sum_statistics(stored)) == summary


def test_top_k_agrees_by_the_best_class(start):
    found = score(start(LINEAR, {"new": BAYES}, top_k=1), as_rows(X))
    assert found.to_pandas().new_predicted_label_0.tolist() == BAYES.predict(X).tolist()
    assert summarize(found.statistics)["agreement"]["new"] == LINEAR.score(X, BAYES.predict(X))


def test_numbers_agree_within_one_percent(start):
    first, second = (Ridge(alpha).fit(X, X.sum(axis=1)) for alpha in (0.1, 2))
    ours, theirs = first.predict(X), second.predict(X)
    summary = summarize(score(start(first, {"new": second}), as_rows(X), X.sum(axis=1)).statistics)
    expected = (abs(ours - theirs) <= np.maximum(ours, theirs) / 100).mean()
    assert 0 < summary["agreement"]["new"] == expected < 1
    assert summary["also"]["new"]["metrics"]["r2"] == pytest.approx(second.score(X, X.sum(axis=1)))


@pytest.mark.parametrize("with_text", [False, True])
def test_each_model_takes_its_own_columns(start, with_text):
    first, used = LogisticRegression().fit(FRAME[["c", "a"]], Y), ["d", "a"]
    second = LogisticRegression()
    if with_text:
        encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
        second, used = make_pipeline(encoder, second), ["city", *used]
    engine = start(first, {"new": second.fit(FRAME[used], Y)}, method=("predict_proba",))
    bodies = [FRAME.to_csv(index=False), FRAME.to_json(orient="records", lines=True)]
    for body, kind in zip(
        bodies, ["text/csv; header=present", "application/jsonlines"], strict=True
    ):
        reply = engine.answer(Exchange(kind, "application/jsonlines", body.encode()))
        rows = pd.DataFrame(map(json.loads, reply.body.splitlines()))
        np.testing.assert_allclose(rows.score.tolist(), first.predict_proba(FRAME[["c", "a"]]))
        np.testing.assert_allclose(rows.new_score.tolist(), second.predict_proba(FRAME[used]))


def test_a_row_that_one_model_rejects_has_no_answer(start, tmp_path):
    tree, data = DecisionTreeClassifier(max_depth=3).fit(X, Y), np.tile(X, (30, 1))
    data[[3, 8500], 1] = np.nan
    engine = start(tree, {"v2": LINEAR}, on_error="mark")
    found = score(engine, as_rows(data), np.tile(Y, 30))
    cause = "further model v2: the model rejects this row: it holds NaN."
    assert found.errors == {3: cause, 8500: cause}
    good = np.delete(data, [3, 8500], axis=0)
    assert found.labels.compressed().tolist() == tree.predict(good).tolist()
    assert found.to_pandas().v2_predicted_label.dropna().tolist() == LINEAR.predict(good).tolist()
    summary = summarize(found.statistics)
    assert summary["marked_by_cause"] == {cause: 2} and summary["metrics"]["rows"] == 8998
    assert list(score(engine, as_rows(data[3:4])).errors) == [0]
    with pytest.raises(DataError, match="further model v2") as error:
        score(Engine.open(replace(engine.settings, on_error="fail")), as_rows(data[4:]))
    assert error.value.record == 8496


def test_before_runs_once_for_all_models_and_methods(start, tmp_path):
    (tmp_path / "noting.py").write_text(
        "SEEN = []\ndef clean(text):\n    SEEN.append(text)\n    return text.replace('_', ' ')\n"
    )
    texts = [f"{'free_prize' if y else 'see_you'} w{n % 7}" for n, y in enumerate(Y)]
    words = TfidfVectorizer()
    features = words.fit(cleaned := [text.replace("_", " ") for text in texts]).transform(cleaned)
    first = LogisticRegression().fit(features, Y)
    changing = make_pipeline(StandardScaler(with_mean=False, copy=False), LogisticRegression())
    also = {"a": changing.fit(features.copy(), Y), "b": GaussianNB().fit(features.toarray(), Y)}
    engine = start(first, also, [f"{tmp_path}/noting.py:clean", words], method=BOTH)
    seen = sys.modules["_sparsewire_main_noting"].SEEN
    score(engine, as_table(texts[:2], engine.signature))
    seen.clear()
    found = score(engine, as_table([*texts, "unknown"], engine.signature))
    assert seen == [*texts, "unknown"] and found.statistics.empty == 1
    frame = found[:300].to_pandas()
    assert frame.score_1.tolist() == first.predict_proba(features)[:, 1].tolist()
    assert frame.a_score_1.tolist() == changing.predict_proba(features.copy())[:, 1].tolist()
    assert frame.b_score_1.tolist() == also["b"].predict_proba(features.toarray())[:, 1].tolist()


@pytest.mark.parametrize(
    ("also", "settings", "message"),
    [
        ([BAYES], {}, "give each further model a name"),
        ({"../up": BAYES}, {}, "cannot name"),
        ({"a": BAYES, "A": BAYES}, {}, "cannot name"),
        ({"new": Ridge().fit(X[:, :3], Y)}, {}, "model new: it takes 3 features"),
        ({"new": Ridge().fit(FRAME[list("abcd")], Y)}, {}, "column names"),
        ({"new": TfidfVectorizer().fit(["some text"])}, {}, "it takes text"),
        ({"new": LinearSVC().fit(X, Y)}, {"method": BOTH[1:]}, "new: .* no method 'predict_proba'"),
        ({"new": LinearSVC().fit(X, Y)}, {"threshold": 0.3}, "one threshold cannot apply"),
        (
            {"new": MultinomialNB().fit(X, np.where(Y, "fraud", "ok"))},
            {"class_names": ["ok", "fraud"], "threshold": 0.3},
            "classes in the other order",
        ),
    ],
)
def test_what_cannot_be_scored_together_is_refused(start, also, settings, message):
    with pytest.raises((ModelError, UsageError), match=message):
        start(LINEAR, also, **settings)


def test_a_column_has_one_type_for_all_models(start):
    coded = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(FRAME[["city"]], Y)
    with pytest.raises(ModelError, match="column 'city' differently"):
        start(Ridge().fit(pd.DataFrame({"city": Y}), Y), {"new": coded})


def test_a_further_model_is_in_the_fingerprint_and_the_requirements(tmp_path):
    def staged(name, further, model=LINEAR):
        return lay_out(model, tmp_path / name, also={"new": further}, load=False)

    own = lay_out(BAYES, tmp_path / "own", load=False)
    write_manifest(tmp_path / "own", replace(own, extra_requirements=("emoji",)), None)
    first = staged("a", tmp_path / "own")
    assert "emoji" in first.requirements
    assert first.fingerprint == staged("b", tmp_path / "own").fingerprint
    assert first.fingerprint != staged("c", LINEAR).fingerprint
    assert lay_out(tmp_path / "a", tmp_path / "again", load=False).fingerprint == first.fingerprint
    write_manifest(tmp_path / "own", ModelInfo(versions={"scikit-learn": "0.24.2"}), None)
    with pytest.raises(ModelError, match=r"new: it belongs with scikit-learn 0\.24"):
        staged("d", tmp_path / "own")


def test_models_with_different_code_of_one_name_are_refused(tmp_path):
    for name in "ab":
        (tmp_path / name / "code").mkdir(parents=True)
        (tmp_path / name / "code" / "features.py").write_text(f"NAME = {name!r}")
        joblib.dump(LINEAR, tmp_path / name / "model.joblib")
    with pytest.raises(ModelError, match=r"different code in features\.py"):
        lay_out(tmp_path / "a", tmp_path / "m", also={"new": tmp_path / "b"}, load=False)


def test_a_further_model_must_answer_its_probes(tmp_path):
    lay_out(BAYES, tmp_path / "own")
    lay_out(LINEAR, tmp_path / "m", also={"new": tmp_path / "own"}, load=False)
    [file] = (tmp_path / "m").glob("*/new/model.joblib")
    assert read_manifest(file.parent)[1]
    joblib.dump(MultinomialNB().fit(X, 1 - Y), file)
    with pytest.raises(ModelError, match="model new: the model does not answer as it did"):
        Engine.open(Settings(model_dir=str(tmp_path / "m")))
