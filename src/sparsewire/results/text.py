"""Writing predictions as JSON Lines, JSON and CSV.

Every float is written as the shortest text that reads back as the same float64. A float32 is
widened first, so that a reader that knows nothing of dtypes still gets the model's exact value.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import orjson
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire._native.replies.cells import unpack
from sparsewire.errors import UsageError
from sparsewire.results import cells, kept, outputs
from sparsewire.results.cells import Cells, Fragment
from sparsewire.results.layout import all_text, as_objects, as_texts, is_numeric
from sparsewire.results.predictions import (
    ERROR,
    ID,
    Column,
    Predictions,
    answer_columns,
    failed_rows,
    kept_names,
    map_columns,
)
from sparsewire.results.reasons import Reasons

# A sparse output is written out in full, where a format has no other way, up to this width.
MAX_DENSE_COLUMNS = 4096

# JSON allows these in a string, but `str.splitlines` and some editors end a line at them.
_LINE_BREAKS = {mark.encode(): json.dumps(mark)[1:-1].encode() for mark in "\x85\u2028\u2029"}

_NEEDS_QUOTES = np.isin(np.arange(256), [*range(32), *b'",;'])


Render = Callable[[NDArray[Any]], list[Fragment]]


def json_lines(predictions: Predictions) -> bytes:
    return _join_rows([*_json_objects(predictions), b"\n"], len(predictions))


def json_document(predictions: Predictions) -> bytes:
    """The bare array. More than one output goes as the built-in algorithms' do."""
    count = len(predictions)
    if predictions.kept is not None or predictions.further or len(answer_columns(predictions)) > 1:
        return b'{"predictions":%s}\n' % _json_list(_json_objects(predictions), count)
    values = predictions.values
    if isinstance(values, list):
        return b"[%s]\n" % b",".join(_json_list(_json_value(part), count) for part in values)
    return _json_list(_json_value(values), count) + b"\n"


def csv_lines(
    predictions: Predictions,
    *,
    error_column: bool = False,
    guard: Callable[[NDArray[Any], bool], NDArray[Any]] = lambda values, _: values,
) -> bytes:
    """A marked row has empty values and then its error. `error_column` gives all rows that cell.

    All that may be text passes through `guard`, which is told whether it is ids or classes.
    """
    columns = answer_columns(predictions)
    for _, output, _ in columns:
        check_width(output, "CSV", "JSON Lines")

    def render(output: Any, null: bytes = b"", is_key: bool = False) -> list[Fragment]:
        if outputs.is_arrow(output):
            values, present = kept.plain_values(output)
            return _where_present(present, render(values, is_key=is_key), null)
        if isinstance(output, Reasons):
            output = np.array(unpack(cells.concat(_json_reasons(output), len(output))), object)
        return [_csv_rows(guard(outputs.as_table(output), is_key))]

    def answers(good: list[Column]) -> list[Fragment]:
        null = b'""' * (len(good) == 1)  # a reader would skip a blank line
        rendered = (render(column.values, null, is_key=True) for column in good)
        return [*cells.between(b",", rendered), b"," * error_column]

    def failures(errors: NDArray[Any]) -> list[Fragment]:
        width = sum(len(outputs.column_names("", column.values)) for column in columns) or 1
        return [b"," * width, *render(errors)]

    row: list[Fragment] = []
    if predictions.ids is not None:
        row += [*id_fields(predictions.ids, partial(render, is_key=True)), b","]
    for values in () if predictions.kept is None else predictions.kept.columns:
        row += [*render(values), b","]
    row += with_marked_rows(predictions, answers, failures)
    return _join_rows([*row, b"\n"], len(predictions))


def csv_header(names: list[str]) -> bytes:
    return _csv_rows(np.array([names], object)).at(0) + b"\n"


