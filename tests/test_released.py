"""What release 0.1 left with its users. Never make these files or digests again."""

import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import scipy.sparse as sp

import sparsewire as sw

STORED = Path(__file__).parent / "stored"


def unpickled(name):
    return pickle.loads((STORED / "pickles-v1" / f"{name}.pkl").read_bytes())


def test_pickled_rows_and_predictions():
    rows, predictions = unpickled("rows"), unpickled("predictions")
    assert (type(rows), type(predictions)) == (sw.Rows, sw.Predictions)
    assert (rows[1:].X.tolist(), rows.ids.tolist()) == ([[2, 0]], [7, 8])
    assert (predictions[1:].labels.tolist(), predictions.scores.tolist()) == (["yes"], [-1, 2])
    assert predictions.to_pandas()["id"].tolist() == [7, 8]


def test_pickled_messages():
    example = unpickled("example")
    assert type(example) is sw.tfrecord.Example
    assert example.features == unpickled("features")
    assert example.features.feature["n"].int64_list.value == [7]
    assert unpickled("record") == sw.compat.Record(uid="a")


def test_pickled_error():
    error = unpickled("error")
    assert (type(error), error.source, error.record, error.offset) == (sw.DataError, "a.rec", 3, 40)


def test_a_pickle_opens_where_sparsewire_was_not_imported():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).ids)"
    command = [sys.executable, "-c", script, STORED / "pickles-v1" / "rows.pkl"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "[7 8]\n"


MATRIX = sp.csr_matrix([[0, 1.5, 0], [2, 0, 3]])
MODEL = "a6fa1d940938fcfe362cf803c280be86596fca73f8abdc7088fe5e4d0a0e7d1d"
# The data (text stands for a file), the options, and the digests of model, input and settings.
JOBS = {
    "plain": (
        MATRIX,
        {},
        MODEL,
        "143d401adf9dac19c6ea6481751c8d932f53e4e4ef9e629a308b2191d1c21c79",
        "d7a0f2fff665f2bdc8707e2d8c38f40d99c7088a2ec8accc8989f3f7aa659862",
    ),
    "options": (
        MATRIX,
        {
            "ids": ["a", "b"],
            "method": "predict,decision_function",
            "on_error": "mark",
            "wire_format": "tfrecord",
            "environment": {"A": "b"},
        },
        MODEL,
        "552842e32b008474b0a33291a677bd0f7cf021afbe7f61d047cd58582912a615",
        "17b43a61fbc9e791d15d24c4a75f7e73216aa6ce8c9c315b5e02a401238257b0",
    ),
    "frame": (
        pd.DataFrame({"id": [7, 8], "a": [0, 2], "b": [1.5, 0], "c": [False, True]}),
        {"id_column": "id"},
        "d8ddd8bf26ba6c48d85f898e7e2e74afaf1cbf46ed600983080a5dde9a8d86bf",
        "e43e6ab6e07bbae79b0a39ef77158d19c15ee0d7def8939b141f4607a9ae843b",
        "03d23e60760f515af346cd3b4a34e3fcec213f98e20be7eef9869410483698e6",
    ),
    "csv": (
        "id;a;b;c\nx;0;1,5;\ny;2;0;3\n",
        {
            "format": "csv",
            "id_column": "id",
            "columns": ["a", "b", "c"],
            "missing": 0,
            "delimiter": ";",
            "decimal": ",",
            "encoding": "cp1252",
            "header": 1,
        },
        MODEL,
        None,
        "ec3fe48de89dbf1abfd9863bfc6119bfae48937743d10ab829125c3044646920",
    ),
    "libsvm": (
        "1 2:1.5\n0 1:2 3:3\n",
        {"index_base": 1},
        MODEL,
        None,
        "8ffa4f17c5584a8d1c42f50cf8b107ebd28c50d7e7fcca0624640fc0a1be9bda",
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_named_job_is_known_again(name, tmp_path, monkeypatch, capsys):
    data, options, model, given, settings = JOBS[name]
    if isinstance(data, str):
        path = tmp_path / "rows"
        path.write_text(data)
        data, status = str(path), path.stat()
        listing = [(data, f"{status.st_size:x}-{status.st_mtime_ns:x}")]
        given = hashlib.sha256(repr(listing).encode()).hexdigest()
    stored = json.loads((STORED / "job-v1" / "job.json").read_text())
    stored |= {"name": name, "fingerprint": {"model": model, "input": given, "settings": settings}}
    folder = tmp_path / "sparsewire" / "jobs" / name
    shutil.copytree(STORED / "job-v1", folder)
    (folder / "job.json").write_text(json.dumps(stored))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    sw.submit(STORED / "model-v1", data, name=name, dry_run=True, **options)

    assert "would be attached to" in capsys.readouterr().out
