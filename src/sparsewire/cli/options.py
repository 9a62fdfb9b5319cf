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


def _parse_pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE.")
    return dict(value.split("=", 1) for value in values)


PAIRS: dict[str, Any] = {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_pairs}

threshold_option = click.option(
    "--threshold", type=float, help="Predict the second of two classes from this score on."
)

model_options = option_group(
    click.option(
        "--before",
        multiple=True,
        metavar="FILE[:NAME]",
        help="A saved step, or a function of a .py file, to run before the model. May be repeated.",
    ),
    click.option(
        "--class-names", metavar="FILE[:NAME]", help="A saved LabelEncoder, or a list of names."
    ),
    click.option(
        "--also",
        help="A further model, whose columns start with NAME. May be repeated.",
        metavar="NAME=FILE",
        multiple=True,
        callback=_parse_pairs,
    ),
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
