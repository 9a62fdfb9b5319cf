"""`sparsewire image build` and `sparsewire image push`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from sparsewire.cli.help import Command, section
from sparsewire.cli.options import model_options

if TYPE_CHECKING:
    from sparsewire.model.package.manifest import ModelInfo

_shared_options = section(
    "Building",
    click.argument("model", required=False),
    click.argument("extra", nargs=-1, metavar="[-- BUILD_OPTION...]"),
    click.option(
        "--engine",
        type=click.Choice(["docker", "podman", "buildah"]),
        help="The program that builds. [default: the first that works]",
    ),
    click.option(
        "--base-image",
        metavar="IMAGE",
        help="A Debian image with the model's Python. [default: the official slim image]",
    ),
    click.option("--overwrite", is_flag=True, help="Build and push even if ECR has this image."),
    model_options,
)


@click.group()
def command() -> None:
    """Build a container image for a model, and push it to ECR."""


@command.command(
    cls=Command,
    examples={
        "Build on this machine": "sparsewire image build model.joblib",
        "Build and push on AWS": "sparsewire image build model.joblib --codebuild --role MyRole",
    },
    short_help="Build an image with the libraries that a model needs.",
)
@_shared_options
@section(
    "Building on AWS",
    click.option(
        "--codebuild", "on_aws", is_flag=True, help="Build and push with CodeBuild, not Docker."
    ),
    click.option("--role", metavar="ROLE", help="A role that CodeBuild can assume."),
    click.option("--workspace", metavar="S3_PREFIX", help="Where to put the build's files."),
)
def build(
    on_aws: bool, role: str | None, workspace: str | None, engine: str | None, **options: Any
) -> None:
    """Build an image with the Python and the libraries that MODEL needs, and print its name.

    The model itself stays out of the image. Without MODEL, the image gets the versions that are
    installed here. Options after -- go to the engine's build command.

    A model's options can change the image's tag, so give the job the same ones, or package the
    model once and use that archive for both. The build has a C compiler, but no C++, Fortran or
    git: give such requirements as wheels. xgboost-cpu makes a much smaller image than xgboost.

    --codebuild is billed by the minute, and Ctrl-C stops it. Its log stays in the CloudWatch group
    /aws/codebuild/sparsewire. --role and --workspace have the same defaults as in `transform`, and
    the bucket must be in the build's region.
    """
    from sparsewire.image import codebuild, engines

    if on_aws and engine:
        raise click.UsageError("--engine has no effect with --codebuild. Leave one out.")
    if on_aws:
        info = _take_model(options)
        click.echo(codebuild.build(info, role=role, workspace=workspace, **options))
        return
    if options.pop("overwrite") or role or workspace:
        raise click.UsageError("--role, --workspace and --overwrite apply only with --codebuild.")
    engine = engines.find_engine(engine)
    info = _take_model(options)
    click.echo(engines.build(info, engine, **options))


@command.command(
    cls=Command,
    examples={"Build the image if need be, and push it": "sparsewire image push model.joblib"},
    short_help="Push a model's image to ECR, where jobs find it.",
)
@_shared_options
def push(**options: Any) -> None:
    """Push the image for MODEL to ECR, building it if need be, and print its URI.

    Jobs on SageMaker then use it without being told. The repository is created if it is missing.
    """
    from sparsewire.image import engines

    info = _take_model(options)
    click.echo(engines.push(info, **options))


def _take_model(options: dict[str, Any]) -> ModelInfo:
    """Remove the options that describe the model, and return what it needs."""
    from sparsewire.model.archive import describe
    from sparsewire.model.package import versions
    from sparsewire.model.package.manifest import ModelInfo

    model = options.pop("model")
    names = ("before", "class_names", "also", "code", "requirements", "from_step", "input_layout")
    about = {name: options.pop(name) for name in names}
    if options["extra"] and not options["extra"][0].startswith("-"):
        raise click.UsageError("give one MODEL, and then -- and the options for the engine.")
    if model is not None and not model.startswith("-"):
        return describe(model, **about)
    if model is not None or any(about.values()):
        raise click.UsageError("these options need a MODEL before them.")
    click.echo("No MODEL was given, so the image gets the versions installed here.", err=True)
    return ModelInfo(versions=versions.versions_here())
