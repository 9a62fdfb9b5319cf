"""The runner that hands a job to SageMaker batch transform. `runners.protocol` has the contract."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsewire import storage
from sparsewire.aws import checks, defaults
from sparsewire.aws.calls import Refused, call
from sparsewire.aws.instances import count_cpus, fetch_price
from sparsewire.aws.logs import JobLog
from sparsewire.core.settings import share_payload_mb
from sparsewire.errors import JobError
from sparsewire.image import stock
from sparsewire.image.bundle import add_bundle
from sparsewire.image.registry import find_pushed_image
from sparsewire.jobs.manifest import Manifest, Shard, require_manifest
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.jobs.runners.sagemaker import costs, objects, search
from sparsewire.jobs.runners.sagemaker.limits import ApiRequest, check_requests
from sparsewire.jobs.runners.sagemaker.requests import build_requests, model_name
from sparsewire.jobs.runners.sagemaker.target import SageMaker

if TYPE_CHECKING:
    from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

LONGEST_POLL_SECONDS = 15.0
# CloudWatch trails the job, so the lines that explain a failure can arrive after it has ended.
LOG_DELAY_SECONDS = 10.0
# The tags of images whose server knows neither pieces nor tables.
_RELEASED_TAG = re.compile(r".*:py[\d.]+-sklearn[\w.]+-(?!0002)[0-9a-f]{12}")

_STORED = (
    *("role", "image", "instance_type", "instance_count", "tags", "kms_key", "volume_kms_key"),
    *("subnets", "security_groups", "network_isolation"),
)


class SageMakerRunner(Runner):
    name = "sagemaker"
    place = "SageMaker"
    poll_seconds = 0.5
    shards_each = 4  # several even out SageMaker's assignment, and show progress
    start_seconds = costs.START_SECONDS
    own_files = r"inputs-\d+\.manifest"
    needs_archive = billed = detached = True

    def __init__(self, target: SageMaker) -> None:
        self._target = target
        self._ended: set[str] = set()  # the transform jobs whose end has been dealt with
        self._deleted_models: set[str] = set()
        self._bill: str | None = None  # of the attempt that ended last, until `tidy` logs it
        self._name_holders: dict[str, search.TransformJob | None] = {}
        self._attempts = search.AttemptFinder()
        self.instances = target.instance_count
        self.strategy = target.strategy
        self.kms_key = target.kms_key
        self.cpus = count_cpus(target.instance_type)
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

    def splits(self, compressions: Set[str | None]) -> bool:
        return compressions in ({None}, {"gzip"})

    def choose_payload_mb(self, largest_record: int, *, pieces: bool = False) -> int:
        # SageMaker holds the payloads in flight to 100 MB, so a large one would idle cores.
        least = super().choose_payload_mb(largest_record, pieces=pieces)
        return self._target.max_payload_mb or least or share_payload_mb(self.cpus)

    def worker_environment(self) -> dict[str, str]:
        return {"AWS_DEFAULT_REGION": defaults.region()}  # AWS does not say that it is set

    def resolve_options(self, info: ModelInfo, earlier: Manifest | None = None) -> dict[str, Any]:
        target = self._target
        return {name: getattr(target, name) for name in _STORED} | {
            "region": defaults.region(),
            "role": defaults.find_role_arn(target.role, target.session),
            "image": target.image or _choose_image(info, earlier),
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
            self._check_name(manifest)
        instances = min(self.instances, len(manifest.pending))
        checks.check_quota(self._target.instance_type, instances, region)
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
        requests = build_requests(manifest, objects.choose_data_source(manifest))
        holder = self._find_name_holder(manifest) if manifest.attempt == 1 else None
        if holder and holder["ModelName"] != model_name(manifest):  # a job that has been deleted
            requests["CreateTransformJob"]["TransformJobName"] = model_name(manifest)
        return requests

    def describe_costs(self, manifest: Manifest, work: float | None) -> dict[str, str]:
        kind = self._target.instance_type
        price = fetch_price(kind, manifest.runner_options["region"])
        return costs.describe_costs(work, len(manifest.pending), kind, self.instances, price)

    def prepare(self, manifest: Manifest) -> None:
        self._write_listing(manifest, self.requests(manifest))

    def launch(self, manifest: Manifest) -> None:
        requests = self.requests(manifest)
        self._write_listing(manifest, requests)
        # If the reply to a success is lost, botocore's retry meets what its first try made.
        create_model(requests["CreateModel"], manifest.runner_options["region"])
        try:
            _call(manifest, "create_transform_job", **requests["CreateTransformJob"])
        except Refused as error:
            if not error.denied and self._attempts.describe(manifest) is not None:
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
            job = self._attempts.describe(manifest)
        except JobError as error:
            raise JobError(
                f"{error}\nThe job itself is not affected. "
                f"To follow it again: sparsewire job wait {manifest.name}"
            ) from error
        if job is None and manifest.launched_by_others:
            return Status("Stopped", "it is prepared, and nothing has launched it yet")
        if job is None:
            return Status("Stopped", "it was never launched")
        status = Status(
            job["TransformJobStatus"],
            job.get("FailureReason", ""),
            ended_at=_end_time(job),
            billed_seconds=costs.billed_seconds(job),
            launched_as=job["TransformJobName"] if manifest.launched_by_others else None,
        )
        if status.ended and job["TransformJobName"] not in self._ended:
            if status.billed_seconds is not None:
                self._bill = costs.describe_bill(job, status.billed_seconds)
            if manifest.pieces is None:  # nothing reads the replies to pieces
                objects.rename_outputs(manifest, job)
            self._ended.add(job["TransformJobName"])
        return status

    def first_failure(
        self, manifest: Manifest, shards: Sequence[Shard]
    ) -> tuple[Shard, Failure] | None:
        job = self._attempts.describe(manifest)
        if job is None or job["TransformJobStatus"] != "Failed":
            return None
        log = JobLog(job["TransformJobName"], manifest.runner_options["region"])
        deadline = min(time.time(), _end_time(job)) + LOG_DELAY_SECONDS
        try:
            while True:
                failures = log.read_failures()
                for shard in shards:
                    if shard.uri in failures:
                        return shard, Failure(failures[shard.uri])
                if time.time() >= deadline:
                    break
                time.sleep(1)
            tail = log.read_container_tail()
        except Refused as error:
            logger.warning("The job's log could not be read. %s", error)
            return None
        if not tail:
            return None
        return shards[0], Failure(
            "\n  ".join(["it has no output. The container's log ends:", *tail])
        )

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        log = JobLog(self._find_job_name(manifest), manifest.runner_options["region"])
        try:
            while follow and not self.status(manifest).ended:
                yield from log.read_new_lines()
                time.sleep(self.poll_seconds)
            yield from log.read_new_lines()
        except Refused as error:
            if not (follow and error.denied):
                raise
            # Whoever follows the log is waiting for the job, which is still worth doing.
            logger.warning("The job's log cannot be followed. %s", error)

    def stop(self, manifest: Manifest) -> None:
        if self.status(manifest).state != "InProgress":
            return
        try:
            _call(manifest, "stop_transform_job", TransformJobName=self._find_job_name(manifest))
        except Refused:
            if self.status(manifest).state == "InProgress":  # else it ended meanwhile
                raise

    def tidy(self, manifest: Manifest) -> None:
        if self._bill:
            which = f"attempt {manifest.attempt} of job" if manifest.attempt > 1 else "job"
            logger.info("SageMaker bills %s %s for %s.", which, manifest.name, self._bill)
        self._bill = None
        if not manifest.launched_by_others:  # they may launch it again
            self._delete_model(manifest)

    def forget(self, manifest: Manifest) -> None:
        for attempt in {1, manifest.attempt}:
            self._delete_model(replace(manifest, attempt=attempt))

    def _delete_model(self, manifest: Manifest) -> None:
        name = model_name(manifest)
        if name in self._deleted_models:
            return
        self._deleted_models.add(name)
        try:
            _call(manifest, "delete_model", ModelName=name)
        except Refused as error:
            if not error.not_found:
                logger.warning("The SageMaker model %s remains. %s", name, error)

    def _find_job_name(self, manifest: Manifest) -> str:
        """What SageMaker calls the latest attempt."""
        job = self._attempts.describe(manifest)
        return str(job["TransformJobName"]) if job else model_name(manifest)

    def _find_name_holder(self, manifest: Manifest) -> search.TransformJob | None:
        """The transform job that had the job's name when we first asked."""
        if manifest.name not in self._name_holders:
            self._name_holders[manifest.name] = None
            try:
                region = manifest.runner_options["region"]
                self._name_holders[manifest.name] = search.describe_job(manifest.name, region)
            except Refused as error:
                checks.warn_if_denied(error, f"that the name {manifest.name} is free")
        return self._name_holders[manifest.name]

    def _check_name(self, manifest: Manifest) -> None:
        """Refuse a name that is taken, unless by a deleted job that had this same folder."""
        holder = self._find_name_holder(manifest)
        if holder and search.folder_of(holder) != manifest.folder:
            raise JobError(
                f"SageMaker already has a job named {manifest.name}, and never frees a name. "
                f"Choose another, or see that job with: sparsewire job status {manifest.name}"
            )

    def _write_listing(self, manifest: Manifest, requests: dict[str, ApiRequest]) -> None:
        source = requests["CreateTransformJob"]["TransformInput"]["DataSource"]["S3DataSource"]
        if source["S3DataType"] == "ManifestFile":
            listing = objects.encode_listing(manifest)
            storage.write_bytes(source["S3Uri"], listing, overwrite=True, kms_key=self.kms_key)

    @cached_property
    def _workspace(self) -> str:
        return self._target.workspace or defaults.default_workspace(self._target.session)


