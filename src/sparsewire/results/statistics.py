"""Statistics: what a job's summary is made from. Each batch has its own, and they add up.

The totals are the same however the rows were split and in whatever order the parts are added.
Only `first_errors` goes by the order, and `workers` by the run.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from heapq import nsmallest
from typing import Any, Protocol, Self

import msgspec
import numpy as np
import scipy.sparse as sp

from sparsewire.errors import DataError
from sparsewire.results import outputs
from sparsewire.results.agreement import Agreement
from sparsewire.results.curves import THRESHOLDS, Curves
from sparsewire.results.metrics import Confusion, Residuals, TagCounts, count_labels, label_name
from sparsewire.results.sketches import Histogram, Tally

MAX_CAUSES = 50
MAX_ERRORS_SHOWN = 10
MAX_LABELS = 100_000
MAX_UNSEEN_VALUES = 20

_QUOTED = re.compile(r"""(column )?(?<!\w)b?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMBER = re.compile(r"'[^']*'|(?<![\w-])-?\d(?:[\w,.+-]*\w)?")


class Answers(Protocol):
    """The part of `Predictions` that is counted."""

    labels: Any
    scores: Any
    ids: Any
    classes: Any
    errors: dict[int, str]
    statistics: Statistics | None

    def __len__(self) -> int: ...


class Worker(msgspec.Struct, omit_defaults=True):
    rows: int = 0
    seconds: dict[str, float] = {}  # by stage
    span: tuple[float, ...] = ()  # when its first row began and its last ended, by its own clock


class Statistics(msgspec.Struct, omit_defaults=True):
    """Counts of one batch or many.

    Attributes
    ----------
    causes : why rows were marked. `first_errors` has the row, id and cause of the first few.
    labels : the predicted classes.
    scores, score_kind : each row's one score: a "confidence", a "margin", a "score", or the
        "distance" to its nearest reference.
    inspected, empty : the rows whose features were seen, and those in which none was known.
    unseen : by column, the categories that the model was not fitted with.
    confusion, tags, residuals, curves : the answers against the input's labels.
    further : the answers of each further model, which have their `agreement` with these.
    workers : who did the rows, and in what time.
    """

    rows: int = 0
    causes: Tally = msgspec.field(default_factory=Tally)
    first_errors: list[tuple[int, str | None, str]] = []
    labels: Tally = msgspec.field(default_factory=Tally)
    scores: Histogram = msgspec.field(default_factory=Histogram)
    score_kind: str = ""
    inspected: int = 0
    empty: int = 0
    unseen: dict[str, Tally] = {}
    confusion: Confusion | None = None
    tags: TagCounts | None = None
    residuals: Residuals | None = None
    curves: Curves | None = None
    further: dict[str, Statistics] = {}
    agreement: Agreement | None = None
    workers: dict[str, Worker] = {}

    def add(self, later: Statistics) -> None:
        room = MAX_ERRORS_SHOWN - len(self.first_errors)
        for row, name, cause in later.first_errors[:room]:
            self.first_errors.append((self.rows + row, name, cause))
        self.rows += later.rows
        self.causes.add(later.causes.counts, MAX_CAUSES, later.causes.others)
        self.add_answers(later)

    def add_answers(self, later: Statistics) -> None:
        """Add all but what `count_rows` counts."""
        self.labels.add(later.labels.counts, MAX_LABELS, later.labels.others)
        self.scores.add(later.scores)
        # A batch of margins may happen to lie between 0 and 1.
        self.score_kind = max(self.score_kind, later.score_kind)
        self.inspected += later.inspected
        self.empty += later.empty
        for column, values in later.unseen.items():
            self.count_unseen(column, values.counts, values.others)
        for name, worker in later.workers.items():
            self.count_time(name, worker.rows, worker.seconds, *worker.span)
        for name, further in later.further.items():
            self.further.setdefault(name, Statistics()).add_answers(further)
        for name in ("confusion", "tags", "residuals", "curves", "agreement"):
            if (theirs := getattr(later, name)) is not None:
                ours = getattr(self, name) or type(theirs)()
                ours.add(theirs)
                setattr(self, name, ours)

    def count_time(self, name: str, rows: int, seconds: dict[str, float], *span: float) -> None:
        worker = self.workers.setdefault(name, Worker())
        worker.rows += rows
        if times := (*worker.span, *span):
            worker.span = min(times), max(times)
        for stage, spent in seconds.items():
            worker.seconds[stage] = worker.seconds.get(stage, 0) + spent

    def count_unseen(self, column: str, counts: dict[str, int], others: int = 0) -> None:
        self.unseen.setdefault(label_name(column), Tally()).add(counts, MAX_UNSEEN_VALUES, others)

    def count_rows(self, answers: Answers) -> None:
        """Count a batch's rows, and those that are marked."""
        for cause, count in Counter(answers.errors.values()).items():
            self.causes.add({_NUMBER.sub(_blank_number, redact(cause)): count}, MAX_CAUSES)
        for row in nsmallest(MAX_ERRORS_SHOWN - len(self.first_errors), answers.errors):
            found = np.ma.masked if answers.ids is None else answers.ids[row]
            name = None if found is np.ma.masked else label_name(found)
            self.first_errors.append((self.rows + row, name, redact(answers.errors[row])))
        self.rows += len(answers)

    def count_answers(
        self, answers: Answers, truth: Any = None, classes: Any = None, method: str = ""
    ) -> Any:
        """Count what one batch predicted, and return that: each good row's class, tags or numbers.

        `truth` has each row's label, `classes` are the model's, and `method` gave the scores.
        """
        if len(answers) == len(answers.errors) or (answers.labels is answers.scores is None):
            return None
        labels, scores = answers.labels, answers.scores
        if answers.errors:
            good = np.delete(np.arange(len(answers)), list(answers.errors))
            labels, scores, truth = (outputs.take(each, good) for each in (labels, scores, truth))
        if method == "kneighbors":  # references are data, and no classes to count
            self.scores, self.score_kind = Histogram.of(np.asarray(scores)[:, 0]), "distance"
            return np.asarray(labels)[:, 0]
        by_class = answers.classes is not None  # a score for each class
        classes = answers.classes if classes is None else classes
        is_top_k = scores is not None and not by_class
        if labels is not None and labels.ndim > 1 and not is_top_k:
            self._count_tags(labels, truth, classes)
            return labels
        if sp.issparse(scores) or isinstance(scores, list) or isinstance(classes, list):
            return None
        given = None if labels is not None and labels.ndim > 1 else scores  # not top_k's
        labels, scores = _pick_best(labels, scores, classes, by_class)
        if scores is not None and scores.dtype.kind in "biuf" and scores.size == len(scores):
            self._count_scores(scores.ravel(), for_class=labels is not None)
        if labels is not None:
            self.labels.add(count_labels(labels), MAX_LABELS)
            self.confusion = None if truth is None else Confusion.of(labels, truth, classes)
            if self.confusion and len(classes) == 2 and given is not None and method in THRESHOLDS:
                second = np.asarray(given).reshape(len(labels), -1)[:, -1]
                self.curves = Curves.of(second, truth, list(map(label_name, classes)), method)
        elif truth is not None and classes is None:
            self.residuals = Residuals.of(scores, truth)
        return scores if labels is None else labels

    def _count_tags(self, labels: Any, truth: Any, classes: Any) -> None:
        if isinstance(classes, list):  # those of each output
            # The model decides this: one batch of other classes may happen to hold only 0 and 1.
            if any(set(each.tolist()) - {0, 1} for each in classes):
                return
            classes = None
        if tags := TagCounts.of(labels, truth, classes):
            self.labels.add(tags.predicted, MAX_LABELS)
            self.tags = tags if tags.rows else None

    def _count_scores(self, scores: Any, *, for_class: bool) -> None:
        self.scores = found = Histogram.of(scores)
        is_share = 0 <= (found.low or 0) <= (found.high or 0) <= 1
        self.score_kind = "score" if not for_class else "confidence" if is_share else "margin"

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self, enc_hook=str)
        return plain

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        try:
            return msgspec.convert(plain, cls, dec_hook=lambda _, text: Fraction(text))
        except (msgspec.ValidationError, ZeroDivisionError) as error:
            raise DataError(f"the statistics are damaged ({error}).") from None


