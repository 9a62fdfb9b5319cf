"""Kills, a full disk and a failing S3 end in the whole right result or in a clear failure."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.storage.scratch import Scratch
from support.common import command, run_cli
from support.faults import faulty_s3, full_disk, kill_when
from support.jobs import (
    DIE,
    DIE_ONCE,
    KILL_SERVER,
    ONE_AT_A_TIME,
    WAIT,
    answers,
    assert_answers,
    csv_answers,
    eventually,
    numbered,
    survivors,
    tagged,
    toy_model,
    write_parts,
)
from support.reviews import Reviews

pytestmark = pytest.mark.slow


def test_a_worker_killed_in_a_request_is_made_up_for(toy, tmp_path):
    assert_answers(sw.transform(toy, write_parts(tmp_path / "in", orders={25: DIE_ONCE})), 60)
    assert (tmp_path / "go").exists()


def test_a_row_that_always_kills_its_worker_is_named_or_marked(toy, tmp_path):
    shards = write_parts(tmp_path / "in", orders={45: DIE})
    with pytest.raises(sw.JobError, match=f"{shards[2]}, record 5.*the model crashes on this row"):
        sw.transform(toy, shards, tmp_path / "out.csv", environment=ONE_AT_A_TIME)
    assert not (tmp_path / "out.csv").exists()
    found = sw.transform(toy, shards, on_error="mark")
    assert list(found.errors) == [45]
    np.testing.assert_array_equal(found.values.compressed(), np.delete(answers(60), 45))


def test_the_server_killed(toy, tmp_path):
    write_parts(tmp_path / "in", orders={45: KILL_SERVER})
    arguments = ("transform", toy, tmp_path / "in", tmp_path / "out.csv", "--name", "job")
    one_worker = ("--env", "SAGEMAKER_MODEL_SERVER_WORKERS=1")

    done = run_cli(*arguments, *one_worker, check=False, env=tagged(tmp_path))

    assert done.returncode == 1
    assert "killed by signal 9" in done.stderr
    assert not (tmp_path / "out.csv").exists()
    eventually(lambda: not survivors(tmp_path))
    (tmp_path / "go").touch()
    run_cli(*arguments, *one_worker)
    np.testing.assert_array_equal(csv_answers(tmp_path / "out.csv"), answers(60))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_client_ended_in_a_request_leaves_no_server(toy, tmp_path, number):
    write_parts(tmp_path / "in", orders={45: WAIT})
    arguments = command("transform", toy, tmp_path / "in", tmp_path / "out.csv", "--name", "job")
    with subprocess.Popen(arguments, env=tagged(tmp_path), stderr=subprocess.PIPE) as client:
        eventually((tmp_path / "waiting").exists)
        assert len(survivors(tmp_path)) >= 3
        client.send_signal(number)
        said = client.communicate()[1].decode()

    assert client.returncode != 0
    assert "Traceback" not in said
    assert ("sparsewire job resume job" in said) == (number == signal.SIGINT)
    eventually(lambda: not survivors(tmp_path))
    assert sw.Job.attach("job").status() == "Stopped"


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_a_client_killed_at_random_points_and_run_again(toy, tmp_path, output):
    write_parts(tmp_path / "in", parts=40, each=2_000)
    out, jobs = tmp_path / output, tmp_path / "state" / "sparsewire" / "jobs"
    arguments = ("transform", toy, tmp_path / "in", f"{tmp_path}/{output}", "--name", "job")

    def done():
        return sum(name.startswith("reply-") for _, _, files in os.walk(tmp_path) for name in files)

    def whole():
        if output == "out.csv":
            return csv_answers(out).tolist() == answers(80_000).tolist()
        return len(list(out.glob("*.out"))) == 40

    moments = [
        jobs.exists,
        (jobs / "job" / "server.log").exists,
        lambda: done() >= 5,
        lambda: done() >= 25,
        lambda: done() >= 40,
        out.exists,
    ]
    kills = 0
    for seed, moment in enumerate(moments):
        options = {"env": tagged(tmp_path), "stderr": subprocess.DEVNULL}
        kills += kill_when(command(*arguments), moment, within=0.02, seed=seed, **options)
        looks_whole = out.is_file() or (any(out.glob("*.out")) and not any(out.glob("_*")))
        assert not looks_whole or whole()
    assert kills >= 3

    run_cli(*arguments)

    assert whole()
    assert_answers(sw.Job.attach("job").results(), 80_000)
    eventually(lambda: not survivors(tmp_path))


def test_the_scratch_files_of_a_killed_client_are_removed_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    abandoned = tmp_path / "sparsewire-scratch-abandoned"
    abandoned.mkdir()
    with Scratch() as in_use:
        for folder in (abandoned, in_use.path):
            os.utime(folder, (time.time() - 60,) * 2)
        Scratch().remove()
        assert list(tmp_path.iterdir()) == [in_use.path]


@pytest.mark.cold  # only a whole interpreter cleans up as it exits
def test_a_killed_text_job_leaves_nothing_that_the_next_does_not_remove(tmp_path):
    reviews, temporary = Reviews(tmp_path), tmp_path / "tmp"
    temporary.mkdir()
    reviews.write(tmp_path / "in")
    flags = ("--text-column", "text", "--overwrite")
    arguments = command("transform", reviews.archive, "in", "out.csv", *flags)
    options = {"cwd": tmp_path, "env": tagged(tmp_path) | {"TMPDIR": str(temporary)}}

    def is_serving():  # unlike rglob, walk passes over a folder that vanishes meanwhile
        return any("server.log" in files for _, _, files in os.walk(temporary))

    assert kill_when(arguments, is_serving, within=0, **options)
    eventually(lambda: not survivors(tmp_path))
    assert any(temporary.rglob("model.joblib"))
    for folder in temporary.iterdir():
        os.utime(folder, (time.time() - 60,) * 2)

    subprocess.run(arguments, check=True, **options)

    assert [str(path) for path in temporary.rglob("*")] == []


@pytest.mark.parametrize("stage", ["staging", "scoring", "gathering"])
def test_a_full_disk(toy, tmp_path, stage):
    X, ids = numbered(3_000), [f"{row:0100d}" for row in range(3_000)]
    if stage == "staging":
        np.save(tmp_path / "in.npy", X.toarray())
    else:
        sw.write(X, tmp_path / "in", ids=ids, shards=1 if stage == "scoring" else 10)
    source = tmp_path / ("in.npy" if stage == "staging" else "in")
    arguments = ("transform", toy, source, tmp_path / "out" / "out.csv", "--name", "job")
    arguments += ("--env", "SPARSEWIRE_N_FEATURES=6") * (stage == "staging")

    done = run_cli(*arguments, check=False, **full_disk(100_000))

    assert done.returncode == 1
    culprit = {"staging": "/input-", "scoring": "/output-", "gathering": "out.csv"}[stage]
    assert "Error: cannot write " in done.stderr
    assert culprit in done.stderr.partition("Error: ")[2]
    assert not list((tmp_path / "out").glob("*"))
    run_cli(*arguments)
    np.testing.assert_array_equal(csv_answers(tmp_path / "out" / "out.csv"), answers(3_000))


def test_s3_faults_that_pass_are_survived(toy, aws, bucket, monkeypatch):
    write_parts(f"{bucket}/in", each=3_000, ids=True)
    with faulty_s3(aws, monkeypatch) as proxy:
        proxy.inject(500, "GET", "list-type")
        proxy.inject("cut", "GET", "rows-0.rec", times=3)
        proxy.inject(503, "PUT", "rows-1.rec.out")
        proxy.inject("lost", "PUT", "rows-2.rec.out")
        assert_answers(sw.transform(toy, f"{bucket}/in", f"{bucket}/out/"), 9_000)
        assert len(proxy.injected) == 6


def test_s3_faults_that_last_fail_the_job_until_it_is_resumed(toy, aws, bucket, monkeypatch):
    write_parts(f"{bucket}/in")
    with faulty_s3(aws, monkeypatch, attempts=1) as proxy:
        proxy.inject(500, "PUT", "rows-1.rec.out", times=None)
        job = sw.submit(toy, f"{bucket}/in", f"{bucket}/out/")
        with pytest.raises(sw.SparsewireError, match=r"rows-1\.rec\.out"):
            job.results()
        assert not storage.list_files(f"{bucket}/out/")
        proxy.heal()
        assert_answers(job.resume().results(), 60)
    assert len(storage.list_files(f"{bucket}/out/")) == 3


@pytest.mark.parametrize(
    ("output", "flags"), [("out.csv", []), ("out/", []), ("out/", ["--overwrite"])]
)
def test_two_runs_at_one_output(tmp_path, output, flags):
    write_parts(tmp_path / "in", orders={45: WAIT})
    runs = [
        subprocess.Popen(
            command("transform", toy_model(tmp_path, offset=offset), "in", output, *flags),
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(tmp_path)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for offset in (0, 1)
    ]
    try:
        eventually((tmp_path / "waiting").exists)
        eventually(lambda: sum("server.log" in files for _, _, files in os.walk(tmp_path)) == 2)
    finally:
        (tmp_path / "go").touch()
    said = [run.communicate()[1] for run in runs]

    assert sorted(run.returncode for run in runs) == [0, 1]
    winner = [run.returncode for run in runs].index(0)
    assert f"{tmp_path}/{output}" in said[1 - winner].partition("Error: ")[2]
    if output == "out.csv":
        found = csv_answers(tmp_path / output).tolist()
    else:
        lines = b"".join(map(Path.read_bytes, sorted((tmp_path / output).iterdir()))).splitlines()
        found = [int(line.strip(b"}").partition(b":")[2]) for line in lines]
    assert found == answers(60, winner).tolist()
