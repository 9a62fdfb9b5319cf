"""Building and pushing on this machine, with docker, podman or buildah."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sparsewire.aws.checks import check_image
from sparsewire.aws.defaults import region
from sparsewire.errors import SparsewireError
from sparsewire.image import context, registry
from sparsewire.model.package.manifest import ModelInfo

logger = logging.getLogger(__name__)

ENGINES = ("docker", "podman", "buildah")
STANDARD_ERROR = 2

# SageMaker refuses OCI manifests and indexes, which BuildKit would otherwise make.
BUILDKIT_OPTIONS = ("--provenance=false", "--output=type=docker,oci-mediatypes=false")


def find_engine(wanted: str | None = None) -> str:
    """The first engine that works here. A `docker` with no daemon behind it does not."""
    problems = []
    for engine in [wanted] if wanted else ENGINES:
        if shutil.which(engine) is None:
            problems.append(f"{engine} is not installed")
        elif not _succeeds(engine, "info"):
            problems.append(f"`{engine} info` fails")
        else:
            return engine
    raise SparsewireError(
        f"no container engine works here: {', '.join(problems)}. Install or start one, or build "
        "on AWS with: sparsewire image build MODEL --codebuild --role CODEBUILD_ROLE"
    )


def build_options(info: ModelInfo, image: str, base_image: str | None) -> list[str]:
    """What every engine is told, here or in CodeBuild."""
    base = base_image or context.base_image(info)
    return ["--platform=linux/amd64", f"--build-arg=BASE_IMAGE={base}", f"--tag={image}"]


def local_image(info: ModelInfo) -> str:
    return f"sparsewire:{context.image_tag(info)}"


def build(
    info: ModelInfo, engine: str, *, base_image: str | None = None, extra: Sequence[str] = ()
) -> str:
    """Build the model's image and return its local name. `extra` goes to the engine as it is."""
    image = local_image(info)
    logger.info("Building %s with %s, for %s.", image, engine, ", ".join(info.requirements))
    options = [*build_options(info, image, base_image), *_manifest_options(engine), *extra]
    with TemporaryDirectory(prefix="sparsewire-image-") as folder:
        context.write_context(info, Path(folder))
        _run(engine, "build", *options, folder)
    return image


def push(
    info: ModelInfo,
    engine: str | None = None,
    *,
    base_image: str | None = None,
    extra: Sequence[str] = (),
    overwrite: bool = False,
) -> str:
    """Put the model's image in ECR, building it first if need be, and return its URI."""
    engine = find_engine(engine)
    remote = registry.image_uri(info)
    if registry.needs_pushing(remote, overwrite):
        local = local_image(info)
        is_built = _succeeds(engine, "inspect", "--type=image", local)
        if overwrite or base_image or extra or not is_built:
            build(info, engine, base_image=base_image, extra=extra)
        user, password = registry.fetch_credentials()
        host = registry.registry_of(remote)
        _run(engine, "login", f"--username={user}", "--password-stdin", host, stdin=password)
        _run(engine, "tag", local, remote)
        _run(engine, "push", *(["--format=v2s2"] if engine != "docker" else []), remote)
    check_image(remote, region())
    return remote


def _manifest_options(engine: str) -> Sequence[str]:
    if engine != "docker":
        return ["--format=docker"]
    # The classic builder knows no such options, and needs none.
    plugin = subprocess.run([engine, "buildx", "version"], capture_output=True, text=True)
    is_buildkit = "buildx" in plugin.stdout and os.environ.get("DOCKER_BUILDKIT") != "0"
    return BUILDKIT_OPTIONS if is_buildkit else ()


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def _run(*command: str, stdin: str = "") -> None:
    # The variable is for a `docker` that is really podman. Standard output is kept for our result.
    environment = {**os.environ, "BUILDAH_FORMAT": "docker"}
    done = subprocess.run(command, input=stdin.encode(), stdout=STANDARD_ERROR, env=environment)
    if done.returncode:
        raise SparsewireError(
            f"`{command[0]} {command[1]}` failed with exit status {done.returncode}. "
            "Its output, above, says why."
        )
