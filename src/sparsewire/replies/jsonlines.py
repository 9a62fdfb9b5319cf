"""Reading JSON Lines replies, a field at a time for all lines."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sparsewire._native.replies import scan
from sparsewire.core.prediction_table import kept_names
from sparsewire.core.predictions import ERROR, ID, KEPT, LABEL, REASONS, SCORE, Predictions
from sparsewire.core.reasons import Reasons
from sparsewire.formats.records.framing import RecordRun
from sparsewire.replies import cells, layout
from sparsewire.replies.cells import Cells
from sparsewire.replies.layout import Layout
from sparsewire.replies.text import json_key

MOST_MEMBERS = 8  # that one scan finds


class LineReader:
    """Reads consecutive runs of replies. Without a layout, the first answer sets it."""

    def __init__(self, known: Layout | None) -> None:
        self.layout = layout.read_layout(known or {})
        self.blank = layout.blank_predictions(self.layout) if KEPT in self.layout else Predictions()
        self.kept_names = kept_names(self.blank)

    def __call__(self, run: RecordRun) -> Iterator[Predictions]:
        lines = cells.ending_at(run.data, run.ends)
        members = _find_members(lines, (ID, ERROR, LABEL, SCORE, REASONS))
        failed = members[ERROR].sizes > 0
        for name in members.keys() & self.kept_names:  # a name that these answers do not use
            del members[name]
        found: dict[str, Any] = {}
        for name in members.keys() & {LABEL, SCORE}:
            values = members[name][~failed]
            if name not in self.layout and values.sizes.any():
                self.layout[name] = _infer_layout(_parse_json(values.at(0)))
            if name in self.layout:
                if not values.sizes.all():
                    raise ValueError(f"a line has no {name}")
                found[name] = _read_output(values, self.layout[name])
        if REASONS in members and (REASONS in self.layout or members[REASONS].sizes.any()):
            found[REASONS] = Reasons.of_lists(parse_objects(members[REASONS][~failed]))
        causes = map(str, parse_objects(members[ERROR][failed]))
        errors = dict(zip(np.flatnonzero(failed).tolist(), causes, strict=True))
        if len(failed):
            ids = _read_ids(members[ID], failed) if ID in members else None
            batch = layout.assemble(found, self.layout, len(failed), errors, ids)
            yield replace(batch, kept=self._read_kept(lines)) if self.kept_names else batch

    def _read_kept(self, lines: Cells) -> Any:
        from sparsewire.replies import kept

        keys = tuple(json_key(name)[1:-1].decode() for name in self.kept_names)
        found: dict[str, Cells] = {}
        for start in range(0, len(keys), MOST_MEMBERS):
            found |= _find_members(lines, keys[start : start + MOST_MEMBERS])
        like = self.blank.kept
        columns = map(kept.from_json, map(parse_objects, found.values()), like.columns)
        return like.from_arrays(list(columns), like.column_names)


def _find_members(objects: Cells, names: tuple[str, ...]) -> dict[str, Cells]:
    found = scan.find_members(objects, names)
    found = found[found[:, 0, 0] >= 0]
    return {name: Cells(objects.text, *found[:, index].T) for index, name in enumerate(names)}


def _read_ids(values: Cells, failed: NDArray[np.bool_]) -> NDArray[Any] | None:
    present = values.sizes > 0
    if not present.any():
        return None
    if not (present | failed).all():
        raise ValueError("some lines have an id and others do not")
    values = values[present]
    if not values.at(0).startswith(b'"'):
        return layout.spread_ids(parse_numbers(values, "i8", 1)[0], present)
    texts = parse_objects(values)
    if not layout.all_text(texts):
        raise ValueError("the ids are partly text")
    return layout.spread_ids(np.array(texts, object), present)


def _infer_layout(value: Any) -> Layout:
    if isinstance(value, dict):
        # A row of zeros shows no type, and float64 holds nearly all of them.
        return {"dtype": "f8", "shape": value["shape"], "sparse": "matrix"}
    if isinstance(value, list) and value and all(isinstance(part, list) for part in value):
        return {"parts": [_infer_layout(part) for part in value]}
    row = np.array(value)
    return {"dtype": row.dtype.str if row.dtype.kind in "biuf" else "O", "shape": list(row.shape)}


def _read_output(values: Cells, described: Layout) -> Any:
    rows = len(values)
    if "sparse" in described:
        members = _find_members(values, ("keys", "values"))
        keys = parse_numbers(members["keys"], "i8", None)
        numbers = parse_numbers(members["values"], described["dtype"], None)
        return layout.sparse_output(*numbers, *keys, described)
    parts = described.get("parts", [described])
    if all(np.dtype(part.get("dtype", "O")).kind in "biuf" for part in parts):
        dtype = np.result_type(*(part["dtype"] for part in parts))
        flat, _ = parse_numbers(values, dtype, layout.width_of(described))
    else:
        objects = parse_objects(values)
        if "parts" in described:
            objects = [[item for part in row for item in np.ravel(part)] for row in objects]
        flat = np.array(objects, object)
        if {list, dict} & set(map(type, flat.flat)):
            raise ValueError("the rows differ in length")
    return layout.dense_output(flat, rows, described)


def _parse_json(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text)  # slower, but it takes NaN and the infinities


def parse_objects(values: Cells) -> list[Any]:
    """The JSON value in each cell."""
    parsed: list[Any] = _parse_json(b"[%b]" % cells.concat([values, b","], len(values)).text[:-1])
    if len(parsed) != len(values):
        raise ValueError("a value is not valid JSON")
    return parsed


def parse_numbers(values: Cells, dtype: Any, width: int | None) -> tuple[NDArray[Any], Any]:
    """The numbers in all cells, flattened, and how many there are up to the end of each cell."""
    numbers, ends = scan.read_decimals(values, np.dtype(dtype).kind)
    if width is not None and (np.diff(ends, prepend=0) != width).any():
        raise ValueError("the rows differ in length")
    exact = numbers.astype(dtype, copy=False)
    if exact is not numbers and not np.array_equal(exact, numbers, equal_nan=True):
        raise ValueError(f"a value does not fit {exact.dtype}")
    return exact, ends
