"""The CreateModel and CreateTransformJob requests for one attempt of a job."""

from __future__ import annotations

from typing import Any

from sparsewire.image import stock
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.sagemaker.limits import ApiRequest
from sparsewire.worker.settings import stock_environment

# DescribeTransformJob gives this variable back, which leads from a job's name to its manifest.
FOLDER_VARIABLE = "SPARSEWIRE_JOB_FOLDER"
# This one identifies a prepared job, whatever its launcher has named it and its model.
RUN_VARIABLE = "SPARSEWIRE_JOB_RUN"


def name_stem(name: str) -> str:
    """As much of a job's name as leaves room for a run and an attempt in 63 characters."""
    return name[:44].rstrip("-")


def model_name(manifest: Manifest) -> str:
    """It holds the run's random token, so it can never be a model of the user's own."""
    return f"{name_stem(manifest.name)}-{manifest.plan.run[:12]}-{manifest.state.attempt}"


def job_name(manifest: Manifest) -> str:
    """SageMaker never frees a name, so only the first attempt can have the job's own."""
    return manifest.name if manifest.state.attempt == 1 else model_name(manifest)


def build_requests(manifest: Manifest, source: dict[str, str]) -> dict[str, ApiRequest]:
    """The requests by operation, for inputs that the S3DataSource `source` selects."""
    options, transport = manifest.state.options, manifest.transport
    tags = [{"Key": key, "Value": value} for key, value in options["tags"].items()]
    image, environment = options["image"], transport.environment
    if manifest.tasks.source:  # AWS does not say that it sets this, and the workers need it for S3
        environment = environment | {"AWS_DEFAULT_REGION": options["region"]}
    if image == stock.STOCK:
        image = stock.image_uri(options["region"])
        environment = stock_environment(environment)
    model = {
        "ModelName": model_name(manifest),
        "PrimaryContainer": {
            "Image": image,
            "ModelDataUrl": manifest.plan.model and manifest.plan.model.uri,
            # The model takes 100 variables and the job only 16.
            "Environment": environment,
        },
        "ExecutionRoleArn": options["role"],
        "VpcConfig": {
            "Subnets": options["subnets"],
            "SecurityGroupIds": options["security_groups"],
        },
        "EnableNetworkIsolation": options["network_isolation"],
        "Tags": tags,
    }
    job = {
        "TransformJobName": job_name(manifest),
        "ModelName": model_name(manifest),
        "BatchStrategy": transport.strategy,
        "MaxPayloadInMB": transport.max_payload_mb,
        # Left unset, this is asked of the container, which knows its CPUs and memory.
        "MaxConcurrentTransforms": transport.max_concurrency,
        "ModelClientConfig": {
            "InvocationsTimeoutInSeconds": transport.timeout_seconds,
            "InvocationsMaxRetries": transport.retries,
        },
        "Environment": {FOLDER_VARIABLE: manifest.folder}
        | ({RUN_VARIABLE: manifest.plan.run} if manifest.launched_by_others else {}),
        "TransformInput": {
            "DataSource": {"S3DataSource": source},
            "ContentType": transport.content_type,
            "CompressionType": transport.compression,
            "SplitType": transport.split_type,
        },
        "TransformOutput": {
            "S3OutputPath": manifest.replies,
            "Accept": transport.accept,
            "AssembleWith": transport.assemble_with,
            "KmsKeyId": options["kms_key"],
        },
        "TransformResources": {
            "InstanceType": options["instance_type"],
            "InstanceCount": min(options["instance_count"], len(manifest.state.pending)),
            "VolumeKmsKeyId": options["volume_kms_key"],
        },
        "Tags": tags,
    }
    return {"CreateModel": _drop_unset(model), "CreateTransformJob": _drop_unset(job)}


def _drop_unset(request: dict[str, Any]) -> ApiRequest:
    members = {
        name: _drop_unset(value) if isinstance(value, dict) and name != "Environment" else value
        for name, value in request.items()
    }
    return {name: value for name, value in members.items() if value not in (None, [], {})}
