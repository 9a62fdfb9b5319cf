"""SageMaker's model packages, on moto. MLflow's references are in forms/test_mlflow.py."""

import shutil

import boto3
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire import storage
from sparsewire.jobs.job import describe_job
from sparsewire.model import references
from sparsewire.model.archive import describe
from support.models import NAMES, X
from support.server import model_folder
from support.service import service  # noqa: F401

MODELS = [LogisticRegression().fit(X, labels) for labels in (NAMES, NAMES[::-1])]


class Group:
    """In another region than the default one, so that the ARN must tell."""

    def __init__(self, bucket, folder):
        self.bucket, self.folder = bucket, folder
        self.client = boto3.Session().client("sagemaker", "eu-west-1")
        made = self.client.create_model_package_group(ModelPackageGroupName="topics")
        self.arn = made["ModelPackageGroupArn"]

    def upload(self, folder):
        archive = shutil.make_archive(str(folder), "gztar", folder)
        storage.copy(archive, uri := f"{self.bucket}/{folder.name}.tar.gz", overwrite=True)
        return uri

    def register(self, number, status="Approved", copies=1, **container):
        data = self.upload(model_folder(self.folder / f"model-{number}", MODELS[number]))
        return self.client.create_model_package(
            ModelPackageGroupName="topics",
            ModelApprovalStatus=status,
            InferenceSpecification={
                "Containers": [{"Image": "any", "ModelDataUrl": data, **container}] * copies
            },
        )["ModelPackageArn"]


@pytest.fixture
def group(bucket, tmp_path):
    return Group(bucket, tmp_path)


def test_a_group_stands_for_its_latest_approved_package(group):
    group.register(0, "Rejected")
    with pytest.raises(sw.ModelError, match="no approved model package"):
        sw.load(group.arn)
    first, second = group.register(0), group.register(1)
    group.register(0, "PendingManualApproval")
    assert references.resolve(group.arn) == second
    assert_array_equal(sw.load(group.arn).predict(X), MODELS[1].predict(X))
    assert_array_equal(sw.load(first).predict(X), MODELS[0].predict(X))


def test_what_is_refused(group):
    arn = group.register(0, copies=2)
    for given, message in [
        (arn, "chains 2 containers"),
        (f"{arn}0", "SageMaker cannot give"),
        (group.arn.replace("model-package-group", "endpoint"), "not the ARN of a SageMaker model"),
        (group.register(0, Environment={"SAGEMAKER_PROGRAM": "gone.py"}), "runs gone.py"),
    ]:
        with pytest.raises(sw.ModelError, match=message):
            sw.load(given)


def test_the_containers_script_comes_along(group, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/entry.py").write_text("def predict_fn(rows, model): ...")
    source = group.upload(tmp_path / "source")
    variables = {"SAGEMAKER_PROGRAM": "entry.py", "SAGEMAKER_SUBMIT_DIRECTORY": source}
    assert describe(group.register(0, Environment=variables)).hooks == ("predict_fn",)


def test_a_job_records_the_package_that_the_callers_session_found(group, service):  # noqa: F811
    first, calls, session = group.register(0), [], boto3.Session()
    session.events.register("before-call.sagemaker", lambda model, **_: calls.append(model.name))
    options = {"on": service.target(session=session), "name": "by-group", "rehearse": False}
    job = sw.submit(group.arn, X, **options)
    assert_array_equal(job.results().values, MODELS[0].predict(X))
    assert {"ListModelPackages", "DescribeModelPackage"} <= set(calls)
    assert describe_job(job)["model_version"] == first
    group.register(1)
    with pytest.raises(sw.JobError, match="its model is not the same"):
        sw.submit(group.arn, X, **options)
