"""The boosters' own files and bare boosters, against their libraries' answers."""

import json
import pickle
from importlib import import_module

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler

import sparsewire as sw
from sparsewire.batch.frames import as_table
from sparsewire.errors import UsageError
from sparsewire.model.archive import describe, lay_out, package
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import MANIFEST
from sparsewire.model.scoring.scorer import Scorer
from support.cli import invoke
from support.models import served, texts
from support.server import RECORDIO, model_folder

pytestmark = pytest.mark.peers

_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "unit price": _random.normal(size=300),
        "shop": pd.Categorical(_random.choice(["north", "east", "west"], 300)),
        "count": _random.normal(size=300),
    }
)
NUMBERS = (FRAME["unit price"] + FRAME["shop"].cat.codes + _random.normal(size=300)).to_numpy()
TARGETS = {"binary": (NUMBERS > 1) * 1, "multi": np.digitize(NUMBERS, [0, 2]), "numbers": NUMBERS}
PLAIN = FRAME[["unit price", "count"]].to_numpy()


def fit(library, target, rows=FRAME, **options):
    """A model of the library's scikit-learn class, and the function that saves its own file."""
    kind, y = "Regressor" if target == "numbers" else "Classifier", TARGETS[target]
    module = import_module(library)
    if library == "xgboost":
        options |= {"enable_categorical": True, "n_jobs": 1}
        model = getattr(module, f"XGB{kind}")(n_estimators=5, **options).fit(rows, y)
        return model, model.save_model
    if library == "lightgbm":
        model = getattr(module, f"LGBM{kind}")(n_estimators=5, n_jobs=1, verbose=-1, **options)
        return model.fit(rows, y), model.booster_.save_model
    options |= {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = getattr(module, f"CatBoost{kind}")(iterations=5, **options)
    y = y if target == "numbers" else np.array(["low", "mid", "high"])[y]
    return model.fit(rows, y, cat_features=["shop"] if rows is FRAME else None), model.save_model


def assert_answers_alike(loaded, model, rows=FRAME):
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert hasattr(loaded, "predict_proba") == hasattr(model, "predict_proba")
    if hasattr(model, "predict_proba"):
        assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows), strict=True)
        assert_array_equal(loaded.classes_, model.classes_)


FILES = [
    ("xgboost", "model.json"),
    ("xgboost", "model.ubj"),
    ("lightgbm", "model.txt"),
    ("catboost", "model.cbm"),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("library", "name"), FILES)
def test_a_file_answers_as_its_class(library, name, target, tmp_path):
    model, save = fit(library, target)
    save(tmp_path / name)
    loaded = sw.load(tmp_path / name)
    assert_answers_alike(loaded, model)
    assert_answers_alike(pickle.loads(pickle.dumps(loaded)), model)
    # The columns are found by name, and text becomes the model's categories.
    other = FRAME[FRAME["shop"] != "east"]
    scorer = Scorer(load_model(tmp_path))
    given = other[["count", "shop", "unit price"]].astype({"shop": str})
    found = scorer.score(as_table(given, scorer.info.signature))
    assert_array_equal(np.ravel(found.values), np.ravel(model.predict(other)))


@pytest.mark.parametrize(
    ("library", "target", "options"),
    [
        ("xgboost", "multi", {"objective": "multi:softmax"}),
        ("xgboost", "binary", {"objective": "reg:logistic"}),
        ("xgboost", "numbers", {"booster": "dart"}),
        ("lightgbm", "multi", {"objective": "multiclassova"}),
        ("lightgbm", "binary", {"objective": "multiclass", "num_class": 2}),
        ("lightgbm", "numbers", {"objective": "quantile", "linear_tree": True}),
        ("lightgbm", "numbers", {"objective": lambda y, found: (found - y, np.ones(len(y)))}),
        ("catboost", "numbers", {"loss_function": "RMSEWithUncertainty"}),
    ],
)
def test_other_objectives_without_names(library, target, options, tmp_path):
    model, save = fit(library, target, PLAIN, **options)
    save(tmp_path / "saved.ubj")
    (tmp_path / "saved.ubj").rename(tmp_path / "xgboost-model")  # the name does not count
    assert_answers_alike(sw.load(tmp_path), model, PLAIN)


def test_catboost_as_json(tmp_path):
    model, save = fit("catboost", "binary", PLAIN)
    save(tmp_path / "model.json", format="json")
    assert_array_equal(sw.load(tmp_path).predict(PLAIN), model.predict(PLAIN))


