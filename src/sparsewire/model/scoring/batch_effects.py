"""Refusing a model whose answer for a row depends on the other rows of its batch.

A job cuts its input into batches, so such a model would not answer as in one call on all rows.
Made-up rows may not show that: `pd.to_datetime` guesses a format from a batch's first row. So a few
real rows are scored again in other company.

That is done for models with unknown steps, or whose made-up rows raise a doubt: in a worker's first
two batches, and then for 1.5% of its time. NMF solves a whole batch at once, so its answers may
differ by 0.1% of the largest.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.batch import can_concat, concat_batches
from sparsewire.batch.table import Table
from sparsewire.errors import DataError
from sparsewire.model import structure
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.scoring.comparison import RANDOM, agree, digest, find_clear_leads, is_random
from sparsewire.results import outputs

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 16
FIRST_CHECKS = 2  # are made whatever they cost
TIME_SHARE = 0.015  # of the time spent scoring, for the later ones
NMF_SLACK = 1e-3  # of the largest answer: its solver stops when the whole batch has converged

REFUSAL = (
    "the model's answer for a row depends on the other rows of its batch, as when a step takes a "
    'mean or guesses a date format. For the answers of one call on all rows, give batch_size="all" '
    "(--batch-size all), or else a number of rows. A server takes SPARSEWIRE_BATCH_SIZE."
)


class BatchCheck:
    """Checks some of the batches of one process.

    Attributes
    ----------
    wanted : whether the model has a step that we do not know, or made-up rows raised a doubt.
    """

    def __init__(self, caller: Caller, method: str) -> None:
        parts = structure.parts_of(caller.model)
        self.wanted = any(map(structure.is_opaque, parts))
        self._slack = NMF_SLACK if any(structure.is_a(part, "NMF") for part in parts) else 0.0
        self._caller, self._method = caller, method
        # Scores show a dependence that changes only a few labels.
        finer = {"predict_proba", "decision_function"} & {*structure.methods_of(caller.model)}
        self._finest = min(finer) if finer and method == "predict" else method
        self._earlier: Any = None  # the first row of the first batch
        self._checks, self._allowance, self._refused = 0, 0.0, False

    def run(self, X: Any, output: Any, seconds: float) -> None:
        """`output` is the method's for X, which took `seconds`."""
        self._allowance += TIME_SHARE * seconds
        is_due = self._checks < FIRST_CHECKS or self._allowance > 0
        if self.wanted and is_due and X.shape[0] > 1 and not self._refused:
            started = time.monotonic()
            # A step may fail on a few rows, as `qcut` does, and still answer half of them.
            for count in (SAMPLE_ROWS, X.shape[0]):
                with suppress(Exception):
                    samples = _choose_samples(output, min(count, X.shape[0] // 2))
                    self._refused = any(self._shows_effect(X, output, rows) for rows in samples)
                    break
            self._earlier = X[np.zeros(1, int)] if self._earlier is None else self._earlier
            self._checks += 1
            self._allowance -= time.monotonic() - started
        if self._refused:
            raise DataError(REFUSAL)

    def _shows_effect(self, X: Any, output: Any, rows: Any) -> bool:
        if not self.wanted:
            return False
        method, finest = self._method, self._finest
        company = _join(self._earlier, X[rows])

        def ask(name: str, some: Any) -> Any:
            """The answers for the sample, with which `some` ends."""
            return outputs.take(self._caller(name, some), slice(some.shape[0] - len(rows), None))

        apart = ask(method, company)
        same = agree(outputs.take(output, rows), apart)
        if finest != method:
            apart, others = ask(finest, company), X[np.r_[: min(X.shape[0], SAMPLE_ROWS), rows]]
        if same.all() and (finest == method or agree(ask(finest, others), apart).all()):
            return False
        if any(is_random(partial(self._caller, name), X) for name in {method, finest}):
            logger.warning("%s", RANDOM)
            self.wanted = False
            return False
        # The whole batch sets the scale of rounding.
        scores = self._caller(finest, X)
        together = outputs.take(scores, rows)
        both = outputs.concat([together, scores]), outputs.concat([apart, scores])
        if not agree(*both, self._slack).all():
            return True
        if finest == method or same.all():
            return False
        # Labels differ and scores do not. Rounding explains that only in a close call.
        is_clear = np.isin(rows[~same], find_clear_leads(scores)).any()
        return bool(is_clear or digest(together) == digest(apart))


def _choose_samples(output: Any, count: int) -> Iterator[Any]:
    """Rows from all over the batch, last first; then those with the highest answers.

    The second sample is unlike the batch, so that its mean and its ranks differ too.
    """
    first = output[0] if isinstance(output, list) else output
    yield np.linspace(first.shape[0] - 1, 1, count).astype(int)
    if not sp.issparse(first):
        column = outputs.as_table(first)[:, 0]
        yield np.argsort(column.astype(str) if column.dtype == object else column)[-count:]


def _join(first: Any, rows: Any) -> Any:
    """The rows after one of another batch, if that changes none of their types."""
    if type(first) is not type(rows):
        return rows
    if isinstance(rows, Table):
        return concat_batches([first, rows]) if can_concat(first, rows) else rows
    fits = (first.dtype, first.shape[1]) == (rows.dtype, rows.shape[1])
    return outputs.concat([first, rows]) if fits else rows
