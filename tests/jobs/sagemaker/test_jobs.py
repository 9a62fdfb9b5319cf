"""Whole jobs: through moto, with the service played by the local runner."""

import csv
import gzip
import json
import signal
import subprocess

import numpy as np
import pytest
from sklearn.naive_bayes import MultinomialNB

import sparsewire as sw
from sparsewire import storage
from sparsewire.aws import calls as aws_calls
from sparsewire.image.context import image_tag
from sparsewire.jobs.sagemaker import runner
from support.common import command, run_cli
from support.service import ROLE, keys, push_image

slow = pytest.mark.slow


def models():
    return [m["ModelName"] for m in storage.aws.client("sagemaker").list_models()["Models"]]


def source_of(job):
    return job["TransformInput"]["DataSource"]["S3DataSource"]


def test_one_call_with_the_defaults(service, case):
    image = push_image(image_tag(case.info), repository="sagemaker-sparsewire")
    submitted = sw.submit(
        case.archive, case.X, ids=case.ids, on=sw.SageMaker(ROLE, instance_count=4)
    )
    service.join()
    sizes = [storage.stat(uri).size for uri in service.scored[0]]  # they go once it is verified
    case.check(submitted.results())

    [model], [job], [inputs] = service.models, service.jobs, service.scored
    assert model["PrimaryContainer"]["Image"] == image
    assert job["TransformResources"]["InstanceCount"] == 4
    assert job["TransformInput"]["SplitType"] == "RecordIO"
    assert job["TransformOutput"]["AssembleWith"] == "None"
    assert (job["BatchStrategy"], job["MaxPayloadInMB"]) == ("MultiRecord", 6)
    prefix = source_of(job)["S3Uri"]
    assert prefix.startswith("s3://sagemaker-us-east-1-123456789012/") and prefix.endswith("/")
    assert inputs == [prefix + storage.basename(uri) for uri in inputs]
    assert len(sizes) == 16 and max(sizes) < 1.2 * min(sizes)
    assert models() == []


@slow
@pytest.mark.parametrize(
    ("wire_format", "strategy"),
    [("tfrecord", "MultiRecord"), ("recordio", "SingleRecord"), ("tfrecord", "SingleRecord")],
)
def test_formats_and_strategies(service, case, wire_format, strategy):
    on = service.target(strategy=strategy, instance_count=2)
    case.check(case.submit(on, wire_format=wire_format).results())
    [job] = service.jobs
    assert (job["TransformInput"]["SplitType"].lower(), job["BatchStrategy"]) == (
        wire_format,
        strategy,
    )


@pytest.mark.parametrize("suffix", [".rec", ".rec.gz", ".tfrecord.gz"])
def test_records_on_s3_are_used_in_place(service, case, suffix):
    uris = case.upload([f"in/part-{number}{suffix}" for number in range(11)])
    case.check(case.submit(service.target(instance_count=2), "s3://test-bucket/in").results())
    assert sorted(service.scored[0]) == sorted(uris)
    compression = service.jobs[0]["TransformInput"]["CompressionType"]
    assert compression == ("Gzip" if suffix.endswith(".gz") else "None")


@pytest.mark.parametrize(
    "names",
    [["huge.rec"], ["a.rec", "b.rec.gz", "c.rec", "d.rec"], [f"dt={n}/p.rec" for n in range(4)]],
    ids=["one file", "mixed compression", "repeated names"],
)
def test_records_that_do_not_suit_are_written_anew(service, case, names):
    uris = case.upload([f"in/{name}" for name in names])
    case.check(case.submit(service.target(instance_count=4), "s3://test-bucket/in/").results())
    assert len(service.scored[0]) >= 8 and not set(service.scored[0]) & set(uris)
    assert keys("s3://test-bucket/in/") == uris


