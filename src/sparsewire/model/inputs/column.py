"""Column: what a model's fitted steps tell of one column of its input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparsewire.batch.signature import ColumnType


@dataclass
class Column:
    """Gathered from all the steps that read the column.

    Attributes
    ----------
    types : what each of them takes. None stands for one that does not say.
    spelled : the type whose values a step turns into text, so that 1 is not 1.0.
    direct : those of `types` that no opaque step stands before.
    examples : some of its categories, or of the vocabulary's words.
    known : all that an encoder knows, if one reads the column as it is.
    categories : those of the pandas `category` that a booster needs here; empty if it lost them.
    objects : whether an encoder saw Python objects, which it cannot compare with plain numbers.
    float32 : whether it saw float32, whose 0.1 is not the 0.1 that a file is read as.
    imputed : whether a step fills its nulls, or has a category for them.
    null : the null that the model was fitted with, as `str` writes it.
    placeholder : the value that an imputer takes for missing, such as "?".
    center, spread : of its numbers.
    """

    types: set[ColumnType | None] = field(default_factory=set)
    spelled: ColumnType | None = None
    direct: set[ColumnType] = field(default_factory=set)
    examples: list[Any] = field(default_factory=list)
    known: Sequence[Any] | None = None
    categories: Sequence[Any] | None = None
    objects: bool = False
    float32: bool = False
    imputed: bool = False
    null: str = "nan"
    placeholder: Any = None
    center: float = 0.0
    spread: float = 1.0

    @property
    def type(self) -> ColumnType | None:
        """The most particular one. Numbers count only if every step takes just that."""
        order: list[ColumnType] = ["text", "category", "bool", "integer", "float", "timestamp"]
        told = next((kind for kind in order if kind in self.types), None)
        return told or ("number" if self.types == {"number"} else None)
