"""The user's ECR registry: where a model's image belongs, and what a push needs."""

from __future__ import annotations

import base64
import logging

from sparsewire.aws.calls import Refused, call
from sparsewire.aws.checks import image_address
from sparsewire.aws.defaults import region
from sparsewire.image.context import image_tag
from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

REPOSITORY = "sparsewire"


def default_image(info: ModelInfo) -> str:
    """The image that `sparsewire image push` makes for this model, whether or not it exists."""
    place = region()
    account = call("sts", "get_caller_identity")["Account"]
    domain = "amazonaws.com.cn" if place.startswith("cn-") else "amazonaws.com"
    return f"{account}.dkr.ecr.{place}.{domain}/{REPOSITORY}:{image_tag(info)}"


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
            _create_repository()
        return True
    if not overwrite:
        logger.info("This image is in ECR already. --overwrite builds and pushes it again.")
    return overwrite


def _create_repository() -> None:
    try:
        call("ecr", "create_repository", repositoryName=REPOSITORY)
        logger.info("Created the ECR repository %s.", REPOSITORY)
    except Refused as error:
        if error.code != "RepositoryAlreadyExistsException":  # someone else was quicker
            raise


def credentials() -> tuple[str, str]:
    """A user name and a password for the registry."""
    token = call("ecr", "get_authorization_token")["authorizationData"][0]["authorizationToken"]
    user, _, password = base64.b64decode(token).decode().partition(":")
    return user, password
