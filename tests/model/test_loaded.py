import pickle
import sys
from copy import copy, deepcopy

import joblib
import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import sparsewire as sw
from sparsewire.model.archive import lay_out, package
from support.kernels import assert_same_bits, needs_plain_rounding, without
from support.models import NAMES, X, run_script, texts

pytestmark = needs_plain_rounding

DOCUMENTS, TOPICS = texts(60)
MODEL = make_pipeline(TfidfVectorizer(), MaxAbsScaler(), LogisticRegression())
EXPECTED = MODEL.fit(DOCUMENTS, TOPICS).predict_proba(DOCUMENTS)


def assert_is_the_model(loaded):
    with without(TfidfVectorizer, "transform"):
        assert_same_bits(loaded.predict_proba(pa.array(DOCUMENTS)), EXPECTED)
    assert [note.native for note in loaded.notes] == [True, True, True]


def test_an_object_a_file_a_folder_or_an_archive_loads_and_pickles(tmp_path):
    (tmp_path / "folder").mkdir()
    joblib.dump(MODEL, file := tmp_path / "folder" / "model.joblib")
    package(MODEL, archive := tmp_path / "model.tar.gz", load=False)
    for model in (MODEL, sw.load(MODEL), file, str(file.parent), archive):
        loaded = sw.load(model)
        assert_is_the_model(loaded)
        assert_is_the_model(pickle.loads(pickle.dumps(loaded)))


def test_it_has_the_models_methods_and_attributes_but_cannot_be_fitted():
    loaded, vectorizer = sw.load(MODEL), sw.load(MODEL[0])
    assert loaded.classes_.tolist() == ["news", "sport", "tech"]
    assert loaded.score(DOCUMENTS, TOPICS) == MODEL.score(DOCUMENTS, TOPICS)
    assert "tfidfvectorizer (TfidfVectorizer) is native." in repr(loaded)
    assert not hasattr(loaded, "transform")
    assert not hasattr(vectorizer, "predict")
    assert_same_bits(vectorizer.transform(DOCUMENTS), MODEL[0].transform(DOCUMENTS))
    with pytest.raises(AttributeError, match=r"before sw\.load"):
        loaded.fit(DOCUMENTS, TOPICS)


def test_a_job_packages_the_model_that_it_wraps(tmp_path):
    plain, loaded = (
        lay_out(m, tmp_path / n, load=False) for n, m in (("a", MODEL), ("b", sw.load(MODEL)))
    )
    assert loaded == plain


def test_fitting_the_model_again_does_not_reach_it():
    model = deepcopy(MODEL)
    loaded = sw.load(model)
    model.fit(*texts(40, seed=3))
    assert_is_the_model(loaded)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(sw.ModelError, match="a dict, which has none of predict"):
        sw.load({})
    with pytest.raises(sw.ModelError, match="there is no model at"):
        sw.load(tmp_path / "absent.joblib")
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "inference.py").write_text("def model_fn(folder): ...")
    with pytest.raises(sw.ModelError, match="model_fn"):
        sw.load(tmp_path)


def test_a_model_that_fails_its_probes_is_refused(tmp_path):
    model = LogisticRegression().fit(X, NAMES)
    lay_out(model, tmp_path)
    assert_same_bits(sw.load(tmp_path).predict(X), model.predict(X))
    joblib.dump(model.fit(-X, NAMES), tmp_path / "model.joblib")
    with pytest.raises(sw.ModelError, match="does not answer as it did"):
        sw.load(tmp_path)


def test_a_models_code_travels_in_the_pickle_and_is_never_mistaken(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "model" / "code").mkdir(parents=True)
    code = tmp_path / "model" / "code" / "own_rule.py"
    code.write_text("class Rule:\n    def predict(self, X):\n        return 'first'\n")
    (tmp_path / "model" / "model.pkl").write_bytes(b"cown_rule\nRule\n)R.")
    try:
        (tmp_path / "loaded.pkl").write_bytes(pickle.dumps(sw.load(tmp_path / "model")))
        assert sw.load(tmp_path / "model").predict(0) == "first"
        code.write_text(code.read_text().replace("first", "second"))
        with pytest.raises(sw.ModelError, match="has imported another own_rule"):
            sw.load(tmp_path / "model")
    finally:
        sys.modules.pop("own_rule", None)
    script = "import pickle; print(pickle.load(open('loaded.pkl', 'rb')).predict(0))"
    assert run_script(tmp_path / "elsewhere.py", script) == "first\n"


def test_scorers_clone_and_slices_take_it_for_the_model():
    loaded, scorer = sw.load(MODEL), get_scorer("roc_auc_ovr")
    assert scorer(loaded, DOCUMENTS, TOPICS) == scorer(MODEL, DOCUMENTS, TOPICS)
    if hasattr(MODEL, "__sklearn_clone__"):  # from 1.3
        assert_same_bits(clone(loaded).fit(DOCUMENTS, TOPICS).predict_proba(DOCUMENTS), EXPECTED)
    expected = MODEL[:-1].transform(DOCUMENTS)
    with without(TfidfVectorizer, "transform"):
        assert_same_bits(loaded[:-1].transform(DOCUMENTS), expected)


def test_setting_an_attribute_is_refused_as_it_would_change_nothing():
    with pytest.raises(AttributeError, match=r"Set intercept_ before sw\.load"):
        sw.load(MODEL[-1]).intercept_ = 0


@pytest.mark.parametrize("taken", [lambda part: part, copy, deepcopy])
def test_a_part_that_is_changed_or_fitted_again_never_answers_as_before(taken):
    vectorizer, _, classifier = map(taken, sw.load(MODEL).named_steps.values())
    others, features = texts(40, seed=3)[0], MODEL[:-1].transform(DOCUMENTS)
    expected = TfidfVectorizer().fit(others).transform(DOCUMENTS)
    assert_same_bits(vectorizer.fit(others).transform(DOCUMENTS), expected)
    classifier.intercept_ = np.array([0, 99, 0])
    assert set(classifier.predict(features)) == {"sport"}


def test_a_pickled_part_is_the_plain_step():
    pickled = pickle.dumps(sw.load(MODEL)[:])
    assert b"sparsewire" not in pickled
    assert_is_the_model(sw.load(pickle.loads(pickled)))
