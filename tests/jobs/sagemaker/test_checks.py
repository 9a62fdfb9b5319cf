"""What is refused before anything is billed. moto itself would accept all of it."""

import json
import re

import boto3
import click
import pytest
from botocore.client import BaseClient
from botocore.exceptions import EndpointConnectionError
from click.testing import CliRunner

import sparsewire as sw
from sparsewire import storage
from sparsewire.aws import defaults
from sparsewire.cli.sagemaker import sagemaker_options
from sparsewire.errors import UsageError
from sparsewire.jobs.manifest import Manifest, Plan, State, Transport
from sparsewire.jobs.sagemaker.requests import job_name, model_name
from sparsewire.jobs.sagemaker.runner import SageMakerRunner
from sparsewire.storage import FileInfo
from sparsewire.worker.tasks import Task, TaskList
from support.service import REGISTRY, ROLE, push_image

FOLDER = "s3://test-bucket/work/scores"
VPC = {"subnets": ["subnet-1"], "security_groups": ["sg-1"]}


def described(
    name="scores",
    run="0a1b2c3d",
    folder=FOLDER,
    inputs=f"{FOLDER}/input",
    results=f"{FOLDER}/output/",
    environment=None,
    concurrency=None,
    **state,
):
    transport = Transport(
        "application/x-recordio-protobuf",
        "RecordIO",
        "text/csv",
        environment=environment or {},
        max_concurrency=concurrency,
    )
    model = FileInfo(f"{FOLDER}/model.tar.gz", 0, "")
    plan = Plan(name=name, run=run, runner="sagemaker", model=model, transport=transport)
    tasks = [Task([], FileInfo(f"{inputs}/{n}.rec", 0, "")) for n in range(120)]
    state = State(tasks=f"{folder}/tasks.json", **({"pending": list(range(120))} | state))
    return Manifest(folder, plan, state, TaskList(tasks, [], results))


def requests_for(target, **changes):
    runner = SageMakerRunner(target)
    with runner.session():
        manifest = described(options=runner.configure(None), **changes)
        payload = runner.machines.choose_payload_mb(manifest.plan)
        manifest = manifest.with_state(strategy=runner.machines.strategy, max_payload_mb=payload)
        runner.check(manifest)
        return runner.requests(manifest)


LIMITS = [
    ({"instance_type": "ml.t3.medium"}, {}, "cannot be 'ml.t3.medium'. The choices are ml.c4.*"),
    ({"instance_type": "m5.xlarge"}, {}, "The choices are ml.m5.large, ml.m5.xlarge"),
    ({"instance_count": 101}, {}, "instance_count is 101, and the maximum is 100"),
    ({"max_payload_mb": 101}, {}, "is 101 MB, and the maximum is 100"),
    ({}, {"concurrency": 17}, "is 102 MB, and the maximum is 100"),
    ({"strategy": "MULTI_RECORD"}, {}, "BatchStrategy cannot be 'MULTI_RECORD'"),
    ({"role": "arn:aws:iam::123456789012:user/me"}, {}, "ExecutionRoleArn is 'arn"),
    ({"tags": {str(n): "" for n in range(51)}}, {}, "Tags has 51 entries, and the maximum is 50"),
    ({"tags": {"k" * 129: ""}}, {}, "Key has 129 characters"),
    ({"tags": {"": "x"}}, {}, "Key has 0 characters, and the minimum is 1"),
    ({"tags": {"k": "v" * 257}}, {}, "Value has 257 characters"),
    ({"tags": {"k": "a,b"}}, {}, "Value is 'a,b', which does not match"),
    ({"tags": {"k": 7}}, {}, "Value must be of type str, not int"),
    ({"tags": {"aws:k": "v"}}, {}, "which AWS keeps for itself"),
    ({"kms_key": "my key"}, {}, "KmsKeyId is 'my key'"),
    ({"volume_kms_key": "k", "instance_type": "ml.g5.xlarge"}, {}, "has local storage"),
    (VPC | {"subnets": ["subnet-1"] * 17}, {}, "Subnets has 17 entries"),
    (VPC | {"security_groups": ["sg-1"] * 6}, {}, "SecurityGroupIds has 6 entries"),
    ({"network_isolation": "yes"}, {}, "must be of type bool"),
    ({"image": f"{REGISTRY}/{'x' * 255}"}, {}, "Image has 300 characters"),
    ({}, {"name": "my_job"}, "TransformJobName is 'my_job'"),
    ({}, {"name": "j" * 64}, "TransformJobName has 64 characters"),
    ({}, {"results": f"s3://test-bucket/{'o' * 1000}/"}, "S3OutputPath has 1028 characters"),
    ({}, {"environment": {f"V{n}": "" for n in range(101)}}, "Environment has 101 entries"),
    ({}, {"environment": {"1ST": ""}}, "Environment is '1ST'"),
    ({}, {"environment": {"V": "x" * 1025}}, "Environment['V'] has 1025 characters"),
    ({}, {"environment": {"V": "é" * 600}}, "V has 1,200 bytes"),
    ({}, {"environment": {f"V{n}": "x" * 1000 for n in range(33)}}, "the maximum is 32 KB"),
]