def _pick_best(labels: Any, scores: Any, classes: Any, by_class: bool) -> tuple[Any, Any]:
    """Each row's predicted class and its score. Either is None if the answers have none."""
    labels, scores = (None if each is None else np.asarray(each) for each in (labels, scores))
    if by_class:
        is_decided = labels is not None and len(classes) == 2  # a threshold may have decided
        best = (labels == classes[1]).astype(np.intp) if is_decided else scores.argmax(axis=1)
        return classes[best] if labels is None else labels, scores[np.arange(len(best)), best]
    if labels is not None:
        return (labels, scores) if labels.ndim == 1 else (labels[:, 0], scores[:, 0])  # top_k
    if scores.ndim == 1 and np.shape(classes) == (2,):  # margins
        return outputs.best_classes(None, scores, classes), scores
    if scores.ndim == 1 and scores.dtype.kind in "biu":  # clusters, or inliers and outliers
        return scores, None
    return None, scores


def sum_statistics(parts: Iterable[Statistics]) -> Statistics:
    total = Statistics()
    for part in parts:
        total.add(part)
    return total


def statistics_of(answers: Answers) -> Statistics:
    """Those that the engine gathered, or else what the answers alone show."""
    if answers.statistics is not None:
        return answers.statistics
    found = Statistics()
    found.count_rows(answers)
    found.count_answers(answers)
    return found


def redact(cause: str) -> str:
    """A row's error without the input text that it quotes. Names of columns stay."""
    return _QUOTED.sub(lambda found: found[0] if found[1] else "'...'", cause)


def _blank_number(found: re.Match[str]) -> str:
    """Causes that differ only in a number count as one. A quoted column name stays whole."""
    return found[0] if found[0].startswith("'") else "N"
