"""`sparsewire package`."""

from __future__ import annotations

from typing import Any

import click

from sparsewire.cli.help import Command, section
from sparsewire.cli.options import model_options

EXAMPLES = {
    "Make model.tar.gz": "sparsewire package model.joblib",
    "Join three saved pieces into one archive on S3": (
        "sparsewire package classifier.pkl --before vectorizer.pkl --class-names labels.pkl "
        "--output s3://lake/models/tickets.tar.gz"
    ),
}


@click.command(cls=Command, examples=EXAMPLES)
@click.argument("model")
@section(
    "Output",
    click.option(
        "-o",
        "--output",
        default="model.tar.gz",
        show_default=True,
        metavar="PATH",
        help="The archive to write, here or on S3.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace it if it exists."),
)
@model_options
def command(model: str, output: str, overwrite: bool, **options: Any) -> None:
    """Pack a model and its parts into one model.tar.gz.

    MODEL is a saved file, a folder or an archive, here or on S3. It is loaded in a
    fresh process, so that you learn now if a module is missing.

    A folder must hold one saved model. Hidden files and links to the outside are left out, and so
    are other files unless the model has code that may open them. A pickle from another minor
    version of a library is packed without being loaded, so the archive has no probes (test rows
    whose answers the server checks when it starts). The same goes for a model whose
    code/inference.py defines model_fn, input_fn, predict_fn or transform_fn.
    """
    from sparsewire.model.archive import package

    info = package(model, output, overwrite=overwrite, **options)
    facts = [info.estimator or info.model_file or "a model for your own script"]
    if info.n_features:
        facts.append(f"{info.n_features:,} features")
    if info.classes:
        facts.append(
            f"{len(info.classes):,} {'outputs' if isinstance(info.classes[0], list) else 'classes'}"
        )
    click.echo(f"Packaged {', '.join(facts)}.", err=True)
    click.echo(f"It needs Python {info.python}, {', '.join(info.requirements)}.", err=True)
    click.echo(output)
