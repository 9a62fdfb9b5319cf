"""The open stage: the data is checked against the model, from its heads and footers alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import sparsewire.batch.reading
from sparsewire.batch.batch import without_errors
from sparsewire.batch.consistency import Consistency
from sparsewire.batch.frames import as_labels, as_table, is_tabular, kept_columns
from sparsewire.batch.ids import as_ids
from sparsewire.batch.names import listed, select_columns
from sparsewire.batch.rows import Rows, as_rows, is_frame
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.data.read import iter_file
from sparsewire.data.source.source import Source, infer_for_model, list_source
from sparsewire.errors import DataError, SparsewireError
from sparsewire.formats.arrow import is_text, pa
from sparsewire.formats.chunks import slice_rows
from sparsewire.jobs.inputs.dataset import Dataset, select_matrix
from sparsewire.jobs.inputs.record_stream import (
    EncodedRecords,
    FileRecords,
    RecordStream,
    read_first_batch,
)
from sparsewire.jobs.inputs.table_stream import TableStream
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.model.inputs.checks import (
    check_layout,
    check_table,
    check_takes_numbers,
    check_width,
    columns_for,
    order_frame,
    with_plain_numbers,
)
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.results.metrics import label_name
from sparsewire.results.summary import MATRIX_ADVICE
from sparsewire.worker.cutting import is_cheap_to_read

TRIED_ROWS = 1000

Input = RecordStream | TableStream


def open_input(request: Request, package: Package) -> Input:
    try:
        return _open_input(request, package)
    except DataError as error:
        if not _gives_text_for_numbers(request.dataset, package.info):
            raise
        cause = (
            "the model takes numbers, not text. If its vectorizer or encoder was saved apart, add "
            f"that with before= (--before vectorizer.pkl). Otherwise, {error.cause}"
        )
        raise DataError(cause, error.source, error.record, error.offset) from None


def _gives_text_for_numbers(dataset: Dataset, info: ModelInfo) -> bool:
    if info.signature is None or info.signature.kind != "matrix":
        return False
    if dataset.is_text:
        return True
    anything, reading = Signature("table", info.feature_names), dataset.reading
    with suppress(SparsewireError):
        if dataset.files:
            fields = _open_source(dataset, info, anything).plan.schema.features or ()
        elif is_tabular(dataset.data, None):
            fields = as_table(dataset.data, Signature("table"), reading).features.schema
        else:
            return False
        used = info.feature_names or {field.name for field in fields} - {*(reading.keep or ())}
        return any(is_text(field.type) and field.name in used for field in fields)
    return False


def _open_input(request: Request, package: Package) -> Input:
    dataset, info = request.dataset, package.info
    if request.is_idle or (dataset.files and dataset.format is None):  # as on a quiet day
        return FileRecords(dataset.wire, dataset.files)
    if not dataset.wire.framed:
        if dataset.reading.n_features is not None:
            check_width(info, dataset.reading.n_features)
        return FileRecords(dataset.wire, dataset.files, dataset.reading, source_split_type="Line")
    signature = info.signature
    opened: Input
    if dataset.files:
        opened = _open_files(request, info, signature)
        if dataset.streamed:  # from here on it is like a copy of data in memory
            opened = replace(opened, files=())
        elif dataset.listing.origins:
            opened = replace(opened, files=dataset.listing.origins)
    elif _is_table(dataset, info, signature):
        table = as_table(dataset.data, signature, dataset.reading, ids=dataset.ids)
        if not len(table) and signature and signature.kind == "matrix":
            numbers = pa.schema([(name, pa.float64()) for name in table.features.column_names])
            table = replace(table, features=numbers.empty_table())
        opened = TableStream(
            dataset.wire,
            batches=lambda: [(0, table)],
            table=table,
        )
        check_table(info, table[:TRIED_ROWS])
    else:
        opened = open_matrix(dataset, info)
    return opened


def _is_table(dataset: Dataset, info: ModelInfo, signature: Signature | None) -> bool:
    if signature is not None and is_frame(dataset.data) and not len(dataset.data):
        return True  # its columns may have no types yet, and still give the output its own
    return dataset.is_text or is_tabular(select_matrix(dataset, info.feature_names)[0], signature)


def advise_on_input(opened: Input) -> str:
    """The likely cause, should the model know nothing in most of these rows."""
    if not isinstance(opened, TableStream):
        return MATRIX_ADVICE
    if opened.source is not None:
        text = opened.source.reading.text_column
        features = opened.source.plan.schema.features
        names = features.names if text is None else [text]
    else:
        names = [] if opened.table is None else opened.table.features.column_names
    if len(names) != 1:
        return (
            f"The model was given the columns {listed(names)}. Check that they hold the same "
            "kind of values as in training, spelled the same way."
        )
    where = f" It was read from column {listed(names)}." if opened.source else ""
    return (
        f"Is this the right text, in the language of the training data?{where} To read another "
        "column, name it with text_column= (--text-column)."
    )


def find_chosen_column(dataset: Dataset, info: ModelInfo, opened: Input) -> str | None:
    """The column of a table that a model of text gets, if the user did not say which."""
    takes_text = info.signature is not None and info.signature.kind == "text"
    if not (takes_text and isinstance(opened, TableStream)) or dataset.is_text:
        return None
    if dataset.reading.columns is not None:
        return None
    if opened.source is not None:
        is_plain = opened.source.format.name == "text"
        return None if is_plain else str(opened.source.plan.schema.features.names[0])
    has_several = len(getattr(dataset.data, "columns", ())) > 1
    return opened.table.features.column_names[0] if opened.table and has_several else None


def open_matrix(dataset: Dataset, info: ModelInfo) -> EncodedRecords:
    check_takes_numbers(info)
    data, ids = select_matrix(dataset, info.feature_names)
    data = with_plain_numbers(order_frame(info, data)) if is_frame(data) else data
    rows = _match_columns(as_rows(data, ids), info, None)
    sparsewire.batch.reading.check_width(rows.X.shape[1], dataset.reading.n_features)
    names = rows.feature_names
    if is_frame(data) and any(isinstance(name, str) for name in data.columns):
        names = data.columns
    rows = replace(rows, kept=kept_columns(dataset.data, dataset.reading.keep))
    if (label_column := dataset.reading.label_column) is not None:
        rows = replace(rows, labels=_uniform_labels(as_labels(dataset.data[label_column])))
    return EncodedRecords(
        dataset.wire,
        columns=_columns_for_server(names, dataset, info),
        batches=lambda: ((0, batch) for batch in slice_rows(rows)),
    )


def _open_files(request: Request, info: ModelInfo, signature: Signature | None) -> Input:
    dataset, marking = request.dataset, request.marking
    source = _open_source(dataset, info, signature)
    format = source.format
    ids = None if dataset.ids is None else as_ids(dataset.ids, np.size(dataset.ids))

    def batches() -> Iterator[tuple[int, Any]]:
        return _read_source(source, info, marking)

    if source.plan.is_table:
        stream = TableStream(dataset.wire, source.files, source=source, batches=batches, ids=ids)
        try:
            check_table(info, _sample_table(source, stream))
        except DataError as error:
            raise error.within(source.files[0].uri) from None
        return stream
    _check_matrix(source, info, marking)
    split_type = format.split_type if format.framed else None
    if format.framed and source.feature_names is None and ids is None:
        check = request.preflight and not marking and bool(source.reading.n_features)
        return FileRecords(
            format, source.files, source.reading, split_type, source=source, check_first=check
        )
    return EncodedRecords(
        dataset.wire,
        source.files,
        source_split_type=split_type,
        columns=_columns_for_server(source.feature_names, dataset, info),
        source=source,
        batches=batches,
        ids=ids,
    )


def _sample_table(source: Source, stream: TableStream) -> Table:
    """The first rows, whose cells may show what their type cannot. For text, the type will do."""
    features = source.plan.schema.features
    if source.plan.signature and source.plan.signature.kind == "table":
        with suppress(DataError):  # a bad row is for the job to report
            if stream.first is not None:
                return stream.first[1][:TRIED_ROWS]
    return Table(pa.Table.from_batches([], features))  # empty_table() would import pandas


def _open_source(dataset: Dataset, info: ModelInfo, signature: Signature | None) -> Source:
    reading = dataset.reading

    def open_for(signature: Signature) -> Source:
        source = list_source(
            dataset.data, dataset.stated.get("format"), vars(reading), signature, dataset.listing
        )
        if source.format.takes_width and reading.n_features is None and not reading.columns:
            width = replace(source.reading, n_features=info.n_features)
            source = replace(source, plan=replace(source.plan, reading=width))
        source = infer_for_model(source, signature, dataset.root, info.feature_names)
        return replace(source, files=source.files[dataset.samples :])

    if signature is not None and reading.features_column is None:
        return open_for(signature)
    if dataset.is_text:
        return open_for(Signature("text"))
    if (not info.plain or "predict_fn" in info.hooks) and reading.features_column is None:
        # Only the server can tell what the model takes, so the files' own types say what they are.
        table = open_for(Signature("table", info.feature_names))
        if table.plan.is_table and not all(map(_is_numeric, table.plan.schema.features.types)):
            return table
    return open_for(
        Signature("matrix", info.feature_names, underscores="lightgbm" in info.libraries)
    )


def _is_numeric(kind: Any) -> bool:
    """Numbers, or vectors of them."""
    return not (is_text(kind) or pa.types.is_temporal(kind) or pa.types.is_dictionary(kind))


def _check_matrix(source: Source, info: ModelInfo, marking: bool) -> None:
    check_takes_numbers(info)
    if source.reading.n_features is not None:
        check_width(info, source.reading.n_features)
    if source.feature_names is not None and info.feature_names is None:
        try:
            check_width(info, len(source.feature_names))
        except DataError as error:
            raise error.within(source.files[0].uri) from None
    if info.layout_matters and info.input_layout is None:
        for file in source.files if is_cheap_to_read(source.files) else source.files[:1]:
            alone = replace(source, files=[file])
            read = (without_errors(rows) for _, rows in _read_source(alone, info, marking))
            rows = read_first_batch(filter(len, read), alone)
            if rows is not None:
                check_layout(info, rows)


def _columns_for_server(names: Any, dataset: Dataset, info: ModelInfo) -> list[str] | None:
    """The input's column names, if the model may have names that only the server can read."""
    unread = info.methods is None and (info.scripted or not info.plain)
    if names is None or not unread:
        return None
    if info.custom_input and dataset.reading.columns is not None:
        return None  # the caller has said what the script expects
    return [str(name) for name in names]


