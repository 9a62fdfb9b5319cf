"""A finished job's summary: finding it, holding it to `max_errors`, and telling the user."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace

from sparsewire.core.statistics import Statistics
from sparsewire.core.summary import Summary, format_summary
from sparsewire.core.wording import format_share
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.manifest import Manifest, require_manifest, save_manifest
from sparsewire.jobs.manifest.piece_list import load_pieces
from sparsewire.jobs.outputs.answers import count_replies, require_receipts
from sparsewire.jobs.outputs.destination import find_etag
from sparsewire.jobs.report import write_report
from sparsewire.jobs.runners.protocol import Status
from sparsewire.jobs.summary_file import Outcome, load_outcome, record_outcome

logger = logging.getLogger(__name__)


class TooManyErrors(JobError):
    """Every row was done, but more are marked than `max_errors` allows."""


def find_outcome(manifest: Manifest) -> Outcome:
    """That of a job whose rows are all done. Once found, it is stored with the job."""
    if manifest.raw:
        raise UsageError(
            f"the replies of job {manifest.name} are in a format of your own choosing, so it has "
            "no summary."
        )
    if stored := load_outcome(manifest):
        return stored
    if manifest.pieces is None:
        return record_outcome(manifest, count_replies(manifest))
    statistics = Statistics()
    for receipt in require_receipts(manifest, load_pieces(manifest)):
        statistics.add(Statistics.from_json(receipt.statistics or {}))
        statistics.count_time(receipt.worker, receipt.rows_out, receipt.seconds)
    return record_outcome(manifest, statistics)


def find_summary(manifest: Manifest, status: Status) -> Summary | None:
    """None unless the job's rows are all done, and its answers are there to be read."""
    if status.state == "Completed" or isinstance(status.error, TooManyErrors):
        with suppress(JobError, UsageError):
            return find_outcome(manifest).summarize()
    return None


def check_errors(manifest: Manifest) -> None:
    """Fail a job that has marked more rows than it may."""
    if (limit := manifest.collecting.max_errors) is None:
        return
    summary = find_outcome(manifest).summarize()
    rows, marked = summary["rows"], summary["marked"]
    if marked and (marked / rows if 0 < limit < 1 else marked) > limit:
        causes = list(summary["marked_by_cause"].items())[:3]
        raise TooManyErrors(
            f"{marked:,} of {rows:,} rows ({format_share(marked, rows)}) are marked, and "
            f"max_errors is {limit}, so the job has failed and its output is not written.\n"
            + "".join(f"  {count:,} x {cause}\n" for cause, count in causes)
            + f"The first is row {summary['first_marked'][0]['row']:,}, counting from 0. Mend the "
            "input, or raise max_errors (--max-errors)."
        )


def announce_outcome(manifest: Manifest, kms_key: str | None) -> Summary | None:
    """Log the summary and its warnings, and write the report that was asked for, once."""
    if manifest.raw:
        return None
    outcome = find_outcome(manifest)
    summary = outcome.summarize()
    logger.info("%s", format_summary(summary))
    for warning in summary["warnings"]:
        logger.warning("Warning: %s", warning)
    if manifest.collecting.report:
        _publish_report(manifest, outcome, manifest.collecting.report, kms_key)
    return summary


def _publish_report(manifest: Manifest, outcome: Outcome, uri: str, kms_key: str | None) -> None:
    """Replace no file but the one that `overwrite` was given for."""
    asked, found = manifest.collecting, find_etag(uri)
    if found not in (None, asked.report_written, asked.report_replaces):
        logger.warning(
            "%s was written after job %s was submitted, so it stays. For the report of a job "
            "with a name: sparsewire job report %s FILE",
            uri,
            *[manifest.name] * 2,
        )
        return
    if found is None or found != asked.report_written:
        write_report(outcome, uri, overwrite=found is not None, kms_key=kms_key)
        latest = require_manifest(manifest.folder)
        if latest.collecting.report == uri:  # or else it was submitted again meanwhile
            done = replace(latest.collecting, report_written=find_etag(uri))
            save_manifest(replace(latest, collecting=done), overwrite=True, kms_key=kms_key)
    logger.info("The report is in %s", uri)