def check_width(output: Any, format_name: str, instead: str) -> None:
    if sp.issparse(output) and output.shape[1] > MAX_DENSE_COLUMNS:
        raise UsageError(
            f"the answers are sparse and {output.shape[1]:,} columns wide, and {format_name} "
            f"would hold every zero (the limit is {MAX_DENSE_COLUMNS:,} columns). Use {instead}."
        )


def _join_rows(fragments: list[Fragment], count: int) -> bytes:
    return bytes(cells.concat(fragments, count).text)


def with_marked_rows(
    predictions: Predictions, answers: Callable[[list[Column]], list[Fragment]], failures: Render
) -> list[Fragment]:
    """Every row: `answers` renders those that have one, and `failures` the others' errors."""
    if not predictions.errors:
        return answers(answer_columns(predictions)) if len(predictions) else []
    failed = failed_rows(predictions)
    errors = np.array([predictions.errors[row] for row in sorted(predictions.errors)], object)
    if failed.all():
        return failures(errors)
    good = map_columns(predictions, lambda values: outputs.take(values, ~failed))
    marked = cells.concat(failures(errors), len(errors))
    return [
        cells.interleave(failed, marked, cells.concat(answers(good), len(failed) - len(errors)))
    ]


def id_fields(ids: NDArray[Any], render: Render) -> list[Fragment]:
    """The field for each id, and nothing where the id is masked."""
    if not np.ma.is_masked(ids):
        return render(np.asarray(ids))
    known = ~np.ma.getmaskarray(ids)
    return _where_present(known, render(np.asarray(ids)[known]), b"")


def _where_present(
    present: NDArray[np.bool_], fields: list[Fragment], otherwise: bytes
) -> list[Fragment]:
    if present.all():
        return fields
    gaps = cells.only_where(~present[~present], otherwise)
    return [cells.interleave(present, cells.concat(fields, int(present.sum())), gaps)]


@lru_cache(maxsize=256)
def _json_key(name: str) -> bytes:
    return _json_items(np.array([name], object)).at(0) + b":"


def _json_objects(predictions: Predictions) -> list[Fragment]:
    def member(name: str, values: Any) -> list[Fragment]:
        return [_json_key(name), *_json_value(values)]

    def answers(good: list[Column]) -> list[Fragment]:
        return cells.between(b",", (member(name, values) for name, values, _ in good))

    row: list[Fragment] = [b"{"]
    if predictions.ids is not None:
        row += id_fields(predictions.ids, lambda ids: [*member(ID, ids), b","])
    for place, name in enumerate(kept_names(predictions)):
        row += [*member(name, predictions.kept[place]), b","]
    row += with_marked_rows(predictions, answers, lambda why: member(ERROR, why))
    return [*row, b"}"]


def _json_reasons(reasons: Reasons) -> list[Fragment]:
    features, weights = _json_items(reasons.features), number_items(reasons.weights)
    entries: list[Fragment] = [b'{"feature":', features, b',"weight":', weights, b"}"]
    return [b"[", _join_runs(entries, reasons.bounds), b"]"]


def _json_list(fragments: list[Fragment], count: int) -> bytes:
    return b"[%s]" % cells.concat([*fragments, b","], count).text[:-1]


def _json_value(output: Any) -> list[Fragment]:
    if isinstance(output, Reasons):
        return _json_reasons(output)
    if outputs.is_arrow(output):
        plain, present = kept.plain_values(output)
        items = cells.from_strings(plain.tolist()) if kept.is_nested(output) else _json_items(plain)
        return _where_present(present, [items], b"null")
    if sp.issparse(output):
        X = output.tocsr()
        keys, values = (number_items(array).runs(X.indptr) for array in (X.indices, X.data))
        return [b'{"keys":[', keys, b'],"shape":[%d],"values":[' % X.shape[1], values, b"]}"]
    if isinstance(output, list) or output.ndim > 2:
        parts = output if isinstance(output, list) else output.swapaxes(0, 1)
        return [b"[", *cells.between(b",", map(_json_value, parts)), b"]"]
    array = np.asarray(output)
    if array.ndim == 1:
        return [_json_items(array)]
    return [
        b"[",
        _number_rows(array) if is_numeric(array) else _render_rows(array, _json_items),
        b"]",
    ]


