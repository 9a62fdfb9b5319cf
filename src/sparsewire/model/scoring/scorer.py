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
from sparsewire.core.names import select_columns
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
from sparsewire.model.scoring.bad_rows import SEARCH_SECONDS, answer_or_locate
from sparsewire.model.scoring.calling import FEATURES, Caller
from sparsewire.model.scoring.methods import (
    choose_methods,
    find_tags,
    join_tag_scores,
    rank_classes,
)
from sparsewire.model.scoring.reasons import Explainer, check_method

SLICE_ROWS = 8192
SLICE_BYTES = 32 << 20  # of the scores that one slice may come to
ENCODED_BYTES = 128 << 20  # of the features of one slice, where they are made dense
FIRST_SLICE_ROWS = 256  # while the width of the output is unknown


class Scorer:
    """Scores rows with one choice of methods. Making one does not predict.

    Parameters
    ----------
    input_names : the names of the columns of rows that bring none. None: they are the model's.
    counts : whether the answers carry statistics.

    Attributes
    ----------
    blank : the answers to no rows, which show their dtype and shape; None until one is seen.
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
        self.caller = Caller(model, input_layout, column_dtypes=column_dtypes)
        self.info = facts_of(model, usage=self.caller.usage)
        self.methods = choose_methods(method, top_k, self.info.methods or (), type(model).__name__)
        self.top_k = top_k
        self.blank: Predictions | None = None
        self._input_names = input_names
        self._counts = counts
        self._explainer = explainer
        self._mark = on_error == "mark"
        self._classes = structure.classes_of(model)
        each = self._classes if isinstance(self._classes, list) else [self._classes]
        self._class_count = sum(map(np.size, each))
        decides = self.methods[-1] == "decision_function"
        self._scores_pairs = decides and structure.scores_pairs(model)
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
        truth, rows = rows.labels, self._select_features(rows)
        start, seconds_left = 0, SEARCH_SECONDS
        while start < len(rows):
            some = rows[start : start + self._choose_slice_rows(rows)]
            X = some if isinstance(some, Table) else as_given(some)
            deadline = time.monotonic() + seconds_left
            try:
                part = answer_or_locate(
                    self.answer, self.caller.usage, X, mark=self._mark, deadline=deadline
                )
            except DataError as error:
                raise error.within(records=start) from None
            if part.errors:
                seconds_left = deadline - time.monotonic()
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
        statistics = Statistics() if self._counts else None
        results = [self.caller(self.methods[0], X, statistics)]
        results += [self.caller(method, X) for method in self.methods[1:]]
        if self.top_k is not None:
            scores = join_tag_scores(results[0], self._classes)
            answers = Predictions(*rank_classes(scores, self._tags, self.top_k))
        else:
            answers = self._as_predictions(results)
        answers.statistics = statistics
        if self._explainer:
            answers.reasons = self._explainer.explain(self.caller(FEATURES, X), answers)
        if self.blank is None:
            self.blank = deepcopy(answers[:0])  # a view would keep the whole slice alive
        return answers

    def _as_predictions(self, results: list[Any]) -> Predictions:
        last = results[-1]
        if self.methods == ("predict",):
            is_label = (
                self._classes is not None or getattr(last, "dtype", np.dtype(float)).kind in "OSUT"
            )
            return Predictions(labels=last) if is_label else Predictions(scores=last)
        by_class = self.methods[-1] != "transform" and self._has_class_columns(last)
        labels = results[0] if len(results) > 1 else None
        return Predictions(labels, last, classes=self._classes if by_class else None)

    def _has_class_columns(self, scores: Any) -> bool:
        if isinstance(scores, list) or isinstance(self._classes, list):
            return isinstance(scores, list) and isinstance(self._classes, list)
        if self._classes is None or scores.shape[1:] != self._classes.shape:
            return False
        return not self._scores_pairs

    def _guess_blank(self) -> Predictions:
        blank = self._as_predictions([np.empty(0) for _ in self.methods])
        return replace(blank, reasons=Reasons.of_lists([])) if self._explainer else blank

    @cached_property
    def _dense_width(self) -> int:
        return dense_width(self.caller.model)

    def _choose_slice_rows(self, rows: Rows | Table) -> int:
        """As many as keep the dense features and the scores of one slice within their bounds."""
        width = 1
        if isinstance(rows, Table):
            width = self._dense_width
        elif self._explainer and self.caller.makes_dense:  # it gets the whole slice's features
            width = rows.X.shape[1]
        most = min(SLICE_ROWS, ENCODED_BYTES // (8 * width))
        if self.blank is None:
            return max(1, min(most, FIRST_SLICE_ROWS))
        scores = self.blank.scores
        dense = scores is not None and not sp.issparse(scores)
        # predict works out a score for every class, although it returns only one label.
        columns = max(outputs.as_table(scores).shape[1] if dense else 1, self._class_count)
        return max(1, min(most, SLICE_BYTES // (8 * columns)))

    def _select_features(self, rows: Rows | Table) -> Rows | Table:
        """The model's columns in its order, or an error if they do not suit it."""
        if isinstance(rows, Table):
            table = Table(checks.model_features(self.info, rows.features))
            checks.check_table(self.info, table, cells=not self._mark)
            return table
        checks.check_takes_numbers(self.info, DataError)
        rows = self.in_model_order(rows)
        checks.check_width(self.info, rows.X.shape[1])
        return rows

    def in_model_order(self, rows: Rows) -> Rows:
        names = self._input_names if rows.feature_names is None else rows.feature_names.tolist()
        wanted = checks.columns_for(self.info, names)
        if names is None or wanted is None or wanted == names:
            return rows
        check_width(rows.X.shape[1], len(names))
        return select_columns(replace(rows, feature_names=np.array(names, object)), wanted)
