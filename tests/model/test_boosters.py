"""XGBoost and LightGBM, through their scikit-learn classes."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from sparsewire.batch.frames import as_table
from sparsewire.errors import UsageError
from sparsewire.model.archive import describe
from sparsewire.model.startup import start_scorer
from support.models import CLASSES, FLAGS, NAMES, X, assert_same_answers, score, served
from support.server import RECORDIO
from support.service import service  # noqa: F401

pytestmark = pytest.mark.peers

DENSE = X.toarray()
PROBA = {"method": "predict_proba"}


def xgboost(rows):
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=10, n_jobs=2).fit(rows, CLASSES)


def lightgbm(rows):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_estimators=10, min_child_samples=3, n_jobs=2, verbose=-1).fit(
        rows, NAMES
    )


@pytest.fixture(scope="module")
def dense_trained():
    model = xgboost(DENSE)
    assert (model.predict(X) != model.predict(DENSE)).mean() > 0.2, "the trap must be there"
    return model


def test_a_sparse_file_needs_input_layout(dense_trained, tmp_path):
    path = str(tmp_path / "rows.libsvm")
    dump_svmlight_file(X, CLASSES, path)
    with pytest.raises(UsageError, match="input_layout"):
        sw.transform(dense_trained, path)
    found = sw.transform(dense_trained, path, input_layout="dense", **PROBA)
    assert_same_answers(found.values, dense_trained.predict_proba(DENSE))


def test_dense_rows_stay_dense(dense_trained, tmp_path):
    sw.write(DENSE, tmp_path / "rows.tfrecord")
    found = sw.transform(dense_trained, tmp_path / "rows.tfrecord", **PROBA)
    assert_same_answers(found.values, dense_trained.predict_proba(DENSE))


def test_the_layout_and_the_library_reach_sagemaker(dense_trained, service, bucket):  # noqa: F811
    import xgboost

    sw.write(X, f"{bucket}/rows.rec")
    found = sw.transform(
        dense_trained, f"{bucket}/rows.rec", input_layout="dense", on=service.target()
    )
    assert_same_answers(found.values, dense_trained.predict(DENSE))
    info = describe(service.models[0]["PrimaryContainer"]["ModelDataUrl"])
    assert (info.input_layout, info.layout_matters) == ("dense", True)
    pins = {f"{name}=={xgboost.__version__}" for name in ("xgboost", "xgboost-cpu")}
    assert len(pins.intersection(info.requirements)) == 1


def test_dense_rows_can_be_made_sparse():
    model = xgboost(X)
    assert_same_answers(
        score(model, DENSE, input_layout="sparse", **PROBA).values, model.predict_proba(X)
    )


@pytest.mark.parametrize("train", [xgboost, lightgbm])
def test_several_workers_answer_with_explicit_zeros_and_integers(train, tmp_path):
    model, zeros = train(X), X.copy()
    zeros.data[::3] = 0
    counts = sp.csr_matrix(X, dtype=np.int64)
    asked = [(zeros, "recordio"), (zeros, "tfrecord"), (counts, "recordio")] * 4
    joblib.dump(model, tmp_path / "model.joblib")

    def post(rows, format):
        kind = RECORDIO if format == "recordio" else "application/x-tfrecord"
        return server.post(sw.encode(rows, format), kind, RECORDIO).predictions().values

    flags = ("--workers", 3, "--method", "predict_proba")
    with served(tmp_path / "model.joblib", *flags) as server, ThreadPoolExecutor(6) as pool:
        found = list(pool.map(post, *zip(*asked, strict=True)))
    for answers, (rows, _) in zip(found, asked, strict=True):
        assert_same_answers(answers, model.predict_proba(rows.astype(np.float64)))
    assert "needs dense" not in server.log()


def test_lightgbm_needs_no_layout_and_reaches_the_requirements(service):  # noqa: F811
    import lightgbm as library

    model, counts = make_pipeline(lightgbm(X)), sp.csr_matrix(X, dtype=np.int32)
    found = sw.transform(model, counts, on=service.target(), rehearse=False)
    assert_same_answers(found.values, model.predict(counts.astype(float)))
    info = describe(service.models[0]["PrimaryContainer"]["ModelDataUrl"])
    assert (info.layout_matters, info.feature_names) == (False, None)
    assert f"lightgbm=={library.__version__}" in info.requirements


@pytest.mark.parametrize("train", [xgboost, lightgbm])
def test_a_frame_with_spaces_in_its_names(train):
    frame = pd.DataFrame(DENSE, columns=[f"column {n}" for n in range(12)])
    model = train(frame)
    found = sw.transform(model, frame[frame.columns[::-1]], **PROBA)
    assert_same_answers(found.values, model.predict_proba(frame))


def test_top_k_gives_xgboosts_best_tags():
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=5).fit(DENSE, FLAGS)
    best = np.argsort(-model.predict_proba(DENSE), axis=1, kind="stable")[:, :2]
    assert_same_answers(score(model, DENSE, top_k=2).labels, best)


def test_categories_that_xgboost_garbles_come_from_the_data():
    from xgboost import XGBClassifier

    frame = pd.DataFrame({"name": pd.Categorical(NAMES), "size": DENSE[:, 0]})  # one is "née"
    model = XGBClassifier(n_estimators=5, enable_categorical=True).fit(frame, CLASSES)
    scorer = start_scorer(model, in_child=False, **PROBA)
    assert_same_answers(scorer.score(as_table(frame, None)).values, model.predict_proba(frame))
    with pytest.raises(sw.DataError, match=r"^the model takes column 'name' as a pandas category"):
        scorer.score(as_table(frame.astype({"name": str}), None))


def test_lightgbm_takes_ordered_categories_from_text():
    sizes = pd.Categorical(np.where(CLASSES % 2, "low", "high"), ["low", "high"], ordered=True)
    frame = pd.DataFrame({"size": sizes, "x": DENSE[:, 0], "name": pd.Categorical(NAMES)})
    model = lightgbm(frame)
    scorer = start_scorer(model, in_child=False, **PROBA)
    found = scorer.score(as_table(frame.astype({"size": str, "name": str})[::-1], None))
    assert_same_answers(found.values, model.predict_proba(frame)[::-1])
