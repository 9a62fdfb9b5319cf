"""skops files, MLflow's folders and its registry, as those libraries write them."""

import json
import pickle
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sparsewire as sw
from sparsewire.model.archive import describe, lay_out
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.cli import invoke
from support.models import CLASSES, NAMES, X, texts
from support.server import RECORDIO, running

pytestmark = pytest.mark.peers

MODEL = LogisticRegression().fit(X, NAMES)
DENSE = X.toarray()
NO_PINS = {"pip_requirements": []}  # MLflow takes seconds to infer them


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    import mlflow

    return mlflow


def test_a_skops_file(tmp_path):
    import prettytable
    import skops.io

    documents, topics = texts()
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(documents, topics)
    model.other_library_ = prettytable.from_csv
    skops.io.dump(model, path := tmp_path / "model.skops")
    assert_array_equal(sw.load(path).predict_proba(documents), model.predict_proba(documents))
    assert json.loads(invoke("inspect", path, "--json").stdout)["kind"] == "model"
    pins = {f"{name}=={version(name)}" for name in ("skops", "prettytable")}
    assert pins < set(describe(path).requirements)


def test_a_skops_file_of_another_scikit_learn_is_not_run(tmp_path, monkeypatch):
    import skops.io

    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.4.2")
        skops.io.dump(MODEL, path := tmp_path / "model.skops")
    with pytest.raises(sw.ModelError, match=r"saved with scikit-learn 1\.4\.2"):
        sw.load(path)
    assert describe(path).requirements == ("scikit-learn==1.4.2", "numpy<2", "scipy<1.14", "skops")


@pytest.mark.parametrize("form", ["pickle", "cloudpickle", "skops"])
def test_a_folder_with_code(mlflow, form, tmp_path, monkeypatch):
    name = f"cleaning_{form}"
    (tmp_path / f"{name}.py").write_text("def clean(text): return text.replace('w1', 'w2')")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        documents, topics = texts()
        vectorizer = TfidfVectorizer(preprocessor=__import__(name).clean)
        model = make_pipeline(vectorizer, LogisticRegression()).fit(documents, topics)
        trusted = {"skops_trusted_types": [f"{name}.clean"]} if form == "skops" else {}
        mlflow.sklearn.save_model(
            model,
            tmp_path / "m",
            serialization_format=form,
            code_paths=[str(tmp_path / f"{name}.py")],
            **trusted | NO_PINS,
        )
    del sys.modules[name]
    found = sw.load(tmp_path / "m").predict_proba(documents)
    assert_array_equal(found, model.predict_proba(documents))


@pytest.mark.parametrize("flavor", ["xgboost", "lightgbm", "lightgbm booster", "catboost"])
def test_a_folder_of_a_booster(mlflow, flavor, tmp_path):
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    model = {
        "xgboost": XGBClassifier(n_estimators=3, n_jobs=1),
        "lightgbm": LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1),
        "catboost": CatBoostClassifier(3, verbose=0, allow_writing_files=False, thread_count=1),
    }[library := flavor.split()[0]].fit(DENSE, CLASSES)
    saved = model.booster_ if "booster" in flavor else model
    getattr(mlflow, library).save_model(saved, tmp_path / "m", **NO_PINS)
    loaded = sw.load(tmp_path / "m")
    assert_array_equal(loaded.predict(DENSE), model.predict(DENSE))
    assert_array_equal(loaded.predict_proba(DENSE), model.predict_proba(DENSE))
    assert any(
        line.startswith(library) for line in describe(tmp_path / "m", load=False).requirements
    )


def test_the_image_gets_the_folders_pins(mlflow, tmp_path):
    sklearn = f"scikit-learn=={version('scikit-learn')}"
    pins = [sklearn, "numpy==2.0.1", "cloudpickle==2.2.1", "xgboost==3.0.5", "nltk==3.9", "tqdm==4"]
    mlflow.sklearn.save_model(MODEL, tmp_path / "m", pip_requirements=pins)
    (tmp_path / "mine.txt").write_text("tqdm==4.66")
    info = lay_out(
        tmp_path / "m", tmp_path / "laid-out", requirements=tmp_path / "mine.txt", load=False
    )
    installed = [f"{name}=={version(name)}" for name in ("joblib", "scipy", "skops")]
    expected = [sklearn, "numpy==2.0.1", "xgboost-cpu==3.0.5", "nltk==3.9", "tqdm==4.66"]
    assert sorted(info.requirements) == sorted(expected + installed)
    assert_array_equal(sw.load(tmp_path / "laid-out").predict(X), MODEL.predict(X))
    again = describe(tmp_path / "laid-out", load=False)
    assert sorted(again.requirements) == sorted(info.requirements)


