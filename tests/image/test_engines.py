"""What docker, podman and buildah are told. The real builds are in real_builds.py."""

import base64
from pathlib import Path

import boto3
import pytest
from botocore.loaders import Loader

from sparsewire.aws.calls import Refused
from sparsewire.image import engines, registry
from sparsewire.image.context import image_tag
from sparsewire.image.registry import image_uri
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import PYTHON, versions_here
from support.cli import invoke
from support.codebuild import DOCKER_MANIFEST, put_image

HERE = ModelInfo(versions=versions_here())

# Stands in for an engine: it logs its arguments, and fails where FAILING names its command.
ENGINE = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$@" >> "$CALLS"; echo >> "$CALLS"
case " $FAILING " in *" ${0##*/}:$1 "*) exit 3 ;; esac
case $1 in
  buildx) echo "github.com/docker/buildx v0.20" ;;
  login) read -r password; printf %s "$password" > "$CALLS.password" ;;
  build) for folder; do :; done; /bin/cp "$folder/container/model-requirements.txt" "$CALLS.pins"
esac
"""


class Engines:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.media_type = DOCKER_MANIFEST
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.setenv("CALLS", str(folder / "calls"))
        monkeypatch.delenv("DOCKER_BUILDKIT", raising=False)
        run = engines._run

        def run_and_store(*command, **options):
            run(*command, **options)
            if command[1] == "push":
                put_image(command[-1], self.media_type)

        monkeypatch.setattr(engines, "_run", run_and_store)

    def install(self, *names, failing=""):
        self.monkeypatch.setenv("FAILING", failing)
        for name in names:
            (self.folder / name).write_text(ENGINE)
            (self.folder / name).chmod(0o755)

    def calls(self, *verbs):
        lines = (self.folder / "calls").read_text().splitlines()
        return [call for call in (line.split("\0")[:-1] for line in lines) if call[1] in verbs]


@pytest.fixture
def fake(tmp_path, monkeypatch):
    return Engines(tmp_path, monkeypatch)


def image(*arguments):
    return invoke("image", *arguments)


@pytest.mark.parametrize(
    ("failing", "engine", "manifest"),
    [
        ("", "docker", ["--provenance=false", "--output=type=docker,oci-mediatypes=false"]),
        ("docker:buildx", "docker", []),
        ("docker:info", "podman", ["--format=docker"]),
        ("docker:info podman:info", "buildah", ["--format=docker"]),
    ],
)
def test_the_first_engine_that_works_builds_a_docker_manifest(fake, failing, engine, manifest):
    fake.install("docker", "podman", "buildah", failing=failing)
    name = f"sparsewire:{image_tag(HERE)}"
    assert image("build").stdout == f"{name}\n"
    (call,) = fake.calls("build")
    base = f"--build-arg=BASE_IMAGE=public.ecr.aws/docker/library/python:{PYTHON}-slim"
    assert call[:-1] == [
        engine,
        "build",
        "--platform=linux/amd64",
        base,
        f"--tag={name}",
        *manifest,
    ]
    assert not Path(call[-1]).exists()


def test_a_models_requirements_and_further_options_reach_the_build(fake, tmp_path):
    (tmp_path / "model" / "code").mkdir(parents=True)
    (tmp_path / "model" / "code" / "inference.py").write_text("def model_fn(folder): ...")
    (tmp_path / "model" / "code" / "requirements.txt").write_text("lightgbm==4.5.0\n")
    fake.install("podman")
    result = image("build", tmp_path / "model", "--base-image", "mine", "--", "--label", "a b;$c")
    assert result.exit_code == 0, result.output
    (call,) = fake.calls("build")
    assert "--build-arg=BASE_IMAGE=mine" in call
    assert call[-3:-1] == ["--label", "a b;$c"]
    assert set((tmp_path / "calls.pins").read_text().split()) == {
        *HERE.requirements,
        "lightgbm==4.5.0",
    }


def test_without_an_engine_codebuild_is_offered(fake):
    fake.install("docker", failing="docker:info")
    result = image("build")
    assert result.exit_code == 1
    assert "`docker info` fails, podman is not installed" in result.stderr
    assert "--codebuild" in result.stderr


def test_a_failed_build_is_not_pushed(fake, aws):
    fake.install("docker", failing="docker:inspect docker:build")
    result = image("push")
    assert (result.exit_code, result.stdout, fake.calls("push")) == (1, "", [])
    assert "`docker build` failed with exit status 3" in result.stderr


@pytest.mark.parametrize("engine", ["docker", "buildah"])
def test_push_creates_the_repository_logs_in_and_pushes_once(fake, aws, engine, tmp_path):
    fake.install(engine, failing=f"{engine}:inspect")
    host = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
    uri = f"{host}/sagemaker-sparsewire:{image_tag(HERE)}"
    assert image("push").stdout == f"{uri}\n" == f"{image_uri(HERE)}\n"
    build, login, tag, push = fake.calls("build", "login", "tag", "push")
    assert login[1:] == ["login", "--username=AWS", "--password-stdin", host]
    assert tag[2:] == [f"sparsewire:{image_tag(HERE)}", uri]
    assert push[2:] == ([uri] if engine == "docker" else ["--format=v2s2", uri])
    token = boto3.Session().client("ecr").get_authorization_token()["authorizationData"][0]
    password = base64.b64decode(token["authorizationToken"]).decode().removeprefix("AWS:")
    assert (tmp_path / "calls.password").read_text() == password

    assert image("push").stdout == f"{uri}\n"
    assert fake.calls("build", "push") == [build, push]


def test_push_uses_the_image_that_build_made_and_checks_its_manifest(fake, aws):
    fake.install("docker")
    fake.media_type = "application/vnd.oci.image.manifest.v1+json"
    result = image("push")
    assert (result.exit_code, fake.calls("build")) == (1, [])
    assert "OCI manifest" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [["--role", "r"], ["--codebuild", "--engine", "docker"], ["a", "b"], ["--", "--no-cache"]],
)
def test_options_that_do_not_fit_together(fake, arguments):
    fake.install("docker")
    assert image("build", *arguments).exit_code == 2


def test_a_pushed_image_is_found_unless_the_caller_may_not_look(fake, aws, monkeypatch):
    def call(service, operation, real=registry.call, **request):
        if service == "ecr":
            raise Refused(operation, {"Error": {"Code": "AccessDeniedException"}})
        return real(service, operation, **request)

    fake.install("docker")
    assert registry.find_pushed_image(HERE) is None
    assert image("push").stdout == f"{registry.find_pushed_image(HERE)}\n"
    monkeypatch.setattr(registry, "call", call)
    assert registry.find_pushed_image(HERE) is None


def test_the_registry_has_the_domain_of_its_partition(monkeypatch):
    replies = {"Account": "123456789012"}
    monkeypatch.setattr(registry, "call", lambda *operation, **request: replies)
    monkeypatch.setattr(registry, "image_tag", lambda info: "tag")
    domains = set()
    for partition in Loader().load_data("endpoints")["partitions"]:
        for region in partition["regions"]:
            monkeypatch.setattr(registry, "region", lambda region=region: region)
            host = f"123456789012.dkr.ecr.{region}.{partition['dnsSuffix']}"
            assert image_uri(HERE) == f"{host}/sagemaker-sparsewire:tag"
            domains.add(partition["dnsSuffix"])
    assert {"amazonaws.com", "amazonaws.com.cn", "c2s.ic.gov", "sc2s.sgov.gov"} <= domains