@slow
def test_more_keys_than_one_listing_holds(service, case, calls, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "10")  # S3's own pages hold a thousand
    X, ids = case.X[:25], np.arange(25)
    for number in ids:
        body = sw.encode(X[number], ids=[number])
        storage.write_bytes(f"s3://test-bucket/in/part-{number}.rec", body, overwrite=True)
    # It comes on the last page.
    storage.write_bytes("s3://test-bucket/in/zero-bytes", b"")
    result = case.submit(service.target(instance_count=3), "s3://test-bucket/in/").results()
    np.testing.assert_array_equal(result.values, case.model.predict(X))
    np.testing.assert_array_equal(result.ids, ids)
    assert len(service.scored[0]) == 25
    assert any("ContinuationToken" in request for _, _, request in calls.made)


def test_a_failed_task_and_its_resume(service, case):
    uris = case.upload([f"in/{name}.rec" for name in "abcd"])
    service.fail = lambda uri: uri in uris[1::2] and json.dumps({"error": "the worker ran dry"})
    job = case.submit(service.target(instance_count=2), "s3://test-bucket/in/")
    with pytest.raises(sw.JobError) as raised:
        job.results()
    for part in ("See job logs", uris[1], "the worker ran dry", "resume"):
        assert part in str(raised.value)
    assert (job.status(), models()) == ("Failed", [])

    service.fail = lambda uri: None
    case.check(sw.Job.attach("scores").resume().results())
    assert service.scored[1] == uris[1::2]
    assert (job.status(), models()) == ("Completed", [])
    assert keys("s3://test-bucket/in/") == uris


@slow
def test_a_bad_row_is_placed_in_the_users_file(service, case):
    X = case.X.copy()
    X.data[X.indptr[333]] = np.nan
    storage.write_bytes("s3://test-bucket/in.rec", sw.encode(X))
    with pytest.raises(sw.JobError) as raised:
        case.submit(
            service.target(instance_count=2), "s3://test-bucket/in.rec", rehearse=True
        ).wait()
    error = raised.value
    assert (error.source, error.record) == ("s3://test-bucket/in.rec", 333)
    assert error.offset == len(sw.encode(X[:333]))
    assert "NaN" in str(error)


@slow
@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("SAGEMAKER_PROGRAM", r"See job logs.*cannot serve: SAGEMAKER_PROGRAM is 'absent\.py'"),
        ("SAGEMAKER_BIND_TO_PORT", r"failed to respond to ping.*absent\.py"),  # it can only exit
    ],
)
def test_a_container_that_cannot_start_is_quoted(service, case, monkeypatch, variable, said):
    monkeypatch.setattr(runner, "LOG_DELAY_SECONDS", 0)
    service.container_environment = {variable: "absent.py"}
    with pytest.raises(sw.JobError, match=f"(?s){said}"):
        case.submit(service.target()).wait()
    assert models() == []


def test_a_failure_without_permission_for_the_logs(service, case, calls):
    service.fail = lambda uri: "no"
    calls.refuse = {"DescribeLogStreams": ["AccessDeniedException"] * 9}
    with pytest.raises(sw.JobError, match="See job logs"):
        case.submit(service.target()).wait(logs=True)


def test_credentials_that_expire_while_waiting(service, case, calls):
    job = case.submit(service.target())
    calls.refuse = {"DescribeTransformJob": ["ExpiredTokenException"]}
    with pytest.raises(sw.JobError, match=r"(?s)ExpiredToken.*sparsewire job wait scores"):
        job.wait()
    case.check(job.results())


@pytest.mark.parametrize("keeps_output", [False, True])
def test_a_stopped_job_is_not_a_success(service, case, keeps_output):
    service.pause_after, service.stopped_jobs_keep_output = 3, keeps_output
    job = case.submit(service.target())
    service.paused.wait()
    assert (job.status(), len(models())) == ("InProgress", 1)
    job.stop()
    with pytest.raises(sw.JobError, match="stopped"):
        job.results()
    job.stop()
    assert (job.status(), models()) == ("Stopped", [])

    service.go_on()
    case.check(job.resume().results())
    assert service.scored[1] == service.scored[0][3 if keeps_output else 0 :]


