"""SageMaker: where and how a job is to run, as the user states it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any

from sparsewire.errors import UsageError


@dataclass(frozen=True)
class SageMaker:
    """Run a job on SageMaker batch transform: `sw.transform(model, X, on=sw.SageMaker(...))`.

    Making one does not call AWS. Defaults are looked up and checked when a job is submitted.

    Parameters
    ----------
    role
        The execution role's ARN or name. By default the SageMaker SDK's, if it is installed.
    image
        An ECR image URI, or "stock" for AWS's own scikit-learn image, which needs no build. By
        default the one that `sparsewire image push` made for the model, if any, and else "stock".
    workspace
        An S3 prefix, under which each job gets a folder. By default `sparsewire/` in the account's
        default SageMaker bucket.
    instance_type
        The kind of machine.
    instance_count
        The number of machines.
    session
        A boto3 or SageMaker SDK session. By default boto3's conventions decide.
    tags
        Tags for the SageMaker model and job.
    kms_key
        Encrypts what the client and the job write to S3.
    volume_kms_key
        Encrypts the instances' disks.
    subnets
        Ids of the subnets in which to run, for a job in your VPC.
    security_groups
        Their security groups. Give both this and `subnets`, or neither.
    network_isolation
        Cut the container off from the network.
    strategy
        "MultiRecord", or "SingleRecord" for one row per request.
    max_payload_mb
        The size of a request. The default is 6 MB, or less if that is needed to give every core a
        request. Raise it if a record is far larger than the first ones in its file.
    wheel
        The path of sparsewire's wheel for Linux x86-64, of the version that is installed. With it,
        a Mac or an ARM machine can use the stock image. It implies `image="stock"`.

    Notes
    -----
    The default bucket is created if it is missing, and refused if another account owns it. The
    SDK's configuration file can set the role and the bucket, but not tags, keys or a VPC. A job
    never starts more instances than it has tasks. Requests get SageMaker's maximum of 3,600 seconds
    and 3 retries. Throttled calls to AWS are retried for about five minutes.

    **Checks before the launch**

    - The rows have the model's width, or its columns and their types. The requests are within
      SageMaker's limits, and the job's name is free.
    - The image is in ECR, with a Docker manifest. Its CPU architecture is not checked.
    - The image, the workspace and any record files are in the job's region, and not in a directory
      bucket. Other input may be in another region, except in a VPC. AWS bills that transfer, so you
      are told its size.
    - No input is in Glacier, unless it has been restored. A file in an archive tier of
      Intelligent-Tiering cannot be detected, and fails when it is read.
    - If a check cannot be made, for example without a permission, you get a warning. A quota that
      is too low is also a warning.

    To use an S3 access point, give its alias as the bucket's name. Copy files out of a
    requester-pays bucket first.

    **The rehearsal** is skipped, with a notice, if this Python cannot load the model. If the first
    rows would need a download of over 18 MB, only the model's start is tried. The measured rate is
    used to size tasks at about five minutes or less. Without it, tasks are sized by bytes, and a
    slow model may pass SageMaker's limit of one hour.

    **The estimate** of a dry run uses that rate, and assumes four minutes to start, two of them
    billed. It advises enough instances for about ten minutes of scoring each. Prices come from the
    Price List API. Without permission to call it, the estimate is in instance-hours. A dry run
    fetches no wheels, so only the real job finds out that a library has none for the stock image. A
    finished job logs its billed time.

    **What this machine reads.** To plan a job on S3, it reads at most 32 MB plus 64 KB for each
    file. If record files are gzipped, or a script writes the replies, it reads them again
    afterwards to count the rows. SageMaker does not say which request failed, so a failed record
    file is scored again here to find the bad row. That is done only if the job was rehearsed.
    """

    __module__ = "sparsewire"

    role: str | None = None
    image: str | None = None
    workspace: str | None = None
    instance_type: str = "ml.m5.xlarge"
    instance_count: int = 1
    _: KW_ONLY
    session: Any = None
    tags: Mapping[str, str] = field(default_factory=dict)
    kms_key: str | None = None
    volume_kms_key: str | None = None
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    network_isolation: bool = False
    strategy: str = "MultiRecord"
    max_payload_mb: int | None = None
    wheel: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        _check_count("instance_count", self.instance_count)
        if self.max_payload_mb is not None:
            _check_count("max_payload_mb", self.max_payload_mb)
        if self.workspace is not None and not _is_s3_prefix(self.workspace):
            raise UsageError(
                f"workspace is {self.workspace!r}, but must be an S3 prefix, "
                "such as 's3://my-bucket/sparsewire'."
            )
        if not isinstance(self.wheel, str | PathLike | None):
            raise UsageError(f"wheel is {self.wheel!r}, but must be the path of a .whl file.")
        if self.wheel and self.image not in (None, "stock"):
            raise UsageError(
                "wheel= (--wheel) is for the stock image, and an image of your own already has "
                "sparsewire. Give either wheel or image."
            )
        if not isinstance(self.tags, Mapping):
            raise UsageError("tags must be a dict, such as {'team': 'search'}.")
        for name in ("subnets", "security_groups"):
            if isinstance(ids := getattr(self, name), str):
                raise UsageError(f"{name} must be a list of ids. Write {name}=[{ids!r}].")
        if bool(self.subnets) != bool(self.security_groups):
            raise UsageError("a VPC needs both subnets and security_groups. Give both or neither.")
        if self.session is not None and not hasattr(self.boto_session, "client"):
            raise UsageError(
                "session must be a boto3.Session or a SageMaker SDK Session, "
                f"not {type(self.session).__name__}."
            )

    @property
    def boto_session(self) -> Any:
        """The boto3 session that `session` is or holds, or None."""
        return getattr(self.session, "boto_session", self.session)


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise UsageError(f"{name} is {value!r}, but must be an int, 1 or more.")


def _is_s3_prefix(uri: object) -> bool:
    return isinstance(uri, str) and uri.startswith("s3://") and uri[5:6] not in ("", "/")
