"""A job's summary, warnings, limit on errors, reasons and report, as a user meets them."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import sparsewire as sw
from sparsewire.errors import JobError, ModelError, UsageError
from support.cli import invoke
from support.jobs import numbered
from support.reviews import Reviews


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return Reviews(tmp_path_factory.mktemp("reviews"))


def timeless(summary):
    assert summary["time"]["rows_per_second"] > 0 and summary["time"]["stages"]
    return {**summary, "time": None, "settings": None, "input": None}


def test_a_text_job_is_summed_up_alike_however_it_travels(reviews, tmp_path, monkeypatch):
    frame = reviews.frame.assign(truth=np.where(reviews.frame.index % 10, reviews.expected, "no"))
    frame.loc[[7, 250], "text"], frame.loc[9, "text"] = None, "unheard of"
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=40)
    options = {"text_column": "text", "label_column": "truth", "id_column": "review_id"}
    options |= {"on_error": "mark", "max_errors": 2, "explain": 1, "top_k": 1}
    whole = sw.transform(reviews.archive, frame, **options)
    good = frame.dropna()
    assert whole.summary["metrics"]["accuracy"] == reviews.model.score(good.text, good.truth)
    assert [whole.summary[key] for key in ("rows", "marked", "empty_rows")] == [300, 2, 1]
    assert [bad["id"] for bad in whole.summary["first_marked"]] == ["1007", "1250"]
    said_no = whole.to_pandas().query("predicted_label_0 == 'no'")
    assert {row[0]["feature"] for row in said_no.reasons} == {"bad"}

    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 200)
    data, folder = tmp_path / "in.parquet", tmp_path / "out"
    job = sw.submit(reviews.archive, data, folder, output_format="parquet", name="cut", **options)
    assert job.results().reasons == whole.reasons and len(list(folder.glob("part-*"))) > 1
    assert timeless(job.summary()) == timeless(whole.summary)
    max(Path(job.folder).glob("output-*/part-*")).unlink()
    assert timeless(job.resume().summary()) == timeless(whole.summary)

    monkeypatch.setattr("sparsewire.jobs.package._find_obstacle", lambda *_: "it is apart")
    staged = sw.transform(reviews.archive, data, **options)
    assert timeless(staged.summary) == timeless(whole.summary) and staged.reasons == whole.reasons


def test_matrices_and_record_files_have_one_too(tmp_path):
    X = sp.random(400, 8, 0.2, "csr", random_state=0)
    y = (X[:, 0].toarray().ravel() > 0).astype(int)
    model = LogisticRegression(C=10).fit(X, y)
    summary = sw.transform(model, sw.Rows(X, labels=y)).summary
    assert summary["metrics"]["accuracy"] == model.score(X, y)
    assert summary["empty_rows"] == (X.getnnz(axis=1) == 0).sum()
    sw.write(X, tmp_path / "x@3.rec", labels=y.astype(str))
    report = tmp_path / "report.html"
    found = sw.transform(model, tmp_path / "x@3.rec", tmp_path / "a", report=report, explain=2)
    assert timeless(found.summary) == timeless(summary) and "Precision" in report.read_text()
    assert "<dd>LogisticRegression</dd>" in report.read_text()
    assert summary["model"]["digest"] in report.read_text()
    assert found.reasons[int(y.argmax())][0]["feature"] == "x0"
    plain = sw.transform(model, tmp_path / "x@3.rec", tmp_path / "b").summary
    assert (plain["labels"], plain["empty_rows"]) == (summary["labels"], summary["empty_rows"])
    assert plain["time"]["rows_per_second"] > 0


def test_the_wrong_column_is_warned_of_before_and_after(reviews, tmp_path):
    reviews.frame.to_csv(data := tmp_path / "in.csv", index=False)
    command = ["transform", reviews.archive, data, tmp_path / "out.csv", "--text-column", "shop"]
    trial = invoke(*command, "--dry-run").stderr
    assert "first rows: All 100 rows hold nothing that the model knows" in trial
    said = invoke(*command, "--name", "tue").stderr
    assert (
        "All 300 rows hold nothing" in said and "column 'shop'" in said and "--text-column" in said
    )
    assert "Classes     yes 100%" in said
    status = json.loads(invoke("job", "status", "tue", "--json").stdout)
    assert status["summary"]["empty_rows"] == 300

    sw.transform(reviews.archive, data, text_column="text", name="mon")
    report = ["job", "report", "tue", tmp_path / "tue.html", "--compare", "mon"]
    assert invoke(*report).exit_code == 0 and "already exists" in invoke(*report).stderr
    page = (tmp_path / "tue.html").read_text()
    assert "What shifted since mon" in page and 'class="shift large"' in page


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_past_max_errors_nothing_is_published(reviews, tmp_path, output):
    reviews.frame.assign(text=None).to_parquet(data := tmp_path / "in.parquet")
    command = ["transform", reviews.archive, data, f"{tmp_path}/{output}", "--name", "nulls"]
    command += ["--text-column", "text", "--on-error", "mark", "--max-errors"]
    failed = invoke(*command, "0.5")
    assert failed.exit_code == 1 and "300 of 300 rows (100%) are marked" in failed.stderr
    job = sw.Job.attach("nulls")
    assert (job.status(), job.summary()["marked"]) == ("Failed", 300)
    with pytest.raises(JobError, match="max_errors"):
        job.results()
    assert not (tmp_path / output).exists()
    allowed = invoke(*command, "300")
    assert allowed.exit_code == 0 and "All 300 rows are marked" in allowed.stderr
    assert (tmp_path / output).exists()


def test_max_errors_holds_for_records(toy, tmp_path):
    X = np.zeros((4, 6))
    X[1, 0] = np.nan
    with pytest.raises(JobError, match=r"1 of 4 rows \(25.0%\) are marked"):
        sw.transform(toy, X, tmp_path / "out.csv", on_error="mark", max_errors=0)
    assert not (tmp_path / "out.csv").exists()


def test_what_cannot_work_is_refused_before_the_job(tmp_path):
    X, y = np.eye(4), [0, 1, 0, 1]
    model, curved = LogisticRegression().fit(X, y), SVC().fit(X, y)
    joblib.dump(curved, tmp_path / "curved.joblib")
    for given in (curved, tmp_path / "curved.joblib"):
        with pytest.raises(ModelError, match="explain is for linear, naive Bayes and tree"):
            sw.submit(given, X, explain=1, name="never")
    for options, fault in [
        ({"explain": 0}, "1 or more"),
        ({"explain": 1, "output": tmp_path / "a.npy"}, "no place for kept columns or reasons"),
        ({"max_errors": 5}, "on_error"),
        ({"max_errors": 1.0, "on_error": "mark"}, "fraction below 1"),
        ({"max_errors": -1, "on_error": "mark"}, "fraction below 1"),
        ({"report": tmp_path / "curved.joblib"}, "must end in .html"),
        ({"output": tmp_path / "o", "accept": "text/html"}, "must be one of"),
    ]:
        with pytest.raises(UsageError, match=fault):
            sw.submit(model, X, name="never", **options)
    assert not list(tmp_path.rglob("job.json"))


def test_a_matrix_that_enters_after_the_vectorizer_is_explained_in_words(reviews):
    X = reviews.model[0].transform(["bad bad late"])
    found = sw.transform(reviews.model, X, from_step="logisticregression", explain=1)
    assert found.reasons[0][0]["feature"] == "bad"


def test_a_job_that_is_collected_late_leaves_a_newer_report(toy, tmp_path, caplog):
    report = tmp_path / "report.html"
    report.write_text("last week's")
    late = sw.submit(toy, numbered(3), name="monday", report=report, overwrite=True).wait()
    sw.transform(toy, numbered(5), name="tuesday", report=report, overwrite=True)
    newer = report.read_text()
    assert "tuesday" in newer

    assert len(late.results()) == 3
    assert report.read_text() == newer and "written after job monday" in caplog.text
    sw.transform(toy, numbered(3), name="monday", report=report, overwrite=True)
    assert "monday" in report.read_text()


def test_a_frame_of_numbers_gives_its_labels_too():
    frame = pd.DataFrame({"x": [1.0, 9, 2, 8], "truth": [0, 1, 1, None]})
    model = LogisticRegression().fit(frame[["x"]], [0, 1, 0, 1])
    summary = sw.transform(model, frame, label_column="truth").summary
    assert summary["metrics"]["accuracy"] == pytest.approx(2 / 3)
