"""Pickles of what users get name only public modules, so our files are free to move."""

import inspect
import io
import pickle
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire import errors
from sparsewire.stored.pickles import OLD_NAMES
from support.stored import STORED, restore_jobs

PUBLIC = [
    "sparsewire",
    *(f"sparsewire.{name}" for name in ("compat", "ragged", "sdk", "tfrecord")),
]


def round_trip(value):
    """The copy, once it is seen that the pickle names no internal module."""
    named = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    copy = Spy(io.BytesIO(pickle.dumps(value))).load()
    ours = {module for module in named if module.startswith("sparsewire")}
    assert ours and ours <= {*PUBLIC, "sparsewire.errors"}
    return copy


@pytest.mark.parametrize("module", PUBLIC)
def test_public_classes_have_their_public_module(module):
    values = [getattr(import_module(module), name) for name in import_module(module).__all__]
    assert {value.__module__ for value in values if inspect.isclass(value)} == {module}


def test_data_and_settings():
    rows = round_trip(sw.Rows(np.eye(2), ids=np.array([7, 8])))
    assert (rows.X.tolist(), rows.ids.tolist()) == ([[1, 0], [0, 1]], [7, 8])
    assert round_trip(sw.ragged.Ragged.from_lists([[1], []])).to_lists() == [[1], []]
    assert round_trip(sw.SageMaker("role", kms_key="key")) == sw.SageMaker("role", kms_key="key")
    assert round_trip(sw.sdk.SparseSerializer("tfrecord")).CONTENT_TYPE == "application/x-tfrecord"
    assert type(round_trip(sw.sdk.PredictionsDeserializer())) is sw.sdk.PredictionsDeserializer


@pytest.mark.parametrize("name", ["pieces", "staged"])  # read on first use, and in memory
def test_predictions(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", restore_jobs(tmp_path / "home"))
    found = sw.Job.attach(name).results()
    copy = round_trip(found)
    assert type(copy) is sw.Predictions
    pd.testing.assert_frame_equal(copy.to_pandas(), found.to_pandas())
    assert (copy.summary, copy.errors) == (found.summary, found.errors)


def test_predictions_with_further_outputs():
    found = sw.Predictions(further=(sw.Column("margin", np.array([0.5])),))
    assert round_trip(found).further[0].values.tolist() == [0.5]


def test_messages_and_their_parts():
    messages = pickle.loads((STORED / "pickles-v2" / "messages.pkl").read_bytes())
    _, _, feature, sequence, _, value = messages
    messages += [feature.int64_list, sequence.feature_lists, value.float32_tensor, value.bytes]
    assert round_trip(messages) == messages


def test_loaded_models():
    model = LogisticRegression().fit(np.eye(3), [0, 1, 2])
    assert round_trip(sw.load(model)).predict(np.eye(3)).tolist() == [0, 1, 2]
    with_code = round_trip(sw.load(STORED / "model-v1"))
    assert with_code.decision_function(np.eye(3)).tolist() == [1, -2, 0.5]


class UsersError(sw.DataError):
    pass


def test_errors(tmp_path):
    internal = type("Internal", (sw.DataError,), {"__module__": "sparsewire.jobs.somewhere"})
    copy = round_trip(internal("cut", "a.rec", 3))
    assert (type(copy), str(copy)) == (sw.DataError, "a.rec, record 3: cut")
    for kind in vars(errors).values():
        if inspect.isclass(kind) and issubclass(kind, sw.SparsewireError):
            copy = round_trip(kind("why"))
            assert (type(copy), str(copy)) == (kind, "why")
    with pytest.raises(FileNotFoundError) as caught:
        sw.read(tmp_path / "absent.rec")
    assert isinstance(round_trip(caught.value), FileNotFoundError)
    assert UsersError("why").__reduce__()[0] is UsersError


def test_every_old_name_is_found():
    for module, names in OLD_NAMES.items():
        assert all(callable(getattr(import_module(module), name)) for name in names)


@pytest.mark.cold
def test_old_names_are_found_in_a_module_that_lost_them_and_in_a_package_that_is_gone(tmp_path):
    package = tmp_path / "sparsewire"
    for name in ("__init__.py", "errors.py", "stored/__init__.py", "stored/pickles.py"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(sw.__file__).parent / name, package / name)
    (package / "jobs").mkdir()
    (package / "jobs" / "__init__.py").touch()
    (package / "jobs" / "summary.py").write_text("STILL_HERE = 1")
    script = """
import pickle, sys
print(*[type(error).__name__ for error in pickle.load(open(sys.argv[1], "rb"))[-3:]])
print(sys.modules["sparsewire.jobs.summary"].STILL_HERE)
"""
    command = [sys.executable, "-c", script, STORED / "pickles-v2" / "errors.pkl"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["RowFailure", "JobError", "NotFound", "1"], done.stderr
