"""Signature: what a model wants as its input, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["matrix", "text", "table", "dicts"]
# "text" is free text, and "category" one of a set of strings.
# "number" is for a step that computes with the values, and so cannot tell 1 from 1.0.
ColumnType: TypeAlias = Literal[
    "text", "category", "bool", "integer", "float", "number", "timestamp"
]

# What pandas, R and databases write for a missing value.
MISSING_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan", "?", r"\N"}
    | {"#N/A N/A", "#NA", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)


@dataclass(frozen=True)
class Signature:
    """All that reading needs to know of a model.

    Attributes
    ----------
    kind : a matrix is read as `Rows`, and the others as a `Table`.
    columns : those that the model uses, in its order. None stands for all that the input has.
        For dicts they are the keys that it knows, and the input need not have them.
    types : what the model tells of its columns. It applies where a file has no type of its own.
    underscores : whether the model wrote `_` for each space in a name, as LightGBM does.
    optional : whether the model may do without some of `columns`, so that none is missed.
    by_position : whether it was fitted without names. The keys of `types` are then "0", "1"...
    missing_words : for a column, its known values among the usual spellings of none, such as NA.
    any_cell : whether a step of the user's own makes its text of other things too, such as dicts.
        A column that is not text may then be its input, or a part of it.
    """

    kind: Kind = "matrix"
    columns: tuple[str, ...] | None = None
    types: dict[str, ColumnType] = field(default_factory=dict)
    underscores: bool = False
    optional: bool = False
    by_position: bool = False
    missing_words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    any_cell: bool = False
