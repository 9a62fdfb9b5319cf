"""Text and tables, as people post them, on every front."""

import gzip
import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from support.fronts import FRONTS, serving
from support.models import X, assert_same_answers, served
from support.pipelines import BODIES, LABELS, NEW, TRAIN, fitted, lines, records
from support.server import RECORDIO, model_folder, running

PROBABILITIES = {"SPARSEWIRE_METHOD": "predict_proba"}
TEXTS = [*NEW.body[:5], "12", "NA", "née"]


def answers(server, body, kind):
    reply = server.post(body, kind, RECORDIO)
    assert reply.status == 200, (kind, reply.body)
    return reply.predictions()


def refusal(server, body, kind):
    reply = server.post(body, kind, RECORDIO)
    assert reply.status == 400, (kind, reply.body)
    return reply.json()["error"]


@pytest.mark.parametrize("front", FRONTS)
def test_text(front, tmp_path):
    model, frame = fitted("tfidf")[0], pd.DataFrame({"id": range(8), "review": TEXTS})
    bodies = [
        (json.dumps(TEXTS).encode(), "application/json"),
        (json.dumps({"instances": TEXTS}).encode(), "application/json"),
        (lines(TEXTS), "application/jsonlines"),
        ("\r\n".join(TEXTS).encode(), "text/plain; charset=utf-8"),
        ("\n".join(TEXTS).encode(), "text/csv"),
        *((encode(frame), kind) for kind, encode in BODIES.items()),
    ]
    with serving(front, tmp_path, model, **PROBABILITIES) as server:
        for body, kind in bodies:
            assert_same_answers(answers(server, body, kind).values, model.predict_proba(TEXTS))
        assert_same_answers(answers(server, b"12", "text/csv").values, model.predict_proba(["12"]))
        assert len(answers(server, b"[]", "application/json")) == 0
        assert "starts from raw text" in refusal(server, sw.encode(X), RECORDIO)
        assert "record 1: " in refusal(server, b'["a", null]', "application/json")
        assert "compressed" in refusal(server, gzip.compress(b"a"), "text/plain")


@pytest.mark.parametrize("front", FRONTS)
def test_tables(front, tmp_path):
    (model, expected), frame = fitted("mixed"), NEW.rename(columns={"key": "id"})
    with serving(front, tmp_path, model, **PROBABILITIES) as server:
        for kind, encode in BODIES.items():
            found = answers(server, encode(frame[frame.columns[-2::-1]]), kind)
            assert_same_answers(found.values, expected)
            assert found.ids.astype(int).tolist() == NEW.key.tolist()
            assert "'zone'" in refusal(server, encode(frame.drop(columns="zone")), kind)
        for columns in (
            NEW,
            NEW.drop(columns=["key", "day"]),
        ):  # as it was fitted, or as it is used
            body = columns.to_csv(index=False, header=False).encode()
            assert_same_answers(answers(server, body, "text/csv").values, expected)
        message = refusal(server, frame.assign(code=7).to_parquet(), "application/x-parquet")
        assert message.startswith("column 'code' holds int64, but the model takes text")


@pytest.mark.parametrize("front", FRONTS)
def test_a_marked_row_keeps_its_place_and_its_id(front, tmp_path):
    model, expected = fitted("mixed")
    rows = records(NEW.rename(columns={"key": "id"}))
    rows[1]["body"], rows[3]["visits"] = None, "many"
    with serving(front, tmp_path, model, SPARSEWIRE_ON_ERROR="mark", **PROBABILITIES) as server:
        found = answers(server, lines(rows), "application/jsonlines")
    assert "column 'body' is null" in found.errors[1] and "column 'visits'" in found.errors[3]
    assert found.ids.tolist() == NEW.key.tolist()
    assert_same_answers(np.delete(found.values.data, [1, 3], 0), np.delete(expected, [1, 3], 0))


def test_a_numeric_model_takes_named_columns_in_any_order(tmp_path):
    model = LogisticRegression().fit(TRAIN[["visits", "member"]], LABELS)
    with serving("server", tmp_path, model, **PROBABILITIES) as server:
        for kind, encode in BODIES.items():
            found = answers(server, encode(NEW[["member", "plan", "visits"]]), kind)
            assert_same_answers(found.values, model.predict_proba(NEW[["visits", "member"]]))
        assert "text" in refusal(server, b"a few words", "text/plain")


def test_a_scripts_predict_fn_gets_what_the_model_takes(tmp_path):
    script = """
        def predict_fn(frame, model):
            return model.predict_proba(frame.assign(plan="pro"))[:, 1]
    """
    model = fitted("mixed")[0]
    with running(model_folder(tmp_path, model, script)) as server:
        found = answers(server, NEW.to_parquet(), "application/x-parquet")
    assert_same_answers(found.values, model.predict_proba(NEW.assign(plan="pro"))[:, 1])


def test_a_saved_pipeline_and_a_post_are_enough(tmp_path):
    model = fitted("calibrated")[0]
    joblib.dump(model, tmp_path / "pipeline.joblib")
    with served(tmp_path / "pipeline.joblib", "--workers", 1) as server:
        reply = server.post("\n".join(TEXTS).encode(), "text/plain")
    assert reply.json() == model.predict(TEXTS).tolist()
