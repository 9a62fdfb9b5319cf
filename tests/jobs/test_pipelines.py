"""Whole jobs of pipelines from text and tables. tests/worker has every pair of model and form."""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import sparsewire as sw
from support.models import assert_same_answers, run_script
from support.pipelines import BOOSTERS, FILES, NEW, TABLES, TEXT, columns_for, fitted
from support.service import service  # noqa: F401

slow, peers = pytest.mark.slow, pytest.mark.peers
PROBA = {"method": "predict_proba"}


@pytest.fixture(params=["local", "sagemaker"])
def runner(request):
    return {} if request.param == "local" else {"on": request.getfixturevalue("service").target()}


def data_for(name, form, folder):
    frame = columns_for(name)
    if form == "own":
        return (TEXT | TABLES | BOOSTERS)[name][1](NEW)
    if form == "arrow":
        return pa.Table.from_pandas(frame)
    path = folder / f"rows.{form}"
    if form == "txt":
        path.write_text("".join(f"{text}\n" for text in NEW.body))
    else:
        FILES[form](frame, path)
    return path


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("spelled", "csv"),
        pytest.param("calibrated", "own", marks=slow),
        pytest.param("own-series-step", "txt", marks=slow),
        pytest.param("search", "jsonl", marks=slow),
        pytest.param("mixed", "own", marks=slow),
        pytest.param("mixed-calibrated", "jsonl", marks=slow),
        pytest.param("own-date-step", "parquet", marks=slow),
        pytest.param("own-selectors", "arrow", marks=slow),
        pytest.param("numbers-with-nulls", "csv", marks=slow),
        pytest.param("unnamed", "own", marks=slow),
        pytest.param("dicts", "own", marks=slow),
        pytest.param("lightgbm", "csv", marks=peers),
        pytest.param("xgboost", "own", marks=peers),
    ],
)
def test_a_job_gives_the_pipelines_own_answers(name, form, runner, tmp_path):
    model, expected = fitted(name)
    options = {} if form in ("own", "txt") else {"id_column": "key"}
    found = sw.transform(model, data_for(name, form, tmp_path), **PROBA, **options, **runner)
    assert_same_answers(found.values, expected)


@slow
@pytest.mark.parametrize("form", ["memory", "parquet"])
def test_a_null_text_keeps_its_id_and_its_kept_columns(form, runner, tmp_path):
    (model, expected), data = fitted("mixed"), NEW.assign(body=NEW.body.mask(NEW.index == 2))
    if form == "parquet":
        data.to_parquet(data := tmp_path / "rows.parquet")
    options = {"id_column": "key", "keep": ["day", "plan"], "on_error": "mark"}
    found = sw.transform(model, data, **PROBA, **options, **runner)
    assert list(found.errors) == [2] and "column 'body' is null" in found.errors[2]
    assert found.ids.tolist() == NEW.key.tolist()
    assert found.kept.to_pandas().equals(NEW[["day", "plan"]])
    assert_same_answers(np.delete(found.values.data, 2, 0), np.delete(expected, 2, 0))


@pytest.mark.parametrize("form", ["memory", pytest.param("parquet", marks=slow)])
def test_a_wrong_type_is_refused_before_the_job(form, tmp_path):
    data = NEW.assign(code=7)
    if form == "parquet":
        data.to_parquet(data := tmp_path / "rows.parquet")
    with pytest.raises(sw.DataError, match="'code' holds int64, but the model takes text") as error:
        sw.transform(fitted("mixed")[0], data, dry_run=True)
    assert "record" not in str(error.value)


@slow
def test_text_goes_through_every_step_whatever_from_step_says():
    model, expected = fitted("tfidf")
    found = sw.transform(model, NEW.body, from_step="logisticregression", **PROBA)
    assert_same_answers(found.values, expected)


OLD_TRAINING = f"""
    import sys, joblib, numpy as np
    sys.path.insert(0, {str(Path(__file__).parents[1])!r})
    from support.pipelines import NEW, TABLES, TEXT, fitted
    name, *texts = sys.argv[1:]  # NumPy 1 draws other texts from the same seed
    model = fitted(name)[0]
    expected = model.predict_proba((TEXT | TABLES)[name][1](NEW.assign(body=texts)))
    joblib.dump(model, "model.joblib")
    np.save("expected.npy", expected)
"""


@slow
@pytest.mark.parametrize(("name", "form"), [("tfidf", "own"), ("mixed", "csv"), ("mixed", "own")])
def test_a_pipeline_that_only_the_image_can_load(
    name, form, old_python, request, monkeypatch, tmp_path
):
    target = request.getfixturevalue("service").target()
    run_script(tmp_path / "train.py", OLD_TRAINING, name, *NEW.body, python=old_python)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model.joblib", "model.joblib")
    data = data_for(name, form, tmp_path)
    monkeypatch.setattr("sys.executable", old_python)  # the image, which has the model's versions
    found = sw.transform(tmp_path / "model.tar.gz", data, on=target, **PROBA)
    assert_same_answers(found.values, np.load(tmp_path / "expected.npy"))
