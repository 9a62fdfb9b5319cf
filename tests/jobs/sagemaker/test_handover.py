"""Prepared jobs that others launch, and listing and deleting jobs."""

import json
import os
from datetime import datetime, timedelta

import pytest

import sparsewire as sw
from sparsewire import storage
from support.cli import invoke
from support.common import run_cli
from support.service import keys


def prepare(service, case, data=None, output=None, **options):
    given = {"name": "scores", "rehearse": False, "ids": case.ids if data is None else None}
    data = case.X if data is None else data
    return sw.prepare(case.archive, data, output, on=service.target(), **(given | options))


def launch(requests, name, model=None):
    """As Airflow's operator does, which renames the job and the model if their names are taken."""
    sagemaker = storage.aws.client("sagemaker")
    renamed = {"ModelName": model or requests["Model"]["ModelName"]}
    sagemaker.create_model(**requests["Model"] | renamed)
    sagemaker.create_transform_job(**requests["Transform"] | renamed | {"TransformJobName": name})


def models():
    return [each["ModelName"] for each in storage.aws.client("sagemaker").list_models()["Models"]]


def test_a_prepared_job_is_collected_under_any_name(service, case):
    job = prepare(service, case)
    requests = json.loads(json.dumps(job.requests))
    assert list(requests) == ["Model", "Transform"] and service.models == service.jobs == []
    assert job.status() == "Stopped"
    with pytest.raises(sw.JobError, match="prepared, but no launch of it was found"):
        job.results()
    assert prepare(service, case).requests == requests and service.jobs == []

    service.fail = lambda uri: '{"error": "out of memory"}'
    launch(requests, "first-try", "first-model")
    with pytest.raises(sw.JobError, match="out of memory"):
        job.results()
    service.fail = lambda uri: None
    launch(requests, "second-try")
    case.check(job.results())
    for name in ("second-try", job.folder):
        case.check(sw.Job.attach(name).results())
    assert requests["Model"]["ModelName"] in models()  # for the next launch


def test_readers_see_the_old_output_until_the_job_is_collected(service, case):
    case.upload(["in/a.rec", "in/b.rec"])
    folders = "s3://test-bucket/in/", "s3://test-bucket/out/"
    case.submit(service.target(), f"{folders[0]}a.rec", folders[1], name="old").results()
    old = storage.list_files(folders[1])
    job = prepare(service, case, *folders, overwrite=True)
    launch(job.requests, "theirs")
    job.wait()
    assert storage.list_files(folders[1]) == old and keys(folders[1]) == [old[0].uri]
    case.check(sw.Job.attach(job.folder).results())
    assert keys(folders[1]) == [f"{folders[1]}{name}.rec.out" for name in "ab"]


def test_each_launch_is_verified(service, case):
    uris = case.upload(["in/a.rec", "in/b.rec"])
    job = prepare(service, case, "s3://test-bucket/in/")
    launch(job.requests, "monday")
    case.check(job.results())
    sw.write(case.X[200:], uris[0], ids=case.ids[:200], overwrite=True)
    launch(job.requests, "tuesday", "another")
    with pytest.raises(sw.JobError, match=r"a\.rec changed"):
        job.results()


def test_a_later_launch_sees_no_new_files(service, case):
    uris = case.upload(["in/a.rec", "in/b.rec"])
    job = prepare(service, case, "s3://test-bucket/in/")
    requests = job.requests
    storage.write_bytes("s3://test-bucket/in/c.rec", b"not records")
    assert job.requests == requests
    launch(requests, "later")
    case.check(job.results())
    assert service.scored == [uris]


def test_a_prepared_job_can_be_stopped_and_resumed(service, case):
    job = prepare(service, case)
    service.pause_after = 1
    launch(job.requests, "theirs")
    sw.Job.attach(job.folder).stop()
    service.join()
    service.go_on()
    case.check(job.resume().results())


def test_the_commands(service, case, tmp_path):
    sw.write(case.X, "s3://test-bucket/in.libsvm")
    flags = [*service.flags[:-2], "--no-rehearse", "--name", "nightly"]  # the default workspace
    arguments = ["transform", case.archive, "s3://test-bucket/in.libsvm", tmp_path / "out.csv"]
    requests = json.loads(invoke(*arguments, *flags, "--prepare").stdout)
    [listed] = json.loads(invoke("job", "list", "--json").stdout)[-1:]
    assert (listed["name"], listed["status"]) == ("nightly", "Stopped")
    assert "nothing has launched it" in listed["reason"]

    launch(requests, "nightly-1766731200")
    waited = invoke("job", "wait", "nightly", "--json")
    assert "SageMaker bills job nightly for" in waited.stderr
    described = json.loads(waited.stdout)
    assert json.loads(invoke("job", "status", "nightly", "--json").stdout) == described
    assert (described["status"], described["rows"]) == ("Completed", 400)
    assert described["billed_instance_seconds"] >= 0
    assert (tmp_path / "out.csv").read_text().split()[1:] == list(case.expected)

    assert invoke("job", "delete", "nightly").exit_code == 0
    assert keys(described["folder"]) == models() == []
    assert "has been deleted" in invoke("job", "status", "nightly-1766731200").stderr
    assert "Give on=" in invoke(*arguments, "--prepare").stderr


def test_deleting_keeps_the_users_files_and_frees_the_name(service, case):
    folder = f"{service.workspace}/scores"
    inputs = case.upload(["work/scores/in/a.rec", "work/scores/in/b.rec"])
    service.pause_after = 0
    job = case.submit(service.target(), f"{folder}/in/", f"{folder}/out/")
    assert "Stop it first" in invoke("job", "delete", "scores").stderr
    service.go_on()
    job.results()
    job.results(f"{folder}/answers.csv")
    name, _, _, *others = invoke("job", "list").stdout.splitlines()[-1].split()
    assert [name, *others] == [
        "scores",
        "Completed",
        "400",
        "SageMaker",
        "model.tar.gz",
        "(LinearSVC)",
    ]

    invoke("job", "delete", "scores")
    outputs = [f"{folder}/out/a.rec.out", f"{folder}/out/b.rec.out"]
    assert keys(folder) == [f"{folder}/answers.csv", *inputs, *outputs]

    case.submit(service.target())
    assert service.jobs[1]["TransformJobName"].startswith("scores-")
    case.check(sw.Job.attach("scores").results())


def test_a_local_job_is_listed_and_deleted(case, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    sw.write(case.X, tmp_path / "in.libsvm")
    arguments = [case.archive, tmp_path / "in.libsvm", tmp_path / "out", "--name", "mine"]
    described = json.loads(invoke("transform", *arguments, "--json").stdout)
    started = datetime.fromisoformat(described["started_at"])
    assert started.timestamp() == int(sw.Job.attach("mine")._manifest.state.launched_at)
    assert run_cli("job", "list", env={**os.environ, "TZ": "UTC-3"}).stdout.splitlines() == [
        "NAME  STARTED           STATUS     ROWS  WHERE  MODEL",
        f"mine  {started + timedelta(hours=3):%Y-%m-%d %H:%M}  Completed   400  here   "
        "model.tar.gz (LinearSVC)",
    ]
    with pytest.raises(sw.JobError, match="runs on this machine"):
        _ = sw.Job.attach("mine").requests
    invoke("job", "delete", "mine")
    assert not os.path.exists(described["folder"]) and invoke("job", "list").stdout == ""
    assert (tmp_path / "in.libsvm").exists() and list((tmp_path / "out").glob("*.out"))
