"""Checks of the image, buckets and quota. One that the caller may not make is only a warning."""

from __future__ import annotations

import logging
import re
from typing import Any

from sparsewire.aws.calls import Refused, call
from sparsewire.aws.instances import fetch_quota
from sparsewire.errors import JobError

logger = logging.getLogger(__name__)

_ECR_IMAGE = re.compile(
    r"(?P<account>\d{12})\.dkr[.-]ecr(-fips)?\.(?P<region>[a-z0-9-]+)\.[a-z0-9.-]+/"
    r"(?P<repository>[a-z0-9._/-]+)(:(?P<tag>[\w.-]+))?(@(?P<digest>sha256:[0-9a-f]{64}))?"
)

IMAGE_COMMANDS = """Build and push one from the saved MODEL, with any --code and --requirements:
    sparsewire image build MODEL
    sparsewire image push MODEL
or, where there is no Docker (as in SageMaker Studio):
    sparsewire image build MODEL --codebuild --role CODEBUILD_ROLE"""


def _parse_image(image: str) -> re.Match[str]:
    parts = _ECR_IMAGE.fullmatch(image)
    if parts is None:
        raise JobError(
            f"SageMaker takes images from Amazon ECR, and {image!r} is not of the form "
            f"ACCOUNT.dkr.ecr.REGION.amazonaws.com/REPOSITORY:TAG. {IMAGE_COMMANDS}"
        )
    return parts


def image_address(image: str) -> tuple[dict[str, Any], dict[str, str]]:
    """An image's repository and its id in there, as ECR's requests spell them."""
    parts = _parse_image(image)
    digest, tag = parts["digest"], parts["tag"] or "latest"
    repository = {"registryId": parts["account"], "repositoryName": parts["repository"]}
    return repository, {"imageDigest": digest} if digest else {"imageTag": tag}


def check_image(image: str, region: str) -> None:
    """The image is in ECR, in this region, with a manifest that SageMaker accepts."""
    if (home := _parse_image(image)["region"]) != region:
        raise _wrong_region_error(f"the image {image}", home, region)
    repository, image_id = image_address(image)
    try:
        found = call("ecr", "describe_images", region, **repository, imageIds=[image_id])
    except Refused as error:
        if error.not_found:
            raise JobError(f"the image {image} does not exist. {IMAGE_COMMANDS}") from error
        return warn_if_denied(error, f"that the image {image} exists")
    media_type = found["imageDetails"][0].get("imageManifestMediaType", "")
    if ".oci." in media_type:
        raise JobError(
            f"the image {image} has an OCI manifest ({media_type}), which SageMaker refuses. "
            f"With buildx, use --provenance=false --output type=docker. {IMAGE_COMMANDS}"
        )


def check_bucket(bucket: str, region: str, *, may_be_missing: bool = False) -> None:
    """The bucket exists, and is in this region."""
    try:
        found = _region_in(call("s3", "head_bucket", Bucket=bucket))
    except Refused as error:
        if error.not_found and may_be_missing:
            return
        if error.not_found:
            raise JobError(f"the bucket {bucket} does not exist. Check its name.") from error
        if error.code == "400":  # a HEAD's error has no body, and a listing's says why
            call("s3", "list_objects_v2", Bucket=bucket, MaxKeys=1)
        # S3 names the region even when it refuses.
        found = _region_in(error.response)
        if found is None:
            return warn_if_denied(error, f"the region of the bucket {bucket}")
    if found not in (None, region):
        raise _wrong_region_error(f"the bucket {bucket}", found, region)


def check_quota(instance_type: str, instances: int, region: str) -> None:
    """Only a warning: the quota may have been raised by the time of the launch."""
    quota = fetch_quota(instance_type, region)
    if quota is not None and quota < instances:
        logger.warning(
            "The job asks for %d x %s, but the account's quota '%s for transform job usage' is %d "
            "in %s. Raise it in the Service Quotas console, or choose other instances.",
            *(instances, instance_type, instance_type, quota, region),
        )


def _region_in(response: dict[str, dict[str, dict[str, str]]]) -> str | None:
    return response.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")


def _wrong_region_error(what: str, found: str | None, region: str) -> JobError:
    return JobError(
        f"{what} is in {found}, but the job would run in {region}. The image and the buckets "
        f"must be in the job's region: use ones in {region}, or set AWS_DEFAULT_REGION={found}."
    )


def warn_if_denied(error: Refused, what: str) -> None:
    if not error.denied:
        raise error
    logger.warning("Could not check %s: you lack permission for %s.", what, error.operation)
