"""Following, stopping, resuming and collecting a local job."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from support.common import run_cli
from support.jobs import (
    ONE_AT_A_TIME,
    WAIT,
    answers,
    assert_answers,
    csv_answers,
    eventually,
    numbered,
    toy_model,
    write_parts,
)


def stamps(folder, pattern="*.out"):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob(pattern)}


def replies(job):
    return stamps(job.folder, "output-*/replies-*/reply-*")


def test_stop_from_another_process_and_resume_only_what_is_missing(toy, tmp_path):
    write_parts(tmp_path / "in", orders={45: WAIT})
    out = tmp_path / "out"
    job = sw.submit(toy, tmp_path / "in", out, name="night", environment=ONE_AT_A_TIME)
    eventually(lambda: len(replies(job)) == 2)
    assert sw.Job.attach("night").status() == job.resume().status() == "InProgress"

    run_cli("job", "stop", "night")

    with pytest.raises(sw.JobError, match=r"(?s)was stopped.*2 of its 3 tasks.*job resume night"):
        job.results()
    assert not out.exists()
    assert any("Serving on" in line for line in job.logs())
    before = replies(job)
    (tmp_path / "go").touch()

    run_cli("job", "resume", "night")

    assert job.status() == "Completed"
    assert_answers(job.results(), 60)
    assert before.items() < replies(job).items()
    assert sorted(path.name for path in out.iterdir()) == [f"rows-{n}.rec.out" for n in range(3)]


def test_outputs_that_are_not_whole_are_named_and_scored_again(toy, tmp_path):
    shards = write_parts(tmp_path / "in", parts=6, ids=True)
    job = sw.submit(toy, tmp_path / "in").wait()
    outs = sorted(Path(job.folder).glob("output-*/replies-1/*"))
    whole = [out.read_bytes() for out in outs]
    damage = [
        ("0 answers for 20 rows", lambda: outs[0].write_bytes(b"")),
        ("is damaged", lambda: outs[1].write_bytes(whole[1][:-1])),
        ("the ids of that task", lambda: outs[2].write_bytes(whole[3])),
        ("40 answers for 20 rows", lambda: outs[3].write_bytes(whole[3] * 2)),
        ("is missing", lambda: outs[4].unlink()),
    ]
    for number, (message, spoil) in enumerate(damage):
        spoil()
        with pytest.raises(sw.JobError, match=f"task {number}, of {shards[number]}.*{message}"):
            job.results(tmp_path / "out.csv")
        assert not (tmp_path / "out.csv").exists()
        outs[number].write_bytes(whole[number])
    for _, spoil in damage:
        spoil()
    untouched = outs[5].stat().st_mtime_ns

    assert_answers(job.resume().results(), 120)

    assert outs[5].stat().st_mtime_ns == untouched


def test_the_same_name_attaches_unless_something_has_changed(toy, tmp_path):
    out, X = tmp_path / "out.csv", numbered(30)
    sw.transform(toy, X, out, name="daily")
    written = out.stat().st_mtime_ns

    assert_answers(sw.transform(toy, X.copy(), out, name="daily"), 30)
    assert out.stat().st_mtime_ns == written
    out.unlink()
    sw.transform(toy, X, out, name="daily")
    np.testing.assert_array_equal(csv_answers(out), answers(30))
    assert (
        json.loads(Path(sw.Job.attach("daily").folder, "job.json").read_text())["state"]["attempt"]
        == 1
    )

    changes = {
        "model": {"model": toy_model(tmp_path, offset=1)},
        "input": {"data": numbered(30, 1)},
        "settings": {"on_error": "mark"},
    }
    for what, change in changes.items():
        with pytest.raises(sw.JobError, match=f"already a job named daily.*its {what} "):
            sw.submit(**{"model": toy, "data": X, "output": out, "name": "daily", **change})
    out.write_text("mine")
    for name in ("daily", "other"):
        with pytest.raises(FileExistsError, match="overwrite"):
            sw.transform(toy, X, out, name=name)
    assert out.read_text() == "mine"


def test_a_failed_task_spares_the_others_and_changes_refuse_a_resumption(toy, tmp_path):
    shards = write_parts(tmp_path / "in", orders={25: np.nan})
    job = sw.submit(toy, tmp_path / "in", tmp_path / "out")
    with pytest.raises(sw.JobError, match=f"(?s){shards[1]}, record 5 .*1 of its 3 tasks failed"):
        job.wait()
    assert sw.Job.attach(job.folder).status() == "Failed"
    assert sorted(replies(job)) == ["reply-00000", "reply-00002"]
    assert not (tmp_path / "out").exists()

    (toy / "code" / "more.py").touch()
    with pytest.raises(sw.JobError, match="its model has changed"):
        job.resume()
    shutil.rmtree(toy)  # the job has its own copy
    sw.write(numbered(20, 20), shards[1], overwrite=True)
    with pytest.raises(sw.JobError, match=f"its input has changed.*{shards[1]}"):
        job.resume()


def test_a_folder_never_mixes_two_jobs(toy, tmp_path):
    shards, out = write_parts(tmp_path / "in"), tmp_path / "out"
    first = sw.submit(toy, shards, out)
    unread = first.results()
    (out / "notes.txt").write_text("mine")
    other = toy_model(tmp_path, offset=1)
    with pytest.raises(FileExistsError, match="overwrite"):
        sw.submit(other, shards[:2], out)

    assert_answers(sw.transform(other, shards[:2], out, overwrite=True), 40, offset=1)

    assert sorted(path.name for path in out.iterdir()) == ["notes.txt", *sorted(stamps(out))]
    assert len(stamps(out)) == 2
    assert_answers(unread, 60)


def test_a_script_that_submits_and_ends_waits_for_its_job(toy, tmp_path):
    write_parts(tmp_path / "in")
    script = "import sys, sparsewire as sw; sw.submit(*sys.argv[1:], name='left')"
    subprocess.run([sys.executable, "-c", script, toy, tmp_path / "in"], check=True)
    assert run_cli("job", "status", "left").stdout == "Completed\n"
    assert_answers(sw.Job.attach("left").results(), 60)


def test_an_unknown_name(aws):
    with pytest.raises(
        sw.JobError, match=r"no job named 'nobody' on this machine.*nor on SageMaker"
    ):
        sw.Job.attach("nobody")


def test_a_job_moves_with_its_folder_and_keeps_its_plan(toy, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.rec")
    path.write_bytes(sw.encode(numbered(9)))
    job = sw.submit(toy, path, tmp_path / "out.csv")
    planned = json.loads(Path(job.folder, "job.json").read_text())
    job.results()
    moved = shutil.copytree(job.folder, tmp_path / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(job.folder)
    assert_answers(sw.Job.attach(moved).results(), 9)
    stored = json.loads((moved / "job.json").read_text())
    assert (stored["version"], stored["plan"]) == (3, planned["plan"])
    assert stored["state"] != planned["state"]