def test_a_short_output_is_named_and_scored_again(service, case):
    job = case.submit(service.target())
    service.join()
    outputs = keys(service.jobs[0]["TransformOutput"]["S3OutputPath"])
    storage.write_bytes(outputs[2], storage.read_bytes(outputs[2])[:-4], overwrite=True)
    with pytest.raises(sw.JobError, match=storage.basename(service.scored[0][2])):
        job.results()
    case.check(job.resume().results())
    assert service.scored[1] == [service.scored[0][2]]
    assert not any(map(storage.stat, service.scored[0]))  # the staged rows are now removed


def test_resume_refuses_a_changed_input(service, case):
    uris = case.upload(["in/a.rec", "in/b.rec"])
    service.fail = lambda uri: uri == uris[1] and "no"
    job = case.submit(service.target(), "s3://test-bucket/in/")
    service.join()
    storage.copy(uris[1], uris[0], overwrite=True)
    with pytest.raises(sw.JobError, match="input has changed"):
        job.resume()
    assert len(service.jobs) == 1


def test_submitting_again_attaches_or_resumes(service, case):
    service.pause_after = 1
    service.fail = lambda uri: uri.endswith("00003.rec") and "out of memory"
    case.submit(service.target())
    assert case.submit(service.target()).status() == "InProgress"
    service.go_on()
    service.join()
    assert len(service.jobs) == 1

    service.fail = lambda uri: None
    case.check(case.submit(service.target(instance_type="ml.r6i.xlarge")).results())
    assert service.jobs[1]["TransformResources"]["InstanceType"] == "ml.r6i.xlarge"
    assert len(service.scored[1]) == 1

    case.check(case.submit(service.target()).results())
    assert (len(service.jobs), models()) == (2, [])


def test_a_name_cannot_be_reused_for_other_work(service, case):
    case.submit(service.target()).wait()
    with pytest.raises(sw.SparsewireError, match="scores"):
        case.submit(service.target(), case.X[:10])
    with pytest.raises(sw.JobError, match="already has a job named scores"):
        case.submit(service.target(workspace="s3://test-bucket/other"))
    assert (len(service.jobs), keys("s3://test-bucket/other")) == (1, [])


def test_a_launch_over_quota_can_be_taken_up_again(service, case, calls):
    calls.refuse = {"CreateTransformJob": ["ResourceLimitExceeded"]}
    with pytest.raises(sw.JobError, match="Service Quotas"):
        case.submit(service.target())
    assert models() == []
    case.submit(service.target(instance_type="ml.m5.large"))
    case.check(sw.Job.attach("scores").results())


def test_a_launch_that_botocore_repeats_starts_one_job(service, case, monkeypatch):
    def twice(name, operation, *arguments, **request):
        if operation.startswith("create_"):
            aws_calls.call(name, operation, *arguments, **request)
        return aws_calls.call(name, operation, *arguments, **request)

    monkeypatch.setattr(runner, "call", twice)
    case.check(case.submit(service.target()).results())
    assert len(service.jobs) == 1


def test_logs_are_followed_to_the_end_once(service, case):
    service.pause_after = 0
    job = case.submit(service.target(instance_count=2))
    lines = job.logs(follow=True)
    first = next(lines)
    service.go_on()
    followed = [first, *lines]
    assert sorted(followed) == sorted(job.logs())
    assert sum("MaxPayloadInMB=6" in line for line in followed) == 2


@slow
def test_attach_from_another_region(service, case, monkeypatch):
    folder = case.submit(service.target()).folder
    service.join()
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    with pytest.raises(sw.JobError, match="no job named"):
        sw.Job.attach("scores")
    case.check(sw.Job.attach(folder).results())


@slow
def test_the_key_encrypts_all_that_the_client_writes(service, case):
    storage.write_bytes("s3://test-bucket/in/_SUCCESS", b"")
    case.upload(["in/a.rec", "in/b.rec"])
    on = service.target(kms_key="alias/mine")
    job = case.submit(on, "s3://test-bucket/in/", f"{service.workspace}/scores.csv")
    job.results()
    written = [uri for uri in keys(service.workspace) if not uri.endswith(".out")]
    assert len(written) >= 4
    for bucket, key in map(storage.split_bucket, written):
        head = storage.aws.client("s3").head_object(Bucket=bucket, Key=key)
        assert head.get("SSEKMSKeyId") == "alias/mine", key


