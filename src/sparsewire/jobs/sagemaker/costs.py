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


def estimate_costs(
    options: dict[str, Any], tasks: int, seconds: Callable[[int], float] | None
) -> dict[str, Any]:
    """A dry run's figures. `seconds` is how long so many instances would be scoring."""
    instances = min(options["instance_count"], tasks)
    price = fetch_price(options["instance_type"], options["region"])
    figures = {
        "instance_type": options["instance_type"],
        "instances": instances,
        "price_per_instance_hour": price and price.per_hour,
        "currency": price and price.currency,
    }
    timed = ("seconds", "instance_hours", "cost", "advised_instances", "advised_seconds")
    if seconds is None:
        return figures | dict.fromkeys(timed)
    hours = instances * (BILLED_START_SECONDS + seconds(instances)) / 3600
    advised = max(1, min(math.ceil(seconds(1) / ADVISED_SECONDS), tasks, MAX_INSTANCES))
    return figures | {
        "seconds": START_SECONDS + seconds(instances),
        "instance_hours": hours,
        "cost": price and hours * price.per_hour,
        "advised_instances": advised,
        "advised_seconds": START_SECONDS + seconds(advised),
    }


def describe_costs(figures: dict[str, Any]) -> dict[str, str]:
    kind, instances, currency = (figures[key] for key in ("instance_type", "instances", "currency"))
    machines, price = f"{instances} x {kind}", figures["price_per_instance_hour"]
    if figures["seconds"] is None:
        hourly = price and f"{instances * price:,.2f} {currency} an hour"
        return {"Cost": f"{hourly or 'by the second'}, for {machines}"}
    cost = f"about {figures['instance_hours']:,.2f} instance-hours"
    if price:
        cost += f", or {figures['cost']:,.2f} {currency} at the list price"
    else:
        cost += " (a price needs the permission pricing:GetProducts)"
    advised_time = duration(figures["advised_seconds"])
    return {
        "Time": f"about {duration(figures['seconds'])} on {machines}, of which "
        f"{duration(START_SECONDS)} to start",
        "Cost": cost,
        "Advice": f"{figures['advised_instances']} x {kind}, for about {advised_time}",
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
