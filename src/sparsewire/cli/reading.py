"""The flags that say how to read data, shared by every command that reads it."""

from __future__ import annotations

import csv
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sparsewire.cli.help import section

Command = TypeVar("Command", bound=Callable[..., Any])


def _split_names(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    return None if text is None else next(csv.reader([text], skipinitialspace=True), [])


def _only_id(_context: click.Context, _option: click.Parameter, names: tuple[str, ...]) -> Any:
    if len(names) > 1:
        raise click.UsageError(
            "a row has one id, but --id-column was given more than once. "
            "Carry other columns to the output with --keep A,B."
        )
    return names[0] if names else None


def join_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return [name for text in texts for name in _split_names(context, option, text)] or None


_COLUMNS: dict[str, dict[str, Any]] = {
    "--id-column": {
        "metavar": "NAME",
        "multiple": True,
        "callback": _only_id,
        "help": "The column that holds each row's id.",
    },
    "--label-column": {"metavar": "NAME", "help": "The column that holds each row's true label."},
    "--columns": {
        "metavar": "A,B,...",
        "callback": _split_names,
        "help": "The columns or tf.Example features that the model gets, in order.",
    },
    "--features-column": {
        "metavar": "A,B,...",
        "multiple": True,
        "callback": join_names,
        "help": "Spark ML's vector column in Parquet, or several that make one row.",
    },
    "--sheet": {"metavar": "NAME", "help": "The sheet of a workbook, if several have data."},
    "--missing": {"type": float, "help": "What an empty cell stands for, such as nan or 0."},
}
_SPARSE: dict[str, dict[str, Any]] = {
    "--n-features": {"type": int, "metavar": "N", "help": "The width that rows must have."},
    "--index-base": {"type": int, "metavar": "0|1", "help": "What libsvm indices count from."},
    "--labelled/--unlabelled": {"help": "Whether libsvm lines start with a label."},
    "--indices-feature": {"metavar": "NAME", "help": "The tf.Example feature of the indices."},
    "--values-feature": {"metavar": "NAME", "help": "The feature that holds a record's values."},
    "--shape-feature": {"metavar": "NAME", "help": "The tf.Example feature of the width."},
}
_TEXT: dict[str, dict[str, Any]] = {
    "--text-labels": {"is_flag": True, "help": "Keep labels such as 007 as text."},
    "--header": {"type": int, "metavar": "LINE", "help": "The header's line or row; 0 for none."},
    "--delimiter": {"metavar": "CHAR", "help": "What separates CSV cells; 'tab' for a tab."},
    "--quote": {"metavar": "CHAR", "help": "What encloses CSV cells, if not \"; '' for nothing."},
    "--escape": {"metavar": "CHAR", "help": "What precedes a quote in a cell: '\\' for Spark."},
    "--decimal": {"metavar": ".|,", "help": "The decimal mark in CSV."},
    "--thousands": {"metavar": "CHAR", "help": "What groups digits in CSV, as in 1,234.50."},
    "--date-format": {"metavar": "FORMAT", "help": "How dates are written, such as %d/%m/%Y."},
    "--footer": {"type": int, "metavar": "LINES", "help": "Lines to drop at each file's end."},
    "--encoding": {"metavar": "NAME", "help": "The encoding of text that is not UTF-8."},
}
_SECTIONS = {
    "Reading the data": _COLUMNS,
    "Reading CSV and other text": _TEXT,
    "Reading libsvm, RecordIO and TFRecord": _SPARSE,
}


keep_option = click.option(
    "--keep",
    metavar="A,B,...",
    multiple=True,
    callback=join_names,
    help="Input columns to carry to the output.",
)


def reading_options(command: Command) -> Command:
    """Add the flags. The command takes them as `**reading`, with None for those not given."""
    for heading, flags in reversed(_SECTIONS.items()):
        options = (click.option(flag, default=None, **each) for flag, each in flags.items())
        command = section(heading, *options)(command)
    return command
