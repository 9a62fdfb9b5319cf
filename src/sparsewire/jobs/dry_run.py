"""What a dry run prints: the plan and then the estimate, or one JSON document with the requests."""

from __future__ import annotations

import json
from typing import Any

from sparsewire.common.progress import Total
from sparsewire.common.wording import format_count
from sparsewire.image.stock import STOCK
from sparsewire.jobs.delivery.delivery import Delivery
from sparsewire.jobs.estimate import describe_estimate, estimate_job
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.rehearsal import Rehearsal
from sparsewire.jobs.request import Request
from sparsewire.worker.settings import MB

STOCK_NOTE = "AWS's stock image. The job fetches the libraries that it lacks; a dry run does not"


def print_dry_run(request: Request, text: str, **parts: Any) -> None:
    """`parts` are the plan, the estimate and the requests, where there is a new job to describe."""
    document = {"plan": None, "estimate": None, "requests": {}, **parts, "text": text}
    heading = "This is a dry run: nothing was created."
    print(json.dumps(document, indent=2) if request.as_json else f"{heading}\n\n{text}")


def print_plan(
    request: Request, manifest: Manifest, delivery: Delivery, rehearsal: Rehearsal
) -> None:
    tasks = manifest.tasks
    plan = {
        "name": manifest.name,
        "runner": manifest.plan.runner,
        "model": manifest.model_name,
        "steps": list(rehearsal.steps),
        "files": len(tasks.files),
        "bytes": round(sum(delivery.sizes)),
        "rows": manifest.rows,
        "tasks": len(tasks),
        "output": request.output.uri,
        "output_format": tasks.part_type,
        "image": manifest.state.options.get("image"),
        "rehearsed": rehearsal.passed,
    }
    estimate = estimate_job(manifest, request.space.machines, delivery, rehearsal)
    blocks = (_describe_plan(plan, estimate, delivery), describe_estimate(estimate))
    text = "\n\n".join(
        "\n".join(f"{name and name + ':':<11}{line}" for name, line in block) for block in blocks
    )
    requests = request.runner.requests(manifest) if len(tasks) else {}
    print_dry_run(request, text, plan=plan, estimate=estimate, requests=requests)


def _describe_plan(
    plan: dict[str, Any], estimate: dict[str, Any], delivery: Delivery
) -> list[tuple[str, str]]:
    amount = f"{plan['bytes'] / MB:,.1f} MB"
    if plan["files"]:
        amount += f" in {format_count(plan['files'], 'file')}"
    if estimate["rows"] is not None:
        amount = f"{Total(estimate['rows'], exact=plan['rows'] is not None)}, {amount}"
    output, image = plan["output"] or "no file", plan["image"]
    return [
        ("Job", f"{plan['name']}, on {'SageMaker' if image else 'this machine'}"),
        ("Model", plan["model"] or "your own script's"),
        *(("" if number else "Steps", step) for number, step in enumerate(plan["steps"])),
        *([("Image", STOCK_NOTE if image == STOCK else image)] if image else []),
        ("Input", amount),
        ("Tasks", f"{plan['tasks']:,} {delivery.description}" if plan["tasks"] else "none"),
        ("Output", f"{output}, as {plan['output_format']}" if plan["output_format"] else output),
        ("Rehearsal", "passed" if plan["rehearsed"] else "not run"),
    ]
