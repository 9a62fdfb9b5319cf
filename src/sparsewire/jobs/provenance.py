"""What made a job's answers. The summary, the report, Parquet files and commits all state it."""

from __future__ import annotations

import hashlib
import json
import math
from typing import Any

from sparsewire import storage
from sparsewire.common.documents import dump_json
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.storage.paths import common_folder
from sparsewire.worker.settings import Settings

_SETTINGS = ("top_k", "threshold", "explain", "batch_size", "on_error")


def describe_provenance(request: Request, package: Package) -> dict[str, Any]:
    """Plain JSON. It travels with the answers, so it holds no path and no variable's value."""
    model = {"digest": package.digest, "type": package.info.estimator}
    described = {
        "model": model | {"version": request.model.version},
        "settings": _describe_settings(request),
        "input": _describe_input(request),
    }
    return dict(json.loads(dump_json(described)))


def _describe_settings(request: Request) -> dict[str, Any]:
    """Those that bear on the answers and are not the default. An incremental run must keep them."""
    settings, default = request.settings, Settings()
    stated: dict[str, Any] = {"method": ",".join(settings.method)}
    stated |= {
        n: getattr(settings, n) for n in _SETTINGS if getattr(settings, n) != getattr(default, n)
    }
    stated |= request.dataset.stated
    if not math.isfinite(stated.get("missing", 0)):
        stated["missing"] = str(stated["missing"])
    if request.output_format:
        stated["output_format"] = request.output_format
    if request.table and request.table.partition_by:
        stated["partition_by"] = request.table.partition_by
    method = Settings.variable("method")
    if variables := sorted(item for item in request.environment.items() if item[0] != method):
        stated["environment"] = _digest(variables)
    return stated


def _describe_input(request: Request) -> dict[str, Any]:
    listing = request.dataset.listing
    if not listing.files:
        return {"name": None, "files": 0, "snapshot": None}
    uris = [file.uri for file in listing.files]
    folder = common_folder(uris)
    names = [each.name for each in listing.snapshots] or [folder if uris[1:] else uris[0]]
    files = _digest([(file.uri.removeprefix(folder), file.etag) for file in listing.files])
    return {
        "name": ", ".join(map(storage.basename, names)),
        "files": len(uris),
        "snapshot": ", ".join(each.label for each in listing.snapshots) or f"listing {files}",
    }


def _digest(value: object) -> str:
    return hashlib.sha256(dump_json(value)).hexdigest()[:16]
