"""A script with only model_fn and predict_fn gets text and tables."""

import json

import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from support.models import texts
from support.server import JSONLINES, model_folder, running

DOCUMENTS, TOPICS = texts(30)
MODEL = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(DOCUMENTS, TOPICS)
EXPECTED = MODEL.predict(DOCUMENTS).tolist()
FRAME = pd.DataFrame([each.split(" ", 1) for each in DOCUMENTS], columns=["title", "body"])
MODEL_FN = """
import joblib, pandas
def model_fn(folder):
    return joblib.load(folder + "/model.joblib")
def predict_fn(data, model):
"""
OF_TEXT = MODEL_FN + "    return model[1].predict(model[0].transform(data))"
OF_TABLE = MODEL_FN + (
    "    text = data['title'] + ' ' + data['body']\n"
    "    return pandas.DataFrame({'topic': model.predict(text), 'size': text.str.len()})"
)
TABLE_ANSWERS = {"topic": EXPECTED, "size": list(map(len, DOCUMENTS))}


def test_text_on_the_server(tmp_path):
    bodies = {
        "text/plain": "\n".join(DOCUMENTS),
        "text/csv": "\n".join(DOCUMENTS),
        "text/csv; header=present": "\n".join(["review", *DOCUMENTS]),
        "application/json": json.dumps(DOCUMENTS),
        JSONLINES: "\n".join(json.dumps({"review": each}) for each in DOCUMENTS),
    }
    with running(model_folder(tmp_path, tuple(MODEL), OF_TEXT)) as server:
        for kind, body in bodies.items():
            assert server.post(body, kind, "text/csv").body.decode().split() == EXPECTED, kind


def test_tables_on_the_server(tmp_path):
    bodies = {
        "text/csv; header=present": FRAME.to_csv(index=False),
        "application/json": FRAME.to_json(orient="records"),
        "application/x-parquet": FRAME.to_parquet(),
    }
    with running(model_folder(tmp_path, MODEL, OF_TABLE)) as server:
        for kind, body in bodies.items():
            found = server.post(body, kind, JSONLINES).lines()
            assert pd.DataFrame(found).to_dict("list") == TABLE_ANSWERS, kind
        refused = server.post("a,b\nc,d", "text/csv; header=present")
        assert refused.status == 400 and "raised KeyError" in refused.json()["error"]


def test_other_columns_never_stand_in_for_the_models(tmp_path):
    model = LogisticRegression().fit(pd.DataFrame({"a": [0, 1], "b": [1, 0]}), [0, 1])
    script = MODEL_FN + "    return model.predict(pandas.DataFrame(data).to_numpy())"
    with running(model_folder(tmp_path, model, script)) as server:
        assert server.post("b,c\n1,0", "text/csv; header=present").status == 400
        assert server.post('{"b": 1, "c": 0}', JSONLINES).status == 400


def test_text_in_a_job(tmp_path):
    found = sw.transform(model_folder(tmp_path, tuple(MODEL), OF_TEXT), DOCUMENTS)
    assert found.labels.tolist() == EXPECTED


def test_a_table_in_a_job(tmp_path):
    FRAME.assign(key=range(30)).to_csv(tmp_path / "in.csv", index=False)
    folder = model_folder(tmp_path / "model", MODEL, OF_TABLE)
    found = sw.transform(folder, tmp_path / "in.csv", id_column="key", keep="title").to_pandas()
    assert list(map(int, found.pop("id"))) == list(range(30))
    assert found.to_dict("list") == {"title": list(FRAME.title), **TABLE_ANSWERS}


@pytest.mark.slow
def test_a_table_of_numbers_in_a_job(tmp_path):
    script = MODEL_FN + "    return data['a'] * model['rate'] - data['b']"
    frame = pd.DataFrame({"b": [1.0, 2], "a": [3.5, 5]})
    found = sw.transform(model_folder(tmp_path, {"rate": 2}, script), frame)
    assert found.values.tolist() == [6, 8]
