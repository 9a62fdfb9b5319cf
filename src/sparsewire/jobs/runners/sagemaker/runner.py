"""The runner that hands a job to SageMaker batch transform. `runners.protocol` has the contract."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsewire import storage
from sparsewire.aws import checks, defaults
from sparsewire.aws.calls import Refused, call, listed
from sparsewire.aws.logs import JobLog
from sparsewire.core.settings import share_payload_mb
from sparsewire.errors import JobError
from sparsewire.image import stock
from sparsewire.image.bundle import add_bundle
from sparsewire.image.registry import pushed_image
from sparsewire.jobs.manifest import Manifest, Shard, require_manifest
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.jobs.runners.sagemaker import objects
from sparsewire.jobs.runners.sagemaker.limits import ApiRequest, check_requests
from sparsewire.jobs.runners.sagemaker.requests import (
    FOLDER_VARIABLE,
    build_requests,
    job_name,
    model_name,
    name_stem,
)
from sparsewire.jobs.runners.sagemaker.target import SageMaker

if TYPE_CHECKING:
    from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

LONGEST_POLL_SECONDS = 15.0
# CloudWatch trails the job, so the lines that explain a failure can arrive after it has ended.
LOG_DELAY_SECONDS = 10.0
# The tags of images whose server knows neither pieces nor tables.
_RELEASED_TAG = re.compile(r".*:py[\d.]+-sklearn[\w.]+-[0-9a-f]{12}")

_STORED = (
    *("role", "image", "instance_type", "instance_count", "tags", "kms_key", "volume_kms_key"),
    *("subnets", "security_groups", "network_isolation"),
)


class SageMakerRunner(Runner):
    name = "sagemaker"
    place = "SageMaker"
    poll_seconds = 0.5
    shards_each = 4  # several even out SageMaker's assignment, and show progress
    needs_archive = billed = detached = True

    def __init__(self, target: SageMaker) -> None:
        self._target = target
        self._ended: set[str] = set()  # the attempts whose outputs have their expected names
        self._deleted: set[str] = set()  # models
        self.instances = target.instance_count
        self.strategy = target.strategy
        self.kms_key = target.kms_key
        self.cpus = _count_cpus(target.instance_type)
        if _RELEASED_TAG.fullmatch(str(target.image)):
            self.reads_only_records = f"the image {target.image} is from an earlier sparsewire"
        self.obstacle = self.reads_only_records
        if target.network_isolation:
            self.obstacle = "network isolation keeps them from S3"
        elif target.strategy == "SingleRecord":
            self.obstacle = "strategy='SingleRecord' asks for requests of one row"

    def session(self) -> AbstractContextManager[object]:
        return storage.aws.using(self._target.boto_session)

    def folder(self, name: str) -> str:
        return storage.join(self._workspace, name)

    def reaches(self, uri: str) -> bool:
        return uri.startswith("s3://")

    def takes_files(self, uris: Sequence[str]) -> bool:
        return len({uri.rpartition("/")[0] for uri in uris}) == 1 and all(map(self.reaches, uris))

    def splits(self, compressions: set[str | None]) -> bool:
        return compressions in ({None}, {"gzip"})

    def choose_payload_mb(self, largest_record: int) -> int:
        # SageMaker holds the payloads in flight to 100 MB, so a large one would idle cores.
        least = super().choose_payload_mb(largest_record)
        return self._target.max_payload_mb or least or share_payload_mb(self.cpus)

    def worker_environment(self) -> dict[str, str]:
        return {"AWS_DEFAULT_REGION": defaults.region()}  # AWS does not say that it is set

    def resolve_options(self, info: ModelInfo) -> dict[str, Any]:
        target = self._target
        return {name: getattr(target, name) for name in _STORED} | {
            "region": defaults.region(),
            "role": defaults.role_arn(target.role, target.session),
            "image": target.image or _choose_image(info),
            "tags": dict(target.tags),
            "subnets": list(target.subnets),
            "security_groups": list(target.security_groups),
        }

    def equip_model(self, folder: str, info: ModelInfo, options: dict[str, Any]) -> None:
        if options["image"] == stock.STOCK:
            add_bundle(Path(folder), info)

    def check(self, manifest: Manifest) -> None:
        region = manifest.runner_options["region"]
        own_bucket = storage.split_bucket(manifest.folder)[0]
        uris = (manifest.folder, manifest.model.uri, manifest.shards[0].uri, manifest.output)
        for bucket in sorted({storage.split_bucket(uri)[0] for uri in uris}):
            to_be_made = bucket == own_bucket and self._target.workspace is None
            checks.check_bucket(bucket, region, may_be_missing=to_be_made)
        check_requests(self.requests(manifest))
        if manifest.runner_options["image"] != stock.STOCK:
            checks.check_image(manifest.runner_options["image"], region)
        elif manifest.attempt > 1:
            _check_bundled(manifest)
        if manifest.attempt == 1:
            checks.check_name_is_free(manifest.name)
        if len(manifest.pending) < self.instances:
            logger.info(
                "Using %d of the %d instances: SageMaker gives each one whole %s.",
                len(manifest.pending),
                self.instances,
                manifest.unit,
            )

    def make_folder(self, folder: str) -> None:
        if self._target.workspace is None:
            defaults.make_default_bucket(folder)

    def requests(self, manifest: Manifest) -> dict[str, ApiRequest]:
        return build_requests(manifest, objects.data_source(manifest))

    def launch(self, manifest: Manifest) -> None:
        requests = self.requests(manifest)
        source = requests["CreateTransformJob"]["TransformInput"]["DataSource"]["S3DataSource"]
        if source["S3DataType"] == "ManifestFile":
            listing = objects.manifest_file(manifest)
            storage.write_bytes(source["S3Uri"], listing, overwrite=True, kms_key=self.kms_key)
        # If the reply to a success is lost, botocore's retry meets what its first try made.
        try:
            _call(manifest, "create_model", **requests["CreateModel"])
        except Refused as error:
            if "already exist" not in error.message:
                raise
        try:
            _call(manifest, "create_transform_job", **requests["CreateTransformJob"])
        except Refused as error:
            if not error.denied and _describe(manifest) is not None:
                return
            self.tidy(manifest)
            if error.code != "ResourceLimitExceeded":
                raise
            raise JobError(
                f"{error} Raise that quota in the Service Quotas console, or choose other "
                f"instances. The staged data is kept: submit again with the name {manifest.name}."
            ) from error

    def status(self, manifest: Manifest) -> Status:
        self.poll_seconds = min(1.1 * self.poll_seconds, LONGEST_POLL_SECONDS)
        try:
            job = _describe(manifest)
        except JobError as error:
            raise JobError(
                f"{error}\nThe job itself is not affected. "
                f"To follow it again: sparsewire job wait {manifest.name}"
            ) from error
        if job is None:
            return Status("Stopped", "it was never launched")
        reason = job.get("FailureReason", "")
        status = Status(job["TransformJobStatus"], reason, ended_at=_end_time(job))
        if status.ended and job["TransformJobName"] not in self._ended:
            if manifest.pieces is None:  # nothing reads the replies to pieces
                objects.rename_outputs(manifest, job)
            self._ended.add(job["TransformJobName"])
        return status

    def first_failure(
        self, manifest: Manifest, shards: Sequence[Shard]
    ) -> tuple[Shard, Failure] | None:
        job = _describe(manifest)
        if job is None or job["TransformJobStatus"] != "Failed":
            return None
        log = _log(manifest)
        deadline = min(time.time(), _end_time(job)) + LOG_DELAY_SECONDS
        try:
            while True:
                said = log.said_by_input()
                for shard in shards:
                    if shard.uri in said:
                        return shard, Failure(said[shard.uri])
                if time.time() >= deadline:
                    break
                time.sleep(1)
            tail = log.container_tail()
        except Refused as error:
            logger.warning("The job's log could not be read. %s", error)
            return None
        if not tail:
            return None
        return shards[0], Failure(
            "\n  ".join(["it has no output. The container's log ends:", *tail])
        )

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        log = _log(manifest)
        try:
            while follow and not self.status(manifest).ended:
                yield from log.new_lines()
                time.sleep(self.poll_seconds)
            yield from log.new_lines()
        except Refused as error:
            if not (follow and error.denied):
                raise
            # Whoever follows the log is waiting for the job, which is still worth doing.
            logger.warning("The job's log cannot be followed. %s", error)

    def stop(self, manifest: Manifest) -> None:
        if self.status(manifest).state != "InProgress":
            return
        try:
            _call(manifest, "stop_transform_job", TransformJobName=job_name(manifest))
        except Refused:
            if self.status(manifest).state == "InProgress":  # else it ended meanwhile
                raise

    def tidy(self, manifest: Manifest) -> None:
        if model_name(manifest) in self._deleted:
            return
        self._deleted.add(model_name(manifest))
        try:
            _call(manifest, "delete_model", ModelName=model_name(manifest))
        except Refused as error:
            if not error.not_found:
                logger.warning("The SageMaker model %s remains. %s", model_name(manifest), error)

    @cached_property
    def _workspace(self) -> str:
        return self._target.workspace or defaults.default_workspace(self._target.session)


def _count_cpus(instance_type: object) -> int:
    """AWS's sizes double from `large`, which has 2; an `xlarge` has 4."""
    size = re.fullmatch(r"ml\.[\w-]+\.(\d*)xlarge", str(instance_type))
    return 4 * int(size[1] or 1) if size else 2
