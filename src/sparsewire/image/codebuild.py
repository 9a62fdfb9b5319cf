"""Building and pushing with AWS CodeBuild, for machines that have no container engine.

The project and the uploaded context are deleted whatever the outcome. The log stays in CloudWatch.
"""

from __future__ import annotations

import io
import json
import logging
import secrets
import shlex
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from sparsewire import storage
from sparsewire.aws import defaults
from sparsewire.aws.calls import Refused, call
from sparsewire.aws.checks import check_bucket, check_image
from sparsewire.aws.logs import read_new_events
from sparsewire.errors import JobError, SparsewireError, UsageError
from sparsewire.image import context, engines, registry
from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

LOG_GROUP = "/aws/codebuild/sparsewire"
POLL_SECONDS = 5.0


def build(
    info: ModelInfo,
    *,
    role: str | None = None,
    workspace: str | None = None,
    base_image: str | None = None,
    extra: Sequence[str] = (),
    overwrite: bool = False,
) -> str:
    """Build and push the model's image, and return its URI. Only the image and the log remain."""
    if workspace and not workspace.startswith("s3://"):
        raise UsageError(f"--workspace must be an s3:// prefix, not {workspace!r}.")
    region = defaults.region()
    role = defaults.find_role_arn(role, None)
    image = registry.image_uri(info)
    if registry.needs_pushing(image, overwrite):
        if workspace is None:
            workspace = defaults.default_workspace(None)
            defaults.make_default_bucket(workspace)
        check_bucket(storage.split_bucket(workspace)[0], region)
        name = f"sparsewire-{secrets.token_hex(6)}"
        source = storage.join(workspace, f"image-builds/{name}.zip")
        spec = _buildspec(image, region, [*engines.build_options(info, image, base_image), *extra])
        delete = partial(call, "codebuild", "delete_project", name=name)
        with ExitStack() as cleanup:
            storage.write_bytes(source, _zip_files(context.build_context(info)))
            cleanup.callback(_try_to, f"remove {source}", lambda: storage.remove(source))
            try:
                call("codebuild", "create_project", **_project(name, role, source, spec))
                cleanup.callback(_try_to, f"delete the project {name}", delete)
                build_id = call("codebuild", "start_build", projectName=name)["build"]["id"]
            except Refused as error:
                if "AssumeRole" not in error.message:
                    raise
                raise JobError(
                    f"CodeBuild cannot assume the role {role}. Add codebuild.amazonaws.com to its "
                    "trust policy, or give another with --role."
                ) from error
            logger.info("Building %s in CodeBuild, as %s.", image, build_id)
            _check_success(_follow(build_id, region))
    check_image(image, region)
    return image


def _zip_files(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _buildspec(image: str, region: str, options: Sequence[str]) -> str:
    password = ["aws", "ecr", "get-login-password", f"--region={region}"]
    login = ["docker", "login", "--username=AWS", "--password-stdin", registry.registry_of(image)]
    # One phase, which stops at the first failure: a post_build phase would push regardless.
    commands = [
        f"{shlex.join(password)} | {shlex.join(login)}",
        shlex.join(["docker", "build", *engines.BUILDKIT_OPTIONS, *options, "."]),
        shlex.join(["docker", "push", image]),
    ]
    return json.dumps({"version": 0.2, "phases": {"build": {"commands": commands}}})  # valid YAML


def _project(name: str, role: str, source: str, buildspec: str) -> dict[str, Any]:
    return {
        "name": name,
        "description": "Builds one sparsewire image. It is deleted when the build ends.",
        "serviceRole": role,
        "source": {"type": "S3", "location": source.removeprefix("s3://"), "buildspec": buildspec},
        "artifacts": {"type": "NO_ARTIFACTS"},
        "environment": {
            "type": "LINUX_CONTAINER",
            "image": "aws/codebuild/standard:7.0",
            "computeType": "BUILD_GENERAL1_SMALL",
            "privilegedMode": True,  # for the Docker daemon
        },
        "logsConfig": {
            "cloudWatchLogs": {"status": "ENABLED", "groupName": LOG_GROUP, "streamName": name}
        },
    }


def _follow(build_id: str, region: str) -> Any:
    """Print the log until the build ends. If we are interrupted, the build is stopped."""
    positions: dict[str, str] = {}
    readable = True
    try:
        while True:
            (found,) = call("codebuild", "batch_get_builds", ids=[build_id])["builds"]
            # The log lags behind the status, and its last lines say why a build failed.
            time.sleep(POLL_SECONDS)
            readable = readable and _show_log(found.get("logs", {}), region, positions)
            if found["buildStatus"] != "IN_PROGRESS":
                return found
    except BaseException:
        _try_to(f"stop {build_id}", lambda: call("codebuild", "stop_build", id=build_id))
        raise


def _show_log(place: dict[str, Any], region: str, positions: dict[str, str]) -> bool:
    """False if the log is closed to us. It appears only some time after the start."""
    try:
        if (group := place.get("groupName")) and (stream := place.get("streamName")):
            for _, message in read_new_events(group, stream, region, positions):
                logger.info("%s", message.rstrip())
    except Refused as error:
        if not error.not_found:
            logger.warning("The build goes on, but its log cannot be shown. %s", error)
        return error.not_found
    return True


def _check_success(ended: dict[str, Any]) -> None:
    if ended["buildStatus"] == "SUCCEEDED":
        return
    reasons = [
        f" {phase['phaseType']}: {entry['message'].rstrip('.')}."
        for phase in ended.get("phases", ())
        for entry in phase.get("contexts", ())
        if entry.get("message")
    ]
    raise JobError(
        f"the build {ended['id']} ended as {ended['buildStatus']}.{''.join(reasons)} "
        f"Its log is in the CloudWatch group {LOG_GROUP}."
    )


def _try_to(what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except SparsewireError as error:
        logger.warning("Could not %s: %s", what, error)
