"""What a job on SageMaker is likely to take and cost, and what it was billed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sparsewire.aws.instances import fetch_price
from sparsewire.common.progress import duration
from sparsewire.jobs.sagemaker.limits import MAX_INSTANCES

# Assumed: from the launch to the first request, and the part of that which is billed.
START_SECONDS = 240.0
BILLED_START_SECONDS = 120.0
# With less scoring than this for each instance, much of the bill is for starting.
ADVISED_SECONDS = 600.0


def describe_costs(
    options: dict[str, Any], tasks: int, seconds: Callable[[int], float] | None
) -> dict[str, str]:
    """A dry run's lines. `seconds` is how long so many instances would be scoring."""
    instance_type, instances = options["instance_type"], min(options["instance_count"], tasks)
    price = fetch_price(instance_type, options["region"])
    machines = f"{instances} x {instance_type}"
    if seconds is None:
        hourly = price and f"{instances * price.per_hour:,.2f} {price.currency} an hour"
        return {"Cost": f"{hourly or 'by the second'}, for {machines}"}
    scoring = seconds(instances)
    hours = instances * (BILLED_START_SECONDS + scoring) / 3600
    cost = f"about {hours:,.2f} instance-hours"
    if price:
        cost += f", or {hours * price.per_hour:,.2f} {price.currency} at the list price"
    else:
        cost += " (a price needs the permission pricing:GetProducts)"
    advised = max(1, min(math.ceil(seconds(1) / ADVISED_SECONDS), tasks, MAX_INSTANCES))
    advised_time = duration(START_SECONDS + seconds(advised))
    return {
        "Time": f"about {duration(START_SECONDS + scoring)} on {machines}, of which "
        f"{duration(START_SECONDS)} to start",
        "Cost": cost,
        "Advice": f"{advised} x {instance_type}, for about {advised_time}",
    }


def billed_seconds(job: dict[str, Any]) -> float | None:
    """Of all the instances of an ended job together, from its description."""
    if "TransformStartTime" not in job or "TransformEndTime" not in job:
        return None
    seconds = (job["TransformEndTime"] - job["TransformStartTime"]).total_seconds()
    return float(seconds * job["TransformResources"]["InstanceCount"])


def describe_bill(job: dict[str, Any], seconds: float) -> str:
    count, kind = (job["TransformResources"][key] for key in ("InstanceCount", "InstanceType"))
    return f"{duration(seconds / count)} on {count} x {kind}, {seconds / 3600:,.2f} instance-hours"
