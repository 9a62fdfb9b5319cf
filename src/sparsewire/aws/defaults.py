"""The region, role and workspace that the user did not give. Looking them up creates nothing."""

from __future__ import annotations

import logging
import sys
from contextlib import redirect_stdout, suppress
from copy import copy
from importlib import import_module
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from sparsewire.aws.calls import Refused, call, list_items
from sparsewire.errors import JobError, UsageError
from sparsewire.storage import aws, split_bucket

logger = logging.getLogger(__name__)

_GIVE_A_ROLE = (
    "Give role= (--role): the ARN or name of an IAM role that SageMaker can assume, "
    "and that may pull the image, write logs, and read and write the job's S3 folders."
)


def import_sdk_module(v3: str, v2: str) -> Any:
    """A module of whichever SageMaker SDK is installed, or None."""
    for name in (v3, v2):
        try:
            with redirect_stdout(sys.stderr):  # see _sdk_session
                return import_module(name)
        except ImportError:
            continue
    return None


def region() -> str:
    name: str | None = aws.session().region_name
    if not name:
        raise UsageError(
            "no AWS region is set. Set AWS_DEFAULT_REGION, or a region in your AWS profile."
        )
    return name


def find_role_arn(role: str | None, session: Any) -> str:
    role = role or _ask_sdk_for_role(session)
    if role.startswith("arn:"):
        return role
    try:
        return str(call("iam", "get_role", RoleName=role)["Role"]["Arn"])
    except Refused as error:
        if not (error.denied or error.not_found or error.code == "ValidationError"):
            raise
        if error.denied:  # AmazonSageMakerFullAccess allows only the listing
            with suppress(Refused):
                for listed in list_items("iam", "list_roles", None, MaxItems=1000):
                    if listed["RoleName"].lower() == role.lower():  # as IAM compares them
                        return str(listed["Arn"])
        raise UsageError(
            f"the role {role!r} could not be looked up ({error.code}). Give its whole ARN, "
            "such as arn:aws:iam::123456789012:role/MyRole."
        ) from error


def default_workspace(session: Any) -> str:
    sdk_session = _sdk_session(session)
    # The SDK's own default_bucket() would create the bucket, which a dry run must not do.
    bucket = getattr(sdk_session, "_default_bucket_name_override", None)
    prefix = (getattr(sdk_session, "default_bucket_prefix", None) or "").strip("/")
    path = f"{prefix}/sparsewire/".lstrip("/")
    if not bucket:
        account = call("sts", "get_caller_identity")["Account"]
        bucket = f"sagemaker-{region()}-{account}"
        _check_owner(bucket, path, account)
    return f"s3://{bucket}/{path}"


def make_default_bucket(workspace: str) -> None:
    bucket, _ = split_bucket(workspace)
    try:
        call("s3", "head_bucket", Bucket=bucket)
    except Refused as error:
        if not error.not_found:
            return
        # us-east-1 is the one region that must not be named.
        place: dict[str, Any] = {"CreateBucketConfiguration": {"LocationConstraint": region()}}
        try:
            call("s3", "create_bucket", Bucket=bucket, **({} if region() == "us-east-1" else place))
            logger.info("Created the default SageMaker bucket, %s.", bucket)
        except Refused as refusal:
            if refusal.code != "BucketAlreadyOwnedByYou":  # another job was quicker
                raise


def _check_owner(bucket: str, prefix: str, account: str) -> None:
    # The name is predictable, so a stranger may have taken it, and would get data and model.
    try:
        request: dict[str, Any] = {"Prefix": prefix, "MaxKeys": 1, "ExpectedBucketOwner": account}
        call("s3", "list_objects_v2", None, Bucket=bucket, **request)
    except Refused as error:
        if error.code in aws.REMEDIES:
            raise
        if not error.not_found:
            raise JobError(
                f"the default bucket {bucket} is closed to you, or belongs to another account "
                f"({error.code}). Give workspace= (--workspace), an S3 prefix of your own."
            ) from error


def _import_sdk() -> Any:
    return import_sdk_module("sagemaker.core.helper.session_helper", "sagemaker.session")


def _sdk_session(session: Any) -> Any:
    if hasattr(session, "boto_session"):
        return session
    region()  # for our message rather than the SDK's
    sdk = _import_sdk()
    # The SDK logs to standard output, which must hold only a command's result.
    with redirect_stdout(sys.stderr):
        return sdk and sdk.Session(boto_session=aws.session())


class _WithConfiguredSts:
    """A boto3 session for the SDK, which names AWS's STS host whatever AWS_ENDPOINT_URL says."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def client(self, service_name: str, **options: Any) -> Any:
        if service_name == "sts":
            configured = self._session.client("sts")
            # An older boto3 has that as its default, and a VPC reaches only the SDK's regional one.
            if configured.meta.endpoint_url != "https://sts.amazonaws.com":
                return configured
        return self._session.client(service_name, **options)


def _ask_sdk_for_role(session: Any) -> str:
    sdk_session = _sdk_session(session)
    if sdk_session is None:
        raise UsageError(
            f"the job needs an execution role, and no SageMaker SDK is here to find one. "
            f"{_GIVE_A_ROLE}"
        )
    model_defaults = (sdk_session.sagemaker_config or {}).get("SageMaker", {}).get("Model", {})
    configured = model_defaults.get("ExecutionRoleArn")
    sdk_session = copy(sdk_session)
    sdk_session.boto_session = _WithConfiguredSts(sdk_session.boto_session)
    try:
        with redirect_stdout(sys.stderr):
            return str(configured or _import_sdk().get_execution_role(sdk_session))
    except (ValueError, BotoCoreError, ClientError) as error:
        raise UsageError(
            f"the SageMaker SDK found no execution role ({error}). {_GIVE_A_ROLE}"
        ) from error
