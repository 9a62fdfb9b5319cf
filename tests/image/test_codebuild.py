"""`image build --codebuild` against moto and the limits in botocore's model of CodeBuild."""

import io
import logging
import re
import zipfile

import boto3
import pytest

from sparsewire import storage
from sparsewire.aws.calls import Refused
from sparsewire.image import codebuild, context
from sparsewire.image.registry import image_uri
from sparsewire.model.archive import describe
from support.codebuild import ROLE, Builder


@pytest.fixture
def model(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "inference.py").write_text("def model_fn(folder): ...")
    return tmp_path


def assert_nothing_is_left(bucket):
    assert boto3.Session().client("codebuild").list_projects()["projects"] == []
    assert storage.list_files(bucket) == []


def assert_within_limits(value, shape):
    """botocore itself checks neither maximums, patterns nor enums."""
    if isinstance(value, dict):
        assert set(shape.required_members) <= set(value)
        for name, member in value.items():
            assert_within_limits(member, shape.members[name])
    elif isinstance(value, str):
        assert shape.metadata.get("min", 0) <= len(value) <= shape.metadata.get("max", len(value))
        assert re.fullmatch(shape.metadata.get("pattern", ".*"), value)
        assert value in (shape.enum or [value])


def test_a_build_is_started_followed_and_cleaned_up(model, bucket, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "sparsewire")
    builder = Builder(monkeypatch)
    result = builder.run(model, "--workspace", f"{bucket}/work", "--", "--label", "it's $(here)")
    info = describe(model)
    image = image_uri(info)
    assert (result.exit_code, result.stdout) == (0, f"{image}\n")
    assert [line for line in caplog.messages if line.startswith("step")] == ["step 2", "step 3"]
    assert_nothing_is_left(bucket)

    with zipfile.ZipFile(io.BytesIO(builder.source)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == context.build_context(
            info
        )
    login, build, push = builder.commands
    assert login[-1] == image.partition("/")[0]
    assert {"--platform=linux/amd64", "--provenance=false", f"--tag={image}"} < set(build)
    assert build[-3:] == ["--label", "it's $(here)", "."]
    assert push == ["docker", "push", image]

    project = builder.requests["create_project"]
    assert (project["serviceRole"], project["environment"]["privilegedMode"]) == (ROLE, True)
    api = boto3.Session().client("codebuild").meta.service_model
    assert_within_limits(project, api.operation_model("CreateProject").input_shape)

    builder.requests.clear()
    assert builder.run(model, "--workspace", bucket).stdout == f"{image}\n"
    assert builder.requests == {}


def test_the_default_workspace_is_sagemakers_bucket(model, aws, monkeypatch):
    builder = Builder(monkeypatch, ["SUCCEEDED"])
    assert builder.run(model).exit_code == 0
    location = builder.requests["create_project"]["source"]["location"]
    assert location.startswith("sagemaker-us-east-1-123456789012/sparsewire/image-builds/")


@pytest.mark.parametrize(
    ("state", "said"), [("FAILED", "BUILD: docker build: exit 1."), ("STOPPED", "as STOPPED")]
)
def test_anything_but_success_is_a_failure(model, bucket, monkeypatch, state, said):
    result = Builder(monkeypatch, [state]).run(model, "--workspace", bucket)
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr
    assert_nothing_is_left(bucket)


def test_ctrl_c_stops_the_build(model, bucket, monkeypatch):
    builder = Builder(monkeypatch, ["IN_PROGRESS", KeyboardInterrupt()])
    assert builder.run(model, "--workspace", bucket).exit_code == 1
    assert [builder.requests["stop_build"]["id"]] == builder.requests["batch_get_builds"]["ids"]
    assert_nothing_is_left(bucket)


def test_a_role_that_codebuild_cannot_assume(model, bucket, monkeypatch):
    def refuse(*arguments, **request):
        message = "CodeBuild is not authorized to perform: sts:AssumeRole on service role"
        raise Refused("CreateProject", {"Error": {"Code": "InvalidInput", "Message": message}})

    builder = Builder(monkeypatch)
    monkeypatch.setattr(codebuild, "call", refuse)
    assert "Add codebuild.amazonaws.com" in builder.run(model, "--workspace", bucket).stderr
    assert_nothing_is_left(bucket)


def test_a_log_that_may_not_be_read_does_not_fail_the_build(model, bucket, monkeypatch, caplog):
    def refuse(*arguments):
        raise Refused("GetLogEvents", {"Error": {"Code": "AccessDeniedException"}})

    monkeypatch.setattr(codebuild, "read_new_events", refuse)
    assert Builder(monkeypatch).run(model, "--workspace", bucket).exit_code == 0
    assert caplog.text.count("its log cannot be shown") == 1