def _read_source(source: Source, info: ModelInfo, marking: bool) -> Iterator[tuple[int, Any]]:
    """What a worker would read, for a rehearsal, or for a job in which no worker can."""
    consistency = Consistency()
    for position, file in enumerate(source.files):
        for batch in iter_file(source, file, mark=marking):
            if isinstance(batch, Rows) and len(batch) > len(batch.errors):
                consistency.check(replace(batch, labels=None), file.uri)
                batch = replace(batch, labels=_uniform_labels(batch.labels))
                batch = _match_columns(batch, info, file.uri)
            yield position, batch


def _uniform_labels(labels: Any) -> Any:
    """Files may differ in their labels' type, or lack some, but one request's records may not."""
    if not isinstance(labels, np.ndarray) or labels.ndim > 1:
        return labels
    return np.array(
        ["" if label is None else label_name(label) for label in labels.tolist()], object
    )


def _match_columns(rows: Rows, info: ModelInfo, uri: str | None) -> Rows:
    """The rows with the model's columns in the model's order, if both have names."""
    try:
        if rows.feature_names is not None:
            names = columns_for(info, rows.feature_names.tolist())
            rows = rows if names is None else select_columns(rows, names)
        check_width(info, rows.X.shape[1])
    except DataError as error:
        raise error.within(uri) from None
    return rows
