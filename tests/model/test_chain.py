"""Models that were saved in parts, against the parts' own calls."""

import csv
import json
import pickle
import shlex
import tarfile
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer, StandardScaler

import sparsewire as sw
from sparsewire import storage
from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import as_rows
from sparsewire.errors import ModelError, UsageError
from sparsewire.image.context import MODEL_REQUIREMENTS, build_context
from sparsewire.model.archive import describe, lay_out, package
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.scoring.scorer import Scorer
from support.common import run_cli
from support.models import served
from support.service import service  # noqa: F401

CLEANING = """
import re

def clean(text):
    return re.sub("0", "o", str(text))

if __name__ == "__main__":
    raise SystemExit("this would train")
"""
TEXTS = ["l0st my c0de", "b0x is br0ken", "inv0ice t00 high", "c0de?", "the b0x", "inv0ice"] * 3
TEAMS = ["login", "shipping", "billing"] * 6
CLEANED = [text.replace("0", "o") for text in TEXTS]
VECTORIZER, ENCODER = TfidfVectorizer().fit(CLEANED), LabelEncoder().fit(TEAMS)
X, CODES = VECTORIZER.transform(CLEANED), ENCODER.transform(TEAMS)
MODEL = LogisticRegression(C=100).fit(X, CODES)
EXPECTED = ENCODER.inverse_transform(MODEL.predict(X)).tolist()
PARTS = {"before": ["cleaning.py:clean", "vectorizer.pkl"], "class_names": "labels.pkl"}
FLAGS = shlex.split("--before cleaning.py:clean --before vectorizer.pkl --class-names labels.pkl")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cleaning.py").write_text(CLEANING)
    for name, part in {"model": MODEL, "vectorizer": VECTORIZER, "labels": ENCODER}.items():
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(part))
    pd.DataFrame({"id": range(18), "text": TEXTS}).to_csv("tickets.csv", index=False)


def test_the_command_gives_the_names_that_the_projects_script_gives(tmp_path):
    assert MODEL.predict(VECTORIZER.transform(TEXTS)).tolist() != CODES.tolist(), "clean matters"
    run_cli("transform", "model.pkl", "tickets.csv", "out.csv", *FLAGS, cwd=tmp_path)
    with open("out.csv") as out:
        assert [row["predicted_label"] for row in csv.DictReader(out)] == EXPECTED


def test_names_reach_the_scores_the_reasons_and_the_metrics():
    frame = pd.DataFrame({"text": TEXTS, "team": CODES})
    options = {"method": "predict,predict_proba", "explain": 1, "label_column": "team"}
    before = [lambda text: text.replace("0", "o"), VECTORIZER]
    found = sw.transform(MODEL, frame, before=before, class_names=["z", "y", "x"], **options)
    assert found.summary["model"]["type"] == type(MODEL).__name__
    assert found.labels.tolist() == ["zyx"[code] for code in MODEL.predict(X)]
    np.testing.assert_array_equal(found.to_pandas()["score_x"], MODEL.predict_proba(X)[:, 2])
    assert "box" in str(found.reasons[4]) and "invoice" in str(found.reasons[5])
    assert '"accuracy": 1.0' in json.dumps(found.summary)


def test_a_packaged_chain_is_probed_and_served(tmp_path):
    info = package("model.pkl", "chain.tar.gz", **PARTS)
    assert (info.signature.kind, info.classes) == ("text", tuple(ENCODER.classes_))
    lay_out("chain.tar.gz", "laid-out")
    assert read_manifest(tmp_path / "laid-out")[1]["answers"]
    with served(tmp_path / "chain.tar.gz", "--workers", 1) as server:
        reply = server.post("\n".join(TEXTS).encode(), "text/plain", "text/csv")
        assert reply.body.decode().split() == EXPECTED
        assert "vectorizer (TfidfVectorizer) is native" in server.log()


