"""Files and pickles that releases wrote. Never write them again: every release must open them."""

import io
import os
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import sparsewire as sw
from support.common import assert_same_matrix
from support.stored import STORED

X = sp.csr_matrix([[0, 1.5, 0], [2, 0, 3], [0, 0, 4], [5, 4, 0]])
IDS = ["007", "é", "c", "d"]

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="NumPy 2 made these pickles")


def unpickled(name):
    return pickle.loads((STORED / "pickles-v2" / f"{name}.pkl").read_bytes())


def reply(name):
    stream = io.BytesIO((STORED / name).read_bytes())
    return sw.sdk.PredictionsDeserializer().deserialize(stream, "application/x-recordio-protobuf")


def check_predictions(found):
    assert type(found) is sw.Predictions
    assert found.ids.tolist() == IDS
    assert found.labels.tolist() == ["no", "yes", None, "no"]
    assert found.scores.tolist() == [-2.75, 3.75, None, -2.75]
    assert list(found.errors) == [2] and found.errors[2].endswith("it holds NaN.")
    assert found.kept.to_pydict() == {"shop": ["x", "y,z", "x", "w"], "n": [1, 2, 3, 2**40]}
    assert found.reasons[1] == [{"feature": "a", "weight": 2}, {"feature": "c", "weight": 1.5}]
    assert found[2:].reasons[0] == []
    assert found.to_pandas()["shop"].tolist() == ["x", "y,z", "x", "w"]


@pytest.mark.parametrize("suffix", ["rec", "tfrecord", "npz", "lmdb"])
def test_rows_with_sparse_labels(suffix):
    rows = sw.read(STORED / f"rows-v2.{suffix}")
    assert_same_matrix(rows.X, X)
    assert rows.ids.tolist() == IDS
    assert rows.labels.toarray().tolist() == [[0, 1, 0, 0.5], [0] * 4, [1, 0, 0, 0], [0, 0, 1, 1]]


def test_npz_with_plain_labels():
    rows = sw.read(STORED / "rows-v1.npz")
    assert_same_matrix(rows.X, X)
    assert (rows.ids.tolist(), rows.labels.tolist()) == (IDS, [0, 1, 1, 0])


def test_reply_with_bytes():
    found = reply("reply-v2.rec.out")
    assert (found.ids.tolist(), found.labels.tolist()) == ([7, 8], [b"caf\xc3\xa9", b"\xff"])


def test_reply_with_kept_columns_and_reasons():
    check_predictions(reply("reply-v3.rec.out"))


def test_model_archive():
    model = sw.load(STORED / "model-v1.tar.gz")
    assert model.decision_function(X).tolist() == [-3, 3.5, 2, -3]


@needs_numpy_2
def test_pickled_rows():
    rows = unpickled("rows")
    assert type(rows) is sw.Rows
    assert_same_matrix(rows.X, X)
    assert (rows.ids.tolist(), rows.labels.tolist()) == (IDS, [0, 1, 1, 0])
    assert rows.feature_names.tolist() == ["a", "b", "c"]
    assert rows[2:].kept.to_pydict() == {"n": [3, 4]}


@needs_numpy_2
@pytest.mark.parametrize("name", ["predictions", "predictions-in-memory"])
def test_pickled_predictions(name):
    found = unpickled(name)
    check_predictions(found)
    assert (found.summary["rows"], found.summary["labels"]) == (4, {"no": 2, "yes": 1})
    if name == "predictions-in-memory":
        assert found.to_pandas(index=True).index.tolist() == [9, 7, 5, 3]


def test_pickled_errors():
    data, model, job, plain, usage, row, too_many, absent = unpickled("errors")
    assert (type(data), str(data)) == (sw.DataError, "a.rec, record 3 (byte 40): cut")
    assert (type(model), type(job), type(plain)) == (sw.ModelError, sw.JobError, sw.SparsewireError)
    assert isinstance(usage, ValueError) and str(usage).startswith("instance_count is 0")
    assert isinstance(row, sw.DataError) and isinstance(row, sw.JobError)
    assert row.record == 0 and "it holds NaN" in str(row)
    assert isinstance(too_many, sw.JobError) and "max_errors is 0" in str(too_many)
    assert isinstance(absent, FileNotFoundError) and "absent.rec does not exist" in str(absent)


@needs_numpy_2
def test_pickled_ragged():
    ragged = unpickled("ragged")
    assert (type(ragged), ragged.to_lists()) == (sw.ragged.Ragged, [[1, 2], [], [3]])


def test_pickled_messages():
    example, features, feature, sequence, record, value = unpickled("messages")
    assert (type(example), type(record)) == (sw.tfrecord.Example, sw.compat.Record)
    assert example.features == features and features.feature["n"] == feature
    assert feature.int64_list.value == [7]
    assert sequence.feature_lists.feature_list["w"].feature[0].bytes_list.value == [b"a"]
    assert (record.uid, record.features["values"]) == ("a", value)
    assert value.float32_tensor.values == [1.5]


@needs_numpy_2
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize(("name", "intercept"), [("loaded", 0.25), ("loaded-with-code", 0)])
def test_pickled_loaded_model(name, intercept):
    model = unpickled(name)
    assert (model.decision_function(X) - intercept).tolist() == [-3, 3.5, 2, -3]
    assert model.predict(X).tolist() == ["no", "yes", "yes", "no"]


def test_a_table_with_a_record_is_carried_on(tmp_path):
    """0.2.0 wrote it, from the first two of these files, which lay in another folder."""
    shutil.copytree(STORED / "table-v1", tmp_path / "out")
    for day, rows in enumerate(["w,0,1.5,0\nx,2,0,3", "y,0,0,4", "z,5,4,0"], 1):
        (path := tmp_path / f"in/dt={day}/rows.csv").parent.mkdir(parents=True)
        path.write_text(f"id,a,b,c\n{rows}\n")
        os.utime(path, (1e9, 1e9))
    options = {"partition_by": "dt", "id_column": "id", "method": "decision_function"}
    model, folders = STORED / "model-v1.tar.gz", (tmp_path / "in", tmp_path / "out")
    assert sw.transform(model, *folders, incremental="append", **options).ids.tolist() == ["z"]
    assert pq.read_table(tmp_path / "out")["score"].to_pylist() == [-3, 3.5, 2, -3]
