"""Made-up rows to try a model on. They owe nothing to the data that is scored.

Text and tables are made of the model's own words and categories, so that all its steps count.
"""

from __future__ import annotations

import datetime
import json
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.table import OBJECTS, Table
from sparsewire.formats.arrow import is_text, pa
from sparsewire.model import structure
from sparsewire.model.inputs.category_types import comes_as_text
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.usage import Usage

ROWS = 8
MOST_ENTRIES = 200  # of a matrix's row, or keys of a dict
MOST_GUESSES = 16  # of columns whose type is tried on its own
_WORDS = ("The", "quick", "brown", "fox,", "and", "2", "dogs:", "it's", "not", "a", "Café")
_STORABLE = (str, int, float, datetime.datetime)
_WEIGHTS = ("coef_", "feature_importances_")
_GUESSES = ("number", "text", "timestamp", "date as text")


def make_candidates(usage: Usage, width: int | None) -> Iterator[Any]:
    """Rows to try in turn. `width` is None unless the model takes a matrix of a known width."""
    # A matrix will do for steps that only compute, and the server then needs no pyarrow to start.
    needs_table = usage.opaque or any(column.examples for column in usage.columns.values())
    if width is None or (needs_table and not usage.shows_only_width):
        yield from _make_tables(usage)
    if width:
        yield from _make_matrices(width)


def synthetic_rows(width: int, count: int = ROWS, *, density: float = 0.6) -> Any:
    """Positive rows of several magnitudes, exact in float32."""
    chance = random.Random(0)
    each = min(MOST_ENTRIES, round(width * density) or 1)
    indices = [sorted(chance.sample(range(width), each)) for _ in range(count)]
    data = [
        [chance.randint(1, 255) * 4.0 ** (row % 4 - 5) for _ in range(each)] for row in range(count)
    ]
    indptr = np.arange(count + 1) * each
    return sp.csr_matrix((np.ravel(data), np.ravel(indices), indptr), shape=(count, width))


def _make_matrices(width: int) -> Iterator[Any]:
    """Rows for ever more particular models: of one dtype, without zeros, with 0 and 1 only."""
    usual = synthetic_rows(width)
    yield usual
    yield usual.astype(np.float32)
    full = synthetic_rows(width, density=1)
    yield full
    yield usual.sign()
    yield full.sign()
    yield sp.csr_matrix(usual.shape)


def _make_tables(usage: Usage) -> Iterator[Table]:
    """Tables for ever more particular models: with a row of nulls and without, and by guesses."""
    columns = usage.columns
    unknown = [name for name, column in columns.items() if not (column.type or column.examples)]
    guesses = [dict.fromkeys(unknown, kind) for kind in (_GUESSES if unknown else _GUESSES[:1])]
    guesses += [{name: kind} for name in unknown[:MOST_GUESSES] for kind in _GUESSES[1:]]
    for guess in guesses if columns else ():
        chance = random.Random(0)
        cells = {name: _make_cells(each, guess.get(name), chance) for name, each in columns.items()}
        if usage.signature.kind == "dicts":
            keys = [chance.sample(list(cells), min(len(cells), MOST_ENTRIES)) for _ in range(ROWS)]
            rows = [{key: cells[key][row] for key in keys[row]} for row in range(ROWS)]
            yield Table(pa.table({OBJECTS: list(map(json.dumps, rows))}))
            return
        yield Table(pa.table({name: [*values[:-1], None] for name, values in cells.items()}))
        yield Table(pa.table(cells))


def _make_cells(column: Column, guess: str | None, chance: random.Random) -> list[Any]:
    known = column.examples
    if column.known is not None and known and comes_as_text(known[0]):
        known = list(map(str, known))
    known = [each for each in known if isinstance(each, _STORABLE)]
    known = [each for each in known if type(each) is type(known[0])]
    known = [each for each in known if not getattr(each, "tzinfo", None)]
    known = [each for each in known if not isinstance(each, int) or abs(each) < 2**63]
    if column.type == "text" or guess == "text":
        words = list(map(str, known or _WORDS))
        lengths = (3 * 2 ** (row % 7) for row in range(ROWS))
        return [" ".join([*chance.choices(words, k=k), chance.choice(_WORDS)]) for k in lengths]
    if known:
        known = chance.sample(known, min(len(known), ROWS))
        return [known[row % len(known)] for row in range(ROWS)]
    if guess in ("timestamp", "date as text"):
        days = [datetime.datetime(2020, 1 + row, 1 + 3 * row, row) for row in range(ROWS)]
        return list(days) if guess == "timestamp" else list(map(str, days))
    return [column.center + column.spread * chance.randint(1, 255) / 128 for _ in range(ROWS)]


def with_heaviest(model: Any, X: Any) -> Any:
    """The rows with the features that weigh most, which a few rows seldom hold by chance."""
    parts, count = structure.parts_of(model), X.shape[0]
    weighing = (getattr(part, name, None) for part in parts[::-1] for name in _WEIGHTS)
    if (weights := next((each for each in weighing if each is not None), None)) is None:
        return X
    weights = weights.toarray() if sp.issparse(weights) else np.atleast_2d(weights)
    sizes = np.maximum(weights.max(axis=0), -weights.min(axis=0))
    heaviest = np.argpartition(-sizes, min(MOST_ENTRIES, len(sizes)) - 1)[:MOST_ENTRIES]
    if not isinstance(X, Table):
        if X.shape[1] != len(sizes) or len(sizes) <= MOST_ENTRIES:
            return X
        rows = np.arange(len(heaviest)) % count
        return X.maximum(
            sp.csr_matrix((X.data.max() / 16 ** (rows % 4), (rows, heaviest)), X.shape, X.dtype)
        )
    vocabularies = (getattr(part, "vocabulary_", {}) for part in parts)
    vocabulary = next((each for each in vocabularies if len(each) == len(sizes)), None)
    if vocabulary is None or X.shape[1] > 1 or not is_text(X.features.field(0).type):
        return X
    wanted = set(heaviest.tolist())
    words = [str(word) for word, place in vocabulary.items() if place in wanted]
    cells = enumerate(X.features.column(0).to_pylist())
    texts = [text and " ".join([text, *words[row::count]]) for row, text in cells]
    return Table(pa.table([texts], X.features.column_names))


def dump_rows(X: Any) -> dict[str, Any]:
    """A matrix or a table, as a model's manifest holds it."""
    if not isinstance(X, Table):
        arrays = {name: getattr(X, name).tolist() for name in ("data", "indices", "indptr")}
        return {"rows": {"width": X.shape[1], "dtype": X.dtype.name, **arrays}}
    dumped = []
    for field, column in zip(X.features.schema, X.features.columns, strict=True):
        values = column.cast(pa.int64()) if pa.types.is_timestamp(field.type) else column
        dumped.append({"name": field.name, "type": str(field.type), "values": values.to_pylist()})
    return {"table": dumped}


def load_rows(dumped: dict[str, Any]) -> Any:
    if "table" in dumped:
        return Table(
            pa.table({c["name"]: pa.array(c["values"], c["type"]) for c in dumped["table"]})
        )
    rows = dumped["rows"]
    arrays = np.array(rows["data"], rows["dtype"]), rows["indices"], rows["indptr"]
    return sp.csr_matrix(arrays, shape=(len(rows["indptr"]) - 1, rows["width"]))
