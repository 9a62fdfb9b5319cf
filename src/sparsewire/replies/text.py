"""Writing predictions as JSON Lines, JSON and CSV.

Every float is written as the shortest text that reads back as the same float64. A float32 is
widened first, so that a reader that knows nothing of dtypes still gets the model's exact value.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsewire.core import outputs
from sparsewire.core.predictions import ERROR, ID, Predictions, failed_rows, named_outputs
from sparsewire.errors import UsageError
from sparsewire.replies import cells
from sparsewire.replies.cells import Cells, Fragment
from sparsewire.replies.layout import all_text, as_objects, is_numeric

# A sparse output is written out in full, where a format has no other way, up to this width.
MAX_DENSE_COLUMNS = 4096

# JSON allows these in a string, but `str.splitlines` and some editors end a line at them.
_LINE_BREAKS = {mark.encode(): json.dumps(mark)[1:-1].encode() for mark in "\x85\u2028\u2029"}

_NEEDS_QUOTES = np.isin(np.arange(256), [*range(32), *b'",;'])


def json_lines(predictions: Predictions) -> bytes:
    def failures(ids: list[Fragment], errors: NDArray[Any]) -> list[Fragment]:
        return [b"{", *ids, f'"{ERROR}":'.encode(), _json_items(errors), b"}\n"]

    return _lines(predictions, lambda part: [*_json_object(part), b"\n"], failures, _json_id)


def json_document(predictions: Predictions) -> bytes:
    """The bare array. Two outputs are not one array, and go as the built-in algorithms' do."""
    count = len(predictions)
    if len(named_outputs(predictions)) > 1:
        return b'{"predictions":%s}\n' % _json_list(_json_object(predictions), count)
    values = predictions.values
    if isinstance(values, list):
        return b"[%s]\n" % b",".join(_json_list(_json_value(part), count) for part in values)
    return _json_list(_json_value(values), count) + b"\n"


def csv_lines(predictions: Predictions, *, error_column: bool = False) -> bytes:
    """A marked row has empty values and then its error. `error_column` gives all rows that cell."""
    named = named_outputs(predictions).values()
    for output in named:
        check_width(output, "CSV", "JSON Lines")

    def answers(part: Predictions) -> list[Fragment]:
        columns = [part.ids] if part.ids is not None else []
        columns += named_outputs(part).values()
        rows = ([_csv_rows(outputs.as_table(column))] for column in columns)
        return [*cells.between(b",", rows), b",\n" if error_column else b"\n"]

    def failures(ids: list[Fragment], errors: NDArray[Any]) -> list[Fragment]:
        width = sum(len(outputs.column_names("", output)) for output in named) or 1
        gap = b"," * (width + (predictions.ids is not None))
        return [*ids, gap, _csv_items(errors), b"\n"]

    return _lines(predictions, answers, failures, lambda ids: [_csv_items(ids)])


def csv_header(names: list[str]) -> bytes:
    return _csv_rows(np.array([names], object)).at(0) + b"\n"


def check_width(output: Any, format_name: str, instead: str) -> None:
    if sp.issparse(output) and output.shape[1] > MAX_DENSE_COLUMNS:
        raise UsageError(
            f"the answers are sparse and {output.shape[1]:,} columns wide, and {format_name} "
            f"would hold every zero (the limit is {MAX_DENSE_COLUMNS:,} columns). Use {instead}."
        )


def _lines(
    predictions: Predictions,
    answers: Callable[[Predictions], list[Fragment]],
    failures: Callable[[list[Fragment], NDArray[Any]], list[Fragment]],
    id_field: Callable[[NDArray[Any]], list[Fragment]],
) -> bytes:
    if not len(predictions):
        return b""
    good = answers(answered(predictions)) if len(predictions.errors) < len(predictions) else []
    rows = with_marked_rows(predictions, good, failures, id_field)
    return bytes(cells.concat(rows, len(predictions)).text)