def _json_items(array: NDArray[Any]) -> Cells:
    if is_numeric(array):
        return number_items(array)
    values = as_objects(array)
    try:
        # Indented, each string has a line of its own: `[\n  "a",\n  "b"\n]`.
        text = orjson.dumps(values, option=orjson.OPT_INDENT_2) if all_text(values) else None
    except orjson.JSONEncodeError:
        text = None
    if text is None:
        return cells.from_bytes([json.dumps(value).encode() for value in values])
    if not text.isascii():
        for mark, escape in _LINE_BREAKS.items():
            text = text.replace(mark, escape)
    breaks = cells.positions(text, "\n")
    stops = breaks[1:] - 1
    stops[-1:] += 1
    return Cells(text, breaks[:-1] + 3, stops)


def _csv_rows(table: NDArray[Any]) -> Cells:
    if not is_numeric(table):
        return _render_rows(table, _csv_items)
    rows = number_items(table[:, 0]) if table.shape[1] == 1 else _number_rows(table)
    return Cells(rows.text.title(), rows.starts, rows.stops) if table.dtype == bool else rows


def _csv_items(array: NDArray[Any]) -> Cells:
    texts = as_texts(array)
    items = cells.from_strings(texts)
    if len(cells.positions(items.text, '"')):
        items = cells.from_strings([text.replace('"', '""') for text in texts])
    # Unquoted, a reader may skip blank text as a blank line, or strip a space or a BOM.
    quoted = items.sizes == 0
    used = items[~quoted]
    first, last = items.text[used.starts], items.text[used.stops - 1]
    quoted[~quoted] = (first == ord(" ")) | (last == ord(" ")) | (first == codecs.BOM_UTF8[0])
    quoted[items.stops.searchsorted(np.flatnonzero(_NEEDS_QUOTES[items.text]), "right")] = True
    if not quoted.any():
        return items
    quotes = cells.only_where(quoted, b'"')
    return cells.concat([quotes, items, quotes], len(items))


def _render_rows(table: NDArray[Any], render: Callable[[NDArray[Any]], Cells]) -> Cells:
    """The values of each row, with commas between."""
    rows, width = table.shape
    items = render(table.ravel())
    if width == 1:
        return items
    return _join_runs([items], np.arange(rows + 1) * width)


def _join_runs(items: list[Fragment], bounds: NDArray[Any]) -> Cells:
    """Each run of items, with commas between."""
    spaced = cells.concat([*items, b","], int(bounds[-1]))
    return Cells(spaced.text, spaced.starts, spaced.stops - 1).runs(bounds)


def number_items(array: NDArray[Any]) -> Cells:
    text = _dump_numbers(array)
    stops = np.append(cells.positions(text, ","), len(text) - 1)[: len(array)]
    return Cells(text, np.append(0, stops)[:-1] + 1, stops)


def _number_rows(table: NDArray[Any]) -> Cells:
    text = _dump_numbers(table)
    stops = cells.positions(text, "]")[: len(table)]
    return Cells(text, np.append(-1, stops)[:-1] + 3, stops)


def _dump_numbers(array: NDArray[Any]) -> bytes:
    """The array as JSON, with NaN and the infinities spelled as Python's `json` spells them."""
    is_float = array.dtype.kind == "f"
    array = np.ascontiguousarray(array, np.float64 if is_float else array.dtype.newbyteorder("="))
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if not is_float or np.isfinite(array).all():
        return text
    odd = array[~np.isfinite(array)]
    words = np.array([b"NaN", b"Infinity", b"-Infinity"], object)[(odd > 0) + 2 * (odd < 0)]
    return text.replace(b"null", b"%b") % tuple(words)
