"""The runner that hands a job to SageMaker batch transform. `jobs.runner` has the contract."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsewire import storage
from sparsewire.aws import checks, defaults
from sparsewire.aws.calls import Refused, call
from sparsewire.aws.instances import count_cpus
from sparsewire.aws.logs import JobLog, RowCounter
from sparsewire.errors import JobError
from sparsewire.image import stock
from sparsewire.image.bundle import add_bundle, check_model
from sparsewire.image.native import read_native_modules
from sparsewire.image.registry import find_pushed_image
from sparsewire.jobs.manifest import Manifest, require_manifest
from sparsewire.jobs.runner import Failure, Machines, Runner, Status
from sparsewire.jobs.sagemaker import costs, objects, search
from sparsewire.jobs.sagemaker.limits import ApiRequest, check_requests
from sparsewire.jobs.sagemaker.requests import build_requests, model_name
from sparsewire.jobs.sagemaker.target import SageMaker
from sparsewire.model.package.tarball import pack

if TYPE_CHECKING:
    from sparsewire.jobs.server.process import Loaded
    from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

LONGEST_POLL_SECONDS = 15.0
# CloudWatch trails the job, so the lines that explain a failure can arrive after it has ended.
LOG_DELAY_SECONDS = 10.0
# Each instance's log takes a few calls at every poll, and CloudWatch allows only so many a second.
MOST_LOGS_FOLLOWED = 8
_STORED = (
    *("role", "image", "instance_type", "instance_count", "tags", "kms_key", "volume_kms_key"),
    *("subnets", "security_groups", "network_isolation"),
)


class SageMakerRunner(Runner):
    name = "sagemaker"

    def __init__(self, target: SageMaker) -> None:
        self._target = target
        self._ended: set[str] = set()  # the transform jobs whose bill has been noted
        self._deleted_models: set[str] = set()
        self._bill: str | None = None  # of the attempt that ended last, until `release` logs it
        self._name_holders: dict[str, search.TransformJob | None] = {}
        self._attempts = search.AttemptFinder()
        self._poll_seconds = 0.5
        self._counters: dict[int, RowCounter] = {}  # by attempt
        obstacle = None
        if target.network_isolation:
            obstacle = "network isolation keeps them from S3"
        elif target.strategy == "SingleRecord":
            obstacle = "strategy='SingleRecord' asks for requests of one row"
        self.machines = Machines(
            count_cpus(target.instance_type),
            target.instance_count,
            remote=True,
            obstacle=obstacle,
            kms_key=target.kms_key,
            strategy=target.strategy,
            max_payload_mb=target.max_payload_mb,
        )

    def session(self) -> AbstractContextManager[object]:
        return storage.aws.using(self._target.boto_session)

    def folder(self, name: str, *, create: bool = False) -> str:
        folder = storage.join(self._workspace, name)
        if create and self._target.workspace is None:
            defaults.make_default_bucket(folder)
        return folder

    def configure(self, info: ModelInfo, earlier: Manifest | None = None) -> dict[str, Any]:
        target = self._target
        image = target.image or (stock.STOCK if target.wheel else _choose_image(info, earlier))
        if image == stock.STOCK and not earlier:  # refuse before the rehearsal, and in a dry run
            read_native_modules(target.wheel)
        return {name: getattr(target, name) for name in _STORED} | {
            "region": defaults.region(),
            "role": defaults.find_role_arn(target.role, target.session),
            "image": image,
            "tags": dict(target.tags),
            "subnets": list(target.subnets),
            "security_groups": list(target.security_groups),
        }

    def pack_model(
        self, folder: str, info: ModelInfo, options: dict[str, Any], *, dry_run: bool = False
    ) -> str:
        if options["image"] == stock.STOCK and dry_run:
            check_model(Path(folder), info)
        elif options["image"] == stock.STOCK:
            add_bundle(Path(folder), info, read_native_modules(self._target.wheel))
        if not dry_run:
            pack(Path(folder), f"{folder}.tar.gz", overwrite=False)
        return f"{folder}.tar.gz"

    def check(self, manifest: Manifest) -> None:
        region = manifest.state.options["region"]
        own_bucket = storage.split_bucket(manifest.folder)[0]
        uris = (manifest.folder, manifest.tasks[0].request.uri)
        regions: dict[str, str | None] = {storage.split_bucket(uri)[0]: region for uri in uris}
        if (output := manifest.state.output.uri or "").startswith("s3://"):
            regions.setdefault(storage.split_bucket(output)[0], None)  # only the client writes it
        for bucket, wanted_region in regions.items():
            to_be_made = bucket == own_bucket and self._target.workspace is None
            checks.check_bucket(bucket, wanted_region, may_be_missing=to_be_made)
        _check_input_buckets(manifest, checked={name for name in regions if regions[name]})
        check_requests(self.requests(manifest))
        if manifest.state.options["image"] != stock.STOCK:
            checks.check_image(manifest.state.options["image"], region)
        elif manifest.state.attempt > 1:
            _check_bundled(manifest)
        if manifest.state.attempt == 1:
            self._check_name(manifest)
        wanted = self.machines.instances
        instances = min(wanted, len(manifest.state.pending))
        checks.check_quota(self._target.instance_type, instances, region)
        if instances < wanted:
            logger.info(
                "Using %d of the %d instances: SageMaker gives each one whole tasks.",
                instances,
                wanted,
            )

    def requests(self, manifest: Manifest) -> dict[str, ApiRequest]:
        requests = build_requests(manifest, objects.choose_data_source(manifest))
        holder = self._find_name_holder(manifest) if manifest.state.attempt == 1 else None
        if holder and holder["ModelName"] != model_name(manifest):  # a job that has been deleted
            requests["CreateTransformJob"]["TransformJobName"] = model_name(manifest)
        return requests

    def launch(self, manifest: Manifest, loaded: Loaded | None = None) -> None:
        requests = self.requests(manifest)
        source = requests["CreateTransformJob"]["TransformInput"]["DataSource"]["S3DataSource"]
        if source["S3DataType"] == "ManifestFile":
            listing, kms_key = objects.encode_listing(manifest), self.machines.kms_key
            storage.write_bytes(source["S3Uri"], listing, overwrite=True, kms_key=kms_key)
        if manifest.launched_by_others:
            return
        # If the reply to a success is lost, botocore's retry meets what its first try made.
        create_model(requests["CreateModel"], manifest.state.options["region"])
        try:
            _call(manifest, "create_transform_job", **requests["CreateTransformJob"])
        except Refused as error:
            if not error.denied and self._attempts.describe(manifest) is not None:
                return
            self.release(manifest)
            if error.code != "ResourceLimitExceeded":
                raise
            raise JobError(
                f"{error} Raise that quota in the Service Quotas console, or choose other "
                f"instances. The staged data is kept: submit again with the name {manifest.name}."
            ) from error

    def status(self, manifest: Manifest) -> Status:
        self._poll_seconds = min(1.1 * self._poll_seconds, LONGEST_POLL_SECONDS)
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
            self._ended.add(job["TransformJobName"])
        return status

    def count_rows(self, manifest: Manifest) -> int | None:
        state = manifest.state
        if self.machines.instances > MOST_LOGS_FOLLOWED or state.strategy == "SingleRecord":
            return None
        if state.attempt not in self._counters:
            log = JobLog(self._find_job_name(manifest), state.options["region"])
            self._counters[state.attempt] = RowCounter(log)
        return self._counters[state.attempt].count()

    def pause(self) -> None:
        time.sleep(self._poll_seconds)

    def first_failure(self, manifest: Manifest, tasks: Sequence[int]) -> tuple[int, Failure] | None:
        job = self._attempts.describe(manifest)
        if job is None or job["TransformJobStatus"] != "Failed":
            return None
        log = JobLog(job["TransformJobName"], manifest.state.options["region"])
        deadline = min(time.time(), _end_time(job)) + LOG_DELAY_SECONDS
        try:
            while True:
                failures = log.read_failures()
                for number in tasks:
                    if body := failures.get(manifest.tasks[number].request.uri):
                        return number, Failure(body)
                if time.time() >= deadline:
                    break
                time.sleep(1)
            tail = log.read_container_tail()
        except JobError as error:
            logger.warning("The job's log could not be read. %s", error)
            return None
        if not tail:
            return None
        return tasks[0], Failure(
            "\n  ".join(["it has no output. The container's log ends:", *tail])
        )

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        log = JobLog(self._find_job_name(manifest), manifest.state.options["region"])
        try:
            while follow and not self.status(manifest).ended:
                yield from log.read_new_lines()
                time.sleep(self._poll_seconds)
            yield from log.read_new_lines()
        except JobError as error:
            if not follow:
                raise
            # The caller is waiting for the job, and can do that without its log.
            logger.warning("The job's log cannot be followed. %s", error)

    def stop(self, manifest: Manifest) -> None:
        if self.status(manifest).state != "InProgress":
            return
        try:
            _call(manifest, "stop_transform_job", TransformJobName=self._find_job_name(manifest))
        except Refused:
            if self.status(manifest).state == "InProgress":  # else it ended meanwhile
                raise

    def release(self, manifest: Manifest, *, for_good: bool = False) -> None:
        if self._bill:
            which = (
                f"attempt {manifest.state.attempt} of job" if manifest.state.attempt > 1 else "job"
            )
            logger.info("SageMaker bills %s %s for %s.", which, manifest.name, self._bill)
        self._bill = None
        if for_good:
            self._delete_model(manifest.with_state(attempt=1))
        if for_good or not manifest.launched_by_others:  # they may launch it again
            self._delete_model(manifest)

    def _delete_model(self, manifest: Manifest) -> None:
        name = model_name(manifest)
        if name in self._deleted_models:
            return
        self._deleted_models.add(name)
        try:
            _call(manifest, "delete_model", ModelName=name)
        except JobError as error:
            if not (isinstance(error, Refused) and error.not_found):
                logger.warning("The SageMaker model %s remains. %s", name, error)

    def _find_job_name(self, manifest: Manifest) -> str:
        """What SageMaker calls the latest attempt."""
        job = self._attempts.describe(manifest)
        return str(job["TransformJobName"]) if job else model_name(manifest)

    def _find_name_holder(self, manifest: Manifest) -> search.TransformJob | None:
        """The transform job that had the job's name when we first asked."""
        if manifest.name not in self._name_holders:
            self._name_holders[manifest.name] = None
            with checks.optional_check(f"that the name {manifest.name} is free"):
                region = manifest.state.options["region"]
                self._name_holders[manifest.name] = search.describe_job(manifest.name, region)
        return self._name_holders[manifest.name]

    def _check_name(self, manifest: Manifest) -> None:
        """Refuse a name that is taken, unless by a deleted job that had this same folder."""
        holder = self._find_name_holder(manifest)
        if holder and search.folder_of(holder) != manifest.folder:
            raise JobError(
                f"SageMaker already has a job named {manifest.name}, and never frees a name. "
                f"Choose another, or see that job with: sparsewire job status {manifest.name}"
            )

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
        return str(earlier.state.options["image"])
    logger.warning(
        "No image of your own was found for this model, so the job runs on AWS's stock "
        'scikit-learn image. image="stock" (--image stock) asks for that outright.'
    )
    return stock.STOCK


