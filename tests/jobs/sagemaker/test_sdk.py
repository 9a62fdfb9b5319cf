"""With the SageMaker SDK itself. Each test runs under v2 (`peers`) and under v3 (`sdk3`)."""

import io
import json
import os
import subprocess
import sys

import boto3
import numpy as np
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.aws import defaults
from sparsewire.errors import UsageError
from support.common import assert_same_matrix
from support.runtime import runtime
from support.service import ROLE, keys

either = pytest.mark.parametrize(
    "version", [pytest.param(2, marks=pytest.mark.peers), pytest.param(3, marks=pytest.mark.sdk3)]
)


def sdk_session(version, **options):
    if version == 2:
        from sagemaker import Session
    else:
        from sagemaker.core.helper.session_helper import Session
    return Session(boto3.Session(), **options)


@pytest.fixture
def aws_in_process():
    """The SDK names AWS's own STS host, whatever the endpoint. This moto answers for any host."""
    from moto import mock_aws

    with mock_aws():
        yield


@either
def test_the_role_is_the_one_that_the_caller_has_assumed(version, aws, monkeypatch):
    from botocore.endpoint import Endpoint

    def send_only_to_moto(self, request, send=Endpoint._send):
        if not request.url.startswith(aws):
            pytest.fail(f"AWS_ENDPOINT_URL was passed over for {request.url}")
        return send(self, request)

    monkeypatch.setattr(Endpoint, "_send", send_only_to_moto)
    with pytest.raises(UsageError, match=r"SDK found no execution role.*--role"):
        defaults.find_role_arn(None, None)

    iam, sts = boto3.Session().client("iam"), boto3.Session().client("sts")
    made = iam.create_role(RoleName="Studio", Path="/service-role/", AssumeRolePolicyDocument="{}")
    secret = sts.assume_role(RoleArn=made["Role"]["Arn"], RoleSessionName="me")["Credentials"]
    assumed = boto3.Session(
        secret["AccessKeyId"], secret["SecretAccessKey"], secret["SessionToken"]
    )
    with storage.aws.using(assumed):
        assert defaults.find_role_arn(None, None) == made["Role"]["Arn"]
        given = sdk_session(version)
        given.boto_session = assumed
        assert defaults.find_role_arn(None, given) == made["Role"]["Arn"]
        assert given.boto_session is assumed


@either
def test_the_default_bucket_is_the_sdks(version, aws_in_process):
    workspace = defaults.default_workspace(None)
    assert boto3.Session().client("s3").list_buckets()["Buckets"] == []
    assert workspace == f"s3://{sdk_session(version).default_bucket()}/sparsewire/"


