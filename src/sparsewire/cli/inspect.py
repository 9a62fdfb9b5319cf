"""sparsewire inspect"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import click

from sparsewire.cli.group import printable
from sparsewire.cli.help import Command, section
from sparsewire.cli.reading import reading_options
from sparsewire.errors import ModelError

MOST_NAMES = 20
MOST_COLUMNS = 100
MOST_CHARACTERS = 400
BAR_WIDTH = 30

EXAMPLES = {
    "See a file's columns and first rows": "sparsewire inspect tickets.csv",
    "See what a model takes and needs, without running it": "sparsewire inspect model.joblib",
    "Check a folder, for a program": "sparsewire inspect s3://lake/tickets/ --json",
}


@click.command(
    "inspect",
    cls=Command,
    examples=EXAMPLES,
    short_help="Say what a file, a folder or a model holds.",
    epilog="""With --json, every report has path, kind, format, notes and problems. The kind is rows
    (a matrix), table, records (RecordIO or TFRecord of something else), entries (another program's
    LMDB), model or unknown. A problem has a message, and a source, record and offset where they are
    known. NaN and infinity are the strings nan, inf and -inf.""",
)
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@section(
    "Reading the data",
    click.option(
        "--format",
        metavar="NAME",
        help="The format, such as csv or libsvm. [default: found from the content]",
    ),
)
@reading_options
def command(path: str, as_json: bool, **options: Any) -> None:
    """Say what PATH holds and where it is damaged. It exits with 1 if there is a problem.

    Data is read to its end, or to its tenth problem. A model is described from its files, and is
    never run.
    """
    report = _inspect_path(path, options)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(map(printable, _format_report(report))))
    if report["problems"]:
        click.echo(f"Error: {printable(report['problems'][0]['message'])}", err=True)
        raise click.exceptions.Exit(1)


def _inspect_path(path: str, options: dict[str, Any]) -> dict[str, Any]:
    from sparsewire.data.inspect import describe_problem, inspect
    from sparsewire.model.package.inspect import inspect_model, is_booster_file

    if options["format"] is None and is_booster_file(path):
        return inspect_model(path, pickled=True) or inspect(path, **options)
    report = inspect(path, **options)
    if report["kind"] != "unknown" or options["format"] is not None:
        return report
    from sparsewire.formats.registry import FORMATS

    pickled = report["format"] is not None and FORMATS[report["format"]].may_be_model
    try:
        return inspect_model(path, pickled=pickled) or report
    except ModelError as error:
        return report | {"problems": [describe_problem(error)]}


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    for name, value in report.items():
        if value is None or value in ([], (), {}) or name == "kind":
            continue
        if name == "feature_names" and report.get("features"):
            continue
        lines = _SECTIONS.get(name, _format_value)(value)
        for number, line in enumerate(lines):
            yield f"{'' if number else name.replace('_', ' '):<15}{line}"


def _format_value(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        more = f", and {len(value) - MOST_NAMES:,} more" if value[MOST_NAMES:] else ""
        yield ", ".join(_shorten(str(item)) for item in value[:MOST_NAMES]) + more
    else:
        yield f"{value:,}" if isinstance(value, int) else str(value)


def _shorten(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."


def _format_lengths(lengths: dict[str, Any]) -> Iterator[str]:
    yield f"{lengths['min']:,} to {lengths['max']:,} non-zeros"
    most = max(bucket["rows"] for bucket in lengths["histogram"])
    for bucket in lengths["histogram"]:
        span = "-".join(f"{end:,}" for end in sorted({bucket["from"], bucket["to"]}))
        bar = "#" * -(-BAR_WIDTH * bucket["rows"] // most)
        yield f"{span:>15}  {bar:<{BAR_WIDTH}}  {bucket['rows']:,}"


def _format_rows(rows: list[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        words = [f"{name}={row[name]!r}" for name in ("id", "label") if row[name] is not None]
        words += map("{}:{}".format, row["indices"], row["values"])
        if row["nonzeros"] > len(row["indices"]):
            words.append(f"... ({row['nonzeros']:,} in all)")
        yield _shorten(" ".join(words if row["nonzeros"] else [*words, "(all zero)"]))


def _format_features(features: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name, facts in features.items():
        lengths = " to ".join(f"{end:,}" for end in sorted({facts["min"], facts["max"]}))
        types = " or ".join(facts["types"]) or "no type"
        yield f"{_shorten(name)}: {types}, length {lengths}, in {facts['records']:,} records"


def _format_columns(columns: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name, facts in islice(columns.items(), MOST_COLUMNS):
        nulls = f", {facts['nulls']:,} null" if facts["nulls"] else ""
        yield _shorten(f"{name}: {facts['type']}{nulls}")
    if len(columns) > MOST_COLUMNS:
        yield f"and {len(columns) - MOST_COLUMNS:,} more"


_SECTIONS: dict[str, Callable[[Any], Iterator[str]]] = {
    "row_lengths": _format_lengths,
    "first_rows": _format_rows,
    "features": _format_features,
    "columns": _format_columns,
    "first_cells": lambda rows: (_shorten(repr(row)) for row in rows),
    "first_records": lambda records: (_shorten(repr(record)) for record in records),
    "first_entries": lambda entries: (f"{each['key']!r}: {each['value']!r}" for each in entries),
    "notes": iter,
    "problems": lambda problems: (problem["message"] for problem in problems),
}
