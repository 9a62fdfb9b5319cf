"""The examples for SageMaker, under `moto.mock_aws()` and against moto's server."""

import re
import shlex
import socket
from pathlib import Path

import boto3
import joblib
import pytest
from moto import mock_aws

import sparsewire as sw
from sparsewire import storage
from sparsewire.image import bundle, native
from sparsewire.image.context import image_tag
from support.cli import invoke
from support.service import ROLE, push_image

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "sagemaker.md").read_text() + (DOCS / "testing.md").read_text()
NO_OUTPUT = "the output of task 0.* is missing"


def example(words):
    [block] = [b for b in re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL) if words in b]
    return block


@pytest.fixture(autouse=True)
def _only_moto(monkeypatch, tmp_path):
    """A call that moto does not catch meets a closed port of our own."""
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(params=["mock_aws", "server"])
def scores(request, case):
    """An account as the guide assumes it. True if its jobs are really scored."""
    if request.param == "server":
        request.getfixturevalue("service")
    else:
        (mock := mock_aws()).start()
        request.addfinalizer(mock.stop)
    session = boto3.Session()
    for bucket in ("my-bucket", "test-bucket"):
        session.client("s3").create_bucket(Bucket=bucket)
    session.client("iam").create_role(RoleName="sparsewire-job", AssumeRolePolicyDocument="{}")
    push_image(image_tag(case.info), repository="sagemaker-sparsewire")
    sw.write(case.X, "s3://my-bucket/rows/today/", format="libsvm")
    return request.param == "server"


def run(words, case, **names):
    names |= {"sw": sw, "X": case.X, "model": case.archive, "MODEL": case.archive}
    names |= {"role": ROLE, "ROLE": ROLE}
    exec(example(words), names)
    return names


def launched():
    jobs = boto3.Session().client("sagemaker").list_transform_jobs()["TransformJobSummaries"]
    return [job["TransformJobName"] for job in jobs]


@pytest.mark.slow
def test_the_first_command(scores, case):
    joblib.dump(case.model, "model.joblib")
    done = invoke(*shlex.split(example("--instances 4").replace("\\\n", ""))[1:])
    assert len(launched()) == 1
    if scores:
        assert Path("scores.csv").read_text().split()[1:] == case.expected.tolist()
    else:
        assert done.exit_code == 1 and re.search(NO_OUTPUT, done.stderr)


@pytest.mark.slow
def test_the_first_call(scores, case):
    if scores:
        predictions = run("instance_count=4", case)["predictions"]
        assert predictions.values.tolist() == case.expected.tolist()
    else:
        with pytest.raises(sw.JobError, match=NO_OUTPUT):
            run("instance_count=4", case)


@pytest.mark.slow
def test_airflow(scores, case):
    """With stand-ins for Airflow, which call each task at once."""

    def task(function=None, multiple_outputs=False):
        return function or (lambda function: lambda: function(ds="today"))

    class Operator:
        def __init__(self, task_id, config):
            client = boto3.Session().client("sagemaker")
            client.create_model(**config["Model"])
            client.create_transform_job(**config["Transform"])

        def __rshift__(self, other):
            pass

    names = {"task": task, "SageMakerTransformOperator": Operator}
    if scores:
        run("@task", case, **names)
        import pyarrow.parquet as pq

        with storage.open_raw("s3://my-bucket/scores/today.parquet") as stream:
            assert pq.read_table(stream)["predicted_label"].to_pylist() == case.expected.tolist()
    else:
        with pytest.raises(sw.JobError, match=NO_OUTPUT):
            run("@task", case, **names)
    assert launched() == ["nightly-today"]


@pytest.mark.peers
def test_pipelines(scores, case):
    Path("requirements.txt").write_text("sparsewire\n")
    names = run("Pipeline(", case)
    request = names["score"].arguments
    assert request["TransformInput"] == names["job"].requests["Transform"]["TransformInput"]
    assert names["get_step"](names["collected"]).depends_on == [names["score"]]


@pytest.mark.peers
@pytest.mark.parametrize("scores", ["mock_aws"], indirect=True)  # test_docs.py uses the server
def test_the_sdks_transformer(scores, case):
    run("Transformer(", case)
    assert launched() == ["my-job"]


def test_a_users_own_test(case, monkeypatch):
    monkeypatch.setattr(bundle, "gather_wheels", lambda lines, preferred: [])
    monkeypatch.setattr(bundle, "fetch_wheels", lambda wanted: {})
    monkeypatch.setattr(native, "_find_obstacle", lambda modules: None)
    run("@mock_aws", case)["test_the_job_is_created"]()
