"""Probes: synthetic rows and a model's answers to them, which another machine must reproduce."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core import outputs
from sparsewire.core.table import Table
from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.package.manifest import ModelInfo, Probes
from sparsewire.model.probe_rows import ROWS, dump_rows, load_rows, make_candidates, synthetic_rows
from sparsewire.model.scoring.bad_rows import FAULTS
from sparsewire.model.scoring.calling import WIDEST_DENSE_ROW, Caller

KEPT_COLUMNS = 16  # wider answers are stored as so many weighted sums

# Of the largest answer. Other CPUs add in another order, at times in float32 inside the model.
ROUNDING = {"float32": 1e-4, "float16": 1e-2}
USUAL_ROUNDING = 1e-5
SUM_ROUNDING = 1e-12  # of weighted sums of whole numbers, as another machine's cosine may differ

UNSTEADY = (
    "The model's answers depend on chance or on the other rows of a batch. They cannot be "
    "checked at start-up, and may differ from those of one call on all the rows."
)

NO_WIDTH = (
    "The model does not state its width (n_features_in_), so there was no trial "
    "prediction, and the width of the rows is not checked."
)

Ask = Callable[[Any], Any]


def run_trial(ask: Ask, usage: Usage, info: ModelInfo, warn: Callable[[str], None]) -> Any:
    """The first synthetic rows that the model answers, or None if it takes only real ones."""
    errors = []
    for X in make_candidates(usage, info.n_features if info.takes_numbers else None):
        try:
            ask(X)
        except Exception as error:
            errors.append(error)
        else:
            return X
    if not errors:
        warn(NO_WIDTH if info.takes_numbers else "The model tells too little to make up rows.")
        return None
    first = errors[0]
    guessed = any(usage.opaque or column.type is None for column in usage.columns.values())
    if isinstance(first, ModelError) and not guessed:
        raise first
    failure = f"{type(first).__name__}: {str(first).strip().rstrip('.')[:500]}"
    refused = (
        isinstance(e, ValueError | LookupError) and not isinstance(e, FAULTS) for e in errors
    )
    if any(refused) or (guessed and not isinstance(first, ImportError | NameError)):
        warn(f"The model refuses synthetic rows, so only real ones can prove it ({failure}).")
        return None
    entry = f" If rows enter later, set from_step to one of: {', '.join(info.steps[1:])}."
    raise ModelError(f"a trial prediction failed with {failure}.{entry if info.steps[1:] else ''}")


def digest(output: Any) -> dict[str, Any]:
    """An output as JSON can hold it, small however wide the output is."""
    table = output if sp.issparse(output) else outputs.as_table(output)
    rows, columns = table.shape
    if table.dtype.kind not in "biuf":
        texts = [[str(outputs.readable_label(value)) for value in row] for row in table]
        return {"columns": columns, "dtype": "text", "values": texts}
    dtype = table.dtype.name
    if columns > KEPT_COLUMNS:
        entries = sp.coo_matrix(table)
        weighted = (
            entries.data * (1.5 + np.cos(entries.col * float(n + 1))) for n in range(KEPT_COLUMNS)
        )
        table = np.column_stack([np.bincount(entries.row, part, rows) for part in weighted])
    table = outputs.as_table(table)
    values = table.astype(object)
    values[~np.isfinite(table)] = None
    return {"columns": columns, "dtype": dtype, "values": values.tolist()}


def agreeing_rows(one: dict[str, Any], other: dict[str, Any]) -> Any:
    """For each row, whether two digests are equal but for rounding."""
    kinds = {one["dtype"], other["dtype"]}
    floats = any("float" in kind for kind in kinds)
    rounds = "text" not in kinds and (floats or one["columns"] > KEPT_COLUMNS)
    if not rounds or one["columns"] != other["columns"]:
        return np.array([a == b for a, b in zip(one["values"], other["values"], strict=True)])
    a, b = np.array(one["values"], float), np.array(other["values"], float)
    rounding = max(ROUNDING.get(kind, USUAL_ROUNDING if floats else SUM_ROUNDING) for kind in kinds)
    scale = np.nan_to_num(np.abs(a)).max(initial=0)
    return np.isclose(a, b, rtol=0, atol=rounding * scale + 1e-12, equal_nan=True).all(axis=1)


def _agree(one: Any, other: Any) -> Any:
    return agreeing_rows(digest(one), digest(other))


def is_steady(ask: Ask, X: Any) -> bool:
    """Whether each row gets the same answer again, in another order and in other company."""
    first = ask(X)
    count = X.shape[0]
    everyone = np.arange(count)
    for rows in (everyone[::-1], everyone[: count // 2], everyone[-1:], np.tile(everyone[1:], 3)):
        try:
            again = ask(X[rows])
        except Exception:
            return False
        if not _agree(outputs.take(first, rows), again).all():
            return False
    return True


def layout_matters(caller: Caller, method: str, X: Any) -> bool:
    """Whether a model that takes both layouts answers differently for the same rows."""
    if isinstance(X, Table):
        return False
    width = X.shape[1]
    if caller.quirks.dense_only or width > WIDEST_DENSE_ROW:
        return False
    dense = Caller(caller.model, "dense", caller.usage)
    # A tree shows it only in some of its leaves, so take as many rows as are cheap to compare.
    classes = structure.classes_of(caller.model)
    row_cost = width + KEPT_COLUMNS * (0 if classes is None else len(classes))
    count = max(ROWS, min(256, (1 << 22) // row_cost))
    for rows in (
        X,
        *(synthetic_rows(width, count, density=d).astype(X.dtype) for d in (0.15, 0.6)),
    ):
        with suppress(Exception):  # one that refuses a layout does so loudly
            # Neighbours tie and clusters border, so rounding alone may move a rare row.
            if (~_agree(caller(method, rows), dense(method, rows))).mean() > 0.01:
                return True
    return False


def record(caller: Caller, methods: tuple[str, ...], X: Any) -> Probes:
    """The model's answers to X by every method that works, less any row that is a close call."""
    answers = {}
    for method in methods:
        with suppress(Exception):  # some have a method that they cannot serve, and say so if asked
            answers[method] = caller(method, X)
    firm = (
        _find_clear_leads(answers)
        if isinstance(X, Table)
        else _find_firm_labels(caller, answers, X)
    )
    if len(firm):
        X, answers = X[firm], {name: outputs.take(each, firm) for name, each in answers.items()}
    return {**dump_rows(X), "answers": {name: digest(each) for name, each in answers.items()}}


