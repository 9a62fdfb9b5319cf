"""A request, its reply, and the counts and times that are logged about it."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter, time
from typing import IO, Any, NamedTuple

from sparsewire.results.predictions import Predictions
from sparsewire.results.statistics import Statistics


class Done(NamedTuple):
    """The answer to a task's number. The predictions are in its result."""

    task: int
    rows: int
    marked: int


@dataclass
class Exchange:
    content_type: str | None
    accept: str | None
    body: bytes = b""
    rows: int | None = None  # None where only a hook knows
    marked: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=Statistics)
    _last: float = field(default_factory=perf_counter)

    def lap(self, stage: str) -> None:
        """Count the time since the last call towards this stage."""
        before, self._last = self._last, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0) + self._last - before

    def tally(self, slices: Iterable[Any]) -> Iterator[Any]:
        """Count and time the answers on their way from scoring to encoding."""
        for answers in slices:
            if isinstance(answers, Predictions):
                self.rows = (self.rows or 0) + len(answers)
                self.marked += len(answers.errors)
                if answers.statistics is not None:
                    self.statistics.add(answers.statistics)
            elif isinstance(answers, Done):
                self.rows, self.marked = answers.rows, answers.marked
            self.lap("predict")
            yield answers
            self.lap("encode")

    def sum_statistics(self) -> dict[str, Any]:
        """The statistics of the answers so far, with this worker's times, as JSON."""
        worker = f"{socket.gethostname()}/{os.getpid()}"
        began = (ended := time()) - sum(self.seconds.values())
        self.statistics.count_time(worker, self.rows or 0, self.seconds, began, ended)
        return self.statistics.to_json()


@dataclass
class Reply:
    body: bytes | IO[bytes]
    content_type: str
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)
