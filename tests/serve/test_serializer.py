"""The SDK's serializer and deserializer with text and tables, against the server over HTTP."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sparsewire.sdk import PredictionsDeserializer, SparseSerializer
from support.fronts import serving

TEXTS = ["late goal\nwins", "", "rates rise, again", 'café "cup"', "007"]
FRAME = pd.DataFrame(
    {"body": TEXTS, "desk": ["007", "7", None, "7", "007"], "n": [1, 2, 3, 4, 5], "x": 0.1}
)
Y = ["sport", "none", "money", "sport", "none"]
SCORES = {"SPARSEWIRE_METHOD": "predict_proba"}


def post(server, data, format="recordio"):
    """As the SDK does, which reads the content type before it shows the serializer any data."""
    serializer = SparseSerializer(format)
    content_type = serializer.CONTENT_TYPE
    return server.post(serializer.serialize(data), content_type, PredictionsDeserializer.ACCEPT[0])


def predict(server, data, format="recordio"):
    reply = post(server, data, format)
    assert reply.status == 200, reply.body
    stream = io.BytesIO(reply.body)
    return PredictionsDeserializer().deserialize(stream, reply.headers["Content-Type"])


@pytest.mark.parametrize("front", ["server", "hooks"])
def test_text(front, tmp_path):
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS, Y)
    expected = model.predict_proba(TEXTS)
    with serving(front, tmp_path, model, **SCORES) as server:
        forms = [TEXTS, iter(TEXTS), np.array(TEXTS), FRAME["body"], FRAME[["body", "n"]]]
        for data in [*forms, pa.table({"body": TEXTS})]:
            np.testing.assert_array_equal(predict(server, data).values, expected)
        np.testing.assert_array_equal(predict(server, TEXTS[0], "tfrecord").values, expected[:1])

        named = predict(server, pd.DataFrame({"id": list("vwxyz"), "body": TEXTS}))
        assert named.ids.tolist() == list("vwxyz")
        np.testing.assert_array_equal(named.values, expected)

        refused = post(server, ["goal", None])
        assert (refused.status, refused.json()["record"]) == (400, 1)
        assert "one column of text" in post(server, FRAME).json()["error"]


def test_a_table_keeps_its_names_and_types(tmp_path):
    steps = [(TfidfVectorizer(), "body"), (OneHotEncoder(), ["desk", "n"]), ("passthrough", ["x"])]
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(FRAME, Y)
    with serving("server", tmp_path, model, **SCORES) as server:
        found = predict(server, FRAME[["x", "n", "desk", "body"]].assign(unused=True))
        np.testing.assert_allclose(found.values, model.predict_proba(FRAME), rtol=1e-12)
        assert "'desk'" in post(server, FRAME.drop(columns="desk")).json()["error"]


def test_numbers_are_matched_by_name(tmp_path):
    model = LogisticRegression().fit(FRAME[["n", "x"]], Y)
    with serving("server", tmp_path, model, **SCORES) as server:
        found = predict(server, FRAME[["x", "n"]])
        np.testing.assert_allclose(found.values, model.predict_proba(FRAME[["n", "x"]]), rtol=1e-12)
        refused = post(server, FRAME.assign(x=[0, 0, np.nan, 0, 0]))
        assert (refused.status, refused.json()["record"]) == (400, 2)
