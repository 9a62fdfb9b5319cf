"""Scorer: rows or a table in, Predictions out, in bounded slices."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core import outputs
from sparsewire.core.predictions import Predictions, concat_predictions, with_failures
from sparsewire.core.reading import check_width
from sparsewire.core.reasons import Reasons
from sparsewire.core.rows import Rows, as_given
from sparsewire.core.statistics import Statistics
from sparsewire.core.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.model import structure
from sparsewire.model.inputs import checks
from sparsewire.model.inputs.usage import dense_width
from sparsewire.model.package.facts import facts_of
from sparsewire.model.scoring.bad_cells import Blame
from sparsewire.model.scoring.bad_rows import SEARCH_SECONDS, answer_or_locate
from sparsewire.model.scoring.calling import FEATURES, Caller
from sparsewire.model.scoring.methods import choose_methods, find_tags, tag_scores, top
from sparsewire.model.scoring.reasons import Explainer, check_method

SLICE_ROWS = 8192
SLICE_BYTES = 32 << 20  # of the scores that one slice may come to
ENCODED_BYTES = 128 << 20  # of a slice of a table, where the model's own steps make it dense
FIRST_SLICE_ROWS = 256  # while the width of the output is unknown


class Scorer:
    """Scores rows with one choice of methods. Making one does not predict.

    Attributes
    ----------
    blank : the answers to no rows, which show their dtype and shape; None until one is seen.
    input_names : the names of the columns of rows that bring none. None: they are the model's.
    counts : whether the answers carry statistics.
    """

    def __init__(
        self,
        model: Any,
        *,
        method: str | Sequence[str] = "predict",
        top_k: int | None = None,
        on_error: str = "fail",
        input_layout: str | None = None,
        column_dtypes: Mapping[str, str] | None = None,
        input_names: list[str] | None = None,
        explainer: Explainer | None = None,
        counts: bool = False,
    ) -> None:
        self.caller = Caller(model, input_layout)
        self.caller.column_dtypes = {**self.caller.column_dtypes, **(column_dtypes or {})}
        self.info = facts_of(model, usage=self.caller.usage)
        self.methods = choose_methods(method, top_k, self.info.methods or (), type(model).__name__)
        self.top_k = top_k
        self.blank: Predictions | None = None
        self.input_names = input_names
        self.counts = counts
        self._explainer = explainer
        self._mark = on_error == "mark"
        self._classes = structure.classes_of(model)
        each = self._classes if isinstance(self._classes, list) else [self._classes]
        self._class_count = sum(map(np.size, each))
        self._scores_pairs = self.methods[-1] == "decision_function" and structure.scores_pairs(
            model
        )
        self._tags: Any = None if top_k is None else self._find_tags()
        if explainer:
            check_method(self.methods)

    def _find_tags(self) -> Any:
        tags = find_tags(self._classes, structure.tag_names(self.caller.model))
        if tags is None:
            raise ModelError(f"top_k ranks classes, and this {self.info.estimator} has none.")
        if self._scores_pairs:
            raise ModelError(
                "top_k needs a score for each class, and this model scores pairs of classes "
                '(one-vs-one). Set its decision_function_shape to "ovr".'
            )
        return tags

    def score(self, rows: Rows | Table) -> Predictions:
        """One answer for each row, without the ids."""
        return concat_predictions(self.iter_scores(rows))

    def iter_scores(self, rows: Rows | Table) -> Iterator[Predictions]:
        """The answers in consecutive slices, each with its errors numbered from 0."""
        if not len(rows):
            yield replace(self.blank) if self.blank is not None else self._guess_blank()
            return
        blame, most = None, SLICE_ROWS
        truth = rows.labels
        if isinstance(rows, Table):
            rows = Table(checks.model_features(self.info, rows.features))
            checks.check_table(self.info, rows, cells=not self._mark)
            blame = Blame(self.caller.usage)
            most = max(1, ENCODED_BYTES // (8 * self._dense_width))
        else:
            checks.check_takes_numbers(self.info, DataError)
            rows = self.in_model_order(rows)
            checks.check_width(self.info, rows.X.shape[1])
        deadline = time.monotonic() + SEARCH_SECONDS
        start = 0
        while start < len(rows):
            some = rows[start : start + min(self._slice_rows(), most)]
            X = some if isinstance(some, Table) else as_given(some)
            try:
                part = answer_or_locate(
                    self.answer, X, mark=self._mark, deadline=deadline, blame=blame
                )
            except DataError as error:
                raise error.within(records=start) from None
            if len(part.errors) == len(part):
                part = with_failures(self.blank, part.errors)
            elif part.statistics is not None and self.methods != ("transform",):
                labels = outputs.take(truth, slice(start, start + len(part)))
                judged = self._classes is not None or self.methods == ("predict",)
                part.statistics.count_answers(part, labels if judged else None, self._classes)
            start += X.shape[0]
            yield part

    def answer(self, X: Any) -> Predictions:
        """The answers for one slice. The model's own exceptions pass through."""
        statistics = Statistics() if self.counts else None
        results = [self.caller(self.methods[0], X, statistics)]
        results += [self.caller(method, X) for method in self.methods[1:]]
        if self.top_k is not None:
            answers = Predictions(
                *top(tag_scores(results[0], self._classes), self._tags, self.top_k)
            )
        else:
            answers = self._named(results)
        answers.statistics = statistics
        if self._explainer:
            answers.reasons = self._explainer.explain(self.caller(FEATURES, X), answers)
        if self.blank is None:
            self.blank = deepcopy(answers[:0])  # a view would keep the whole slice alive
        return answers

    def _named(self, results: list[Any]) -> Predictions:
        last = results[-1]
        if self.methods == ("predict",):
            is_label = (
                self._classes is not None or getattr(last, "dtype", np.dtype(float)).kind in "OSUT"
            )
            return Predictions(labels=last) if is_label else Predictions(scores=last)
        by_class = self.methods[-1] != "transform" and self._names_columns(last)
        labels = results[0] if len(results) > 1 else None
        return Predictions(labels, last, classes=self._classes if by_class else None)

    def _names_columns(self, scores: Any) -> bool:
        if isinstance(scores, list) or isinstance(self._classes, list):
            return isinstance(scores, list) and isinstance(self._classes, list)
        if self._classes is None or scores.shape[1:] != self._classes.shape:
            return False
        return not self._scores_pairs

    def _guess_blank(self) -> Predictions:
        blank = self._named([np.empty(0) for _ in self.methods])
        return replace(blank, reasons=Reasons.of_lists([])) if self._explainer else blank

    @cached_property
    def _dense_width(self) -> int:
        return dense_width(self.caller.model)

    def _slice_rows(self) -> int:
        if self.blank is None:
            return FIRST_SLICE_ROWS
        scores = self.blank.scores
        dense = scores is not None and not sp.issparse(scores)
        # predict works out a score for every class, although it returns only one label.
        columns = max(outputs.as_table(scores).shape[1] if dense else 1, self._class_count)
        return max(1, min(SLICE_ROWS, SLICE_BYTES // (8 * columns)))

    def in_model_order(self, rows: Rows) -> Rows:
        names = self.input_names if rows.feature_names is None else rows.feature_names.tolist()
        wanted = checks.columns_for(self.info, names)
        if names is None or wanted is None or wanted == names:
            return rows
        check_width(rows.X.shape[1], len(names))
        places = {name: place for place, name in enumerate(names)}
        X = rows.X[:, [places[name] for name in wanted]]
        return replace(rows, X=X, feature_names=np.array(wanted, object))
