"""SageMaker's part in a transform job, played on top of moto, which only records requests.

With the `service` fixture, a job that moto accepts runs in the background: its archive and inputs
are fetched from moto's S3 and go through the local runner with exactly the recorded settings.
The attributes of `Service` choose faults, and readings of what AWS leaves undocumented.
"""

import atexit
import gzip
import hashlib
import json
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.model.package.tarball import unpack
from support.server import launched

ROLE = "arn:aws:iam::123456789012:role/sparsewire-job"
REGISTRY = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
DOCKER = "application/vnd.docker.distribution.manifest.v2+json"
LOG_GROUP = "/aws/sagemaker/TransformJobs"
SERVERS_KEPT = 4
THREAD_NAME = "sagemaker-service"


def push_image(tag="test", media_type=DOCKER, repository="sparsewire", region="us-east-1"):
    """Register an image in moto's ECR, and return its URI."""
    ecr = storage.aws.client("ecr", region)
    if repository not in [r["repositoryName"] for r in ecr.describe_repositories()["repositories"]]:
        ecr.create_repository(repositoryName=repository)
    digest = "sha256:" + hashlib.sha256(tag.encode()).hexdigest()
    blob = {"mediaType": "application/vnd.docker.container.image.v1+json", "size": 1}
    layer = {"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip", "size": 1}
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": {**blob, "digest": digest},
        "layers": [{**layer, "digest": digest}],
        "manifests": [],
    }
    ecr.put_image(repositoryName=repository, imageTag=tag, imageManifest=json.dumps(manifest))
    return f"{REGISTRY.replace('us-east-1', region)}/{repository}:{tag}"


def keys(prefix):
    """The URI of every object under a prefix, folder markers included."""
    bucket, key = storage.split_bucket(prefix)
    pages = storage.aws.client("s3").get_paginator("list_objects_v2")
    items = pages.paginate(Bucket=bucket, Prefix=key).search("Contents")
    return [f"s3://{bucket}/{item['Key']}" for item in items if item]


_servers = {}


def _server(archive, environment, instance):
    """Starting a server is most of what a test costs, so an identical one is used again."""
    from sparsewire.jobs.server.process import serving

    key = (archive and storage.stat(archive).etag, frozenset(environment.items()), instance)
    if key not in _servers:
        if len(_servers) == SERVERS_KEPT:
            _servers.pop(next(iter(_servers)))[1].close()
        stack = ExitStack()
        _servers[key] = stack.enter_context(serving(archive, environment)), stack
        atexit.register(stack.close)
    return _servers[key][0]


