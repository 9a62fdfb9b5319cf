"""Submitting under the name of a job of version 1 or 2, which can be collected but not resumed."""

from __future__ import annotations

import logging
from dataclasses import replace

from sparsewire.errors import DataError, JobError
from sparsewire.jobs.fingerprint import server_environment
from sparsewire.jobs.housekeeping import delete_job
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.opening import Input
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.jobs.verify import verify_job

logger = logging.getLogger(__name__)


def match_settings(
    request: Request, package: Package, opened: Input, fingerprint: dict[str, str]
) -> dict[str, str]:
    """The fingerprint, with an old job's digest of the settings if they are the same as its own."""
    earlier = request.earlier
    if earlier is None or earlier.old is None:
        return fingerprint
    same = earlier.old.has_settings(
        (earlier.plan.raw and request.accept) or package.accept,
        sorted(server_environment(request, package, opened).items()),
        sorted(request.dataset.stated.items()),
        request.output.uri,
        request.output_format,
    )
    return fingerprint | {"settings": earlier.plan.fingerprint["settings"]} if same else fingerprint


def must_start_again(request: Request, fingerprint: dict[str, str]) -> bool:
    """Whether an old job has the name, and has ended without all its answers."""
    earlier = request.earlier
    if earlier is None or earlier.old is None or earlier.plan.converts_to:
        return False
    if earlier.state.pending:
        status = request.runner.status(earlier)
        if status.state != "Completed":
            return status.ended
        earlier = earlier.with_state(ended_at=status.ended_at)
    if fingerprint != earlier.plan.fingerprint:
        return False  # it is refused, as another job
    try:
        verify_job(earlier)
    except (JobError, DataError):
        return True
    return False


def inherit_output(request: Request, earlier: Manifest) -> Request:
    """The new job may replace the output that the old one wrote."""
    before, asked = earlier.state.output, request.output
    if before.uri == asked.uri:
        asked = replace(asked, replaces=before.written | asked.replaces)
    if before.report == asked.report:
        asked = replace(asked, report_written=before.report_written)
    return replace(request, output=asked)


def remove_old_job(request: Request, earlier: Manifest) -> None:
    """With its partial answers, if they lie where the new job is to write."""
    assert earlier.old is not None
    logger.info("An earlier sparsewire left job %s unfinished, so it starts again.", earlier.name)
    if earlier.state.output.uri == request.output.uri:
        earlier.old.release_folder(keep_answers=False)
    delete_job(earlier)
