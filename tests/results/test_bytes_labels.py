"""Labels that are bytes: UTF-8 in text, and the same bytes when they are read back."""

import json

import numpy as np
import pyarrow.parquet
import pytest

from sparsewire.errors import DataError
from sparsewire.model.probes import digest
from sparsewire.results.layout import layout_of
from sparsewire.results.predictions import Predictions
from sparsewire.results.replies import CSV, JSON, JSONLINES, RECORDIO, encode_reply
from support.answers import read_back, write_predictions

CAFE = np.array([b"caf\xc3\xa9"])


@pytest.mark.parametrize("accept", [CSV, JSON, JSONLINES, RECORDIO])
def test_replies_hold_utf8(accept):
    assert "café".encode() in encode_reply(Predictions(CAFE), accept)


def test_files_column_names_and_probes_hold_utf8(tmp_path):
    for suffix in ("csv", "jsonl", "parquet"):
        write_predictions(
            [Predictions(CAFE, np.ones((1, 1)), None, CAFE)], tmp_path / f"a.{suffix}"
        )
    assert (tmp_path / "a.csv").read_text("utf-8") == "predicted_label,score_café\ncafé,1.0\n"
    assert json.loads((tmp_path / "a.jsonl").read_bytes())["predicted_label"] == "café"
    rows = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist()
    assert rows == [{"predicted_label": "café", "score_café": 1.0}]
    assert digest(CAFE)["values"] == [["café"]]


@pytest.mark.parametrize("accept", [JSONLINES, RECORDIO])
def test_any_bytes_come_back(accept):
    labels = np.array([b"caf\xc3\xa9", b"\xff,"])
    sent = Predictions(labels, np.eye(2), None, labels)
    found = read_back(encode_reply(sent, accept), accept, layout_of(sent))
    assert found.labels.tolist() == found.classes.tolist() == labels.tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_other_bytes_are_no_text(name, tmp_path):
    with pytest.raises(DataError, match="not UTF-8"):
        write_predictions([Predictions(np.array([b"\xff"]))], tmp_path / name)


def test_version_1_replies_give_their_bytes_back():
    layout = {"version": 1, "predicted_label": {"dtype": "|S5", "shape": []}}
    found = read_back('{"predicted_label":"cafÃ©"}\n'.encode(), JSONLINES, layout)
    assert found.labels.tolist() == CAFE.tolist()