def create_model(request: ApiRequest, region: str) -> None:
    """Its name holds the run's token, so one that exists is the same."""
    try:
        call("sagemaker", "create_model", region, **request)
    except Refused as error:
        if "already exist" not in error.message:
            raise


def _choose_image(info: ModelInfo, earlier: Manifest | None) -> str:
    if image := find_pushed_image(info):
        return image
    if earlier:  # an upgrade of sparsewire changes the tag, but the job's own image still serves
        return str(earlier.runner_options["image"])
    logger.warning(
        "No image of your own was found for this model, so the job runs on AWS's stock "
        'scikit-learn image. image="stock" (--image stock) asks for that outright.'
    )
    return stock.STOCK


def _check_bundled(manifest: Manifest) -> None:
    """Refuse to resume on the stock image with an archive that lacks its bundle."""
    stored = require_manifest(manifest.folder)
    earlier = stored.runner_options["image"]
    if earlier != stock.STOCK and stored.model.uri == manifest.model.uri:
        raise JobError(
            f"job {manifest.name} ran on {earlier}, so its archive is not made for the stock "
            "image. Give that image with image= (--image), or choose another name."
        )


def _call(manifest: Manifest, operation: str, **request: Any) -> Any:
    return call("sagemaker", operation, manifest.runner_options["region"], **request)


def _end_time(job: dict[str, Any]) -> float:
    return float(job["TransformEndTime"].timestamp()) if "TransformEndTime" in job else time.time()