@pytest.mark.parametrize("prepared", [False, True])
def test_a_chain_runs_on_sagemaker(service, prepared):  # noqa: F811
    storage.copy("tickets.csv", source := "s3://test-bucket/tickets.csv")
    start = sw.prepare if prepared else sw.submit
    job = start("model.pkl", source, on=service.target(), rehearse=not prepared, **PARTS)
    if prepared:
        sagemaker = storage.aws.client("sagemaker")
        sagemaker.create_model(**job.requests["Model"])
        sagemaker.create_transform_job(**job.requests["Transform"])
    assert job.results().labels.tolist() == EXPECTED


def test_an_image_gets_what_a_chains_function_imports(tmp_path):
    (tmp_path / "cleaning.py").write_text(f"import pytest\n{CLEANING}")
    files = build_context(describe("model.pkl", **PARTS))
    pins = {f"pytest=={pytest.__version__}", f"scikit-learn=={sklearn.__version__}"}
    assert pins <= set(files[MODEL_REQUIREMENTS].decode().split())
    assert "src/sparsewire/model/chain.py" in files


def test_load_is_native_and_can_be_pickled_and_packaged():
    fast = sw.load("model.pkl", **PARTS)
    assert [note.step for note in fast.notes if note.native] == ["vectorizer", "model"]
    assert b"model.chain" not in pickle.dumps(fast)
    lay_out(fast, "again", load=False)
    for each in (fast, pickle.loads(pickle.dumps(fast)), load_model("again")):
        assert each.predict(TEXTS).tolist() == EXPECTED
    np.testing.assert_array_equal(fast.predict_proba(pd.Series(TEXTS)), MODEL.predict_proba(X))


def test_parts_may_be_on_s3(bucket):
    for name in ("cleaning.py", "vectorizer.pkl"):
        storage.copy(name, f"{bucket}/{name}")
    fast = sw.load(MODEL, before=[f"{bucket}/{part}" for part in PARTS["before"]])
    assert fast.predict(TEXTS).tolist() == MODEL.predict(X).tolist()


@pytest.mark.parametrize("form", ["dict", "tuple", "object", "archive"])
def test_a_bundle_is_refused_with_a_command_that_works(form):
    parts, path = {"labels": ENCODER, "clf": MODEL, "tfidf": VECTORIZER}, "bundle.pkl"
    forms = {"dict": parts, "tuple": tuple(parts.values()), "object": SimpleNamespace(**parts)}
    if form == "archive":
        with tarfile.open(path := "model.tar.gz", "w:gz") as archive:
            for name in ("model.pkl", "vectorizer.pkl", "labels.pkl"):
                archive.add(name)
    else:
        joblib.dump(forms[form], path)
    with pytest.raises(ModelError, match=r"\(TfidfVectorizer\)") as refusal:
        sw.load(path)
    _, _, model, _, _, _, before, _, names = shlex.split(str(refusal.value).splitlines()[1])
    assert sw.load(model, before=before, class_names=names).predict(CLEANED).tolist() == EXPECTED


def add_ratio(frame):
    frame["ratio"] = frame["a"] / frame["b"]
    return frame.sort_values("ratio")[["ratio", "a"]]


def score(fast, data, **options):
    scorer = Scorer(fast.__wrapped__, **options)
    return scorer.score(as_table(data, scorer.info.signature))


def test_a_function_gets_the_dataframe_of_a_table():
    frame = pd.DataFrame({"b": [1.0, 8, 2, 5], "a": [4.0, 2, 9, 1]})
    features = add_ratio(frame.copy()).sort_index()
    scaler = StandardScaler().fit(features)
    ridge = Ridge().fit(scaler.transform(features), [1, 2, 3, 4])
    found = score(sw.load(ridge, before=[add_ratio, scaler]), frame)
    np.testing.assert_array_equal(found.values, ridge.predict(scaler.transform(features)))