def _choose_image(info: ModelInfo) -> str:
    if image := pushed_image(info):
        return image
    logger.info(
        "No image of your own was found for this model, so the job runs on AWS's stock "
        'scikit-learn image. image="stock" (--image stock) asks for that outright.'
    )
    return stock.STOCK


def _check_bundled(manifest: Manifest) -> None:
    earlier = require_manifest(manifest.folder).runner_options["image"]
    if earlier != stock.STOCK:
        raise JobError(
            f"job {manifest.name} ran on {earlier}, so its archive is not made for the stock "
            "image. Give that image with image= (--image), or choose another name."
        )


def find_folder(name: str) -> str | None:
    """The folder of the job with this name in the current region, or None if there is none."""
    if not re.fullmatch("[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?", name):
        return None  # SageMaker would answer with its rules for names
    for candidate in _names_of_attempts(name):
        try:
            job = call("sagemaker", "describe_transform_job", TransformJobName=candidate)
        except Refused as error:
            if error.not_found:
                continue
            raise
        folder = job.get("Environment", {}).get(FOLDER_VARIABLE)
        if folder and storage.basename(folder.rstrip("/")) == name:
            return str(folder)
    return None


def _names_of_attempts(name: str) -> Iterator[str]:
    yield name
    # If the first launch was refused, only later attempts exist. SageMaker cuts a page before it
    # filters, so a name that matches nothing would lead through the account's whole history.
    search: dict[str, Any] = {"NameContains": f"{name_stem(name)}-", "MaxResults": 100}
    with suppress(Refused):
        jobs = listed("sagemaker", "list_transform_jobs", None, pages=5, brief=True, **search)
        yield from (job["TransformJobName"] for job in jobs)


def _call(manifest: Manifest, operation: str, **request: Any) -> Any:
    return call("sagemaker", operation, manifest.runner_options["region"], **request)


def _describe(manifest: Manifest) -> dict[str, Any] | None:
    """The latest attempt. A stranger's job that took its name is not it."""
    try:
        job = _call(manifest, "describe_transform_job", TransformJobName=job_name(manifest))
    except Refused as error:
        if error.not_found:
            return None
        raise
    return dict(job) if job["ModelName"] == model_name(manifest) else None


def _end_time(job: dict[str, Any]) -> float:
    return float(job["TransformEndTime"].timestamp()) if "TransformEndTime" in job else time.time()


def _log(manifest: Manifest) -> JobLog:
    return JobLog(job_name(manifest), manifest.runner_options["region"])
