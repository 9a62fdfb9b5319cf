"""How the names of a matrix's columns travel in records and in libsvm, which have no header.

The first row of each encoded batch lists them, and every row has their digest. A reader that starts
at a file's first row gets the names. One that gets only later rows, as a server does when SageMaker
splits a file, can still tell whether the columns are in the order that the model needs.

A libsvm line ends with `#sw-columns=DIGEST`, and the first with
`#sw-columns=DIGEST["age","income"]`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sparsewire.batch.names import folded
from sparsewire.batch.rows import Rows
from sparsewire.errors import DataError
from sparsewire.formats.chunks import fit_columns
from sparsewire.formats.read_plan import ReadPlan

MIXED = "some rows were written with other columns than the rest. Were two data sets mixed?"


class Stamp(NamedTuple):
    """What a row states about its columns."""

    digest: str
    names: tuple[str, ...] | None = None


@lru_cache(maxsize=4)
def digest_names(names: tuple[str, ...]) -> str:
    """Equal for names that match: in any case and spacing, and with LightGBM's underscores."""
    plain = [folded(name).replace(" ", "_") for name in names]
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12]


def stamp_of(rows: Rows) -> Stamp | None:
    if rows.feature_names is None or not len(rows):
        return None
    names = tuple(rows.feature_names.tolist())
    return Stamp(digest_names(names), names)


def with_names(rows: Rows, stamp: Stamp | None) -> Rows:
    if stamp is None or stamp.names is None:
        return rows
    if len(stamp.names) != rows.X.shape[1]:
        raise DataError(
            f"the rows have {rows.X.shape[1]:,} columns, but were written with "
            f"{len(stamp.names):,} names."
        )
    return replace(rows, feature_names=np.array(stamp.names, object))


def complete_stamp(stamp: Stamp | None, wanted: Sequence[Any] | None) -> Stamp | None:
    """Rows that have only a digest must be of the wanted columns, in that order."""
    if stamp is None or stamp.names is not None or not wanted:
        return stamp
    if stamp.digest != digest_names(names := tuple(map(str, wanted))):
        raise DataError(
            "these rows were written with other columns than the model's, or in another order, and "
            "are cut off from the first row, which names them. Score the whole file with "
            "sparsewire.transform, or write it again with the model's columns in the model's order."
        )
    return Stamp(stamp.digest, names)


def stamp_for_file(stamp: Stamp | None, plan: ReadPlan) -> Stamp | None:
    """The stamp of a file's first row, with the names that hold for that file if any do."""
    if stamp is None and plan.feature_names is not None:
        raise DataError(
            "its columns have no names, so they cannot be chosen by name, or matched with those "
            "of other files."
        )
    model_columns = plan.signature.columns if plan.signature else None
    return complete_stamp(stamp, plan.feature_names or model_columns)


def fit_stamped(rows: Rows, stamp: Stamp | None, plan: ReadPlan) -> Rows:
    """A file's rows, with the columns of the whole input."""
    if stamp is None or stamp.names is None or not len(rows):
        return rows
    plan = (
        replace(plan, feature_names=stamp.names)
        if plan.signature and not plan.feature_names
        else plan
    )
    return fit_columns(with_names(rows, stamp), plan)
