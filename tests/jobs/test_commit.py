"""What other tools see of a job's output, and what the job leaves behind."""

import gc
import json
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from sklearn.dummy import DummyClassifier

import sparsewire as sw
from sparsewire.errors import UsageError
from sparsewire.jobs.destination import format_by_name
from sparsewire.jobs.local.runner import LocalRunner
from sparsewire.storage.replacement import Replacement
from support.cli import invoke
from support.jobs import answers, assert_answers, numbered, toy_model, write_parts

# Collects a job, and is killed when it has put the first part beside the output.
KILLED = """
import os, sys, sparsewire as sw
from sparsewire.storage.replacement import Replacement
copy = Replacement.copy
def copy_one(self, sources, uris, **options):
    copy(self, sources[:1], uris[:1], **options)
    os.kill(os.getpid(), 9)
Replacement.copy = copy_one
sw.Job.attach(sys.argv[1]).results()
"""


def table(folder):
    scores = pd.read_parquet(folder)["score"].tolist()
    assert ds.dataset(folder).to_table()["score"].to_pylist() == scores
    return scores


def modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def test_readers_see_the_old_table_until_the_commit(toy, tmp_path, monkeypatch):
    out, old = tmp_path / "scores.parquet", answers(5).tolist()
    sw.transform(toy, numbered(5), f"{out}/")  # its name says the format
    for part in out.iterdir():
        part.chmod(0o600)
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 200)
    with pytest.raises(sw.DataError):
        sw.transform(toy, write_parts(tmp_path / "in", orders={45: np.nan}), out, overwrite=True)
    assert table(out) == old
    job = sw.submit(toy, write_parts(tmp_path / "in"), out, overwrite=True).wait()
    assert table(out) == old

    def interrupt(self):
        assert table(out) == old
        raise KeyboardInterrupt

    def interrupt_at_once(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Replacement, "_claim", interrupt)
        with pytest.raises(KeyboardInterrupt):
            job.results()
        patch.setattr(Replacement, "_claim", interrupt_at_once)
        with pytest.raises(KeyboardInterrupt):
            job.results(tmp_path / "new")
    assert table(out) == old and not (tmp_path / "new").exists()
    assert subprocess.run([sys.executable, "-c", KILLED, job.folder]).returncode == -signal.SIGKILL
    assert table(out) == old

    job.results()
    assert table(out) == answers(60).tolist() and len(os.listdir(out)) > 1
    assert modes(*out.iterdir()) == {0o600}
    (one := tmp_path / "one.parquet").touch(0o600)
    job.results(one, overwrite=True)
    assert table(one) == table(out) and modes(one) == {0o600}


def test_parts_without_an_answer_have_the_columns_of_the_others(tmp_path, monkeypatch):
    refuses_made_up_rows = """
def predict(self, X):
    if X[:, [0]].min() < 1000:
        raise ValueError("too small")
    return np.full(X.shape[0], "large")
Toy.predict = predict
"""
    model = toy_model(tmp_path, extra=refuses_made_up_rows)
    sw.write(numbered(40, 980), data := tmp_path / "in.rec")
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 400)
    options = {"on_error": "mark", "environment": {"SAGEMAKER_MODEL_SERVER_WORKERS": "1"}}
    job = sw.submit(model, data, f"{tmp_path}/out.parquet/", **options)
    job.results()
    job.results(f"{tmp_path}/out.csv/")
    for name, read in (("out.parquet", pd.read_parquet), ("out.csv", pd.read_csv)):
        parts = list(map(read, sorted((tmp_path / name).iterdir())))
        assert parts[0]["error"].notna().all()
        assert {tuple(part) for part in parts} == {("predicted_label", "error")}
    labels = pd.read_parquet(tmp_path / "out.parquet")["predicted_label"]
    assert labels.fillna("").tolist() == [""] * 20 + ["large"] * 20


