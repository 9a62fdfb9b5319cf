"""The package stage: the model as a server expects it, checked against what is asked of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparsewire.core.rows import is_frame
from sparsewire.core.settings import Settings
from sparsewire.errors import UsageError
from sparsewire.formats.table import FORMATS, format_by_suffix, media_type
from sparsewire.jobs.changes import snapshot
from sparsewire.jobs.inputs.dataset import select_matrix
from sparsewire.jobs.manifest import File, absolute
from sparsewire.jobs.outputs.destination import is_folder
from sparsewire.jobs.request import Request
from sparsewire.model.inputs.checks import check_request, dtypes_of
from sparsewire.model.package import archive
from sparsewire.model.package.fetching import is_path
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.scoring.reasons import Explainer, check_method
from sparsewire.model.structure import is_a
from sparsewire.replies import JSON, JSONLINES, NPY, RECORDIO, ROW_WISE_TYPES

# These say how to read or cut requests, or bring in a script that may want to see them.
_REQUEST_SETTINGS = (
    *("n_features", "index_base", "labelled", "columns_file", "missing", "indices_feature"),
    *("values_feature", "shape_feature", "program", "submit_directory", "batch_strategy"),
)

_BY_CLASS = {"predict_proba", "predict_log_proba", "decision_function"}


@dataclass(frozen=True)
class Package:
    folder: str  # a temporary one, with the model's files
    info: ModelInfo
    source: File | None  # the user's own file or folder; None for an estimator
    accept: str  # the type of its replies
    raw: bool  # they are in a format of the user's own, so they are not decoded
    from_step: str | None = None  # as the user or the archive stated it
    obstacle: str | None = None  # why the input cannot travel as pieces
    deferred: bool = False  # only the server will find out what the model takes


def package_model(request: Request, scratch: Path, *, examine: bool = False) -> Package:
    """To `examine` a model is to load it here. Unless asked, that is done only where it must be."""
    model, dataset = request.model, request.dataset
    source = snapshot(absolute(model)) if is_path(model) else None
    data = select_matrix(dataset, dataset.reading.keep)[0]
    options = {**request.model_options, "column_dtypes": dtypes_of(data) if is_frame(data) else {}}
    # Loading a model here as well as in the server would double the time to start.
    examine = examine or request.preflight or dataset.needs_width
    examine = examine or _must_check_width(request) or _may_be_too_wide(request)
    folder = str(scratch / "model")
    info = archive.stage(model, folder, load=examine, **options)
    lacks_facts = info.needs_examining and not (examine or dataset.is_plain_matrix)
    deferred = lacks_facts and _can_defer(request, info)
    if lacks_facts and not deferred:
        folder = str(scratch / "examined")
        info = archive.stage(model, folder, **options)
    from_step = info.from_step
    if from_step is not None and dataset.is_text:  # only a matrix enters there
        folder = str(scratch / "whole")
        info = archive.stage(model, folder, whole=True, **options)
    check_request(info, request.settings.method, request.settings.top_k)
    if _may_be_too_wide(request):
        from sparsewire.replies.files.parquet import check_width

        check_width(len(info.classes or ()))
    accept = _choose_accept(request, info)
    raw = info.custom_output or media_type(accept) not in (JSONLINES, RECORDIO)
    if info.custom_output and (request.output_format or dataset.reading.keep):
        raise UsageError(
            "the model's script writes its own replies (output_fn or transform_fn), so neither "
            "keep nor output_format can apply. Leave them out."
        )
    _check_extras(request, info, raw)
    accept, obstacle = accept if raw else media_type(accept), _find_obstacle(request, info)
    return Package(folder, info, source, accept, raw, from_step, obstacle, deferred)


def _may_be_too_wide(request: Request) -> bool:
    """Whether the answers go to Parquet with a column for each class, of which it takes so many."""
    settings, output = request.settings, request.destination or ""
    by_class = settings.top_k is None and not _BY_CLASS.isdisjoint(settings.method)
    return by_class and (request.output_format == "parquet" or output.endswith(".parquet"))


def _find_obstacle(request: Request, info: ModelInfo) -> str | None:
    """Why the workers cannot read and write the data themselves."""
    dataset = request.dataset
    if request.runner.obstacle:
        return request.runner.obstacle
    if not dataset.wire.framed:
        return f"wire_format={dataset.wire.name!r} asks for requests of lines"
    if info.custom_input or info.custom_output:
        hook = next(name for name in info.hooks if name != "model_fn" and name.endswith("_fn"))
        return f"the model's {hook} works on requests"
    for name in map(Settings.variable, _REQUEST_SETTINGS):
        if request.environment.get(name):
            return f"{name} applies to requests"
    if dataset.files and dataset.ids is not None:
        return "ids= are dealt out row by row (a column of ids, with id_column=, is not)"
    return None


def _can_defer(request: Request, info: ModelInfo) -> bool:
    """Whether to load the model only in the server, which then settles the files' columns too.

    Whatever the checks here would have refused must then fail the job, and leave nothing behind.
    """
    dataset = request.dataset
    if not (request.runner.temporary and dataset.format and dataset.format.holds_tables):
        return False
    doubts = dataset.reading.features_column or dataset.reading.n_features or info.from_step
    unsure_of_format = format_by_suffix(dataset.files[0].uri, reading=True) is FORMATS["text"]
    if doubts or unsure_of_format or request.marking or is_folder(request.destination):
        return False
    return _find_obstacle(request, info) is None


def _check_extras(request: Request, info: ModelInfo, raw: bool) -> None:
    if raw and (request.collecting.report or request.collecting.max_errors is not None):
        raise UsageError(
            "report and max_errors need replies that sparsewire can read. Leave out accept, or "
            "the script's output_fn and transform_fn."
        )
    if request.settings.explain is None:
        return
    check_method(request.settings.method)
    if info.custom_input or info.custom_output or "predict_fn" in info.hooks:
        raise UsageError("the model's script handles requests itself, so explain cannot apply.")
    if old_server := request.runner.reads_only_records:
        raise UsageError(f"{old_server}, so it cannot explain. Leave out image= or explain.")
    # A model in a file is refused by the server that loads it, as that starts.
    if is_a(request.model, "BaseEstimator") and info.from_step is None:
        Explainer(request.model, request.settings.explain)


def _must_check_width(request: Request) -> bool:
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
