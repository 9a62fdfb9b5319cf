"""Models that are named in a registry: MLflow's, or SageMaker's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.storage import aws

_MLFLOW = ("models:/", "runs:/")
_ARN = re.compile(r"arn:aws[a-z-]*:sagemaker:(?P<region>[a-z0-9-]+):\d+:(?P<kind>[a-z-]+)/.+")


def is_reference(model: Any) -> bool:
    return isinstance(model, str) and model.startswith((*_MLFLOW, "arn:aws"))


def resolve(reference: str) -> str:
    """The reference to the one version that an alias, a stage or a group stands for now."""
    if reference.startswith("runs:/"):
        return reference
    if reference.startswith("models:/"):
        with _using_mlflow(reference):
            from mlflow import MlflowClient
            from mlflow.store.artifact.utils.models import get_model_name_and_version

            parts = get_model_name_and_version(MlflowClient(), reference)
        return "/".join(["models:", *map(str, parts)])
    if ":model-package-group/" not in reference:
        return reference
    with _using_sagemaker(reference) as client:
        pages = client.get_paginator("list_model_packages").paginate(
            ModelPackageGroupName=reference,
            ModelApprovalStatus="Approved",
            ModelPackageType="Versioned",
        )
        approved = list(pages.search("ModelPackageSummaryList[]"))
    if not approved:
        raise ModelError(
            f"{reference} has no approved model package. Approve one, or give a package's own ARN."
        )
    return str(max(approved, key=lambda each: each["ModelPackageVersion"])["ModelPackageArn"])


def locate(version: str, scratch: Path) -> tuple[str, Mapping[str, str]]:
    """Where a version's files are, and its container's variables. MLflow's go into `scratch`."""
    if version.startswith(_MLFLOW):
        with _using_mlflow(version):
            from mlflow.artifacts import download_artifacts

            return download_artifacts(version, dst_path=str(scratch)), {}
    with _using_sagemaker(version) as client:
        described = client.describe_model_package(ModelPackageName=version)
    containers = described.get("InferenceSpecification", {}).get("Containers", [])
    if len(containers) > 1:
        raise ModelError(
            f"{version} chains {len(containers)} containers, and a job runs one. Give the last "
            "one's model, and the steps of the others as before= (--before)."
        )
    container = containers[0] if containers else {}
    source = container.get("ModelDataSource", {}).get("S3DataSource", {})
    if not (uri := container.get("ModelDataUrl") or source.get("S3Uri")):
        raise ModelError(f"{version} names no model data on S3. Give the model's own file.")
    return uri, container.get("Environment", {})


@contextmanager
def _using_mlflow(reference: str) -> Iterator[None]:
    if find_spec("mlflow") is None:
        raise ModelError(f"only mlflow can find {reference}. Run: pip install mlflow-skinny")
    from mlflow.exceptions import MlflowException

    try:
        yield
    except (MlflowException, OSError) as error:
        raise ModelError(
            f"MLflow cannot give {reference}: {str(error).rstrip('.')}. Check the name, and that "
            "MLFLOW_TRACKING_URI names its store."
        ) from error


@contextmanager
def _using_sagemaker(arn: str) -> Iterator[Any]:
    from botocore.exceptions import BotoCoreError, ClientError

    parts = _ARN.fullmatch(arn)
    if parts is None or parts["kind"] not in ("model-package", "model-package-group"):
        raise ModelError(
            f"{arn} is not the ARN of a SageMaker model package or of a group of them. Give one "
            "of those, or the s3:// URI of the model."
        )
    try:
        yield aws.client("sagemaker", parts["region"])
    except (BotoCoreError, ClientError) as error:
        raise ModelError(
            f"SageMaker cannot give {arn}: {str(error).rstrip('.')}. Check the ARN, and that you "
            "may call sagemaker:DescribeModelPackage and sagemaker:ListModelPackages."
        ) from error
