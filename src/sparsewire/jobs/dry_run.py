"""What a dry run prints."""

from __future__ import annotations

import json
from typing import Any

from sparsewire.core.settings import MB
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.staging import Staging


def describe_plan(manifest: Manifest, staging: Staging, requests: dict[str, Any]) -> str:
    transport = manifest.transport
    megabytes = sum(tally.size for tally in staging.tallies) / MB
    fate = "used in place" if staging.in_place else "to be written"
    facts = {
        "Job": f"{manifest.name}, on {'SageMaker' if requests else 'this machine'}",
        "Input": f"{staging.rows:,} rows, {megabytes:,.1f} MB as {transport.content_type}",
        "Shards": f"{len(manifest.shards):,} {fate}, starting with {manifest.shards[0].uri}",
        "Replies": f"{transport.accept}, in {manifest.output}",
        "Output": manifest.destination or "in memory",
        "Variables": " ".join(f"{k}={v}" for k, v in transport.environment.items()) or "none",
        "Rehearsal": "passed" if manifest.replayable else "not run",
    }
    lines = [f"{name + ':':<11}{value}" for name, value in facts.items()]
    for operation, request in requests.items():
        lines += ["", f"{operation}:", json.dumps(request, indent=2)]
    return "\n".join([*lines, "", "This is a dry run: nothing was created."])
