"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def option_group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several, which --help lists in this order."""
    return lambda function: reduce(lambda done, option: option(done), reversed(options), function)


model_options = option_group(
    click.option(
        "--code",
        multiple=True,
        metavar="PATH",
        help="A Python file, package or folder that the model needs. May be repeated.",
    ),
    click.option("--requirements", metavar="FILE", help="Further pip requirements for the image."),
    click.option("--from-step", metavar="NAME", help="The pipeline step at which rows enter."),
    click.option(
        "--input-layout",
        type=click.Choice(["sparse", "dense"]),
        help="What the model was trained on, if its answers depend on that (XGBoost).",
    ),
)


def _parse_pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE.")
    return dict(value.split("=", 1) for value in values)


PAIRS: dict[str, Any] = {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_pairs}
