"""Probes: synthetic rows and a model's answers to them, which another machine must reproduce.

They are made of the model's own words and categories, and for a matrix or text hold its 200
heaviest features. A row with a tie between neighbours does not count.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.table import Table
from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.package.manifest import ModelInfo, Probes
from sparsewire.model.probe_rows import (
    ROWS,
    dump_rows,
    load_rows,
    make_candidates,
    synthetic_rows,
    with_heaviest,
)
from sparsewire.model.scoring.calling import FAULTS, FEATURES, WIDEST_DENSE_ROW, Caller
from sparsewire.model.scoring.comparison import (
    KEPT_COLUMNS,
    USUAL_ROUNDING,
    agree,
    agreeing_rows,
    digest,
    find_clear_leads,
)
from sparsewire.model.scoring.reasons import make_features, working_steps
from sparsewire.results import outputs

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
    # A class that states only its width may still want a DataFrame, and ask for `X.age`.
    asked = [getattr(error, "obj", None) for error in errors]
    if usage.shows_only_width and not any(map(sp.issparse, asked)):
        guessed = False
    if isinstance(first, ModelError) and not guessed:
        raise first
    failure = f"{type(first).__name__}: {str(first).strip().rstrip('.')[:500]}"
    refused = (
        isinstance(e, ValueError | LookupError) and not isinstance(e, FAULTS) for e in errors
    )
    if any(refused) or (guessed and not isinstance(first, ImportError | NameError)):
        warn(f"The model refuses synthetic rows, so only real ones can prove it ({failure}).")
        return None
    if ours := next((error for error in errors if isinstance(error, ModelError)), None):
        raise ours
    entry = f" If rows enter later, set from_step to one of: {', '.join(info.steps[1:])}."
    raise ModelError(f"a trial prediction failed with {failure}.{entry if info.steps[1:] else ''}")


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
        if not agree(outputs.take(first, rows), again).all():
            return False
    return True


def layout_matters(caller: Caller, method: str, X: Any) -> bool:
    """Whether a model that takes both layouts answers differently for the same rows."""
    if isinstance(X, Table) or method == structure.KNEIGHBORS:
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
            if (~agree(caller(method, rows), dense(method, rows))).mean() > 0.01:
                return True
    return False


def record(caller: Caller, methods: tuple[str, ...], X: Any) -> Probes:
    """The model's answers to X by every method that works, less any row that is a close call."""
    with suppress(Exception):  # a model may take only certain values
        caller(methods[0], heavier := with_heaviest(caller.model, X))
        X = heavier
    answers = {}
    for method in methods:
        with suppress(Exception):  # some have a method that they cannot serve, and say so if asked
            answers[method] = caller(method, X)
    firm = (
        find_clear_leads(answers.get("predict_proba", answers.get("decision_function")))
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
            return np.flatnonzero(agree(answers["predict"], caller("predict", nudged)))
    return []


def _has_neighbors(step: Any) -> bool:
    return structure.is_a(step, "KNeighborsClassifier", "KNeighborsRegressor")


def _find_ties(step: Any, features: Any) -> Any:
    """The rows whose last neighbour is as near as the next, so that CPUs may choose differently."""
    tied = np.zeros(features.shape[0], bool)
    if _has_neighbors(step) and step.n_samples_fit_ > step.n_neighbors:
        last, following = step.kneighbors(features, step.n_neighbors + 1)[0][:, -2:].T
        tied = np.isclose(last, following, rtol=USUAL_ROUNDING, atol=0)
    for part in structure.wrapped_by(step):
        tied |= _find_ties(working_steps(part)[-1], make_features(part, features))
    return tied


def replay(caller: Caller, probes: Probes) -> str | None:
    """How the model's answers differ from the recorded ones, or None if they do not."""
    X = load_rows(probes)
    for method, expected in probes["answers"].items():
        try:
            same = agreeing_rows(expected, digest(caller(method, X)))
            if not same.all() and any(map(_has_neighbors, structure.parts_of(caller.model))):
                same |= _find_ties(working_steps(caller.model)[-1], caller(FEATURES, X))
        except Exception as error:
            return f"its {method} fails with {type(error).__name__}: {error}"
        if not same.all():
            return f"its {method} differs on {(~same).sum()} of {len(same)} probe rows"
    return None
