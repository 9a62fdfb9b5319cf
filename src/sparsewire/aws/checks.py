"""Checks of the image, buckets and quota. One that cannot be made is only a warning."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparsewire.aws.calls import Refused, call
from sparsewire.aws.instances import fetch_quota
from sparsewire.errors import JobError
from sparsewire.storage import aws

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
    media_type: str | None = ""
    with optional_check(f"that the image {image} exists"):
        media_type = _fetch_media_type(image, region)
    if media_type is None:
        raise JobError(f"the image {image} does not exist. {IMAGE_COMMANDS}")
    if ".oci." in media_type:
        raise JobError(
            f"the image {image} has an OCI manifest ({media_type}), which SageMaker refuses. "
            f"With buildx, use --provenance=false --output type=docker. {IMAGE_COMMANDS}"
        )


def _fetch_media_type(image: str, region: str) -> str | None:
    """That of the image's manifest, or None if there is no such image."""
    repository, image_id = image_address(image)
    try:
        found = call(
            "ecr", "describe_images", region, brief=True, **repository, imageIds=[image_id]
        )
    except Refused as error:
        if error.not_found:
            return None
        raise
    return str(found["imageDetails"][0].get("imageManifestMediaType", ""))


def check_bucket(bucket: str, region: str | None, *, may_be_missing: bool = False) -> str | None:
    """The bucket exists, and is in this region if one is given. Returns its region, if known."""
    if region and bucket.endswith(aws.DIRECTORY_BUCKET_SUFFIX):
        raise JobError(
            f"{bucket} is a directory bucket, and AWS does not say that a job can use one. "
            "Use a general purpose bucket for the workspace and for files of records."
        )
    found, missing = None, False
    with optional_check(f"the region of the bucket {bucket}"):
        try:
            found = aws.read_bucket_region(call("s3", "head_bucket", Bucket=bucket))
        except Refused as error:
            if error.code == "400":  # a HEAD's error has no body, and a listing's says why
                call("s3", "list_objects_v2", Bucket=bucket, MaxKeys=1)
            # S3 names the region even when it refuses.
            found, missing = aws.read_bucket_region(error.response), error.not_found
            if not (found or missing):
                raise
    if missing and not may_be_missing:
        raise JobError(f"the bucket {bucket} does not exist. Check its name.")
    if region and not missing and found not in (None, region):
        raise _wrong_region_error(f"the bucket {bucket}", found, region)
    return found


def check_input_bucket(bucket: str, size: int, region: str, *, in_vpc: bool) -> None:
    """Workers can read `size` bytes from another region, at a price, but not from within a VPC."""
    if (found := check_bucket(bucket, None)) in (None, region):
        return
    where = f"input's bucket {bucket} is in {found}, but the job runs in {region}"
    remedy = f"Copy the input to a bucket in {region}, or set AWS_DEFAULT_REGION={found}."
    if in_vpc:
        raise JobError(f"the {where}, and a VPC's S3 endpoint serves only its own region. {remedy}")
    amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
    logger.warning("The %s, so AWS bills the transfer of up to %s. %s", where, amount, remedy)


def check_quota(instance_type: str, instances: int, region: str) -> None:
    """Only a warning: the quota may have been raised by the time of the launch."""
    quota = fetch_quota(instance_type, region)
    if quota is not None and quota < instances:
        logger.warning(
            "The job asks for %d x %s, but the account's quota '%s for transform job usage' is %d "
            "in %s. Raise it in the Service Quotas console, or choose other instances.",
            *(instances, instance_type, instance_type, quota, region),
        )


def _wrong_region_error(what: str, found: str | None, region: str) -> JobError:
    return JobError(
        f"{what} is in {found}, but the job would run in {region}. It must be in the job's "
        f"region: use one in {region}, or set AWS_DEFAULT_REGION={found}."
    )


@contextmanager
def optional_check(what: str) -> Iterator[None]:
    """Skip the block if its call fails, unless every later call would fail in the same way."""
    try:
        yield
    except Exception as error:
        why = str(error)
        if isinstance(error, Refused) and error.code in aws.REMEDIES:
            raise
        if isinstance(error, Refused) and error.denied:
            why = f"you lack permission for {error.operation}."
        logger.warning("Could not check %s: %s", what, why)
