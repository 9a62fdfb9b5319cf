"""The user's ECR registry: where a model's image belongs, and what a push needs."""

from __future__ import annotations

import base64
import logging

from sparsewire.aws.calls import Refused, call
from sparsewire.aws.checks import image_address
from sparsewire.aws.defaults import region
from sparsewire.image.context import image_tag
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.storage.aws import dns_suffix

logger = logging.getLogger(__name__)

# AmazonSageMakerFullAccess allows pushes only to a repository with "sagemaker" in its name.
REPOSITORY = "sagemaker-sparsewire"


def image_uri(info: ModelInfo) -> str:
    """Where the model's image is pushed to."""
    account = call("sts", "get_caller_identity")["Account"]
    return f"{account}.dkr.ecr.{region()}.{dns_suffix(region())}/{REPOSITORY}:{image_tag(info)}"


def find_pushed_image(info: ModelInfo) -> str | None:
    """The model's image, if ECR has it and the caller may see it."""
    image = image_uri(info)
    repository, image_id = image_address(image)
    try:
        call("ecr", "describe_images", **repository, imageIds=[image_id])
    except Refused as error:
        if not (error.not_found or error.denied):
            raise
        return None
    return image


def registry_of(image: str) -> str:
    return image.partition("/")[0]


def needs_pushing(image: str, overwrite: bool) -> bool:
    """Whether there is anything to do. If so, the repository exists afterwards."""
    repository, image_id = image_address(image)
    try:
        call("ecr", "describe_images", **repository, imageIds=[image_id])
    except Refused as error:
        if not error.not_found:
            raise
        if error.code == "RepositoryNotFoundException":
            _create_repository(repository["repositoryName"])
        return True
    if not overwrite:
        logger.info("This image is in ECR already. --overwrite builds and pushes it again.")
    return overwrite


def _create_repository(name: str) -> None:
    try:
        call("ecr", "create_repository", repositoryName=name)
        logger.info("Created the ECR repository %s.", name)
    except Refused as error:
        if error.code != "RepositoryAlreadyExistsException":  # someone else was quicker
            raise


def fetch_credentials() -> tuple[str, str]:
    """A user name and a password for the registry."""
    token = call("ecr", "get_authorization_token")["authorizationData"][0]["authorizationToken"]
    user, _, password = base64.b64decode(token).decode().partition(":")
    return user, password
