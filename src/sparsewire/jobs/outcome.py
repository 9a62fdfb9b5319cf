"""Outcome: what a finished job's summary and report are made from, as it is stored."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from sparsewire.core.statistics import Statistics
from sparsewire.core.stored import read_stored
from sparsewire.core.summary import MATRIX_ADVICE, Summary, summarize


class Outcome(msgspec.Struct, kw_only=True):
    """This is also the reader of version 1."""

    job: str
    attempt: str = ""  # tells it from the outcome of an earlier try
    about: dict[str, str] = {}  # for the report's heading: the model, the input and the like
    advice: str = MATRIX_ADVICE
    counts: dict[str, Any]  # Statistics, as JSON
    seconds: float | None = None  # from the launch to the last answer
    timed_rows: int = 0  # those that were scored in that time, and not before a resumption

    @property
    def statistics(self) -> Statistics:
        return Statistics.from_json(self.counts)

    def summarize(self) -> Summary:
        statistics = self.statistics
        summary = summarize(statistics, self.advice)
        stages: dict[str, float] = {}
        for worker in statistics.workers.values():
            for stage, seconds in worker.seconds.items():
                stages[stage] = stages.get(stage, 0) + seconds
        summary["time"] = {
            "seconds": self.seconds,
            "rows_per_second": self.timed_rows / self.seconds if self.seconds else None,
            "workers": len(statistics.workers) or None,
            "stages": stages,
        }
        return summary


def dump_outcome(outcome: Outcome) -> bytes:
    return json.dumps({"version": 1, **msgspec.to_builtins(outcome)}).encode()


def load_outcome(stored: bytes) -> Outcome:
    return read_stored(stored, {1: Outcome}, "a job's summary.json", "Remove it.")
