"""The view of Predictions in a notebook: the summary and the first rows, all of it escaped."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.common.wording import format_name, format_number
from sparsewire.results.outputs import readable_label, row_count
from sparsewire.results.reasons import FEATURE, WEIGHT, Reasons
from sparsewire.results.summary import Summary, describe_summary

ROWS, COLUMNS, REASONS_SHOWN = 5, 8, 3
_LEFT = 'style="text-align:left"'


def render_view(
    title: str,
    summary: Summary | None,
    answers: Iterable[tuple[str, Any, Any]],
    errors: dict[str, list[str]],
) -> str:
    """`answers` are the first rows as `table_columns` gives them, and `errors` the last column."""
    parts = [f"<p><b>{escape(title.strip('<>'))}</b></p>"]
    if summary:
        parts += [f"<p><mark>Warning</mark> {_text(text)}</p>" for text in summary["warnings"]]
        lines = describe_summary(summary)
        rows = (
            f"<tr><th {_LEFT}>{name}</th><td {_LEFT}>{_text(line)}</td></tr>"
            for name, line in lines
        )
        parts.append(f"<table>{''.join(rows)}</table>")
    if columns := _first_columns(answers) | errors:
        head = "".join(f"<th>{_text(format_name(name))}</th>" for name in columns)
        cells = zip(*columns.values(), strict=True)
        body = (
            "".join(f"<td>{_text(format_name(c)) if c else ''}</td>" for c in row) for row in cells
        )
        parts.append(f"<table><tr>{head}</tr><tr>{'</tr><tr>'.join(body)}</tr></table>")
    # These classes keep a notebook from reading text between dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return escape(text).replace("$", "<span>$</span>")


def _first_columns(answers: Iterable[tuple[str, Any, Any]]) -> dict[str, list[str]]:
    columns = {}
    for place, (name, values, missing) in enumerate(answers):
        if place < COLUMNS or isinstance(values, Reasons):
            columns[name] = _cells(values, missing)
        elif place == COLUMNS:
            columns["…"] = ["…"] * row_count(values)
    return columns


def _cells(values: Any, missing: Any) -> list[str]:
    if sp.issparse(values):
        cells = [f"{count:,} of {values.shape[1]:,} values" for count in np.diff(values.indptr)]
    elif isinstance(values, Reasons):
        cells = [
            ", ".join(f"{each[FEATURE]} {each[WEIGHT]:+.2f}" for each in row[:REASONS_SHOWN])
            for row in values
        ]
    else:
        cells = values.tolist() if isinstance(values, np.ndarray) else values.to_pylist()
    for row in np.flatnonzero(missing):
        cells[row] = ""
    return [
        format_number(cell)
        if isinstance(cell, float)
        else ""
        if cell is None
        else str(readable_label(cell))
        for cell in cells
    ]