def bare_xgboost():
    import xgboost

    train, valid = (
        xgboost.DMatrix(FRAME[part], TARGETS["binary"][part], enable_categorical=True)
        for part in (slice(200), slice(200, None))
    )
    options = {"objective": "binary:logistic", "eta": 1, "nthread": 1}
    booster = xgboost.train(
        options, train, 50, evals=[(valid, "v")], early_stopping_rounds=3, verbose_eval=False
    )
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    return booster, booster.inplace_predict(FRAME, iteration_range=(0, booster.best_iteration + 1))


def bare_lightgbm():
    import lightgbm

    train = lightgbm.Dataset(FRAME[:200], TARGETS["binary"][:200])
    booster = lightgbm.train(
        {"objective": "binary", "learning_rate": 1, "num_threads": 1, "verbose": -1},
        train,
        valid_sets=[train.create_valid(FRAME[200:], TARGETS["binary"][200:])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.num_trees()
    return booster, booster.predict(FRAME, num_iteration=booster.best_iteration)


def bare_catboost():
    import catboost

    options = {"loss_function": "Logloss", "iterations": 5, "allow_writing_files": False}
    pool = catboost.Pool(FRAME, TARGETS["binary"], cat_features=["shop"])
    model = catboost.train(pool, options | {"thread_count": 1}, verbose=False)
    return model, model.predict(FRAME, prediction_type="Probability")[:, 1]


@pytest.mark.parametrize("train", [bare_xgboost, bare_lightgbm, bare_catboost])
def test_a_bare_booster_stops_at_its_best_iteration(train, tmp_path):
    booster, expected = train()
    joblib.dump(booster, tmp_path / "model.pkl")
    booster.save_model(tmp_path / "own.ubj")
    lay_out(booster, tmp_path / "laid-out", load=False)
    for given in (booster, tmp_path / "model.pkl", tmp_path / "own.ubj", tmp_path / "laid-out"):
        loaded = sw.load(given)
        assert_array_equal(loaded.predict_proba(FRAME)[:, 1], expected)
        assert_array_equal(loaded.predict(FRAME), expected > 0.5)


def test_a_booster_stays_bare_for_a_script_and_in_an_earlier_archive(tmp_path):
    booster, expected = bare_lightgbm()
    script = "def predict_fn(rows, booster): return booster.predict(rows)"
    scripted = load_model(model_folder(tmp_path / "scripted", booster, script))
    assert_array_equal(scripted.predict(FRAME), expected)

    lay_out(booster, tmp_path / "old", load=False)
    manifest = tmp_path / "old" / MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"estimator": "Booster"}))
    assert_array_equal(load_model(tmp_path / "old").predict(FRAME), expected)


@pytest.mark.parametrize(("library", "name"), FILES)
def test_a_file_pins_its_library_and_is_refused_if_cut(library, name, tmp_path):
    path = tmp_path / name
    fit(library, "binary")[1](path)
    build = "xgboost-cpu" if library == "xgboost" else library
    version = import_module(library).__version__
    assert f"{build}=={version}" in describe(path, load=False).requirements
    whole = path.read_bytes()
    for size in (len(whole) // 2, len(whole) - 8):
        path.write_bytes(whole[:size])
        with pytest.raises(sw.ModelError, match="whole file"):
            sw.load(path)


def test_lightgbm_with_the_line_ends_of_windows(tmp_path):
    model, _ = fit("lightgbm", "binary")
    (tmp_path / "model.txt").write_text(model.booster_.model_to_string(), newline="\r\n")
    assert_answers_alike(sw.load(tmp_path), model)


def test_xgboost_reads_earlier_files_but_not_later_ones(tmp_path):
    model, save = fit("xgboost", "binary", PLAIN)
    save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"version": [2, 1, 4]}))
    assert_answers_alike(sw.load(path), model, PLAIN)
    path.write_text(json.dumps(saved | {"version": [99, 1, 0]}, separators=(",", ":")))
    with pytest.raises(sw.ModelError, match=r"saved with xgboost 99\.1\.0"):
        sw.load(path)
    assert "xgboost-cpu==99.1.0" in describe(path).requirements