def _check_input_buckets(manifest: Manifest, checked: set[str]) -> None:
    """Those that the workers read themselves."""
    options, source = manifest.state.options, manifest.tasks.source
    sizes: Counter[str] = Counter()
    for file in source.files if source else ():
        sizes[storage.split_bucket(file.uri)[0]] += file.size
    for bucket in sorted(sizes.keys() - checked):
        in_vpc = bool(options["subnets"])
        checks.check_input_bucket(bucket, sizes[bucket], options["region"], in_vpc=in_vpc)


def _check_bundled(manifest: Manifest) -> None:
    """Refuse to resume on the stock image with an archive that lacks its bundle."""
    stored = require_manifest(manifest.folder)
    earlier = stored.state.options["image"]
    if earlier != stock.STOCK and stored.plan.model == manifest.plan.model:
        raise JobError(
            f"job {manifest.name} ran on {earlier}, so its archive is not made for the stock "
            "image. Give that image with image= (--image), or choose another name."
        )


def _call(manifest: Manifest, operation: str, **request: Any) -> Any:
    return call("sagemaker", operation, manifest.state.options["region"], **request)


def _end_time(job: dict[str, Any]) -> float:
    return float(job["TransformEndTime"].timestamp()) if "TransformEndTime" in job else time.time()