def _find_firm_labels(caller: Caller, answers: dict[str, Any], X: Any) -> Any:
    """The rows of a matrix whose label survives a nudge. None of them, if it cannot be told."""
    if "predict" in answers and len(answers) > 1:
        with suppress(Exception):
            nudged = X.copy()
            nudged.data *= 1 + 1e-6 * np.cos(np.arange(X.nnz))
            return np.flatnonzero(_agree(answers["predict"], caller("predict", nudged)))
    return []


def _find_clear_leads(answers: dict[str, Any]) -> Any:
    """The rows whose best class leads by more than rounding. Text cannot be nudged to see."""
    scores = answers.get("predict_proba", answers.get("decision_function"))
    if not isinstance(scores, np.ndarray):
        return []
    table = outputs.as_table(scores)
    best = np.sort(table if table.shape[1] > 1 else np.hstack([-table, table]), axis=1)[:, -2:]
    return np.flatnonzero(best[:, 1] - best[:, 0] > USUAL_ROUNDING)


def replay(caller: Caller, probes: Probes) -> str | None:
    """How the model's answers differ from the recorded ones, or None if they do not."""
    X = load_rows(probes)
    for method, expected in probes["answers"].items():
        try:
            same = agreeing_rows(expected, digest(caller(method, X)))
        except Exception as error:
            return f"its {method} fails with {type(error).__name__}: {error}"
        if not same.all():
            return f"its {method} differs on {(~same).sum()} of {len(same)} probe rows"
    return None
