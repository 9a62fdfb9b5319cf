"""Options that several commands share."""

from __future__ import annotations

from typing import Any

import click

from sparsewire.cli.help import section


def _parse_pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE.")
    return dict(value.split("=", 1) for value in values)


PAIRS: dict[str, Any] = {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_pairs}

method_option = click.option(
    "--method",
    metavar="NAME",
    help="The model's method to call, such as predict_proba. For labels and scores together, "
    "give predict,predict_proba. [default: predict]",
)
threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="SCORE",
    help="With two classes, predict the second if its score is at least this.",
)

model_options = section(
    "A model in several parts",
    click.option(
        "--before",
        multiple=True,
        metavar="FILE[:NAME]",
        help="A step that runs before the model: a saved vectorizer or scaler, or a function "
        "such as cleaning.py:clean. Repeat it for each step, in order.",
    ),
    click.option(
        "--class-names",
        metavar="FILE[:NAME]",
        help="A saved LabelEncoder or list that turns the model's class numbers into names.",
    ),
    click.option(
        "--also",
        help="Score with a further model too. Its columns start with NAME. Repeatable.",
        metavar="NAME=FILE",
        multiple=True,
        callback=_parse_pairs,
    ),
    click.option(
        "--code",
        multiple=True,
        metavar="PATH",
        help="A Python file, package or folder that the model imports. Repeatable.",
    ),
    click.option(
        "--requirements", metavar="FILE", help="Further pip requirements, for SageMaker's image."
    ),
    click.option(
        "--from-step",
        metavar="NAME",
        help="Start at this step of the pipeline, if the data has been through the earlier ones.",
    ),
    click.option(
        "--input-layout",
        type=click.Choice(["sparse", "dense"]),
        help="The kind of matrix that the model was trained on. XGBoost's answers depend on it.",
    ),
)