@slow
def test_a_folder_gets_its_files_when_the_job_is_collected(service, case):
    case.upload(["in/a.rec", "in/b.rec"])
    on = service.target()
    job = case.submit(on, "s3://test-bucket/in", "s3://test-bucket/out/", rehearse=True).wait()
    assert keys("s3://test-bucket/out/") == []
    case.check(job.results())
    assert keys("s3://test-bucket/out/") == [f"s3://test-bucket/out/{n}.rec.out" for n in "ab"]
    with pytest.raises(sw.SparsewireError, match="overwrite"):
        case.submit(service.target(), "s3://test-bucket/in", "s3://test-bucket/out/", name="other")


def test_a_mistake_costs_nothing(service, case):
    bad = case.X.copy()
    bad.data[0] = np.nan
    for X, options, message in [
        (case.X[:, :39], {}, "39"),
        (case.X, {"method": "predict_proba"}, "decision_function"),
        (bad, {}, "NaN"),
    ]:
        with pytest.raises(sw.SparsewireError, match=message):
            sw.transform(case.archive, X, on=service.target(), **options)
    with pytest.raises(sw.JobError, match="sparsewire image push"):
        sw.transform(case.archive, case.X, on=service.target(image=f"{service.image}-not-pushed"))
    assert (service.models, keys("s3://test-bucket/")) == ([], [])


@slow
def test_a_record_above_six_megabytes_raises_the_payload(service):
    X = np.random.default_rng(0).random((2, 760_000))  # 6.08 MB a row: under 6 MiB
    model = MultinomialNB().fit(X, [0, 1])
    result = sw.transform(model, X, on=service.target(), rehearse=False)
    np.testing.assert_array_equal(result.values, model.predict(X))
    assert service.jobs[0]["MaxPayloadInMB"] == 7


def test_a_dry_run_prints_the_requests_and_creates_nothing(service, case, tmp_path):
    case.upload(["in/a.rec", "in/b.rec"])
    before = keys("s3://test-bucket/")
    arguments = ["transform", case.archive, "s3://test-bucket/in/", tmp_path / "out.csv"]
    flags = ["--sagemaker", "--role", ROLE, "--image", service.image, "--no-rehearse"]
    printed = run_cli(*arguments, *flags, "--dry-run", "--json").stdout
    assert json.loads(printed)["plan"]["rows"] == 400
    for part in ("CreateModel", "CreateTransformJob", '"SplitType": "RecordIO"', service.image):
        assert part in printed
    assert (service.models, keys("s3://test-bucket/"), list(tmp_path.iterdir())) == ([], before, [])
    assert len(storage.aws.client("s3").list_buckets()["Buckets"]) == 1


@slow
def test_ctrl_c_leaves_the_job_to_another_machine(service, case, tmp_path, monkeypatch):
    rows = tmp_path / "rows.rec.gz"
    rows.write_bytes(gzip.compress(sw.encode(case.X, ids=case.ids)))
    service.pause_after = 1
    arguments = [case.archive, rows, tmp_path / "first.csv", *service.flags, "--name", "scores"]
    with subprocess.Popen(
        command("transform", *arguments, "--logs"), stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("MaxPayloadInMB" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode != 0 and "Traceback" not in said
    assert "sparsewire job wait scores" in said and "sparsewire job stop scores" in said

    rows.unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-machine"))
    assert "InProgress" in run_cli("job", "status", "scores").stdout
    run_cli("job", "stop", "scores")
    assert "stopped" in run_cli("job", "wait", "scores", check=False).stderr
    service.go_on()
    run_cli("job", "resume", "scores")
    assert "MaxPayloadInMB" in run_cli("job", "logs", "scores", "--follow").stdout
    run_cli("job", "results", "scores", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert list(csv.reader(file))[1:] == list(
            map(list, zip(case.ids, case.expected, strict=True))
        )
    assert models() == []
