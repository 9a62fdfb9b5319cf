"""The flags that describe a SageMaker job. A command gets them as one argument, `on`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from sparsewire.cli.options import PAIRS

_IDS: dict[str, Any] = {"metavar": "ID", "multiple": True}

# SageMaker's argument -> its flags and their settings
_OPTIONS: dict[str, tuple[str, dict[str, Any], str]] = {
    "role": (
        "--role",
        {"metavar": "ROLE"},
        "The name or ARN of the role that the job runs as. [default: the SDK's]",
    ),
    "image": (
        "--image",
        {"metavar": "URI"},
        "An ECR image, or stock for AWS's own. [default: what `image push` made, else stock]",
    ),
    "wheel": (
        "--wheel",
        {"metavar": "FILE"},
        "sparsewire's Linux x86-64 wheel, to use the stock image from a Mac.",
    ),
    "workspace": (
        "--workspace",
        {"metavar": "S3_PREFIX"},
        "Where the job keeps its files. [default: in SageMaker's default bucket]",
    ),
    "instance_type": (
        "--instance-type",
        {"metavar": "TYPE"},
        "The kind of machine. [default: ml.m5.xlarge]",
    ),
    "instance_count": (
        "--instances --instance-count",
        {"type": int, "metavar": "N"},
        "How many machines share the work. [default: 1]",
    ),
    "tags": ("--tag", PAIRS, "A tag for the model and the job. Repeatable."),
    "kms_key": ("--kms-key", {"metavar": "KEY"}, "Encrypts the job's files on S3."),
    "volume_kms_key": ("--volume-kms-key", {"metavar": "KEY"}, "Encrypts the instances' disks."),
    "subnets": ("--subnet", _IDS, "A subnet of your VPC. Repeatable."),
    "security_groups": ("--security-group", _IDS, "A security group. Repeatable."),
    "network_isolation": (
        "--network-isolation",
        {"is_flag": True},
        "Let the container reach no network.",
    ),
    "strategy": (
        "--strategy",
        {"type": click.Choice(["MultiRecord", "SingleRecord"])},
        "Many rows in a request, or one. [default: MultiRecord]",
    ),
    "max_payload_mb": (
        "--max-payload-mb",
        {"type": int, "metavar": "MB"},
        "The size of a request. [default: 6]",
    ),
}


def sagemaker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, and call it with `on`: a `SageMaker`, or None."""

    @functools.wraps(command)
    def with_target(*, sagemaker: bool, **arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _OPTIONS}
        stated = {
            name: value
            for name, value in values.items()
            if value is not False and value not in (None, (), {})
        }
        if not sagemaker:
            if stated:
                flag = _OPTIONS[next(iter(stated))][0].split()[0]
                raise click.UsageError(f"{flag} is for a job on SageMaker. Add --sagemaker.")
            return command(on=None, **arguments)
        from sparsewire.jobs.sagemaker.target import SageMaker

        return command(on=SageMaker(**stated), **arguments)

    decorated: Callable[..., None] = with_target
    for name, (flags, settings, text) in reversed(_OPTIONS.items()):
        decorated = click.option(*flags.split(), name, help=text, **settings)(decorated)
    return click.option("--sagemaker", is_flag=True, help="Run on SageMaker, not here.")(decorated)
