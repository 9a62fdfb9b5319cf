"""Plays CodeBuild's part on moto, which records a build and runs nothing."""

import json
import shlex

import boto3

from sparsewire import storage
from sparsewire.image import codebuild
from support.cli import invoke

ROLE = "arn:aws:iam::123456789012:role/service-role/builder"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def put_image(image, media_type=DOCKER_MANIFEST):
    """Leave in moto's ECR what a push would."""
    manifest = {
        "schemaVersion": 2,
        "mediaType": media_type,
        "layers": [],
        "config": {"digest": image},
    }
    boto3.Session().client("ecr").put_image(
        repositoryName=image.partition("/")[2].partition(":")[0],
        imageTag=image.rpartition(":")[2],
        imageManifest=json.dumps(manifest),
        imageManifestMediaType=media_type,
    )


class Builder:
    """Every call reaches moto. Each poll then gets the next of `states`, and a line of log.

    A state is a build status, or an exception to raise.
    """

    def __init__(self, monkeypatch, states=("IN_PROGRESS", "IN_PROGRESS", "SUCCEEDED")):
        self.states = list(states)
        self.requests = {}
        self.polls = 0
        self._call = codebuild.call
        monkeypatch.setattr(codebuild, "call", self._answer)
        monkeypatch.setattr(codebuild, "POLL_SECONDS", 0)

    def run(self, model, *arguments):
        words = ["image", "build", model, "--codebuild", "--role", ROLE, *arguments]
        return invoke(*words)

    def _answer(self, service, operation, **request):
        self.requests[operation] = request
        reply = self._call(service, operation, **request)
        if operation == "start_build":
            source = self.requests["create_project"]["source"]
            self.source = storage.read_bytes(f"s3://{source['location']}")
            commands = json.loads(source["buildspec"])["phases"]["build"]["commands"]
            self.commands = list(map(shlex.split, commands))
        if operation == "batch_get_builds":
            self._advance(reply["builds"][0])
        return reply

    def _advance(self, build):
        state = self.states.pop(0)
        if isinstance(state, BaseException):
            raise state
        self.polls += 1
        config = self.requests["create_project"]["logsConfig"]["cloudWatchLogs"]
        group, stream = config["groupName"], f"{config['streamName']}/run"
        build.update(buildStatus=state, logs={"groupName": group, "streamName": stream})
        logs = boto3.Session().client("logs")
        place = {"logGroupName": group, "logStreamName": stream}
        if self.polls == 2:  # at the first poll, the log is named but does not exist yet
            logs.create_log_group(logGroupName=group)
            logs.create_log_stream(**place)
        if self.polls >= 2:
            now = int(build["startTime"].timestamp() * 1000) + self.polls
            logs.put_log_events(
                **place, logEvents=[{"timestamp": now, "message": f"step {self.polls}\n"}]
            )
        if state == "SUCCEEDED":
            put_image(self.commands[-1][-1])
        if state == "FAILED":
            reason = {"statusCode": "COMMAND_EXECUTION_ERROR", "message": "docker build: exit 1"}
            build["phases"].append({"phaseType": "BUILD", "contexts": [reason]})