def test_a_function_that_drops_the_index_keeps_the_order():
    frame = pd.DataFrame({"a": [1.0, 2, 3]}, index=[2, 0, 1])
    ridge = Ridge().fit(frame, [1, 2, 3])
    fast = sw.load(ridge, before=lambda frame: frame.reset_index(drop=True))
    np.testing.assert_array_equal(fast.predict(frame), ridge.predict(frame))


def test_a_function_may_make_the_text_from_several_columns():
    before = [lambda frame: frame.title + " " + frame["body"], *PARTS["before"]]
    frame = pd.DataFrame({"title": "Hello", "body": TEXTS})
    found = score(sw.load(MODEL, before=before, class_names=ENCODER), frame)
    assert found.labels.tolist() == EXPECTED


class Plain:
    def predict(self, rows):
        return MODEL.predict(rows)


@pytest.mark.parametrize("model", [GaussianNB().fit(X.toarray(), CODES), Plain()])
def test_a_model_may_need_dense_rows_or_be_no_estimator(model):
    expected = ENCODER.inverse_transform(model.predict(X.toarray()))
    assert score(sw.load(model, **PARTS), TEXTS).labels.tolist() == expected.tolist()


def test_weighted_counts_are_made_dense_too():
    counts = CountVectorizer().fit_transform(CLEANED)
    weights = TfidfTransformer().fit(counts)
    model = GaussianNB().fit(dense := weights.transform(counts).toarray(), CODES)
    assert sw.load(model, before=weights).predict(counts).tolist() == model.predict(dense).tolist()


def test_a_steps_position_counts_only_the_users_own_steps():
    scaler = StandardScaler().fit(X.toarray())
    model = LogisticRegression().fit(scaled := scaler.transform(X.toarray()), CODES)
    lay_out(model, "laid-out", before=[VECTORIZER, scaler], from_step=2, load=False)
    found = load_model("laid-out").predict_proba(scaled)
    np.testing.assert_array_equal(found, model.predict_proba(scaled))


def test_a_matrix_can_enter_a_chain_at_the_model():
    lay_out("model.pkl", "laid-out", from_step="model", load=False, **PARTS)
    assert Scorer(load_model("laid-out")).score(as_rows(X)).labels.tolist() == EXPECTED


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ([1, 2, 3], ["a", "b", "c"]),
        ([0, 2, 3], LabelEncoder().fit(["a", "aa", "b", "c"])),
        ([0.0, 1.0, 2.0], {"c": 2, "a": 0, "b": 1}),
        (["a", "b", "c"], ["c", "b", "a"]),
        (["A", "B", "C"], ["a", "b", "c"]),
        (["a", "b", "c"], {"a": 0, "b": 1, "c": 2}),
        ([0, 1, 2], "names.txt"),
        ([0, 1, 2], "names.npy"),
        ([0, 1, 2], "names.json:id2label"),
    ],
)
def test_names_are_matched_to_classes(classes, names, tmp_path):
    (tmp_path / "names.txt").write_text("a\nb\nc\n")
    (tmp_path / "names.json").write_text('{"id2label": {"2": "c", "0": "a", "1": "b"}}')
    np.save("names.npy", np.array(["a", "b", "c"], object))
    fast = sw.load(LogisticRegression(C=100).fit(X, np.array(classes)[CODES]), class_names=names)
    assert fast.predict(X).tolist() == ["abc"[code] for code in CODES]


@pytest.mark.parametrize(
    "names", [{0: 1, 1: 2, 2: 3}, {1: 0, 2: 1, 3: 2}, {"0": 1, "1": 2, "2": 3}]
)
def test_names_in_a_dict_may_be_numbers(names):
    assert sw.load(MODEL, class_names=names).predict(X).tolist() == (MODEL.predict(X) + 1).tolist()


@pytest.mark.parametrize("names", [["Spam", "Ham"], ["spam", "not spam"]])
def test_a_class_never_gets_the_name_of_another(names):
    model = LogisticRegression().fit(X, np.where(CODES, "spam", "ham"))
    with pytest.raises(ModelError, match=f"would name the class 'ham' '{names[0]}'"):
        sw.load(model, class_names=names)


