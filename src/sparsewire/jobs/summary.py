"""A finished job's summary: holding it to `max_errors`, and telling the user."""

from __future__ import annotations

import logging
import os
import time
from dataclasses import replace

from sparsewire import storage
from sparsewire.common.wording import format_count, format_share
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.destination import find_etag
from sparsewire.jobs.manifest import Manifest, State, update_state
from sparsewire.jobs.verify import Finished, verify_job
from sparsewire.results.report.page import write_report
from sparsewire.results.statistics import Statistics
from sparsewire.results.summary import MATRIX_ADVICE, Outcome, Summary, format_summary

logger = logging.getLogger(__name__)

MARKED_ROWS_SHOWN = 5


class TooManyErrors(JobError):
    """Every row was done, but too many are marked."""


def check_errors(manifest: Manifest, output: str | None) -> None:
    """Fail a verified job that has marked more rows than it may.

    Without `max_errors`, an `output` must end up with at least one answer.
    """
    state = manifest.state
    limit, rows, marked = state.output.max_errors, state.rows, state.marked
    if not (marked and rows):
        return
    if limit is None:
        if marked < rows or output is None or manifest.old or manifest.plan.adds_rows:
            return
        why, way_out = "", f"set max_errors={rows} (--max-errors) to write them all the same"
    elif (marked / rows if 0 < limit < 1 else marked) > limit:
        why, way_out = f"and max_errors is {limit}, ", "raise max_errors (--max-errors)"
    else:
        return
    summary = find_outcome(verify_job(manifest)).summarize()
    causes = list(summary["marked_by_cause"].items())[:3]
    raise TooManyErrors(
        f"{marked:,} of {rows:,} rows ({format_share(marked, rows)}) are marked, {why}so the job "
        "has failed and its output is not written.\n"
        + "".join(f"  {count:,} x {cause}\n" for cause, count in causes)
        + f"The first is row {summary['first_marked'][0]['row']:,}, counting from 0. Correct the "
        f"input, or {way_out}."
    )


def check_chosen_column(finished: Finished) -> None:
    """Fail a job whose model knows nothing in the column that we chose for it."""
    column, statistics = finished.manifest.plan.chosen_column, finished.statistics
    if column is not None and 0 < statistics.empty == finished.rows - statistics.causes.total:
        raise JobError(
            f"the model knows no word in column {column!r}, which was taken for its text, so every "
            "row would get its default answer. Is this the right input? To score that column all "
            "the same, or another, name it with text_column= (--text-column)."
        )


def announce_outcome(finished: Finished) -> Summary | None:
    """Log the summary and its warnings, and write the report that was asked for, once."""
    manifest = finished.manifest
    if not (finished.rows or manifest.plan.has_increment):
        logger.warning("The input holds no rows, so the output is empty.")
    if manifest.plan.raw:
        return None
    _list_marked_rows(finished)
    outcome = find_outcome(finished)
    summary = outcome.summarize()
    if finished.rows:
        logger.info("%s", format_summary(summary))
    for warning in outcome.list_warnings():
        logger.warning("Warning: %s", warning)
    if report := manifest.state.output.report:
        _publish_report(manifest, outcome, report)
    return summary


def _list_marked_rows(finished: Finished) -> None:
    if not (marked := finished.statistics.causes.total):
        return
    shown: list[str] = []
    for number, receipt in sorted(finished.receipts.items()):
        if len(shown) >= MARKED_ROWS_SHOWN:
            break
        for row, _, cause in Statistics.from_json(receipt.statistics).first_errors:
            source, record = finished.origins.find(number, row)
            where = "" if source else f"row {record:,}: "
            shown.append(where + finished.origins.describe(number, row, cause))
    shown = shown[:MARKED_ROWS_SHOWN]
    more = [f"and {marked - len(shown):,} more"] if marked > len(shown) else []
    logger.warning(
        f"{marked:,} of {finished.rows:,} rows are marked, and have no answer:\n  %s",
        "\n  ".join(shown + more),
    )


def _publish_report(manifest: Manifest, outcome: Outcome, uri: str) -> None:
    """Replace no file but the one that `overwrite` was given for."""
    asked, found = manifest.state.output, find_etag(uri)

    def record(now: State) -> State:
        if now.output.report != uri:  # it was submitted again meanwhile
            return now
        return replace(now, output=replace(now.output, report_written=find_etag(uri)))

    if found not in (None, asked.report_written, asked.report_replaces):
        logger.warning(
            "%s was written after job %s was submitted, so it stays. For the report of a job "
            "with a name: sparsewire job report %s FILE",
            uri,
            *[manifest.name] * 2,
        )
        return
    if found is None or found != asked.report_written:
        write_report(outcome, uri, overwrite=found is not None, kms_key=manifest.tasks.kms_key)
        update_state(manifest, record)
    logger.info("The report is in %s", uri)


def find_outcome(finished: Finished) -> Outcome:
    manifest = finished.manifest
    if manifest.plan.raw:
        raise UsageError(
            f"the replies of job {manifest.name} are in a format of your own choosing, so it has "
            "no summary."
        )
    began, ended = manifest.state.launched_at, manifest.state.ended_at
    if manifest.launched_by_others:  # who knows when
        began = None
    return Outcome(
        job=manifest.name,
        statistics=finished.statistics,
        about=_describe_job(manifest),
        provenance=manifest.tasks.provenance,
        advice=manifest.plan.advice or MATRIX_ADVICE,
        seconds=ended - began if began and ended and ended > began else None,
        scoring_seconds=_time_scoring(finished),
        timed_rows=sum(map(finished.count_rows, manifest.state.pending)),
    )


def _time_scoring(finished: Finished) -> float | None:
    """From this attempt's first row to its last. Earlier releases did not note those times."""
    counted = (finished.receipts[n].statistics for n in finished.manifest.state.pending)
    workers = (worker for each in counted for worker in each.get("workers", {}).values())
    times = [at for worker in workers for at in worker.get("span", ())]
    return max(times) - min(times) if times else None


def _describe_job(manifest: Manifest) -> dict[str, str]:
    about, state, files = {}, manifest.state, [file.uri for file in manifest.tasks.files]
    if manifest.model_name:
        about["Model"] = manifest.model_name
    if len(files) == 1:
        about["Input"] = storage.basename(files[0])
    elif files:
        folder = os.path.basename(os.path.commonpath([f"/{uri}" for uri in files]))
        about["Input"] = f"{format_count(len(files), 'file')} in {folder}/"
    if state.ended_at:
        about["Finished"] = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(state.ended_at))
    return about
