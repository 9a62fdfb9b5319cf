"""Models that only the server can load, and replies that the client does not decode."""

from pathlib import Path

import joblib
import numpy as np
import pytest

import sparsewire as sw
from sparsewire.errors import UsageError
from sparsewire.model.archive import describe
from support.jobs import numbered, toy_model
from support.service import service  # noqa: F401

MODEL_FN = (
    "import joblib\ndef model_fn(folder):\n    return joblib.load(folder + '/model.joblib')\n"
)
PREDICT_FN = "def predict_fn(data, model):\n    return model.predict(data)\n"


@pytest.fixture
def frame():
    import pandas as pd

    chance = np.random.default_rng(0)
    return pd.DataFrame({"age": chance.normal(size=30), "rooms": chance.integers(1, 4, 30)})


@pytest.fixture
def ridge(frame):
    from sklearn.linear_model import Ridge

    return Ridge().fit(frame, 5 * frame.age - frame.rooms)


def scripted(folder, model, script=MODEL_FN):
    (folder / "model" / "code").mkdir(parents=True)
    (folder / "model" / "code" / "inference.py").write_text(script)
    joblib.dump(model, folder / "model" / "model.joblib")
    return folder / "model"


def test_a_model_fn_gets_a_frames_columns_in_their_order_and_dtypes(frame, tmp_path):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    integers = FunctionTransformer(type(frame).select_dtypes, kw_args={"include": "int64"})
    model = make_pipeline(integers, Ridge()).fit(frame, frame.rooms)
    given = frame.assign(other=7.5)[["other", "rooms", "age"]]

    found = sw.transform(scripted(tmp_path, model), given)

    np.testing.assert_allclose(found.values, model.predict(frame))


@pytest.mark.slow
def test_a_files_columns_are_ordered_on_sagemaker(frame, ridge, tmp_path, service):  # noqa: F811
    frame[["rooms", "age"]].to_csv(tmp_path / "in.csv", index=False)
    found = sw.transform(scripted(tmp_path, ridge), tmp_path / "in.csv", on=service.target())
    np.testing.assert_allclose(found.values, ridge.predict(frame))


@pytest.mark.slow
def test_an_old_pickle_gets_its_columns_in_order(frame, ridge, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.1.3")
        joblib.dump(ridge, tmp_path / "old.joblib")
    assert describe(tmp_path / "old.joblib").mismatch
    options = {"environment": {"SPARSEWIRE_ALLOW_VERSION_MISMATCH": "1"}, "name": "old"}
    swapped = frame[["rooms", "age"]].astype(float)

    found = sw.transform(tmp_path / "old.joblib", swapped, **options)

    np.testing.assert_allclose(found.values, ridge.predict(frame))
    renamed = swapped.set_axis(["age", "rooms"], axis=1)
    with pytest.raises(sw.JobError, match="its input is not the same"):
        sw.transform(tmp_path / "old.joblib", renamed, **options)


@pytest.mark.slow
def test_a_missing_column_is_named(frame, ridge, tmp_path):
    with pytest.raises(sw.ModelError, match="lacks: 'age'"):
        sw.transform(scripted(tmp_path, ridge), frame.rename(columns={"age": "years"}))


@pytest.mark.slow
def test_a_predict_fn_is_not_given_columns_in_another_order(frame, ridge, tmp_path):
    model, swapped = scripted(tmp_path, ridge, PREDICT_FN), frame[["rooms", "age"]]
    with pytest.raises(sw.ModelError, match=r"fitted with 'age', 'rooms'.*columns="):
        sw.transform(model, swapped)
    found = sw.transform(model, swapped, columns=["age", "rooms"])
    np.testing.assert_allclose(found.values, ridge.predict(frame))


@pytest.mark.slow
def test_a_predict_fn_of_a_model_that_hides_its_names_needs_their_order(frame, ridge, tmp_path):
    script = PREDICT_FN.replace("model.predict", "model['ridge'].predict")
    model = scripted(tmp_path, {"ridge": ridge}, script)
    with pytest.raises(sw.ModelError, match=r"does not state the order.*columns="):
        sw.transform(model, frame[["rooms", "age"]])


def test_a_layout_that_a_predict_fn_would_ignore_is_refused(tmp_path):
    with pytest.raises(sw.ModelError, match=r"input_layout .* cannot apply"):
        sw.transform(toy_model(tmp_path, extra=PREDICT_FN), numbered(3), input_layout="dense")


def test_a_booster_behind_a_model_fn_needs_the_layout_of_a_sparse_file(tmp_path):
    sw.write(numbered(3), tmp_path / "in.rec")
    with pytest.raises(UsageError, match="input_layout="):
        sw.transform(scripted(tmp_path, "xgboost.sklearn"), tmp_path / "in.rec")


@pytest.mark.parametrize("script", ["", "def predict_fn(X, model): return model.predict(X)"])
def test_the_rows_of_csv_replies_are_counted(tmp_path, script):
    toy, ids = toy_model(tmp_path, extra=script), ['"', "a\nb", "c"]
    job = sw.submit(toy, numbered(3), ids=ids, output=tmp_path / "out", accept="text/csv")
    job.results()
    [raw] = (tmp_path / "out").iterdir()
    assert raw.read_bytes() == b'"""",0\n"a\nb",2\nc,4\n'
    [replies] = Path(job.folder).glob("output-*/replies-1/*")
    replies.write_bytes(replies.read_bytes()[:-1])
    with pytest.raises(sw.JobError, match="has 2 answers for 3 rows" if script else "is damaged"):
        job.results()


def test_raw_npy_is_refused_since_numpy_would_read_one_request(toy, tmp_path):
    with pytest.raises(UsageError, match="only the first"):
        sw.submit(toy, numbered(3), tmp_path / "out", accept="application/x-npy")