@either
def test_the_sdks_configuration_file_is_honoured(version, aws_in_process, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(
        f"""
        SchemaVersion: "1.0"
        SageMaker:
          Model: {{ExecutionRoleArn: "{ROLE}"}}
          PythonSDK:
            Modules:
              TelemetryOptOut: true
              Session: {{DefaultS3Bucket: ours, DefaultS3ObjectKeyPrefix: team/a}}
        """
    )
    monkeypatch.setenv("SAGEMAKER_USER_CONFIG_OVERRIDE", str(tmp_path / "config.yaml"))
    assert defaults.default_workspace(None) == "s3://ours/team/a/sparsewire/"
    assert defaults.find_role_arn(None, None) == ROLE


@either
def test_a_job_in_an_sdk_session(version, service, case):
    session = sdk_session(version, default_bucket="test-bucket", default_bucket_prefix="team")
    job = case.submit(service.target(session=session, workspace=None))
    case.check(job.results())
    assert job.folder == "s3://test-bucket/team/sparsewire/scores"


@either
@pytest.mark.parametrize(
    ("format", "content_type", "split_type", "assemble_with"),
    [
        ("recordio", "application/x-recordio-protobuf", "RecordIO", None),
        ("tfrecord", "application/x-tfrecord", "TFRecord", "Line"),
    ],
)
def test_the_sdks_own_transformer(
    version, service, case, format, content_type, split_type, assemble_with
):
    if version == 2:
        from sagemaker.transformer import Transformer
    else:
        from sagemaker.core.transformer import Transformer

    storage.copy(case.archive, "s3://test-bucket/model.tar.gz")
    shards = sw.write(case.X, "s3://test-bucket/in/", format=format, ids=case.ids, shards=4)
    boto3.Session().client("sagemaker").create_model(
        ModelName="mine",
        ExecutionRoleArn=ROLE,
        PrimaryContainer={"Image": service.image, "ModelDataUrl": "s3://test-bucket/model.tar.gz"},
    )
    transformer = Transformer(
        "mine",
        2,
        "ml.m5.xlarge",
        output_path="s3://test-bucket/out/",
        assemble_with=assemble_with,
        sagemaker_session=sdk_session(version),
    )
    transformer.transform(
        "s3://test-bucket/in/",
        content_type=content_type,
        split_type=split_type,
        job_name="by-sdk",
        wait=False,
    )
    service.join()

    outputs = keys("s3://test-bucket/out/")
    assert outputs == [f"s3://test-bucket/out/{storage.basename(uri)}.out" for uri in shards]
    lines = b"".join(map(storage.read_bytes, outputs)).splitlines()
    assert [json.loads(line) for line in lines if line] == [
        {"id": id, "predicted_label": label}
        for id, label in zip(case.ids, case.expected, strict=True)
    ]


@either
def test_a_step_of_a_pipeline(version, service, case):
    from sparsewire.sdk import TransformStep

    if version == 2:
        from sagemaker.workflow.pipeline import Pipeline
    else:
        from sagemaker.mlops.workflow.pipeline import Pipeline

    on = service.target(tags={"team": "search"}, kms_key="alias/out", volume_kms_key="alias/disk")
    job = sw.prepare(case.archive, case.X, ids=case.ids, on=on, rehearse=False)
    steps = [TransformStep("Score", job, description="Nightly")]
    session = sdk_session(version, default_bucket="test-bucket")
    pipeline = Pipeline("scoring", steps=steps, sagemaker_session=session)
    [step] = json.loads(pipeline.definition())["Steps"]
    assert (step["Name"], step["Type"], step["Description"]) == ("Score", "Transform", "Nightly")
    request = job.requests["Transform"]
    del request["TransformJobName"]
    assert {name: step["Arguments"][name] for name in request} == request
    assert len(storage.aws.client("s3").list_buckets()["Buckets"]) == 1

    storage.aws.client("sagemaker").create_transform_job(
        TransformJobName="pipelines-0a1b2c3d4e5f-Score-AbCdEfGhIj", **step["Arguments"]
    )
    case.check(job.results())


@pytest.fixture(scope="module")
def endpoint(case):
    with runtime(lambda name: (case.archive, {})) as url:
        yield url


@either
@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
@pytest.mark.parametrize("form", ["rows", "frame"])
def test_predictors(version, format, form, case, endpoint, aws, monkeypatch):
    from sparsewire.sdk import PredictionsDeserializer, SparseSerializer

    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", endpoint)
    rows = sw.Rows(case.X, ids=case.ids)
    if form == "frame":
        rows = pd.DataFrame(case.X.toarray()).assign(id=case.ids)
    pair = {"serializer": SparseSerializer(format), "deserializer": PredictionsDeserializer()}
    if version == 2:
        from sagemaker.predictor import Predictor

        answers = Predictor("live", sdk_session(2), **pair).predict(rows)
    else:
        from sagemaker.core.resources import Endpoint

        answers = (
            Endpoint(endpoint_name="live", **pair)
            .invoke(
                rows,
                content_type=pair["serializer"].CONTENT_TYPE,
                accept=PredictionsDeserializer.ACCEPT[0],
                session=boto3.Session(),
            )
            .body
        )
    case.check(answers)


def test_the_serializers_need_no_sdk():
    from sparsewire.sdk import PredictionsDeserializer, SparseSerializer

    serializer, X = SparseSerializer("tfrecord"), sw.decode(sw.encode(np.eye(3)), "recordio").X
    assert_same_matrix(sw.decode(serializer.serialize(X), serializer.CONTENT_TYPE).X, X)
    with pytest.raises(UsageError, match="'recordio' or 'tfrecord'"):
        SparseSerializer("csv")
    with pytest.raises(UsageError, match="answered in application/json"):
        PredictionsDeserializer().deserialize(io.BytesIO(b"[1]"), "application/json")


@either
@pytest.mark.cold
def test_standard_output_holds_only_the_result(version, service, case, tmp_path):
    (tmp_path / "config.yaml").write_text(
        f"""
        SchemaVersion: "1.0"
        SageMaker:
          Model: {{ExecutionRoleArn: "{ROLE}"}}
          PythonSDK:
            Modules: {{TelemetryOptOut: true, Session: {{DefaultS3Bucket: test-bucket}}}}
        """
    )
    environment = os.environ | {"SAGEMAKER_USER_CONFIG_OVERRIDE": str(tmp_path / "config.yaml")}

    def printed(*arguments):
        command = [sys.executable, "-m", "sparsewire", *arguments]
        return subprocess.check_output(command, env=environment, text=True)

    flags = [
        "--sagemaker",
        "--image",
        service.image,
        "--no-wait",
        "--no-rehearse",
        "--name",
        "ours",
    ]
    [rows] = case.upload(["in.rec"])
    assert printed("transform", case.archive, rows, "s3://test-bucket/out/", *flags) == "ours\n"
    assert "ours" in str(json.loads(printed("job", "list", "--json")))