def test_an_output_that_was_written_but_not_recorded_is_the_jobs_own(toy, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for output in ("out/", "out.csv.gz", "out.parquet"):
        job = sw.submit(toy, numbered(3), f"{tmp_path}/{output}", name="job").wait()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sparsewire.jobs.commit.update_state", interrupt)
            job.results()
        assert_answers(job.results(), 3)
    assert not list(tmp_path.glob("out/_*"))
    job = sw.submit(toy, numbered(3), other := tmp_path / "other.csv", name="job")
    other.write_text("score\n0\n2\n5\n")
    with pytest.raises(sw.SparsewireError, match="overwrite"):
        job.results()


def test_no_output_lies_in_a_table(toy, tmp_path):
    job = sw.submit(toy, numbered(3))
    job.results(f"{tmp_path}/whole.parquet/")
    job.results(f"{tmp_path}/days/dt=1/h=2.parquet/")
    assert table(tmp_path / "whole.parquet") == answers(3).tolist()
    for log in ("delta/_delta_log/00000000000000000000.json", "ice/metadata/v1.metadata.json"):
        (tmp_path / log).parent.mkdir(parents=True)
        (tmp_path / log).write_text("{}")
    for output, fault in [
        ("whole.parquet/dt=2/", "holds a table"),
        ("whole.parquet/dt=2/h=3/", "holds a table"),
        ("whole.parquet/monday/", "holds a table"),
        ("whole.parquet/dt=2/a.parquet", "holds a table"),
        ("days/", "would be read as part of the table"),
        ("delta/", "table of Delta Lake"),
        ("delta/dt=2/", "table of Delta Lake"),
        ("delta/a.parquet", "table of Delta Lake"),
        ("ice/data/", "table of Iceberg"),
    ]:
        format = "parquet" if output.endswith("/") else None
        with pytest.raises(sw.SparsewireError, match=fault):
            sw.submit(
                toy, numbered(3), f"{tmp_path}/{output}", output_format=format, overwrite=True
            )
    with pytest.raises(sw.SparsewireError, match="holds a table"):
        job.results(tmp_path / "whole.parquet" / "dt=2")
    job.results(tmp_path / "days" / "dt=2")
    job.results(tmp_path / "whole.parquet" / "_old")


def test_a_folder_named_like_a_file():
    names = ["a.CSV/", "s3://b/a.jsonl/", "v1.2/", "a.csv", "s3://bucket.csv/"]
    assert list(map(format_by_name, names)) == ["csv", "jsonl", None, None, None]
    with pytest.raises(UsageError, match="output_format"):
        format_by_name("scores.npy/")


def test_a_day_of_only_bad_rows_fails_but_a_quiet_day_does_not(toy, tmp_path):
    data, out = tmp_path / "in.csv", tmp_path / "out.csv"
    command = ("transform", toy, data, out, "--on-error", "mark", "--overwrite")
    out.write_text("yesterday's")
    data.write_text("a,b,c,d,e,f\nnan,0,0,0,0,0\n")

    failed = invoke(*command, "--name", "bad")

    assert failed.exit_code == 1 and "1 of 1 rows" in failed.stderr
    assert out.read_text() == "yesterday's"
    [listed] = json.loads(invoke("job", "list", "--json").stdout)
    assert listed["status"] == invoke("job", "status", "bad").stdout.strip() == "Failed"
    data.write_text("a,b,c,d,e,f\n")
    assert invoke(*command).exit_code == 0 and pd.read_csv(out).empty


def test_a_class_like_a_formula_is_asked_about_before_the_work(tmp_path):
    model = DummyClassifier().fit(np.eye(2), ["+ve", "-ve"])
    with pytest.raises(UsageError, match=r"the class '\+ve'.*--no-exact-text"):
        sw.submit(model, np.eye(2), tmp_path / "out.csv")
    assert not list(tmp_path.rglob("job.json"))


@pytest.mark.parametrize("output", ["out.csv", "out.csv/"])
def test_an_id_like_a_formula_is_asked_about_and_the_answers_are_kept(
    toy, tmp_path, output, monkeypatch
):
    def collect_first(*arguments, folder=LocalRunner.folder, **options):
        gc.collect()  # the temporary folder goes with its runner
        return folder(*arguments, **options)

    monkeypatch.setattr(LocalRunner, "folder", collect_first)
    sw.write(numbered(2), data := tmp_path / "in.rec", ids=["a", "-Nx3k_Zq"])
    with pytest.raises(UsageError, match="1 of the ids or classes") as asked:
        sw.transform(toy, data, f"{tmp_path}/{output}")
    out = tmp_path / output
    assert not out.exists()
    data.unlink()

    assert (
        invoke(*re.search("sparsewire (job results .*)", str(asked.value))[1].split()).exit_code
        == 0
    )

    found = pd.concat(map(pd.read_csv, sorted(out.iterdir()) if out.is_dir() else [out]))
    assert found.values.tolist() == [["a", 0], ["-Nx3k_Zq", 2]]


@pytest.mark.parametrize("kind", ["posted", "read"])
def test_the_copy_of_the_input_goes_once_the_job_is_verified(toy, kind):
    X = numbered(4)
    data = X if kind == "posted" else pd.DataFrame(X.toarray(), columns=list("abcdef"))
    job = sw.submit(toy, data, name="once").wait()

    left = [path.read_bytes() for path in Path(job.folder).glob("[di]*-*/*")]
    assert all(body.strip().isdigit() for body in left)  # tasks' numbers
    assert_answers(sw.Job.attach("once").resume().results(), 4)
    assert sw.transform(toy, data, name="once").summary["rows"] == job.summary()["rows"] == 4
    for path in Path(job.folder).glob("output-*/**/re[ps][lu]*-0*"):
        path.unlink()
    for call in (job.results, job.resume):
        with pytest.raises(sw.JobError, match="sparsewire job delete once"):
            call()


def test_a_temporary_job_keeps_only_answers_that_are_yet_to_be_read(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "tmp"))
    scratch.mkdir()
    with pytest.raises(sw.DataError) as caught:  # its traceback refers to the job
        sw.transform(toy, numbered(3, orders={1: np.nan}))
    assert caught.traceback and not list(scratch.glob("*/*"))
    found = sw.transform(toy, numbered(3), tmp_path / "out.csv")
    assert not [*scratch.glob("*/*/model-*"), *scratch.glob("*/*/input-*/*")]
    assert_answers(found, 3)


def test_no_log_holds_a_cell(tmp_path):
    warns = """
import warnings
predict = Toy.predict
Toy.predict = lambda self, X: warnings.warn(f"new class {[int(X.sum())]}") or predict(self, X)
"""
    (data := tmp_path / "in.csv").write_text("a,b,c,d,e,f\n7351937,0,0,0,0,0\nsecret,0,0,0,0,0\n")
    model = toy_model(tmp_path, extra=warns)
    job = sw.submit(model, data)
    with pytest.raises(sw.DataError, match="not a number"):
        job.wait()
    logs = "\n".join([*job.logs(), *sw.submit(model, data, on_error="mark").wait().logs()])
    assert "secret" not in logs and "status=400" in logs
    assert "7351937" not in logs and "new class ..." in logs