def test_a_function_that_another_python_compiled_is_not_run(mlflow, tmp_path):
    model = make_pipeline(TfidfVectorizer(preprocessor=lambda text: text), LogisticRegression())
    folder = tmp_path / "m"
    model.fit(*texts())
    mlflow.sklearn.save_model(model, folder, serialization_format="cloudpickle", **NO_PINS)
    text = (folder / "MLmodel").read_text()
    (folder / "MLmodel").write_text(text.replace("python_version: 3.", "python_version: 3.1"))
    assert "compiled by Python" in describe(folder).mismatch
    with pytest.raises(sw.ModelError, match="compiled by Python"):
        sw.load(folder)


def test_the_folders_predict_function_is_the_default(mlflow, tmp_path):
    folder = tmp_path / "m"
    mlflow.sklearn.save_model(MODEL, folder, pyfunc_predict_fn="predict_proba", **NO_PINS)
    expected = mlflow.pyfunc.load_model(str(folder)).predict(X)
    assert expected.shape == (120, 4)
    assert_array_equal(sw.transform(folder, X).values, expected)
    assert_array_equal(sw.transform(folder, X, method="predict").values, MODEL.predict(X))
    with running(folder) as server:
        found = server.post(sw.encode(X), accept=RECORDIO).predictions()
    np.testing.assert_allclose(found.values, expected, 1e-6)


def test_references(mlflow):
    other = LogisticRegression().fit(X, NAMES[::-1])
    options = {"name": "model", "registered_model_name": "topics", **NO_PINS}
    with mlflow.start_run() as run:
        logged = mlflow.sklearn.log_model(MODEL, **options)
    with mlflow.start_run():
        mlflow.sklearn.log_model(other, **options)
    mlflow.register_model(logged.model_uri, "topics")
    client = mlflow.MlflowClient()
    client.set_registered_model_alias("topics", "champion", "1")
    for uri in (f"runs:/{run.info.run_id}/model", "models:/topics/latest", logged.model_uri):
        assert_array_equal(sw.load(uri).predict(X), MODEL.predict(X))
    assert_array_equal(sw.load("models:/topics/2").predict(X), other.predict(X))
    for uri in ("models:/topics@nobody", "models:/topics/9", f"runs:/{'0' * 32}/model"):
        with pytest.raises(sw.ModelError, match="MLflow cannot give"):
            sw.load(uri)

    found = sw.transform("models:/topics@champion", X, name="by-alias")
    assert_array_equal(found.values, MODEL.predict(X))
    status = json.loads(invoke("job", "status", "by-alias", "--json").stdout)
    assert status["model_version"] == "models:/topics/1"
    assert sw.submit("models:/topics/1", X, name="by-alias").status() == "Completed"
    client.set_registered_model_alias("topics", "champion", "3")  # of the very same files
    with pytest.raises(sw.JobError, match="its model is not the same"):
        sw.transform("models:/topics@champion", X, name="by-alias")


@pytest.mark.parametrize("flavor", ["sklearn", "xgboost", "lightgbm", "catboost"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_signature_names_the_columns_of_a_model_without_names(mlflow, flavor, tmp_path):
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    model = {
        "sklearn": make_pipeline(StandardScaler(), LogisticRegression()),
        "xgboost": XGBClassifier(n_estimators=3, n_jobs=1),
        "lightgbm": LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1),
        "catboost": CatBoostClassifier(3, verbose=0, allow_writing_files=False, thread_count=1),
    }[flavor].fit(DENSE, CLASSES)
    frame, folder = pd.DataFrame(DENSE, columns=list("abcdefghijkl")), tmp_path / "m"
    signature = mlflow.models.infer_signature(frame)
    getattr(mlflow, flavor).save_model(model, folder, signature=signature, **NO_PINS)
    mixed, expected = frame.iloc[:, ::-1].assign(other=1.0), model.predict_proba(DENSE)

    loaded = pickle.loads(pickle.dumps(sw.load(folder)))
    behind = sw.load(folder, before=lambda frame: frame.drop(columns="other"))
    for found in (loaded.predict_proba(mixed), loaded.predict_proba(DENSE)):
        assert_allclose(found, expected)
    assert_allclose(behind.predict_proba(mixed), expected)
    engine = Engine.open(Settings(model_dir=str(folder), method=("predict_proba",)))
    batch = engine.decode(mixed.to_parquet(), "application/x-parquet")
    assert_allclose(next(engine.score(batch)).values, expected)
    with pytest.raises(sw.DataError, match="'a'"):
        engine.decode(mixed.drop(columns="a").to_parquet(), "application/x-parquet")
    if flavor == "sklearn":
        mixed.to_csv(tmp_path / "in.csv", index=False)
        assert_array_equal(sw.transform(folder, tmp_path / "in.csv").values, model.predict(DENSE))
