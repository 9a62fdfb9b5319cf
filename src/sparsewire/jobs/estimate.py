"""How long a job will take, from the rehearsal's rate and the tasks that it has."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from sparsewire import storage
from sparsewire.common.progress import duration
from sparsewire.common.threads import count_cores
from sparsewire.common.wording import format_number
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.rehearsal import Rehearsal
from sparsewire.jobs.runner import Machines

logger = logging.getLogger(__name__)

# Assumed, as the rehearsal has its rows at hand: what one core fetches and parses, and what this
# machine can download.
READ_BYTES_PER_SECOND = 30e6
DOWNLOAD_BYTES_PER_SECOND = 10e6
LOCAL_START_SECONDS = 5.0


def estimate_seconds(delivery: Delivery, work: float, cpus: int, instances: int) -> float:
    """From the first request to the last, if each task goes to whoever is free first."""
    total = sum(delivery.sizes) or 1
    seconds = [size * (work / total + 1 / READ_BYTES_PER_SECOND) for size in delivery.sizes]
    if delivery.split_type == "None":
        return _schedule(seconds, instances * cpus)
    return _schedule(seconds, instances) / cpus  # an instance's cores share a file's requests


def _schedule(seconds: Sequence[float], workers: int) -> float:
    busy_until = [0.0] * workers
    for each in seconds:
        heapq.heapreplace(busy_until, busy_until[0] + each)
    return max(busy_until)


def estimate_job(
    manifest: Manifest, machines: Machines, delivery: Delivery, rehearsal: Rehearsal
) -> dict[str, Any]:
    """A dry run's figures on time and money. Those that cannot be told are None."""

    def estimate(work: float, instances: int) -> float:
        one_row = rehearsal.row_seconds or 0  # which no number of workers can share
        return max(estimate_seconds(delivery, work, machines.cpus, instances), one_row)

    work, row_seconds, rows = rehearsal.work, rehearsal.row_seconds, manifest.rows
    seconds = None if work is None else partial(estimate, work)
    figures = {
        "rows": round(work / row_seconds) if rows is None and work and row_seconds else rows,
        "rows_per_core_second": row_seconds and 1 / row_seconds,
        "seconds": (seconds and seconds(1)) if delivery.tasks else 0,
    }
    if machines.remote and delivery.tasks:
        from sparsewire.jobs.sagemaker.costs import estimate_costs

        return figures | estimate_costs(manifest.state.options, len(delivery.tasks), seconds)
    return figures


def describe_estimate(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """Those figures as headings, each with a line."""
    lines, seconds = {}, figures["seconds"]
    if rate := figures["rows_per_core_second"]:
        speed = f"{format_number(rate, 2)} rows a second"
        lines["Basis"] = f"a rough estimate, from the rehearsal's {speed} on one core here"
    if seconds is None:
        lines["Time"] = "unknown, as the " + (
            "rows cannot be counted without reading them" if rate else "model was not timed here"
        )
    elif not seconds:
        lines["Time"] = "none, as there is nothing to score"
    else:
        lines["Time"] = f"about {duration(max(1, seconds))} of scoring"
    if "instance_type" in figures:
        from sparsewire.jobs.sagemaker.costs import describe_costs

        lines |= describe_costs(figures)
    return list(lines.items())


def warn_if_faster_here(manifest: Manifest, delivery: Delivery, work: float) -> None:
    from sparsewire.jobs.sagemaker.costs import START_SECONDS

    remote = sum(file.size for file in manifest.tasks.files if storage.is_remote(file.uri))
    here = LOCAL_START_SECONDS + remote / DOWNLOAD_BYTES_PER_SECOND
    here += (work + sum(delivery.sizes) / READ_BYTES_PER_SECOND) / count_cores()
    if here < START_SECONDS:
        logger.warning(
            "This machine would finish this job in about %s, before an instance had started on "
            "SageMaker. To run it here, leave out on= (--sagemaker).",
            duration(here),
        )
