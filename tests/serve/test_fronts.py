"""What is settled when a model is opened holds on every front: its probes and its columns."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.errors import UsageError
from sparsewire.model.archive import lay_out
from sparsewire_serve import input_fn, predict_fn
from support.common import random_csr
from support.fronts import FRONTS, SCRIPT, serving
from support.server import RECORDIO, failed_start, model_folder

FRAME = pd.DataFrame(random_csr(columns=3, density=0.9).toarray(), columns=["z", "a", "m"])
MODEL = LogisticRegression().fit(FRAME, FRAME["z"] > FRAME["a"])
EXPECTED = MODEL.predict(FRAME).tolist()
SENT = FRAME.assign(unused=7.0)[["a", "unused", "m", "z"]]
COLUMNS = {"SPARSEWIRE_COLUMNS_FILE": "columns.json"}
OWN_PREDICT_FN = "def predict_fn(data, model):\n    return model.predict(data)"


@pytest.fixture
def flipped(tmp_path):
    """A packaged model that now gives every row the other label."""
    lay_out(MODEL, tmp_path)
    [file] = (path for path in tmp_path.iterdir() if path.stem == "model")
    model = joblib.load(file)
    model.classes_ = model.classes_[::-1]
    joblib.dump(model, file)
    return tmp_path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "columns.json").write_text(json.dumps(list(SENT)))
    return model_folder(tmp_path, MODEL)


@pytest.mark.parametrize("script", [None, SCRIPT, OWN_PREDICT_FN], ids=["none", "model", "predict"])
def test_failed_probes_stop_a_server(flipped, script):
    assert "does not answer as it did" in failed_start(model_folder(flipped, script=script))


def test_failed_probes_stop_the_hooks(flipped):
    with pytest.raises(sw.ModelError, match="does not answer as it did"), serving("hooks", flipped):
        pass


@pytest.mark.parametrize("front", FRONTS)
def test_the_columns_file_names_rows_that_bring_no_names(front, folder):
    with serving(front, folder, **COLUMNS) as served:
        for body, kind in [
            (sw.encode(SENT.to_numpy()), RECORDIO),
            (SENT.to_csv(index=False, header=False), "text/csv"),
            (json.dumps(SENT.to_numpy().tolist()), "application/json"),
        ]:
            assert served.post(body, kind).json() == EXPECTED
        assert served.post(sw.encode(FRAME.to_numpy())).status == 400


def test_no_hook_of_a_script_gets_columns_in_the_wrong_order(folder):
    body = sw.encode(SENT.to_numpy())
    with serving("hooks", folder, **COLUMNS) as hooks, hooks.alone():
        np.testing.assert_array_equal(input_fn(body, RECORDIO), FRAME)
        with pytest.raises(UsageError, match="without their names"):
            predict_fn(SENT.to_numpy()[:, 1:], hooks.model)
        hooks.loaded.model = None  # as with a model_fn of the script's own
        assert predict_fn(input_fn(body, RECORDIO), MODEL).tolist() == EXPECTED
    log = failed_start(model_folder(folder, script=OWN_PREDICT_FN), **COLUMNS)
    assert "without their names" in log
