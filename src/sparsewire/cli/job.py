"""`sparsewire job`."""

from __future__ import annotations

import json
import shutil
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from sparsewire.cli.group import printable
from sparsewire.common.progress import show_progress

if TYPE_CHECKING:
    from sparsewire.jobs.job import Job

logs_option = click.option("--logs", is_flag=True, help="Show the server's log, not the progress.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing OUTPUT.")
exact_text_option = click.option(
    "--exact-text/--no-exact-text",
    default=None,
    help="In CSV, keep text such as =A1 as it is, or put an apostrophe before it so that no "
    "spreadsheet runs it.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")
name_argument = click.argument("name")


def _attach(name: str) -> Job:
    from sparsewire.jobs.job import Job

    return Job.attach(name)


def _print_rows(job: Job, exact_text: bool | None) -> None:
    """Print the answers as CSV, but only once they are all known to be there."""
    from sparsewire.storage.scratch import Scratch

    with Scratch() as scratch:
        path = scratch.path / "answers.csv"
        job.results(path, exact_text=exact_text)
        with path.open("rb") as rows:
            shutil.copyfileobj(rows, sys.stdout.buffer)


def _write(job: Job, output: str | None = None, **options: Any) -> None:
    with show_progress("Writing the answers"):
        rows = len(job.results(output, **options))
    if rows:
        answers = f"The answers to {rows:,} rows are" if rows > 1 else "The answer to 1 row is"
        click.echo(f"{answers} in {output or job.output}", err=True)


def finish(
    job: Job, *, logs: bool, exact_text: bool | None = None, print_rows: bool = False
) -> None:
    """Wait for a job, and write its output if it has one."""
    from sparsewire.jobs.job import announce_job

    job.wait(logs=logs)
    if print_rows:
        _print_rows(job, exact_text)
    elif job.output is not None:
        _write(job)
    else:
        announce_job(job)


def print_json(job: Job) -> None:
    from sparsewire.jobs.job import describe_job

    click.echo(json.dumps(describe_job(job), indent=2))


@click.group("job")
def command() -> None:
    """List, follow, stop, resume, collect or delete jobs.

    A job is kept if it ran on SageMaker, or was given a name with `transform --name`. The commands
    below take that name, or the job's folder.
    """


@command.command("list", short_help="List jobs, with their dates, rows and models.")
@click.option("--workspace", metavar="S3_PREFIX", help="List all the jobs in there, and no others.")
@json_option
def list_command(workspace: str | None, as_json: bool) -> None:
    """List this machine's jobs, the default workspace's, and the latest on SageMaker.

    The newest come last. Times are in this machine's zone, and with --json in UTC.
    """
    from sparsewire.jobs.housekeeping import list_jobs

    jobs = sorted(list_jobs(workspace), key=lambda job: job["started_at"] or "")
    if as_json:
        click.echo(json.dumps(jobs, indent=2))
    elif jobs:
        click.echo(_format_table(jobs))
    else:
        click.echo("There are no jobs. A local one is kept only if it has a --name.", err=True)


def _format_table(jobs: list[dict[str, Any]]) -> str:
    table = [("NAME", "STARTED", "STATUS", "ROWS", "WHERE", "MODEL")]
    for job in jobs:
        started, rows = job["started_at"], job["rows"]
        table.append(
            (
                printable(job["name"]),
                f"{datetime.fromisoformat(started).astimezone():%Y-%m-%d %H:%M}"
                if started
                else "-",
                job["status"],
                "-" if rows is None else f"{rows:,}",
                "here" if job["runner"] == "local" else "SageMaker",
                printable(job["model"] or "-"),
            )
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(map("{:{}{}}".format, row, "<<<><<", widths)).rstrip() for row in table
    )


@command.command()
@name_argument
@json_option
def status(name: str, as_json: bool) -> None:
    """Print InProgress, Completed, Failed, Stopping or Stopped."""
    if as_json:
        print_json(_attach(name))
    else:
        click.echo(_attach(name).status())


@command.command()
@name_argument
@logs_option
@json_option
def wait(name: str, logs: bool, as_json: bool) -> None:
    """Wait for the job, and write its output. Fails unless the job completes."""
    finish(job := _attach(name), logs=logs)
    if as_json:
        print_json(job)


@command.command()
@name_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
def logs(name: str, follow: bool) -> None:
    """Print the log of the job's latest attempt."""
    for line in _attach(name).logs(follow=follow):
        click.echo(line)


@command.command()
@name_argument
def stop(name: str) -> None:
    """Stop the job. It can be resumed."""
    job = _attach(name)
    job.stop()
    click.echo(job.status())


@command.command()
@name_argument
@click.option("--no-wait", is_flag=True, help="Return once the SageMaker job has started.")
@logs_option
def resume(name: str, no_wait: bool, logs: bool) -> None:
    """Score the tasks that are not done, and write the job's output."""
    from sparsewire.jobs.job import is_detached

    job = _attach(name).resume()
    if not (no_wait and is_detached(job)):  # a local job runs in this command
        finish(job, logs=logs)


@command.command()
@name_argument
@click.argument("output", required=False)
@overwrite_option
@exact_text_option
def results(name: str, output: str | None, overwrite: bool, exact_text: bool | None) -> None:
    """Write or print a finished job's answers.

    They go to OUTPUT, or else to the job's own output. If it has none, they are printed as CSV.
    """
    job = _attach(name)
    if output == "-" or not (output or job.output):
        finish(job, logs=False, exact_text=exact_text, print_rows=True)
    else:
        _write(job.wait(), output, overwrite=overwrite, exact_text=exact_text)


@command.command()
@name_argument
def delete(name: str) -> None:
    """Delete the job's own files.

    Answers that are not yet written out are lost. The job's input and output stay.
    """
    from sparsewire.jobs.housekeeping import delete_job
    from sparsewire.jobs.lookup import find_manifest

    delete_job(manifest := find_manifest(name))
    click.echo(f"Deleted job {manifest.name}, in {manifest.folder}", err=True)


@command.command()
@name_argument
@click.argument("output", required=False)
@click.option("--compare", metavar="OLDER", help="Show what has shifted since this other job.")
@overwrite_option
def report(name: str, output: str | None, compare: str | None, overwrite: bool) -> None:
    """Write the job's summary and plots as a web page.

    It goes to OUTPUT, which by default is NAME.html.
    """
    from sparsewire.jobs.job import await_outcome
    from sparsewire.results.report.page import check_report, write_report

    job = _attach(name)
    path = output or f"{job.name}.html"
    check_report(path, overwrite=overwrite)
    older = await_outcome(_attach(compare)) if compare else None
    write_report(await_outcome(job), path, older, overwrite=overwrite)
    click.echo(f"The report is in {path}", err=True)
