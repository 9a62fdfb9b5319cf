"""Made-up text and tables, from a model's own words and categories, so that its steps all count."""

from __future__ import annotations

import datetime
import json
import random
from collections.abc import Iterator
from typing import Any

from sparsewire.core.table import OBJECTS, Table
from sparsewire.formats.arrow import pa
from sparsewire.model.inputs.category_types import comes_as_text
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.usage import Usage

ROWS = 8
MOST_GUESSES = 16  # of columns whose type is tried on its own
_WORDS = ("The", "quick", "brown", "fox,", "and", "2", "dogs:", "it's", "not", "a", "Café")
_STORABLE = (str, int, float, datetime.datetime)
_GUESSES = ("number", "text", "timestamp", "date as text")


def example_tables(usage: Usage) -> Iterator[Table]:
    """Tables for ever more particular models: with a row of nulls and without, and by guesses."""
    columns = usage.columns
    unknown = [name for name, column in columns.items() if not (column.type or column.examples)]
    guesses = [dict.fromkeys(unknown, kind) for kind in (_GUESSES if unknown else _GUESSES[:1])]
    guesses += [{name: kind} for name in unknown[:MOST_GUESSES] for kind in _GUESSES[1:]]
    for guess in guesses if columns else ():
        chance = random.Random(0)
        cells = {name: _cells(each, guess.get(name), chance) for name, each in columns.items()}
        if usage.takes.kind == "dicts":
            keys = [chance.sample(list(cells), min(len(cells), 200)) for _ in range(ROWS)]
            rows = [{key: cells[key][row] for key in keys[row]} for row in range(ROWS)]
            yield Table(pa.table({OBJECTS: list(map(json.dumps, rows))}))
            return
        yield Table(pa.table({name: [*values[:-1], None] for name, values in cells.items()}))
        yield Table(pa.table(cells))


def _cells(column: Column, guess: str | None, chance: random.Random) -> list[Any]:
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


def dump_table(table: Table) -> list[dict[str, Any]]:
    """An example as JSON can hold it."""
    dumped = []
    for field, column in zip(table.features.schema, table.features.columns, strict=True):
        values = column.cast(pa.int64()) if pa.types.is_timestamp(field.type) else column
        dumped.append({"name": field.name, "type": str(field.type), "values": values.to_pylist()})
    return dumped


def load_table(columns: list[dict[str, Any]]) -> Table:
    return Table(pa.table({c["name"]: pa.array(c["values"], c["type"]) for c in columns}))
