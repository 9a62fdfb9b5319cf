"""The package stage: the model as a server expects it, checked against what is asked of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from sparsewire.batch.rows import is_frame
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pc
from sparsewire.formats.registry import media_type
from sparsewire.jobs.destination import is_folder
from sparsewire.jobs.inputs.dataset import select_matrix
from sparsewire.jobs.request import Request, check_classes
from sparsewire.jobs.server.process import Loaded
from sparsewire.model.archive import fingerprint_model
from sparsewire.model.further_facts import FURTHER, choose_answers, naming_model
from sparsewire.model.inputs.checks import dtypes_of
from sparsewire.model.package.manifest import ModelInfo, read_manifest
from sparsewire.model.scoring.methods import BY_CLASS, check_request
from sparsewire.model.scoring.reasons import check_method
from sparsewire.results.replies import JSON, JSONLINES, NPY, RECORDIO, REPLY_TYPES, ROW_WISE_TYPES
from sparsewire.results.writers import PART_SUFFIXES
from sparsewire.storage import FileInfo
from sparsewire.worker.settings import Settings

# These say how to read or cut requests, or bring in a script that may want to see them.
_REQUEST_SETTINGS = (
    *("n_features", "index_base", "labelled", "columns_file", "missing", "indices_feature"),
    *("values_feature", "shape_feature", "program", "submit_directory", "batch_strategy"),
)


@dataclass(frozen=True)
class Package:
    folder: str  # a temporary one, with the model's files
    info: ModelInfo
    source: FileInfo | None  # the user's own file or folder; None for an estimator
    accept: str  # the type of the .out files, if the output is a folder of them
    raw: bool  # as in Plan
    obstacle: str | None = None  # why the workers cannot read the input themselves
    # The server that examined the model, and waits with it. It needs nothing from `folder`.
    loaded: Loaded = field(default_factory=Loaded)
    digest: str = ""  # of the model, whatever the data


def package_model(request: Request, scratch: Path) -> Package:
    """The model in a folder of `scratch`, with all its facts. The caller closes its `loaded`."""
    try:
        return _package(request, scratch / "model")
    except BaseException:
        request.model.close()
        raise


def _package(request: Request, folder: Path) -> Package:
    model, dataset = request.model, request.dataset
    model.survey()
    if dataset.is_text or (dataset.format and dataset.format.holds_tables):
        _ = pc.is_null  # import pyarrow now, while the server does its own imports
    data = select_matrix(dataset, dataset.reading.keep)[0]
    dtypes = dtypes_of(data) if is_frame(data) else {}
    info = model.describe(whole=dataset.is_text, column_dtypes=dtypes)
    model.move_to(folder)
    check_request(info, request.settings.method, request.settings.top_k, request.settings.threshold)
    _check_further(request.settings, folder, info)
    check_classes(request, info.classes or ())
    if _has_column_per_class(request):
        from sparsewire.results.parquet import check_width

        check_width(len(info.classes or ()))
    accept, raw = _choose_accept(request, info)
    if info.custom_output and (request.output_format or dataset.reading.keep):
        raise UsageError(
            "the model's script writes its own replies (output_fn or transform_fn), so neither "
            "keep nor output_format can apply. Leave them out."
        )
    _check_extras(request, info, raw)
    obstacle = _find_obstacle(request, info)
    digest = info.fingerprint
    if info.column_dtypes:
        digest = fingerprint_model(folder, replace(info, column_dtypes={}))
    return Package(str(folder), info, model.source, accept, raw, obstacle, model.loaded, digest)


def _check_further(settings: Settings, folder: Path, info: ModelInfo) -> None:
    for name in info.also if info.methods else ():
        with naming_model(name):
            own = read_manifest(folder / FURTHER / name)[0] or ModelInfo()
            choose_answers(info, own, settings.method, settings.top_k, settings.threshold)


def with_model_method(request: Request, package: Package) -> Request:
    """An MLflow model may answer with another method than predict, unless one is asked for."""
    own = request.settings.with_default_method(package.folder)
    if own == request.settings:
        return request
    settings = request.settings if request.names_method else own
    check_request(package.info, settings.method, settings.top_k)
    stated = {Settings.variable("method"): ",".join(settings.method)}  # even if it is predict
    return replace(request, settings=settings, environment=request.environment | stated)


def _has_column_per_class(request: Request) -> bool:
    """Whether the answers go to Parquet, which limits columns, with one for each class."""
    settings, output = request.settings, request.output.uri or ""
    by_class = settings.top_k is None and not set(BY_CLASS).isdisjoint(settings.method)
    return by_class and PART_SUFFIXES.get(request.output_format or "", output).endswith(".parquet")


def _find_obstacle(request: Request, info: ModelInfo) -> str | None:
    """Why the workers cannot read and write the data themselves."""
    dataset = request.dataset
    if request.space.machines.obstacle:
        return request.space.machines.obstacle
    if not dataset.wire.framed:
        return f"wire_format={dataset.wire.name!r} asks for requests of lines"
    if info.custom_input or info.custom_output:
        hook = next(name for name in info.hooks if name != "model_fn" and name.endswith("_fn"))
        return f"the model's {hook} works on requests"
    for name in map(Settings.variable, _REQUEST_SETTINGS):
        if request.environment.get(name):
            return f"{name} applies to requests"
    if dataset.format and dataset.format.needs_extra and request.space.machines.remote:
        return f"their image has no reader of {dataset.format.name}"
    if (dataset.files or dataset.streamed) and dataset.ids is not None:
        return "ids= are dealt out row by row (a column of ids, with id_column=, is not)"
    return None


def _check_extras(request: Request, info: ModelInfo, raw: bool) -> None:
    if raw and (request.output.report or request.output.max_errors is not None):
        raise UsageError(
            "report and max_errors need replies that sparsewire can read. Leave out accept, or "
            "the script's output_fn and transform_fn."
        )
    if request.settings.explain is None:
        return
    check_method(request.settings.method)
    if info.custom_input or info.custom_output or "predict_fn" in info.hooks:
        raise UsageError("the model's script handles requests itself, so explain cannot apply.")


def _choose_accept(request: Request, info: ModelInfo) -> tuple[str, bool]:
    """The type of the .out files, and whether they are the server's replies, passed on unread."""
    accept = request.accept or (JSON if info.custom_output else JSONLINES)
    kind = media_type(accept)
    if info.custom_output and not (request.output_format or is_folder(request.output.uri)):
        raise UsageError(
            "the model's script writes its own replies (output_fn or transform_fn), so only "
            "the raw .out files are offered. Give a folder as the output."
        )
    extra = "a marked row" if request.marking else request.dataset.reading.keep and "kept columns"
    if extra and request.accept and kind not in ROW_WISE_TYPES:
        raise UsageError(
            f"{accept} has no place for {extra}. Use one of: {', '.join(ROW_WISE_TYPES)}."
        )
    if kind == NPY and not info.custom_output:
        raise UsageError(
            f"a .out file in {NPY} would hold an array for each request, and NumPy reads only "
            "the first. Give a .npy file as the output."
        )
    # A script may answer in a way that only the stock container's types can hold.
    scripted = info.custom_input or Settings.variable("program") in request.environment
    if info.custom_output or (scripted and kind not in (JSONLINES, RECORDIO) and not extra):
        return accept, True
    if kind not in REPLY_TYPES:
        raise UsageError(f"accept is {accept!r}, but must be one of: {', '.join(REPLY_TYPES)}.")
    return kind, False
