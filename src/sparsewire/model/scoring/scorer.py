"""Scorer: rows or a table in, Predictions out, in bounded slices."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.names import select_columns
from sparsewire.batch.reading import check_width
from sparsewire.batch.rows import Rows, as_given
from sparsewire.batch.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.model import structure
from sparsewire.model.facts import facts_of
from sparsewire.model.inputs import checks
from sparsewire.model.inputs.usage import dense_width
from sparsewire.model.neighbours import label_references
from sparsewire.model.scoring.bad_rows import SEARCH_SECONDS, answer_or_locate
from sparsewire.model.scoring.batch_effects import BatchCheck
from sparsewire.model.scoring.calling import FEATURES, Caller
from sparsewire.model.scoring.crashes import CrashGuard
from sparsewire.model.scoring.frames import as_columns, has_own_names
from sparsewire.model.scoring.methods import (
    BY_CLASS,
    choose_methods,
    choose_threshold_method,
    find_tags,
    join_tag_scores,
    name_outputs,
    rank_classes,
    rank_columns,
    refuse_threshold,
)
from sparsewire.model.scoring.reasons import Explainer, check_method
from sparsewire.results import outputs
from sparsewire.results.predictions import Predictions, concat_predictions, with_failures
from sparsewire.results.reasons import Reasons
from sparsewire.results.statistics import Statistics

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
    one_call : whether to give the model all the rows of a batch at once, and not in slices.
    in_job : whether a batch is only a part of the input, and is sent again if its worker dies.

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
        threshold: float | None = None,
        on_error: str = "fail",
        input_layout: str | None = None,
        column_dtypes: Mapping[str, str] | None = None,
        input_names: list[str] | None = None,
        explainer: Explainer | None = None,
        counts: bool = False,
        one_call: bool = False,
        in_job: bool = False,
    ) -> None:
        self.caller = Caller(
            model, input_layout, column_dtypes=column_dtypes, one_call=one_call, top_k=top_k
        )
        self.info = facts_of(model, usage=self.caller.usage)
        self.methods = choose_methods(method, top_k, self.info)
        self.top_k = top_k
        self.threshold, self.first_method = threshold, self.methods[0]
        if threshold is not None:  # the labels then come from scores, and not from predict
            self.first_method = choose_threshold_method(self.info, self.methods, threshold)
        self.batch_check = BatchCheck(self.caller, self.first_method)
        self._crash_guard = CrashGuard() if in_job else None
        self._in_job = in_job
        self.blank: Predictions | None = None
        self._input_names = input_names
        self._counts = counts
        self._explainer = explainer
        self._mark = on_error == "mark"
        self.classes = structure.classes_of(model)
        self._names = model.class_names if structure.is_chain(model) else None
        each = self.classes if isinstance(self.classes, list) else [self.classes]
        self._class_count = sum(map(np.size, each))
        decides = self.methods[-1] == "decision_function"
        self._scores_pairs = decides and structure.scores_pairs(model)
        # Without classes of the model's own, class_names are for the columns of its transform.
        names_outputs = self._names and structure.classes_of(model.steps[-1][1]) is None
        self._by_class = self.methods[-1] in (*BY_CLASS, *["transform"] * bool(names_outputs))
        self._finds_neighbours = self.methods == (structure.KNEIGHBORS,)
        self._tags: Any = None if top_k is None or self._finds_neighbours else self._find_tags()
        self._ranked_width = 0 if self._tags is None else min(len(self._tags), SLICE_ROWS)
        if explainer:
            check_method(self.methods)

    def _find_tags(self) -> Any:
        if self.methods == ("transform",):
            return self.classes if self._by_class else name_outputs(self.caller.model)
        tags = find_tags(self.classes, structure.tag_names(self.caller.model))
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

    def iter_scores(self, rows: Rows | Table, *, counted: bool = True) -> Iterator[Predictions]:
        """The answers in consecutive slices, each with its errors numbered from 0.

        Unless they are `counted`, that is left to the caller, who may yet mark more rows.
        """
        if not len(rows):
            yield replace(self.blank) if self.blank is not None else self._guess_blank()
            return
        truth, rows = rows.labels, self._select_features(rows)
        start, seconds_left = 0, SEARCH_SECONDS
        while start < len(rows):
            some = rows[start : start + self._choose_slice_rows(rows)]
            X = some if isinstance(some, Table) else as_given(some)
            deadline = time.monotonic() + seconds_left
            is_cut = not self.caller.one_call and (self._in_job or len(some) < len(rows))
            answer = partial(self.answer, check=True) if is_cut else self.answer
            if self._crash_guard:
                answer = partial(self._crash_guard.call, answer)
            try:
                part = answer_or_locate(answer, self.caller, X, mark=self._mark, deadline=deadline)
            except DataError as error:
                raise error.within(records=start) from None
            if part.errors:
                seconds_left = deadline - time.monotonic()
            if len(part.errors) == len(part):
                part = with_failures(self.blank, part.errors)
            elif part.statistics is not None and counted:
                labels = outputs.take(truth, slice(start, start + len(part)))
                self.count(part.statistics, part, labels)
            start += X.shape[0]
            yield part

    def count(self, statistics: Statistics, answers: Predictions, truth: Any) -> Any:
        """Count these answers, and return them as `Statistics.count_answers` does."""
        if self.methods == ("transform",):
            return None
        if self.methods[-1] not in ("predict", structure.KNEIGHBORS, *BY_CLASS):
            # Its output says nothing of classes.
            if len(self.methods) == 1:
                return statistics.count_answers(answers)
            if self.classes is None:
                return None
            answers = replace(answers, scores=None)
        judged = self.classes is not None or self.methods == ("predict",)
        truth = self._names.of_true_labels(truth) if self._names and judged else truth
        return statistics.count_answers(
            answers, truth if judged else None, self.classes, self.methods[-1]
        )

    def answer(self, X: Any, *, check: bool = False) -> Predictions:
        """The answers for one slice. The model's own exceptions pass through."""
        statistics = Statistics() if self._counts else None
        started = time.monotonic()
        results = [self.caller(self.first_method, X, statistics)]
        if check:
            self.batch_check.run(X, results[0], time.monotonic() - started)
        for method in self.methods[1:]:
            results.append(results[0] if method == self.first_method else self.caller(method, X))
        if self.threshold is not None:
            results[0] = self._apply_threshold(X, results[0])
        if self._finds_neighbours:
            labels = label_references(self.caller.model, results[0]["reference"].copy())
            answers = Predictions(labels, results[0]["distance"].copy())
        elif self.top_k is not None:
            answers = Predictions(*self._rank(results[0], self.top_k))
        else:
            answers = self._as_predictions(results)
        answers.statistics = statistics
        if self._explainer:
            answers.reasons = self._explainer.explain(self.caller(FEATURES, X), answers)
        if self.blank is None:
            self.blank = deepcopy(answers[:0])  # a view would keep the whole slice alive
        return answers

    def _rank(self, output: Any, k: int) -> tuple[Any, Any]:
        tags = self._tags
        if self.methods != ("transform",):
            scores = join_tag_scores(self._as_array(output), self.classes)
            return rank_classes(scores, tags, k)
        if has_own_names(output) and not self._by_class:
            tags = np.array(list(map(str, output.columns)), object)
        return rank_columns(np.asarray(output) if has_own_names(output) else output, tags, k)

    def _as_array(self, output: Any) -> Any:
        """A DataFrame of scores as an array, in the order of the classes if it names them."""
        if not has_own_names(output):
            return output
        classes = self.classes.tolist() if isinstance(self.classes, np.ndarray) else []
        return np.asarray(output[classes] if {*classes} == {*output.columns} else output)

    def _apply_threshold(self, X: Any, scores: Any) -> Any:
        # A multi-label model may also call its classes 0 and 1. Only its labels show what it is.
        if self.blank is None and self.caller("predict", X).shape[1:] not in ((), (1,)):
            raise refuse_threshold(self.info)
        second = self._as_array(scores).reshape(len(scores), -1)[:, -1]
        return self.classes[(second >= self.threshold).astype(np.intp)]

    def _as_predictions(self, results: list[Any]) -> Predictions:
        # A DataFrame keeps its columns, unless reasons are to be found from it.
        frames = [has_own_names(each, self.classes) and not self._explainer for each in results]
        columns = (as_columns(frame, self.blank) for frame in compress(results, frames))
        further = tuple(column for each in columns for column in each)
        if all(frames):
            return Predictions(further=further)
        if frames[-1]:
            return Predictions(self._as_array(results[0]), further=further)
        results = [
            None if kept else self._as_array(x) for x, kept in zip(results, frames, strict=True)
        ]
        last = results[-1]
        if self.methods == ("predict",):
            if self._names and last.ndim == 2:  # a column for each tag
                return Predictions(labels=last, classes=self.classes)
            is_label = (
                self.classes is not None or getattr(last, "dtype", np.dtype(float)).kind in "OSUT"
            )
            return Predictions(labels=last) if is_label else Predictions(scores=last)
        by_class = self._by_class and self._has_class_columns(last)
        labels = results[0] if len(results) > 1 else None
        return Predictions(
            labels, last, classes=self.classes if by_class else None, further=further
        )

    def _has_class_columns(self, scores: Any) -> bool:
        if isinstance(scores, list) or isinstance(self.classes, list):
            return isinstance(scores, list) and isinstance(self.classes, list)
        if self.classes is None or scores.shape[1:] != self.classes.shape:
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
        if self.caller.one_call:
            return len(rows)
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
        width = outputs.as_table(scores).shape[1] if dense else 1
        columns = max(width, self._class_count, len(self.blank.further), self._ranked_width)
        return max(1, min(most, SLICE_BYTES // (8 * columns)))

    def _select_features(self, rows: Rows | Table) -> Rows | Table:
        """The model's columns in its order, or an error if they do not suit it."""
        if isinstance(rows, Table):
            table = Table(checks.model_features(self.info, rows))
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
