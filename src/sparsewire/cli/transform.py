"""`sparsewire transform`."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import click

from sparsewire.cli.help import Command, section
from sparsewire.cli.job import (
    exact_text_option,
    finish,
    json_option,
    logs_option,
    overwrite_option,
    print_json,
)
from sparsewire.cli.options import PAIRS, method_option, model_options, threshold_option
from sparsewire.cli.reading import join_names, keep_option, reading_options
from sparsewire.cli.sagemaker import sagemaker_options


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


EXAMPLES = {
    "Score a file, and carry each row's id to the answers": (
        "sparsewire transform model.joblib tickets.csv answers.csv --id-column ticket_id"
    ),
    "Give the three likeliest classes, and write a report with plots": (
        "sparsewire transform model.joblib tickets.csv top3.parquet --text-column text "
        "--top-k 3 --report report.html"
    ),
    "Use a model that was saved in three pieces": (
        "sparsewire transform classifier.pkl tickets.csv teams.csv --before vectorizer.pkl "
        "--class-names labels.pkl --text-column text"
    ),
    "Keep a table of scores up to date. Each run scores only what is new": (
        "sparsewire transform model.joblib s3://lake/tickets/ s3://lake/scores/ "
        "--id-column ticket_id --output-format parquet --incremental mirror --partition-by dt"
    ),
    "See what a job on SageMaker would take and cost, before you run it": (
        "sparsewire transform model.joblib s3://lake/tickets/ s3://lake/answers/ "
        "--id-column ticket_id --output-format parquet --sagemaker --role MyRole "
        "--instances 4 --dry-run"
    ),
}


@click.command("transform", cls=Command, examples=EXAMPLES)
@click.argument("model")
@click.argument("data", metavar="INPUT")
@click.argument("output", required=False)
@section(
    "What to answer",
    method_option,
    click.option(
        "--top-k", type=int, metavar="K", help="Give each row's K best classes or neighbours."
    ),
    threshold_option,
    click.option(
        "--explain", type=int, metavar="K", help="Add each answer's K most important features."
    ),
    click.option(
        "--batch-size",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="N|all",
        help="Call the model on N rows at a time. Only for a model whose answer to one row "
        "depends on the others.",
    ),
)
@section(
    "Output",
    keep_option,
    click.option(
        "--output-format",
        metavar="NAME",
        help="Write an OUTPUT folder as one table: parquet, csv, jsonl, delta or iceberg.",
    ),
    overwrite_option,
    click.option("--report", metavar="FILE", help="Write a summary with plots to this .html file."),
    exact_text_option,
)
@section(
    "A table that is scored every night",
    click.option(
        "--incremental",
        type=click.Choice(["mirror", "append"]),
        help="Score only new files. mirror also rescores changed files and drops the answers of "
        "removed ones; append keeps those answers.",
    ),
    click.option(
        "--partition-by",
        metavar="NAME",
        multiple=True,
        callback=join_names,
        help="Give OUTPUT this partition of INPUT, such as dt for folders like dt=2026-01-05/. "
        "Repeat it, or give several with commas.",
    ),
)
@section(
    "Bad rows",
    click.option(
        "--on-error",
        type=click.Choice(["fail", "mark"]),
        default="fail",
        help="Stop at a bad row, or mark it with its error and score the others. [default: fail]",
    ),
    click.option(
        "--max-errors",
        type=_number,
        metavar="N",
        help="Fail if more rows than this are marked: a count, or a fraction such as 0.01.",
    ),
)
@section(
    "Running the job",
    click.option(
        "--dry-run",
        is_flag=True,
        help="Try the first rows, print the plan and an estimate, and create nothing. With --json, "
        "it adds the requests to SageMaker.",
    ),
    click.option(
        "--name",
        metavar="NAME",
        help="Keep the job under this name. If it stops, the same command resumes it.",
    ),
    json_option,
    logs_option,
)
@model_options
@section(
    "Reading the data",
    click.option(
        "--format",
        metavar="NAME",
        help="The format of INPUT, such as csv or libsvm. [default: found from its content]",
    ),
    click.option("--text-column", metavar="NAME", help="The column of text that the model gets."),
)
@reading_options
@section(
    "SageMaker",
    sagemaker_options,
    click.option("--no-wait", is_flag=True, help="Start the job, print its name, and return."),
    click.option(
        "--prepare",
        is_flag=True,
        help="Upload the job's files and print its requests, for a scheduler to launch.",
    ),
    click.option(
        "--rehearse/--no-rehearse",
        default=True,
        help="Try the first rows on this machine before the job starts. [default: rehearse]",
    ),
)
@section(
    "The model's server",
    click.option(
        "--env",
        "--environment",
        "environment",
        help="An environment variable for the server. Repeatable.",
        **PAIRS,
    ),
    click.option(
        "--wire-format",
        default="recordio",
        metavar="NAME",
        help="How a matrix is sent to the server: recordio or tfrecord. [default: recordio]",
    ),
    click.option(
        "--accept",
        metavar="TYPE",
        help="The content type of the .out files in an OUTPUT folder. [default: JSON Lines]",
    ),
)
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

    MODEL is a saved model: a pickle, a joblib, skops or booster file, a folder or a model.tar.gz.
    It may also be an MLflow URI, or the ARN of a SageMaker model package.

    INPUT is a file, a folder, a glob in quotes, or the folder of a Delta table.

    OUTPUT is a .csv, .jsonl, .parquet or .npy file, or a folder. Without it, the answers are
    printed as CSV. Any of the three may be on S3. An Iceberg table, as INPUT or OUTPUT, is
    iceberg://CATALOG/db.table.
    """
    from sparsewire.jobs import api
    from sparsewire.jobs.submit import submit_job

    if no_wait and options["on"] is None:
        raise click.UsageError("a local job runs in this command, so --no-wait needs --sagemaker.")
    output = None if output == "-" else output
    if as_json and not (output or no_wait or prepare or options["dry_run"]):
        raise click.UsageError("--json needs OUTPUT, as the answers are printed without one.")
    if prepare and not options["dry_run"]:
        if job := api.prepare(model, data, output, **options):
            click.echo(json.dumps(job.requests, indent=2))
        return
    request = api.make_request(options["name"] is None, model, data, output, **options)
    printed = output is None and not (no_wait or prepare)
    job = submit_job(replace(request, printed=printed, prepare=prepare, as_json=as_json))
    if job is None:
        return
    if not no_wait:
        finish(job, logs=logs, exact_text=options["exact_text"], print_rows=output is None)
    if as_json:
        print_json(job)
    elif no_wait:
        click.echo(job.name)