def test_a_file_is_preferred_to_an_earlier_archive_beside_it(tmp_path):
    package(fit("lightgbm", "multi")[0], tmp_path / "model.tar.gz", load=False)
    model, save = fit("lightgbm", "binary")
    save(tmp_path / "trees.txt")
    assert_answers_alike(sw.load(tmp_path), model)


def test_a_dump_is_no_model(tmp_path):
    booster, _ = bare_xgboost()
    for name in ("dump.txt", "dump.json"):
        booster.dump_model(tmp_path / name, dump_format="json" if "json" in name else "text")
        with pytest.raises(sw.ModelError, match="save_model, not dump_model"):
            sw.load(tmp_path / name)


@pytest.mark.parametrize(("library", "name"), FILES[1:])
def test_a_job_on_a_file(library, name, tmp_path, caplog):
    model, save = fit(library, "multi")
    save(tmp_path / name)
    FRAME.assign(note="x")[["count", "note", "shop", "unit price"]].to_csv(
        tmp_path / "in.csv", index=False
    )
    found = sw.transform(tmp_path / name, tmp_path / "in.csv", method="predict,predict_proba")
    assert_array_equal(np.ravel(found.labels), np.ravel(model.predict(FRAME)))
    assert_array_equal(found.scores, model.predict_proba(FRAME))
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_the_server_on_a_file(tmp_path):
    model, save = fit("lightgbm", "multi", PLAIN)
    save(tmp_path / "model.txt")
    with served(tmp_path / "model.txt") as server:
        found = server.post(sw.encode(PLAIN), accept=RECORDIO).predictions()
    assert_array_equal(found.values, model.predict(PLAIN))


@pytest.mark.parametrize(("library", "name"), FILES)
def test_inspect_knows_a_file_for_a_model(library, name, tmp_path):
    fit(library, "binary")[1](tmp_path / name)
    report = json.loads(invoke("inspect", tmp_path / name, "--json").stdout)
    assert report["kind"] == "model" and library in report["requirements"]


def test_missing_is_forgotten_as_by_xgboosts_own_loader(tmp_path):
    rows = PLAIN.clip(0)
    model, save = fit("xgboost", "binary", rows, missing=0)
    save(tmp_path / "model.json")
    (again := type(model)()).load_model(tmp_path / "model.json")
    assert np.isnan(again.missing)
    assert_answers_alike(sw.load(tmp_path / "model.json"), again, rows)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_bare_booster_may_be_a_part_of_a_file_or_end_a_chain(library, tmp_path):
    scaler = StandardScaler().fit(PLAIN)
    model, _ = fit(library, "multi", rows := scaler.transform(PLAIN))
    booster = model.get_booster() if library == "xgboost" else model.booster_
    joblib.dump({"booster": booster, "scaler": scaler}, path := tmp_path / "bundle.pkl")
    assert_answers_alike(sw.load(f"{path}:booster"), model, rows)
    for last in (booster, f"{path}:booster"):
        chain = sw.load(last, before=f"{path}:scaler", class_names=["a", "b", "c"])
        assert chain.predict(PLAIN).tolist() == ["abc"[code] for code in model.predict(rows)]


def test_a_chain_asks_which_layout_xgboost_was_trained_on(tmp_path):
    documents = texts(300)[0]
    vectorizer = TfidfVectorizer().fit(documents)
    sparse = vectorizer.transform(documents)
    model, _ = fit("xgboost", "multi", dense := sparse.toarray())
    expected = model.predict_proba(dense)
    assert not np.allclose(expected, model.predict_proba(sparse))

    with pytest.raises(UsageError, match="input_layout="):
        sw.transform(model, documents, before=vectorizer)
    for layout, rows in {"dense": dense, "sparse": sparse}.items():
        chain = sw.load(model, before=vectorizer, input_layout=layout)
        again = pickle.loads(pickle.dumps(chain))
        assert_array_equal(again.predict_proba(documents), model.predict_proba(rows))
    told = sw.load(model, before=[vectorizer, lambda rows: rows.toarray()])
    assert_array_equal(told.predict_proba(documents), expected)

    package(model, tmp_path / "chain.tar.gz", before=vectorizer, input_layout="sparse")
    options = {"input_layout": "dense", "method": "predict_proba"}
    found = sw.transform(tmp_path / "chain.tar.gz", documents, **options)
    assert_array_equal(found.values, expected)
    found = sw.transform(model, documents, before=vectorizer, also={"new": model}, **options)
    assert_array_equal(found.to_pandas(), np.hstack([expected, expected]))