def test_numbers_are_labels_for_the_classes_false_and_true():
    chain = sw.load(LogisticRegression().fit(X, CODES > 0), class_names=["no", "yes"])
    assert chain.class_names.of_true_labels(np.array([1.0, 0.0])).tolist() == ["yes", "no"]


TAGS = MultiLabelBinarizer().fit([["red", "big", "old"]])
INDICATORS = np.column_stack([CODES == 0, CODES > 0, CODES == 2]).astype(int)


def test_tags_name_the_columns():
    model = OneVsRestClassifier(LogisticRegression(C=100)).fit(X, INDICATORS)
    sw.transform(model, X, "tags.csv", class_names=TAGS)
    found = pd.read_csv("tags.csv")
    assert list(found) == [f"predicted_label_{tag}" for tag in TAGS.classes_]
    np.testing.assert_array_equal(found, model.predict(X))


def test_tags_are_ranked_by_name():
    model = RandomForestClassifier(5, random_state=0).fit(X, INDICATORS)
    found = Scorer(sw.load(model, class_names=TAGS).__wrapped__, top_k=1).score(as_rows(X))
    best = np.argmax([part[:, 1] for part in model.predict_proba(X)], axis=0)
    assert found.labels[:, 0].tolist() == TAGS.classes_[best].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": ["a", "b"]}, "2 names, which do not fit the model's 3 classes"),
        ({"class_names": ["a", "b", "a"]}, "the same name"),
        ({"class_names": {0: 1, 1: 2, 2: 0}}, "can be read either way"),
        ({"class_names": "vectorizer.pkl"}, "not this TfidfVectorizer"),
        ({"before": "absent.py:clean"}, "no file at absent.py"),
        ({"before": "cleaning.py"}, "cleaning.py:NAME. It defines: clean"),
        ({"before": "vectorizer.pkl:absent"}, "has no part 'absent'"),
        ({"before": "model.pkl"}, "model is a LogisticRegression"),
    ],
)
def test_wrong_parts_are_named(options, message):
    with pytest.raises((ModelError, UsageError), match=message):
        sw.load("model.pkl", **options)


def test_an_answer_without_a_name_is_refused():
    with pytest.raises(ModelError, match="none of the 3 classes"):
        sw.load(Ridge().fit(X, CODES), class_names=ENCODER).predict(X)


def test_the_fingerprint_follows_the_parts_and_their_order(tmp_path):
    def fingerprint(**changes):
        return describe("model.pkl", load=False, **PARTS | changes).fingerprint

    first = fingerprint()
    assert fingerprint() == first
    others = [fingerprint(before=PARTS["before"][::-1]), fingerprint(class_names=["a", "b", "c"])]
    (tmp_path / "cleaning.py").write_text(CLEANING.replace('"o"', '"O"'))
    assert len({first, fingerprint(), *others}) == 4


def test_a_chain_from_another_version_is_packaged_without_being_loaded(tmp_path, monkeypatch):
    (tmp_path / "cleaning.py").write_text(f"import pytest\n{CLEANING}")
    version = sklearn.__version__
    monkeypatch.setattr("sklearn.base.__version__", "1.3.2")
    for name, part in {"model": MODEL, "vectorizer": VECTORIZER, "labels": ENCODER}.items():
        joblib.dump(part, f"{name}.pkl")
        if name == "model":
            with pytest.raises(ModelError, match=f"1.3.2, and vectorizer.pkl with {version}"):
                describe("model.pkl", **PARTS)
    info = lay_out("model.pkl", "laid-out", **PARTS)
    assert info.methods is None
    assert {"scikit-learn==1.3.2", "pytest", "pandas<3"} <= set(info.requirements)
    assert load_model("laid-out", allow_version_mismatch=True).predict(TEXTS).tolist() == EXPECTED
