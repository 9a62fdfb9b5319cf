"""Digests by which a resubmission is known. Stored jobs hold them, so they must not change."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsewire.core.columns import as_ids
from sparsewire.core.rows import is_frame
from sparsewire.core.settings import Settings
from sparsewire.jobs.inputs.dataset import select_matrix
from sparsewire.jobs.inputs.opening import Input, open_matrix
from sparsewire.jobs.inputs.record_stream import InputStream, id_bytes
from sparsewire.jobs.inputs.table_stream import TableStream
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.model.package.archive import fingerprint_model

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
    settings = (
        package.accept,
        sorted(server_environment(request, package, opened).items()),
        request.direct_output or False,
        sorted(request.dataset.stated.items()),
        *filter(None, [request.output_format]),
    )
    found = {
        "model": package.info.fingerprint,
        "settings": hashlib.sha256(repr(settings).encode()).hexdigest(),
    }
    if request.earlier and request.earlier.version == 1 and isinstance(opened, TableStream):
        found |= _fingerprint_as_version_1(request, package, opened)
    else:
        found["input"] = opened.digest().hexdigest()
    return {what: found[what] for what in ("model", "input", "settings")}


def _fingerprint_as_version_1(
    request: Request, package: Package, opened: TableStream
) -> dict[str, str]:
    """Version 1 knew no tables: a DataFrame was a matrix, and text entered after its vectorizer."""
    dataset, info = request.dataset, package.info
    is_text = dataset.reading.text_column is not None or not (
        dataset.files or is_frame(dataset.data)
    )
    if not is_text:
        return {
            "input": (opened if dataset.files else open_matrix(dataset, info)).digest().hexdigest()
        }
    entry = replace(info, from_step=package.from_step or info.text_step, column_dtypes={})
    digest = opened.digest() if dataset.files else InputStream.digest(opened)
    if not dataset.files:
        texts, ids = select_matrix(dataset, None)
        for text in np.asarray(texts, dtype=object):
            digest.update(ascii(text).encode())
        digest.update(b"" if ids is None else id_bytes(as_ids(ids, len(texts))))
    return {"model": fingerprint_model(Path(package.folder), entry), "input": digest.hexdigest()}