class Service:
    def __init__(self, bucket):
        self.image = push_image()
        self.workspace = f"{bucket}/work"
        self.flags = ["--sagemaker", "--role", ROLE, "--image", self.image]
        self.flags += ["--workspace", self.workspace]

        # What happened.
        self.models, self.jobs = [], []  # the requests, as they were sent
        self.scored = []  # for each job, the inputs that it was given
        self.paused = threading.Event()

        # Faults.
        self.pause_after = None  # stay InProgress after so many files, until `go_on` or a stop
        self.fail = lambda uri: None  # or the reply with which the container fails that input
        self.container_environment = {}  # as if the image had set these
        self.start_container = self._start_container  # or support.stock's

        # Readings.
        self.output_name = lambda relative, key: f"{relative}.out"
        self.gzip_output = False
        self.manifest_jobs_write = True
        self.stopped_jobs_keep_output = False
        self.assign = lambda files, count: [files[first::count] for first in range(count)]
        self.server_per_instance = False
        self.data_log = "/data-log"

        self._threads, self._errors = [], []
        self._released = threading.Event()
        self._closing = False
        self._cleanup = ExitStack()

    def _start_container(self, archive, environment, instance):
        try:
            return _server(archive, environment, instance)
        except sw.ModelError:  # only the image's own entry point shows what a container does then
            folder = Path(self._cleanup.enter_context(TemporaryDirectory()))
        unpack(archive, folder)
        server = self._cleanup.enter_context(launched(folder, **environment))
        if not server.is_up():
            raise sw.ModelError(server.log())
        return SimpleNamespace(url=server.url, log=server.log_file)

    def target(self, **options):
        given = {"role": ROLE, "image": self.image, "workspace": self.workspace}
        return sw.SageMaker(**(given | options))

    def go_on(self):
        self.pause_after = None
        self._released.set()

    def join(self):
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors.pop()

    def await_end(self, seconds):
        """A client's pause between two polls, cut short when the latest job ends."""
        self._threads[-1].join(seconds)

    def close(self):
        self._closing = True
        with self._cleanup:
            self.join()

    def start(self, record, request):
        record.transform_job_status, record.transform_end_time = "InProgress", None
        record.creation_time = record.transform_start_time = datetime.now(UTC).replace(tzinfo=None)
        self.jobs.append(request)
        self._threads.append(threading.Thread(None, self._run, THREAD_NAME, (record,)))
        self._threads[-1].start()

    def _run(self, record):
        try:
            state, reason = self._play(record)
        except BaseException as error:
            self._errors.append(error)
            state, reason = "Failed", f"InternalServerError: {error!r}"
        record.transform_end_time = datetime.now(UTC).replace(tzinfo=None)
        record.failure_reason, record.transform_job_status = reason, state

    def _play(self, record):
        from sparsewire.jobs.local.batch import container_environment

        client = storage.aws.client("sagemaker")
        job = client.describe_transform_job(TransformJobName=record.transform_job_name)
        container = client.describe_model(ModelName=job["ModelName"])["PrimaryContainer"]
        transport = _transport(job, container)
        environment = self.container_environment | container_environment(transport)
        environment["SAGEMAKER_BATCH"] = "true"
        files = self._files(job)
        self.scored.append([uri for uri, _ in files])
        failed, done = False, 0
        shares = self.assign(files, job["TransformResources"]["InstanceCount"])
        for number, share in enumerate(shares):
            stream = f"{job['TransformJobName']}/i-{number:017x}-1700000000"
            try:
                instance = number if self.server_per_instance else 0
                server = self.start_container(container.get("ModelDataUrl"), environment, instance)
            except sw.ModelError as error:
                _log(stream, str(error).splitlines())
                return "Failed", "AlgorithmError: Model container failed to respond to ping."
            _log(stream, server.log.read_text().splitlines()[:5])
            _log(stream + self.data_log, [_stamped(_settings_line(server.url, transport))])
            for batch in [share] if self.pause_after is None else [[file] for file in share]:
                if self._stops(record, done):
                    if not self.stopped_jobs_keep_output:
                        for _, output in files:
                            storage.remove(output)
                    return "Stopped", ""
                failed |= self._score(server.url, batch, transport, stream)
                done += len(batch)
        if failed:
            return "Failed", "ClientError: See job logs for more information"
        return "Completed", ""

    def _stops(self, record, done):
        while record.transform_job_status != "Stopping" and not self._closing:
            if done != self.pause_after:
                return False
            self.paused.set()
            self._released.wait(0.02)
        return True

    def _files(self, job):
        source = job["TransformInput"]["DataSource"]["S3DataSource"]
        if source["S3DataType"] == "ManifestFile":
            head, *names = json.loads(storage.read_bytes(source["S3Uri"]))
            prefix = head["prefix"]
            uris = [prefix + name for name in names] if self.manifest_jobs_write else []
        else:
            prefix, uris = source["S3Uri"], keys(source["S3Uri"])
        start = prefix.rindex("/") + 1
        folder = job["TransformOutput"]["S3OutputPath"].rstrip("/")
        return [
            (uri, f"{folder}/{self.output_name(uri[start:], storage.split_bucket(uri)[1])}")
            for uri in uris
        ]

    def _score(self, url, files, transport, stream):
        from sparsewire.jobs.local.batch import run_batch
        from sparsewire.jobs.runner import Failure

        failures = {uri: Failure(body, 500) for uri, _ in files if (body := self.fail(uri))}
        files = [(uri, output) for uri, output in files if uri not in failures]
        failures |= run_batch(url, files, transport)
        for uri, output in files:
            if self.gzip_output and uri not in failures:
                packed = gzip.compress(storage.read_bytes(output))
                storage.write_bytes(output, packed, overwrite=True)
        for uri, failure in failures.items():
            lines = (f"{uri.removeprefix('s3://')}: {line}" for line in _failure_lines(failure))
            _log(stream + self.data_log, list(map(_stamped, lines)))
        return bool(failures)


