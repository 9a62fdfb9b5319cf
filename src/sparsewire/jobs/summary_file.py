"""Outcome: what a finished job's summary and report are made from, as it is stored."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

import msgspec

from sparsewire import storage
from sparsewire.core.statistics import Statistics
from sparsewire.core.stored import read_stored
from sparsewire.core.summary import MATRIX_ADVICE, Summary, summarize
from sparsewire.core.wording import format_count
from sparsewire.errors import DataError
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.runners.lookup import restore_runner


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


def _name_attempt(manifest: Manifest) -> str:
    return f"{manifest.attempt}-{manifest.launched_as or ''}"


def _locate(manifest: Manifest) -> str:
    return storage.join(manifest.folder, f"summary-{manifest.run}.json")


def load_outcome(manifest: Manifest) -> Outcome | None:
    """The stored outcome of the latest attempt. One that is damaged is made again."""
    with suppress(storage.NotFound, storage.Denied, DataError):
        stored = storage.read_bytes(_locate(manifest))
        outcome = read_stored(stored, {1: Outcome}, "the job's summary", "")
        return outcome if outcome.attempt == _name_attempt(manifest) else None
    return None


def record_outcome(manifest: Manifest, statistics: Statistics) -> Outcome:
    began, ended = manifest.launched_at, manifest.ended_at
    if manifest.prepared_at and manifest.attempt == 1:  # others launched it, who knows when
        began = None
    resumed = set(range(len(manifest.shards))) - set(manifest.pending)
    outcome = Outcome(
        job=manifest.name,
        attempt=_name_attempt(manifest),
        about=_describe_job(manifest),
        advice=manifest.collecting.advice or MATRIX_ADVICE,
        counts=statistics.to_json(),
        seconds=ended - began if began and ended and ended > began else None,
        timed_rows=statistics.rows - sum(manifest.shards[n].rows or 0 for n in resumed),
    )
    if manifest.version == 1:  # its folder stays as its own release knows it
        return outcome
    text = json.dumps({"version": 1, **msgspec.to_builtins(outcome)}).encode()
    with suppress(OSError):  # whoever may only read the job counts again each time
        uri, kms_key = _locate(manifest), restore_runner(manifest).kms_key
        storage.write_bytes(uri, text, overwrite=True, kms_key=kms_key)
    return outcome


def _describe_job(manifest: Manifest) -> dict[str, str]:
    about, files = {}, [file.uri for file in manifest.sources]
    if manifest.model_source:
        about["Model"] = storage.basename(manifest.model_source.uri.rstrip("/"))
    if len(files) == 1:
        about["Input"] = storage.basename(files[0])
    elif files:
        folder = os.path.basename(os.path.commonpath([f"/{uri}" for uri in files]))
        about["Input"] = f"{format_count(len(files), 'file')} in {folder}/"
    if manifest.ended_at:
        about["Finished"] = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(manifest.ended_at))
    return about
