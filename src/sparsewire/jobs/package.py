"""The package stage: the model as a server expects it, checked against what is asked of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparsewire.core.rows import is_frame
from sparsewire.errors import UsageError
from sparsewire.formats.table import media_type
from sparsewire.jobs.dataset import select_matrix
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.manifest import File, absolute, snapshot
from sparsewire.jobs.request import Request
from sparsewire.model.inputs import check_request, dtypes_of
from sparsewire.model.package import archive
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.replies import JSON, JSONLINES, NPY, RECORDIO, ROW_WISE_TYPES


@dataclass(frozen=True)
class Package:
    folder: str  # a temporary one, with the model's files
    info: ModelInfo
    source: File | None  # the user's own file or folder; None for an estimator
    accept: str  # the type of its replies
    raw: bool  # they are in a format of the user's own, so they are not decoded
    from_step: str | None = None  # as the user or the archive stated it


def package_model(request: Request, scratch: Path) -> Package:
    model, dataset = request.model, request.dataset
    source = snapshot(absolute(model)) if is_path(model) else None
    data = select_matrix(dataset, dataset.reading.keep)[0]
    options = {**request.model_options, "column_dtypes": dtypes_of(data) if is_frame(data) else {}}
    # Loading a model here as well as in the server would double the time to start.
    examine = request.preflight or dataset.needs_width or _doubts_width(request)
    folder = str(scratch / "model")
    info = archive.stage(model, folder, load=examine, **options)
    if info.needs_examining and not (examine or dataset.is_plain_matrix):
        folder = str(scratch / "examined")
        info = archive.stage(model, folder, **options)
    from_step = info.from_step
    if from_step is not None and dataset.is_text:  # only a matrix enters there
        folder = str(scratch / "whole")
        info = archive.stage(model, folder, whole=True, **options)
    check_request(info, request.settings.method, request.settings.top_k)
    accept = _choose_accept(request, info)
    raw = info.custom_output or media_type(accept) not in (JSONLINES, RECORDIO)
    if info.custom_output and (request.output_format or dataset.reading.keep):
        raise UsageError(
            "the model's script writes its own replies (output_fn or transform_fn), so neither "
            "keep nor output_format can apply. Leave them out."
        )
    return Package(folder, info, source, accept if raw else media_type(accept), raw, from_step)


def _doubts_width(request: Request) -> bool:
    """Whether to check a matrix's width now. Otherwise the server does, with the first request."""
    data = request.dataset.data
    shape: Sequence[int] = getattr(getattr(data, "X", data), "shape", ())
    if not request.dataset.is_plain_matrix or len(shape) != 2:
        return False
    # When marking, the server would mark every row instead.
    assumed = None if request.marking else shape[1]
    return bool(getattr(request.model, "n_features_in_", assumed) != shape[1])


def _choose_accept(request: Request, info: ModelInfo) -> str:
    if request.output_format or not is_folder(request.destination):
        if info.custom_output and not request.output_format:
            raise UsageError(
                "the model's script writes its own replies (output_fn or transform_fn), so only "
                "the raw .out files are offered. Give a folder as the output."
            )
        return RECORDIO  # it carries the model's dtypes exactly
    extra = "a marked row" if request.marking else request.dataset.reading.keep and "kept columns"
    if extra and request.accept and media_type(request.accept) not in ROW_WISE_TYPES:
        raise UsageError(
            f"{request.accept} has no place for {extra}. Use one of: {', '.join(ROW_WISE_TYPES)}."
        )
    if request.accept and media_type(request.accept) == NPY and not info.custom_output:
        raise UsageError(
            f"a .out file in {NPY} would hold an array for each request, and NumPy reads only "
            "the first. Give a .npy file as the output."
        )
    return request.accept or (JSON if info.custom_output else JSONLINES)
