"""The view of Predictions in a notebook: the summary and the first rows, all of it escaped."""

from __future__ import annotations

from html import escape
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core.outputs import readable_label
from sparsewire.core.prediction_table import column_names, table_columns
from sparsewire.core.predictions import ERROR, REASONS, Predictions
from sparsewire.core.reasons import FEATURE, WEIGHT
from sparsewire.core.summary import Summary, describe_summary
from sparsewire.core.wording import format_name, format_number

ROWS, COLUMNS, REASONS_SHOWN = 5, 8, 3
_LEFT = 'style="text-align:left"'


def render_view(title: str, summary: Summary | None, predictions: Predictions | None) -> str:
    parts = [f"<p><b>{escape(title.strip('<>'))}</b></p>"]
    if summary:
        parts += [f"<p><mark>Warning</mark> {_text(text)}</p>" for text in summary["warnings"]]
        lines = describe_summary(summary)
        rows = (
            f"<tr><th {_LEFT}>{name}</th><td {_LEFT}>{_text(line)}</td></tr>"
            for name, line in lines
        )
        parts.append(f"<table>{''.join(rows)}</table>")
    if predictions is not None and len(predictions):
        columns = _first_columns(predictions[:ROWS])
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


def _first_columns(first: Predictions) -> dict[str, list[str]]:
    named = zip(column_names(first), table_columns(first), strict=False)
    columns = {name: _cells(*column) for name, column in islice(named, COLUMNS)}
    if next(named, None):
        columns["…"] = ["…"] * len(first)
    if first.reasons is not None:
        columns[REASONS] = [
            ", ".join(f"{each[FEATURE]} {each[WEIGHT]:+.2f}" for each in row[:REASONS_SHOWN])
            for row in first.reasons
        ]
    if first.errors:
        columns[ERROR] = [first.errors.get(row, "") for row in range(len(first))]
    return columns


def _cells(values: Any, missing: Any) -> list[str]:
    if sp.issparse(values):
        cells = [f"{count:,} of {values.shape[1]:,} values" for count in np.diff(values.indptr)]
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
