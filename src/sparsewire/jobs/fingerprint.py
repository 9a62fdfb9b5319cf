"""The server's environment variables, and the digests that identify a resubmitted job."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from sparsewire.jobs.opening import Input
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.worker.settings import Settings

# In the job's copy of the model, as a variable could not hold the names of a wide table.
COLUMNS_FILE = "sparsewire-columns.json"


def server_environment(request: Request, package: Package, opened: Input) -> dict[str, str]:
    """The variables that follow from the arguments, however the input travels."""
    reading = vars(opened.reading)
    shared = {name: reading[name] for name in reading.keys() & vars(request.settings).keys()}
    if package.info.n_features is not None:  # the server takes the width from the model
        del shared["n_features"]
    environment = request.environment | replace(request.settings, **shared).to_environ()
    if opened.columns is not None:
        environment[Settings.variable("columns_file")] = COLUMNS_FILE
    return environment


def fingerprint_job(request: Request, package: Package, opened: Input) -> dict[str, str]:
    """Stored jobs hold these, so they must not change."""
    settings: tuple[object, ...] = (
        package.accept,
        sorted(server_environment(request, package, opened).items()),
        sorted(request.dataset.stated.items()),
        request.output_format,
    )
    if table := request.table:
        settings += (table.uri, table.incremental, table.partition_by)
    digest, listing = opened.digest(), request.dataset.listing
    for snapshot in listing.snapshots:  # a file's ETag does not show its deleted rows
        digest.update("".join(sorted(file.deletes for file in snapshot.files.values())).encode())
    return {
        **({"output": request.increment.digest()} if request.increment else {}),
        "model": " ".join(filter(None, [package.info.fingerprint, request.model.version])),
        "input": digest.hexdigest(),
        "settings": hashlib.sha256(repr(settings).encode()).hexdigest(),
    }
