"""`sparsewire transform`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import click

from sparsewire.cli.job import (
    exact_text_option,
    finish,
    json_option,
    logs_option,
    overwrite_option,
    print_json,
)
from sparsewire.cli.options import PAIRS, model_options, threshold_option
from sparsewire.cli.reading import keep_option, reading_options
from sparsewire.cli.sagemaker import sagemaker_options


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


@click.command("transform")
@click.argument("model")
@click.argument("data", metavar="INPUT")
@click.argument("output", required=False)
@click.option(
    "--method",
    metavar="NAME",
    help="A method that answers for each row, as predict_proba or kneighbors do; or predict,OTHER.",
)
@click.option("--top-k", type=int, metavar="K", help="Answer with the K best classes or rows.")
@threshold_option
@click.option(
    "--on-error",
    type=click.Choice(["fail", "mark"]),
    default="fail",
    help="Fail at a bad row, or mark it and score the others.",
)
@click.option(
    "--max-errors",
    type=_number,
    metavar="N",
    help="Fail if more rows are marked: a count, or a fraction such as 0.01.",
)
@click.option("--explain", type=int, metavar="K", help="Add each row's K strongest features.")
@click.option(
    "--batch-size",
    type=lambda text: int(text) if text.isdecimal() else text,
    metavar="N|all",
    help="The rows in each call, if the model's answers depend on them.",
)
@click.option("--report", metavar="FILE", help="Write the summary and plots to an .html file.")
@keep_option
@click.option(
    "--output-format",
    metavar="NAME",
    help="parquet, csv or jsonl: fill an OUTPUT folder with the parts of one table.",
)
@overwrite_option
@exact_text_option
@click.option("--name", help="Keep the job under this name. The same command then resumes it.")
@click.option("--dry-run", is_flag=True, help="Check everything, print the plan, create nothing.")
@click.option("--no-wait", is_flag=True, help="Print the SageMaker job's name once it has started.")
@click.option("--prepare", is_flag=True, help="Stage it for SageMaker, and print its requests.")
@json_option
@logs_option
@click.option("--rehearse/--no-rehearse", default=True, help="Try the first rows here first.")
@click.option("--env", "--environment", "environment", help="A variable for the server.", **PAIRS)
@click.option("--wire-format", default="recordio", metavar="NAME", help="recordio or tfrecord.")
@click.option("--accept", metavar="TYPE", help="The type of the .out files in an OUTPUT folder.")
@click.option(
    "--format",
    metavar="NAME",
    help="That of INPUT, if its content does not tell.",
)
@click.option("--text-column", metavar="NAME", help="Raw text, for the model's own vectorizer.")
@reading_options
@model_options
@sagemaker_options
def command(
    model: str,
    data: str,
    output: str | None,
    no_wait: bool,
    prepare: bool,
    as_json: bool,
    logs: bool,
    **options: Any,
) -> None:
    """Score every row of INPUT with MODEL, here or on SageMaker.

    MODEL is a saved file (pickle, joblib, skops or a booster's own), a folder, a model.tar.gz, an
    MLflow URI or a model package's ARN. INPUT is a file, a folder, a quoted glob or a shard spec.
    OUTPUT is a .csv, .jsonl, .parquet or .npy file, or a folder for .out files or, with --output-
    format, a table. Without it, CSV goes to standard output. Any of them may be on S3.
    """
    from sparsewire.jobs import api
    from sparsewire.jobs.request import check_arguments
    from sparsewire.jobs.submit import submit_job

    if no_wait and options["on"] is None:
        raise click.UsageError("a local job runs in this command, so --no-wait needs --sagemaker.")
    output = None if output == "-" else output
    if as_json and (options["dry_run"] or not (output or no_wait or prepare)):
        raise click.UsageError("--json describes the job, so it needs OUTPUT and no --dry-run.")
    if prepare:
        if job := api.prepare(model, data, output, **options):
            click.echo(json.dumps(job.requests, indent=2))
        return
    request = check_arguments(options["name"] is None, model, data, output, **options)
    job = submit_job(replace(request, printed=output is None and not no_wait))
    if job is None:
        return
    if not no_wait:
        finish(job, logs=logs, exact_text=options["exact_text"], print_rows=output is None)
    if as_json:
        print_json(job)
    elif no_wait:
        click.echo(job.name)
