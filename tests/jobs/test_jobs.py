"""Following, stopping, resuming and collecting a local job."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields, replace
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from sparsewire.jobs import manifest
from sparsewire.jobs.manifest import File, load_manifest, save_manifest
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

STORED = Path(__file__).parents[1] / "stored" / "job-v1"


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("*.out")}


def test_stop_from_another_process_and_resume_only_what_is_missing(toy, tmp_path):
    write_parts(tmp_path / "in", orders={45: WAIT})
    out = tmp_path / "out"
    job = sw.submit(toy, tmp_path / "in", out, name="night", environment=ONE_AT_A_TIME)
    eventually(lambda: len(stamps(out)) == 2)
    assert sw.Job.attach("night").status() == job.resume().status() == "InProgress"
    with pytest.raises(sw.JobError, match="job night is writing to"):
        sw.submit(toy, numbered(3), out, overwrite=True)

    run_cli("job", "stop", "night")

    with pytest.raises(sw.JobError, match=r"(?s)was stopped.*2 of its 3 shards.*job resume night"):
        job.results()
    assert (out / "_UNFINISHED").exists()
    assert any("Serving on" in line for line in job.logs())
    before = stamps(out)
    (tmp_path / "go").touch()

    run_cli("job", "resume", "night")

    assert job.status() == "Completed"
    assert_answers(job.results(), 60)
    assert before.items() < stamps(out).items()
    assert sorted(path.name for path in out.iterdir()) == [f"rows-{n}.rec.out" for n in range(3)]


def test_outputs_that_are_not_whole_are_named_and_scored_again(toy, tmp_path):
    shards = write_parts(tmp_path / "in", parts=6, ids=True)
    job = sw.submit(toy, tmp_path / "in").wait()
    outs = sorted(Path(job.folder).glob("output-*/*.out"))
    whole = [out.read_bytes() for out in outs]
    record = len(whole[0]) - whole[0].rindex(b"\x0a\x23\xd7\xce")
    damage = [
        ("19 answers for 20 rows", lambda: outs[0].write_bytes(whole[0][:-record])),
        ("is damaged", lambda: outs[1].write_bytes(whole[1][:-1])),
        ("the ids of that shard", lambda: outs[2].write_bytes(whole[3])),
        ("40 answers for 20 rows", lambda: outs[3].write_bytes(whole[3] * 2)),
        ("is missing", lambda: outs[4].unlink()),
    ]
    for number, (message, spoil) in enumerate(damage):
        spoil()
        with pytest.raises(sw.JobError, match=f"shard {shards[number]}.*{message}"):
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
    assert json.loads(Path(sw.Job.attach("daily").folder, "job.json").read_text())["attempt"] == 1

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


def test_a_failed_shard_spares_the_others_and_changes_refuse_a_resumption(toy, tmp_path):
    shards = write_parts(tmp_path / "in", orders={25: np.nan})
    job = sw.submit(toy, tmp_path / "in", tmp_path / "out")
    with pytest.raises(sw.JobError, match=f"(?s){shards[1]}, record 5 .*1 of its 3 shards failed"):
        job.wait()
    assert sw.Job.attach(job.folder).status() == "Failed"
    assert sorted(stamps(tmp_path / "out")) == ["rows-0.rec.out", "rows-2.rec.out"]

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
    with pytest.raises(sw.JobError, match="not the file that this job wrote"):
        _ = unread.values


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


def test_a_stored_job_still_opens(tmp_path):
    job = sw.Job.attach(STORED)
    assert (job.name, job.status()) == ("job-v1", "Completed")
    found = job.results()
    assert found.values.dtype == np.int32
    assert (found.values.tolist(), found.ids.tolist()) == ([0, None, 4], ["a", "b", "c"])
    assert list(found.errors) == [1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "format version 3.*Upgrade"),
        ('"shards"', '"', "job.json is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, old, new, message):
    (tmp_path / "job.json").write_text((STORED / "job.json").read_text().replace(old, new, 1))
    with pytest.raises(sw.JobError, match=message):
        sw.Job.attach(tmp_path / "job.json")


@pytest.mark.parametrize("kind", ["File", "Shard", "Collecting", "Manifest"])
def test_the_latest_version_stores_every_field(kind):
    stored = getattr(manifest.v2, kind.replace("Manifest", "Job")).__struct_fields__
    assert {field.name for field in fields(getattr(manifest, kind))} - set(stored) <= {"folder"}


def test_version_2_keeps_its_stored_form(tmp_path):
    """No field of the example has its default, so one that is renamed or dropped shows."""
    example = (STORED.with_name("job-v2") / "job.json").read_text()
    (tmp_path / "job.json").write_text(example)
    job = load_manifest(str(tmp_path))
    for part in (job, job.transport, job.collecting, job.shards[0]):
        for field in fields(part):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            assert getattr(part, field.name) != default or field.name == "version"
    save_manifest(job, overwrite=True)
    assert json.loads((tmp_path / "job.json").read_text()) == json.loads(example)


def test_a_manifest_holds_a_file_name_that_is_not_utf8(tmp_path):
    source = File(os.fsdecode(b"/data/caf\xe9.rec"), rows=3)
    for version in (1, 2):
        job = load_manifest(str(STORED))
        job = replace(job, folder=str(tmp_path), sources=[source], version=version)
        save_manifest(job, overwrite=True)
        assert load_manifest(str(tmp_path)) == job
