"""The policies in docs/iam.md, against the calls that a job's whole life makes."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.storage import s3
from support.cli import invoke
from support.service import keys

PAGE = (Path(__file__).parents[3] / "docs" / "iam.md").read_text()
CALLER, _TRUST, ROLE = map(json.loads, re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL))
PLACE = "us-east-1:123456789012"

# The S3 operations whose permission has another name.
S3_ACTIONS = {
    "HeadBucket": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "CopyObject": "PutObject",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CompleteMultipartUpload": "PutObject",
}


def needs(service, operation, request):
    """Each (action, resource) that a call needs."""
    if operation == "DeleteObjects":
        for each in request["Delete"]["Objects"]:
            yield from needs(service, "DeleteObject", each)
        return
    action, resource = f"{service}:{operation}", "*"
    if service == "s3":
        action = f"s3:{S3_ACTIONS.get(operation, operation)}"
        resource = "arn:aws:s3:::my-bucket" + (f"/{request['Key']}" if "Key" in request else "")
    elif service == "service-quotas":
        action = f"servicequotas:{operation}"
    elif service == "ecr":
        resource = f"arn:aws:ecr:{PLACE}:repository/{request['repositoryName']}"
    elif service == "logs":
        resource = f"arn:aws:logs:{PLACE}:log-group:{request['logGroupName']}:log-stream:any"
    elif "TransformJobName" in request:
        resource = f"arn:aws:sagemaker:{PLACE}:transform-job/{request['TransformJobName']}"
    elif "ModelName" in request:
        resource = f"arn:aws:sagemaker:{PLACE}:model/{request['ModelName']}"
    yield action, resource
    if "Tags" in request:
        yield "sagemaker:AddTags", resource
    if "ExecutionRoleArn" in request:
        yield "iam:PassRole", request["ExecutionRoleArn"]


def allows(policy, action, resource):
    return any(
        action in statement["Action"]
        and any(fnmatchcase(resource, pattern) for pattern in statement["Resource"])
        for statement in policy["Statement"]
    )


def test_the_callers_policy_is_enough_and_no_more(service, case, calls):
    on = service.target(tags={"team": "search"})
    case.submit(on, dry_run=True)
    calls.refuse = {"CreateTransformJob": ["ResourceLimitExceeded"]}
    with pytest.raises(sw.JobError):
        case.submit(on)
    service.pause_after = 1
    case.submit(on).stop()
    service.join()
    service.go_on()
    job = sw.Job.attach("scores").resume()
    service.join()
    [first, *_] = keys(service.jobs[-1]["TransformOutput"]["S3OutputPath"])
    storage.write_bytes(first, b"damaged", overwrite=True)
    job.resume().wait(logs=True)
    case.check(job.results(f"{service.workspace}/scores.csv"))
    with pytest.raises(KeyError), storage.atomic_write(f"{service.workspace}/large") as stream:
        stream.write(bytes(2 * s3.PART_BYTES))
        raise KeyError
    assert "scores" in invoke("job", "list", "--workspace", service.workspace).stdout
    assert invoke("job", "delete", "scores").exit_code == 0

    needed = {need for call in calls.made for need in needs(*call)}
    assert [need for need in needed if not allows(CALLER, *need)] == []
    granted = {action for statement in CALLER["Statement"] for action in statement["Action"]}
    assert granted == {action for action, _ in needed}

    stock = "arn:aws:ecr:us-east-1:683313688378:repository/sagemaker-scikit-learn"
    assert allows(ROLE, "ecr:BatchGetImage", stock)

    def arn(uri):
        return uri.replace("s3://test-bucket", "arn:aws:s3:::my-bucket")

    for uri in (service.models[-1]["PrimaryContainer"]["ModelDataUrl"], *service.scored[-1]):
        assert allows(ROLE, "s3:GetObject", arn(uri))
    assert allows(ROLE, "s3:PutObject", arn(service.jobs[-1]["TransformOutput"]["S3OutputPath"]))
