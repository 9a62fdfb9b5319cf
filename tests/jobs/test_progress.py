"""What a job shows while it runs, in a log and on a terminal."""

import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.common import progress
from sparsewire.common.progress import Progress, Total
from sparsewire.jobs.counting import RowCounts
from sparsewire.jobs.sagemaker.runner import SageMakerRunner
from sparsewire.model.scoring.scorer import SLICE_ROWS
from sparsewire.worker.receipts import load_receipts
from support.common import command
from support.jobs import WAIT, eventually, numbered, toy_model, write_parts
from support.service import _log, service  # noqa: F401

ROWS = 3 * SLICE_ROWS
GATED = """
import pathlib, time
from sklearn.dummy import DummyRegressor

def await_file(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.01)

class Gated(DummyRegressor):
    def __setstate__(self, state):
        await_file(state["folder"] + "/loaded")
        vars(self).update(state)

    def predict(self, X):
        if (X["n"] == 20_000).any():
            await_file(self.folder + "/go")
        return super().predict(X)
"""


def test_the_rate_and_the_time_left_leave_out_what_was_done_before(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    shown, lines = Progress("Job a", "loading the model"), []
    for now, done, total in [
        (100, 5000, Total(1_234_567, False)),
        (110, 15_000, Total(1_234_567, False)),
        (119, 15_000, None),
        (120, 25_000, Total(20_000, False)),
        (120, 26_000, Total(25_000, True)),
    ]:
        clock.monotonic = lambda now=now: now
        lines += [] if lines else [str(shown)]
        shown.update(done, total)
        lines.append(shown.describe())
    assert lines == [
        "Job a: loading the model (100 s so far)",
        "5,000 of about 1,230,000 rows",
        "15,000 of about 1,230,000 rows, 1,000 a second, 20 min left",
        "15,000 rows, 1,000 a second",
        "25,000 of about 25,000 rows, 1,000 a second",
        "25,000 of 25,000 rows, 1,000 a second",
    ]


@pytest.mark.parametrize(("name", "total"), [("in.parquet", "24,576"), ("in.csv", "about 24,600")])
def test_a_terminal_shows_loading_and_then_rows_within_one_task(tmp_path, monkeypatch, name, total):
    (tmp_path / "gated.py").write_text(GATED)
    monkeypatch.syspath_prepend(tmp_path)
    frame = pd.DataFrame({"n": np.arange(10_000, 10_000 + ROWS)})
    model = __import__("gated").Gated().fit(frame, frame.n)
    model.folder = str(tmp_path)
    joblib.dump(model, tmp_path / "model.joblib")
    frame.to_parquet(tmp_path / "in.parquet")
    frame.to_csv(tmp_path / "in.csv", index=False)
    (screen, terminal), seen = pty.openpty(), bytearray()

    def read_until(pattern):
        while not re.search(pattern, seen.decode(errors="replace")):
            seen.extend(os.read(screen, 4096))

    words = command("transform", "model.joblib", name, "out.csv", "--code", "gated.py")
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(words, cwd=tmp_path, env=environment, stderr=terminal) as run:
        os.close(terminal)
        try:
            read_until("Loading the model")
            (tmp_path / "loaded").touch()
            read_until(f"8,192 of {total} rows")
        finally:
            (tmp_path / "loaded").touch()
            (tmp_path / "go").touch()
        read_until("The answers to 24,576 rows")
    os.close(screen)
    assert run.returncode == 0


@pytest.fixture
def log(monkeypatch, capsys):
    """`log(job, text)` waits for the job in a thread, until its progress has a line with `text`."""
    for name in ("FIRST_LINE_SECONDS", "MOST_PAUSE_SECONDS"):
        monkeypatch.setattr(progress, name, 0.02)
    said = []

    def await_line(text):
        eventually(lambda: said.append(capsys.readouterr().err) or text in "".join(said))
        assert not re.search("[\r\x1b]", "".join(said))

    pool = ThreadPoolExecutor()
    yield SimpleNamespace(follow=lambda job: pool.submit(job.wait), await_line=await_line)
    pool.shutdown(wait=False)


def test_another_process_sees_a_resumed_jobs_rows(toy, tmp_path, log):
    parts = write_parts(tmp_path, orders={45: WAIT})
    one_worker = {"SAGEMAKER_MAX_CONCURRENT_TRANSFORMS": "1"}
    job = sw.submit(toy, parts, name="slow", environment=one_worker)
    eventually(lambda: len([*(tmp_path / "state").rglob("reply-0000[01]")]) == 2)
    job.stop()
    followed = log.follow(sw.Job.attach(job.resume().name))
    log.await_line("Job slow: 40 of 60 rows")
    (tmp_path / "go").touch()
    followed.result()


def test_the_rate_leaves_out_loading_the_model(tmp_path):
    note = f"\nimport time\nopen({str(tmp_path / 'at')!r}, 'w').write(str(time.time()))\n"
    job = sw.submit(toy_model(tmp_path, extra=note), numbered(50))
    times, loaded_at = job.summary()["time"], float((tmp_path / "at").read_text())
    assert 0 < times["scoring_seconds"] < job._manifest.state.ended_at - loaded_at
    assert times["rows_per_second"] == 50 / times["scoring_seconds"]


def test_on_sagemaker_rows_come_from_replies_and_the_log(
    service,  # noqa: F811
    toy,
    log,
    monkeypatch,
):
    monkeypatch.setattr(SageMakerRunner, "pause", lambda runner: service.await_end(0.05))
    for part in range(3):
        storage.write_bytes(f"s3://test-bucket/in/{part}.libsvm", b"0 0:1 5:7\n" * 100)
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 1100)
    service.pause_after = 1
    job = sw.submit(toy, "s3://test-bucket/in/", on=service.target(), name="far", rehearse=False)
    followed = log.follow(job)
    log.await_line("Job far: 100 of about 300 rows")
    _log("far/i-1", ["invocation status=200 rows=250 marked=0", "invocation status=500 rows=9"])
    log.await_line("Job far: 250 of about 300 rows")
    service.go_on()
    followed.result()


def test_an_estimate_from_the_head_gives_way_to_the_rows_found(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.HEAD_BYTES", 1000)
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 5000)
    (tmp_path / "in.libsvm").write_text("0 0:1 5:7\n" * 100 + "0 0:1.000000001 5:7\n" * 2000)
    job = sw.submit(toy, tmp_path / "in.libsvm").wait()
    tasks = job._manifest.tasks
    receipts = load_receipts(tasks)
    assert RowCounts(tasks, {}).total() == (4100, False)
    assert RowCounts(tasks, {3: receipts[3]}).total() == (pytest.approx(2050, abs=10), False)
    assert RowCounts(tasks, receipts).total() == (2100, True)