def _transport(job, container):
    from sparsewire.jobs.manifest import Transport

    given, wanted = job["TransformInput"], job["TransformOutput"]
    patience = job.get("ModelClientConfig", {})
    return Transport(
        content_type=given.get("ContentType", ""),
        split_type=given.get("SplitType", "None"),
        compression=given.get("CompressionType", "None"),
        accept=wanted.get("Accept", ""),
        assemble_with=wanted.get("AssembleWith", "None"),
        strategy=job.get("BatchStrategy"),
        max_payload_mb=job.get("MaxPayloadInMB"),
        max_concurrency=job.get("MaxConcurrentTransforms"),
        timeout_seconds=patience.get("InvocationsTimeoutInSeconds", 600),
        retries=patience.get("InvocationsMaxRetries", 3),
        environment=container.get("Environment", {}) | job.get("Environment", {}),
    )


def _settings_line(url, transport):
    from sparsewire.jobs.server.connection import call

    with call(url, "GET", "/execution-parameters", timeout=60) as reply:
        offered = reply.json()
    concurrency = transport.max_concurrency or offered["MaxConcurrentTransforms"]
    payload = transport.max_payload_mb or offered["MaxPayloadInMB"]
    assert concurrency * payload <= 100, "SageMaker may hold the container's values to its cap"
    return f"MaxConcurrentTransforms={concurrency}, MaxPayloadInMB={payload}"


def _failure_lines(failure):
    if failure.status is None:  # the request never got a reply, or could not be made
        return ["Unable to get response from algorithm"]
    kind = "ClientError" if failure.status < 500 else "Bad HTTP status received from algorithm"
    return [f"{kind}: {failure.status}", "", "Message:", *failure.body.splitlines()]


def _stamped(line):
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.000}:[sagemaker logs]: {line}"


def _log(stream, lines):
    logs = storage.aws.client("logs")
    place = {"logGroupName": LOG_GROUP, "logStreamName": stream}
    if not logs.describe_log_groups(logGroupNamePrefix=LOG_GROUP)["logGroups"]:
        logs.create_log_group(logGroupName=LOG_GROUP)
    with suppress(logs.exceptions.ResourceAlreadyExistsException):
        logs.create_log_stream(**place)
    events = [{"timestamp": int(time.time() * 1000), "message": line} for line in lines if line]
    if events:
        logs.put_log_events(**place, logEvents=events)


@pytest.fixture
def service(bucket, monkeypatch):
    """moto, with a bucket and an image, and with transform jobs that really run."""
    from moto.core.exceptions import JsonRESTError
    from moto.sagemaker.responses import SageMakerResponse

    from sparsewire.jobs.sagemaker.runner import SageMakerRunner

    played = Service(bucket)
    monkeypatch.setattr(
        SageMakerRunner, "pause", lambda runner: played.await_end(runner._poll_seconds)
    )
    create_model, create_job = (
        SageMakerResponse.create_model,
        SageMakerResponse.create_transform_job,
    )

    def checked_create_model(self):
        request = json.loads(self.body)
        if request["ModelName"] in self.sagemaker_backend._models:
            raise JsonRESTError("ValidationException", "Cannot create already existing model.")
        played.models.append(request)
        return create_model(self)

    def checked_create_job(self):
        request, jobs = json.loads(self.body), self.sagemaker_backend.transform_jobs
        if request["TransformJobName"] in jobs:
            raise JsonRESTError("ResourceInUse", "Job name must be unique within an account.")
        self.sagemaker_backend.describe_model(request["ModelName"])
        reply = create_job(self)
        played.start(jobs[request["TransformJobName"]], request)
        return reply

    def stop_job(self):
        record = self.sagemaker_backend.transform_jobs[self._get_param("TransformJobName")]
        if record.transform_job_status != "InProgress":
            raise JsonRESTError("ValidationException", "The transform job is not in progress.")
        record.transform_job_status = "Stopping"
        return "{}"

    monkeypatch.setattr(SageMakerResponse, "create_model", checked_create_model)
    monkeypatch.setattr(SageMakerResponse, "create_transform_job", checked_create_job)
    monkeypatch.setattr(SageMakerResponse, "stop_transform_job", stop_job, raising=False)
    yield played
    played.close()