def test_every_limit(service):
    for options, changes, message in LIMITS:
        with pytest.raises(UsageError, match=re.escape(message)):
            requests_for(service.target(**options), **changes)


def test_values_at_the_limits_pass(service):
    tags = {f"équipe {n}": "日本語 a+b=c/@:._-" for n in range(50)}
    target = service.target(instance_count=100, max_payload_mb=100, tags=tags, volume_kms_key="k")
    environment = {f"V{n}": "" for n in range(100)}
    requests = requests_for(target, name="j" * 63, environment=environment)
    assert requests["CreateModel"]["PrimaryContainer"]["Environment"] == environment
    assert requests["CreateTransformJob"]["TransformResources"]["InstanceCount"] == 100


def test_the_names_of_later_attempts_fit_and_differ():
    name = "j" * 43 + "-" + "k" * 19
    attempts = [described(name=name, run="f" * 32, attempt=number) for number in (1, 2, 1000)]
    assert job_name(attempts[0]) == name
    for naming in (job_name, model_name):
        names = {naming(attempt) for attempt in attempts}
        assert len(names) == 3
        assert all(len(name) <= 63 and "--" not in name for name in names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instance_count": 0}, "instance_count is 0"),
        ({"instance_count": "4"}, "instance_count is '4'"),
        ({"max_payload_mb": 0}, "max_payload_mb is 0"),
        ({"workspace": "/tmp/work"}, "must be an S3 prefix"),
        ({"workspace": "s3://"}, "must be an S3 prefix"),
        ({"tags": [{"Key": "a", "Value": "b"}]}, "tags must be a dict"),
        (VPC | {"subnets": "subnet-1"}, "must be a list of ids"),
        ({"subnets": ["subnet-1"]}, "Give both or neither"),
        ({"session": "default"}, "must be a boto3.Session"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        sw.SageMaker(**options)


def test_images(service):
    oci = push_image("oci", "application/vnd.oci.image.manifest.v1+json")
    index = push_image("index", "application/vnd.oci.image.index.v1+json")
    for image, message in [
        (
            f"{REGISTRY}/sparsewire:other",
            "(?s)does not exist.*image build.*image push.*--codebuild",
        ),
        (f"{REGISTRY}/other:test", "does not exist"),
        (f"{REGISTRY}/sparsewire", "does not exist"),
        ("python:3.12", "takes images from Amazon ECR"),
        (oci, "has an OCI manifest.*--provenance=false"),
        (index, "has an OCI manifest"),
        (push_image(region="eu-west-1"), "is in eu-west-1, but the job would run in us-east-1"),
    ]:
        with pytest.raises(sw.JobError, match=message):
            requests_for(service.target(image=image))
    ecr = storage.aws.client("ecr")
    [found] = ecr.describe_images(repositoryName="sparsewire", imageIds=[{"imageTag": "test"}])[
        "imageDetails"
    ]
    pinned = f"{REGISTRY}/sparsewire@{found['imageDigest']}"
    model = requests_for(service.target(image=pinned))["CreateModel"]
    assert model["PrimaryContainer"]["Image"] == pinned


def test_buckets(service):
    storage.aws.client("s3", "eu-west-1").create_bucket(
        Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    for changes in ({"inputs": "s3://far/in"}, {"folder": "s3://far/j"}):
        with pytest.raises(sw.JobError, match="the bucket far is in eu-west-1"):
            requests_for(service.target(), **changes)
    with pytest.raises(sw.JobError, match="the bucket typo does not exist"):
        requests_for(service.target(), folder="s3://typo/j")


@pytest.mark.parametrize("output", ["s3://typo/out/", "s3://typo/out.csv"])
def test_an_output_in_a_missing_bucket(service, case, output):
    with pytest.raises(sw.SparsewireError, match="typo"):
        case.submit(service.target(), output=output)
    assert service.jobs == []


def test_the_output_may_be_in_another_region(service, case):
    storage.aws.client("s3", "eu-west-1").create_bucket(
        Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    case.submit(service.target(), case.upload(["in.rec"]), "s3://far/out/").results()
    assert [file.uri for file in storage.list_files("s3://far/")] == ["s3://far/out/in.rec.out"]


def test_the_session_decides_the_region(service):
    target = service.target(session=boto3.Session(region_name="eu-west-1"))
    with pytest.raises(sw.JobError, match="but the job would run in eu-west-1"):
        requests_for(target)


def test_no_region(service, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(UsageError, match="no AWS region is set"):
        requests_for(service.target())


def test_a_check_without_permission_is_a_warning(service, calls, caplog):
    calls.refuse = {
        "DescribeImages": ["AccessDeniedException"],
        "HeadBucket": ["403"],
        "DescribeTransformJob": ["AccessDeniedException"],
    }
    assert requests_for(service.target())["CreateModel"]["ExecutionRoleArn"] == ROLE
    for operation in calls.refuse:
        assert f"you lack permission for {operation}" in caplog.text


def test_bad_credentials_are_not_a_warning(service, calls):
    calls.refuse = {"DescribeImages": ["ExpiredTokenException"]}
    with pytest.raises(sw.JobError, match="ExpiredTokenException"):
        requests_for(service.target())


def test_a_role_by_name_keeps_its_path(service):
    made = storage.aws.client("iam").create_role(
        RoleName="Scorer", Path="/service-role/", AssumeRolePolicyDocument="{}"
    )
    model = requests_for(service.target(role="Scorer"))["CreateModel"]
    assert model["ExecutionRoleArn"] == made["Role"]["Arn"]
    with pytest.raises(UsageError, match="'Nobody' could not be looked up"):
        requests_for(service.target(role="Nobody"))


def test_no_role_and_no_sdk(service, monkeypatch):
    monkeypatch.setattr(defaults, "import_sdk_module", lambda v3, v2: None)
    with pytest.raises(UsageError, match=r"needs an execution role.*--role"):
        requests_for(service.target(role=None))


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_the_default_bucket_is_made_only_when_needed(aws, monkeypatch, region):
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    runner, s3 = SageMakerRunner(sw.SageMaker(ROLE)), storage.aws.client("s3")
    folder = runner.folder("scores")
    assert folder == f"s3://sagemaker-{region}-123456789012/sparsewire/scores"
    assert s3.list_buckets()["Buckets"] == []
    for _ in range(2):
        runner.folder("scores", create=True)
    [made] = s3.list_buckets()["Buckets"]
    assert s3.head_bucket(Bucket=made["Name"])["BucketRegion"] == region


def test_a_default_bucket_of_another_account_is_refused(aws, calls):
    calls.refuse = {"ListObjectsV2": ["AccessDenied"]}
    with pytest.raises(sw.JobError, match="belongs to another account"):
        SageMakerRunner(sw.SageMaker(ROLE)).folder("scores")
    assert calls.made[-1][2]["ExpectedBucketOwner"] == "123456789012"


def test_a_prefix_is_used_only_if_it_matches_nothing_else(service):
    def source(**changes):
        job = requests_for(service.target(), inputs="s3://test-bucket/in", **changes)
        return job["CreateTransformJob"]["TransformInput"]["DataSource"]["S3DataSource"]

    s3 = storage.aws.client("s3")
    for key in ("in/0.rec", "in/1.rec", "in2/0.rec"):
        s3.put_object(Bucket="test-bucket", Key=key, Body=b"x")
    assert source() == {"S3DataType": "S3Prefix", "S3Uri": "s3://test-bucket/in/"}
    assert source(pending=[1]) == {"S3DataType": "S3Prefix", "S3Uri": "s3://test-bucket/in/1.rec"}
    assert source(pending=[1, 2])["S3DataType"] == "ManifestFile"
    assert source(folder="s3://test-bucket/in/job")["S3DataType"] == "ManifestFile"
    for stranger, pending in [("in/", [0, 1]), ("in/_SUCCESS", [0, 1]), ("in/1.rec.bak", [1])]:
        s3.put_object(Bucket="test-bucket", Key=stranger, Body=b"")
        assert source(pending=pending)["S3DataType"] == "ManifestFile"
        s3.delete_object(Bucket="test-bucket", Key=stranger)


def test_flags_reach_the_requests(service):
    @click.command()
    @sagemaker_options
    def command(on):
        click.echo(json.dumps(on and requests_for(on)))

    def run(*flags):
        return CliRunner().invoke(command, flags)

    flags = (
        "--instances 3 --instance-type ml.c5.xlarge --tag team=a=b --tag empty= --kms-key alias/s3 "
        "--volume-kms-key alias/disk --subnet subnet-1 --subnet subnet-2 --security-group sg-1 "
        "--network-isolation --strategy SingleRecord --max-payload-mb 2"
    )
    model, job = json.loads(run(*service.flags, *flags.split()).stdout).values()
    tags = [{"Key": "team", "Value": "a=b"}, {"Key": "empty", "Value": ""}]
    assert model["Tags"] == job["Tags"] == tags
    assert model["VpcConfig"] == {"Subnets": ["subnet-1", "subnet-2"], "SecurityGroupIds": ["sg-1"]}
    assert model["EnableNetworkIsolation"] is True
    assert job["TransformOutput"]["KmsKeyId"] == "alias/s3"
    assert job["TransformResources"] == {
        "InstanceType": "ml.c5.xlarge",
        "InstanceCount": 3,
        "VolumeKmsKeyId": "alias/disk",
    }
    assert (job["BatchStrategy"], job["MaxPayloadInMB"]) == ("SingleRecord", 2)

    assert run().stdout == "null\n"
    assert "--instances is for a job on SageMaker" in run("--instances", "0").output
    assert "NAME=VALUE" in run("--sagemaker", "--tag", "team").output


def test_a_role_by_name_is_found_without_get_role(service, calls):
    made = storage.aws.client("iam").create_role(
        RoleName="Scorer", Path="/service-role/", AssumeRolePolicyDocument="{}"
    )
    calls.refuse = {"GetRole": ["AccessDenied"] * 3}
    assert defaults.find_role_arn("scorer", None) == made["Role"]["Arn"]
    with pytest.raises(UsageError, match="Give its whole ARN"):
        defaults.find_role_arn("Score", None)
    calls.refuse["ListRoles"] = ["AccessDenied"]
    with pytest.raises(UsageError, match="Give its whole ARN"):
        defaults.find_role_arn("Scorer", None)


@pytest.mark.parametrize("error", [NotImplementedError(), EndpointConnectionError(endpoint_url="")])
def test_no_advisory_call_fails_a_job(service, case, monkeypatch, capsys, error):
    advisory = {"ListServiceQuotas", "GetProducts", "DescribeImages", "HeadBucket"}
    make_call, failed = BaseClient._make_api_call, set()

    def failing(self, operation, request):
        if operation in advisory:
            failed.add(operation)
            raise error
        return make_call(self, operation, request)

    monkeypatch.setattr(BaseClient, "_make_api_call", failing)
    case.submit(service.target(), dry_run=True)
    assert failed == advisory and "Cost:      by the second" in capsys.readouterr().out


def test_an_input_in_another_region(service, case, caplog):
    storage.aws.client("s3", "eu-west-1").create_bucket(
        Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    sw.write(case.X, "s3://far/in.libsvm")
    case.submit(service.target(), "s3://far/in.libsvm", dry_run=True)
    size = storage.stat("s3://far/in.libsvm").size / 1e6
    assert re.search(f"far is in eu-west-1.*transfer of up to {size:.1f} MB", caplog.text)
    with pytest.raises(sw.JobError, match=r"far is in eu-west-1.*VPC"):
        case.submit(service.target(**VPC), "s3://far/in.libsvm")
    assert service.jobs == []


def test_a_directory_bucket_as_the_workspace(service):
    with pytest.raises(sw.JobError, match="is a directory bucket"):
        requests_for(service.target(), folder="s3://work--use1-az4--x-s3/j")
