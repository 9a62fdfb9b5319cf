"""Which of a file's columns are the features, the id and the label."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sparsewire.batch.names import find_columns, folded, listed, with_spaces
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.errors import DataError
from sparsewire.formats.read_plan import ReadPlan

NUMBERS_REMEDY = (
    "Name an id with id_column= (--id-column) or a label with label_column= (--label-column), "
    "choose the numeric columns with columns= (--columns), or encode it as numbers first."
)


class Places(NamedTuple):
    """Positions among a file's columns."""

    matrix: list[int]  # the features in order, or the columns of vectors
    id: int | None
    label: int | None

    def used(self) -> list[int]:
        return sorted({*self.matrix, *(at for at in (self.id, self.label) if at is not None)})


def chosen_columns(reading: Reading) -> Sequence[str] | None:
    """The columns that the options name as the matrix."""
    if reading.text_column is not None:
        return [reading.text_column]
    return reading.features_column or reading.columns


def select_present(wanted: Iterable[str], present: Iterable[str]) -> list[str]:
    """The wanted names that are there, in any letter case and spacing."""
    there = set(map(folded, present))
    return [name for name in wanted if folded(name) in there]


def with_model_columns(
    reading: Reading, signature: Signature, names: Sequence[str] | None
) -> Reading:
    """The model's columns stand in for `columns`, if the input has `names` for its own."""
    if (
        not signature.columns
        or names is None
        or chosen_columns(reading)
        or signature.kind == "dicts"
    ):
        return reading
    columns = with_spaces(signature.columns, names) if signature.underscores else signature.columns
    if signature.optional:
        columns = select_present(columns, names) or columns
    return replace(reading, columns=tuple(map(str, columns)))


def name_text_column(reading: Reading, signature: Signature) -> str:
    """What to call text that comes without a name: the one column that is wanted, or "text"."""
    wanted = chosen_columns(reading) or signature.columns or ()
    return wanted[0] if len(wanted) == 1 else "text"


def id_and_label(reading: Reading) -> list[str]:
    return [name for name in (reading.id_column, reading.label_column) if name is not None]


def find_places(plan: ReadPlan, present: Sequence[str], spare: Collection[int] = ()) -> Places:
    """Match a file's columns by name. Those in `spare` are not features unless they are named."""
    reading = plan.reading
    chosen, sides = chosen_columns(reading), id_and_label(reading)
    wanted = list((plan.feature_names if chosen is None else chosen) or ())
    found = find_columns([*wanted, *sides], present)
    matrix = found[: len(wanted)]
    if chosen is None:
        rest = sorted(set(range(len(present))) - {*found, *spare})
        kept = {folded(name) for name in reading.keep or ()}
        rest = [position for position in rest if folded(present[position]) not in kept]
        if plan.feature_names is None:
            matrix = find_columns([present[position] for position in rest], present)
        elif rest:
            raise DataError(
                f"it has columns that {plan.first_uri} lacks: "
                f"{listed(present[position] for position in rest)}. "
                "Choose the ones to use with columns= (--columns)."
            )
    if not matrix:
        raise DataError(f"no column is left for the matrix. The columns are {listed(present)}.")
    return Places(
        matrix,
        None if reading.id_column is None else found[len(wanted)],
        None if reading.label_column is None else found[-1],
    )