def with_marked_rows(
    predictions: Predictions,
    answers: list[Fragment],
    failures: Callable[[list[Fragment], NDArray[Any]], list[Fragment]],
    id_field: Callable[[NDArray[Any]], list[Fragment]],
) -> list[Fragment]:
    """Every row: the `answers` of those that have one, and `failures(ids, errors)` between."""
    if not predictions.errors:
        return answers
    failed = failed_rows(predictions)
    errors = np.array([predictions.errors[row] for row in sorted(predictions.errors)], object)
    ids = [] if predictions.ids is None else [_known_ids(predictions.ids[failed], id_field)]
    marked = cells.concat(failures([*ids], errors), len(errors))
    return [cells.interleave(failed, marked, cells.concat(answers, len(failed) - len(errors)))]


def answered(predictions: Predictions) -> Predictions:
    """Only the rows that have an answer."""
    if not predictions.errors:
        return predictions
    kept = ~failed_rows(predictions)
    fields = (predictions.labels, predictions.scores, predictions.ids)
    labels, scores, ids = (outputs.take(field, kept) for field in fields)
    return Predictions(labels, scores, ids, predictions.classes)


def _known_ids(ids: NDArray[Any], id_field: Callable[[NDArray[Any]], list[Fragment]]) -> Cells:
    """The field for each id, and nothing where the id is masked."""
    known = ~np.ma.getmaskarray(ids)
    fields = cells.concat(id_field(np.asarray(ids)[known]), int(known.sum()))
    return cells.interleave(known, fields, cells.only_where(known[~known], b""))


def _json_id(ids: NDArray[Any]) -> list[Fragment]:
    return [f'"{ID}":'.encode(), _json_items(np.asarray(ids)), b","]


def _json_object(predictions: Predictions) -> list[Fragment]:
    members = (
        [f'"{name}":'.encode(), *_json_value(output)]
        for name, output in named_outputs(predictions).items()
    )
    ids = [] if predictions.ids is None else _json_id(predictions.ids)
    return [b"{", *ids, *cells.between(b",", members), b"}"]


def _json_list(fragments: list[Fragment], count: int) -> bytes:
    return b"[%s]" % cells.concat([*fragments, b","], count).text[:-1]


def _json_value(output: Any) -> list[Fragment]:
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
    return [b"[", _number_rows(array) if is_numeric(array) else _rows(array, _json_items), b"]"]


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
        return _rows(table, _csv_items)
    rows = number_items(table[:, 0]) if table.shape[1] == 1 else _number_rows(table)
    return Cells(rows.text.title(), rows.starts, rows.stops) if table.dtype == bool else rows


def _csv_items(array: NDArray[Any]) -> Cells:
    if is_numeric(array):
        return number_items(array)
    texts = as_objects(array)
    if array.dtype.kind == "O" and not all_text(texts):
        texts = list(map(str, texts))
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


def _rows(table: NDArray[Any], render: Callable[[NDArray[Any]], Cells]) -> Cells:
    """The values of each row, with commas between."""
    rows, width = table.shape
    items = render(table.ravel())
    if width == 1:
        return items
    spaced = cells.concat([items, b","], len(items))
    return Cells(spaced.text, spaced.starts, spaced.stops - 1).runs(np.arange(rows + 1) * width)


def number_items(array: NDArray[Any]) -> Cells:
    text = _numbers(array)
    stops = np.append(cells.positions(text, ","), len(text) - 1)[: len(array)]
    return Cells(text, np.append(0, stops)[:-1] + 1, stops)


def _number_rows(table: NDArray[Any]) -> Cells:
    text = _numbers(table)
    stops = cells.positions(text, "]")[: len(table)]
    return Cells(text, np.append(-1, stops)[:-1] + 3, stops)


def _numbers(array: NDArray[Any]) -> bytes:
    """The array as JSON, with NaN and the infinities spelled as Python's `json` spells them."""
    is_float = array.dtype.kind == "f"
    array = np.ascontiguousarray(array, np.float64 if is_float else array.dtype.newbyteorder("="))
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if not is_float or np.isfinite(array).all():
        return text
    odd = array[~np.isfinite(array)]
    words = np.array([b"NaN", b"Infinity", b"-Infinity"], object)[(odd > 0) + 2 * (odd < 0)]
    return text.replace(b"null", b"%b") % tuple(words)
