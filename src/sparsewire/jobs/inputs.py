"""The open stage: the data is checked against the model, and becomes a stream of records."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

import sparsewire.core.reading
from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.columns import as_ids
from sparsewire.core.names import select_columns
from sparsewire.core.rows import Rows, as_rows, is_frame
from sparsewire.core.takes import Takes
from sparsewire.data.read import Source, iter_file, iter_marked, open_source
from sparsewire.errors import DataError
from sparsewire.formats.chunks import slice_rows
from sparsewire.formats.table import Format
from sparsewire.jobs.dataset import Dataset
from sparsewire.jobs.package import Package
from sparsewire.jobs.records import Batches, EncodedRecords, FileRecords, RecordStream
from sparsewire.jobs.request import Request
from sparsewire.model.inputs import check_layout, check_width, columns_for, order_frame
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.text import vectorizer

logger = logging.getLogger(__name__)

TEXTS_PER_BATCH = 4096


def open_input(request: Request, package: Package) -> RecordStream:
    dataset = request.dataset
    if dataset.reading.n_features is not None and not dataset.text:
        check_width(package.info, dataset.reading.n_features)
    if not dataset.wire.framed:
        return FileRecords(dataset.wire, dataset.files, dataset.reading, source_split_type="Line")
    if dataset.format is not None:
        return _open_files(request, package, dataset.format)
    return _open_texts(request, package) if dataset.text else _open_matrix(dataset, package.info)


def _open_matrix(dataset: Dataset, info: ModelInfo) -> RecordStream:
    data = order_frame(info, dataset.data) if is_frame(dataset.data) else dataset.data
    rows = _match_columns(as_rows(data, dataset.ids), info, None)
    sparsewire.core.reading.check_width(rows.X.shape[1], dataset.reading.n_features)
    names = rows.feature_names
    if is_frame(data) and any(isinstance(name, str) for name in data.columns):
        names = data.columns
    return EncodedRecords(
        dataset.wire,
        columns=_columns_for_server(names, dataset, info),
        batches=lambda: ((0, batch) for batch in slice_rows(rows)),
    )


def _open_texts(request: Request, package: Package) -> RecordStream:
    dataset, vectorize = request.dataset, vectorizer(package.folder, package.info)
    texts = np.asarray(dataset.data, dtype=object)
    column = [(0, Rows(texts.reshape(-1, 1)))]
    return EncodedRecords(
        dataset.wire,
        batches=lambda: _vectorize(column, vectorize, (), request.marking),
        ids=None if dataset.ids is None else as_ids(dataset.ids, len(texts)),
        texts=texts,
    )


def _open_files(request: Request, package: Package, format: Format) -> RecordStream:
    dataset, info, marking = request.dataset, package.info, request.marking
    vectorize = vectorizer(package.folder, info) if dataset.text else None
    reading = dataset.reading
    if format.takes_width and reading.n_features is None and not reading.columns:
        reading = replace(reading, n_features=info.n_features)
    takes = Takes(columns=info.feature_names, underscores="lightgbm" in info.libraries)
    source = open_source(dataset.data, format.name, takes=takes, **vars(reading))
    if info.layout_matters and info.input_layout is None and not dataset.text:
        for file in source.files:
            read = _read_source(replace(source, files=[file]), info, marking)
            for rows in islice((rows for _, rows in read if isinstance(rows, Rows)), 1):
                check_layout(info, rows)
    split_type = format.split_type if format.framed else None
    if format.framed and source.feature_names is None and dataset.ids is None:
        check = request.preflight and not marking and bool(source.reading.n_features)
        return FileRecords(format, source.files, source.reading, split_type, check_first=check)

    def batches() -> Batches:
        read = _read_source(source, info, marking)
        return _vectorize(read, vectorize, source.files, marking) if vectorize else read

    return EncodedRecords(
        dataset.wire,
        source.files,
        source_split_type=split_type,
        columns=_columns_for_server(source.feature_names, dataset, info),
        batches=batches,
        ids=None if dataset.ids is None else as_ids(dataset.ids, np.size(dataset.ids)),
    )


def _columns_for_server(names: Any, dataset: Dataset, info: ModelInfo) -> list[str] | None:
    """The input's column names, if the model may have names that only the server can read."""
    unread = info.methods is None and (info.scripted or not info.plain)
    if names is None or dataset.text or not unread:
        return None
    if info.custom_input and dataset.reading.columns is not None:
        return None  # the caller has said what the script expects
    if info.custom_input and not info.plain:
        logger.warning(
            "The model's script gets the columns in the input's own order, without their names. "
            "Check that order, and state it with columns= (--columns)."
        )
    return [str(name) for name in names]


def _read_source(source: Source, info: ModelInfo, marking: bool) -> Batches:
    agreement = Agreement()
    for position, file in enumerate(source.files):
        for batch in (iter_marked if marking else iter_file)(source, file):
            if isinstance(batch, Rows):
                batch = replace(batch, labels=None)
                agreement.check(batch, file.uri)
                if source.reading.text_column is None:
                    batch = _match_columns(batch, info, file.uri)
            yield position, batch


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


def _vectorize(
    batches: Batches,
    vectorize: Callable[[Sequence[str]], Rows],
    files: Sequence[storage.FileInfo],
    marking: bool,
) -> Iterator[tuple[int, Rows | DataError]]:
    """Rows whose one column is text, as the model's own vectorizer sees them."""
    done: dict[int, int] = {}
    for source, batch in batches:
        for part in [batch] if isinstance(batch, DataError) else _split_texts(batch):
            before = done.get(source, 0)
            done[source] = before + (1 if isinstance(part, DataError) else len(part))
            if isinstance(part, Rows):
                yield source, replace(vectorize(part.X[:, 0].tolist()), ids=part.ids)
            elif marking:
                yield source, part
            else:
                raise DataError(part.cause, files[source].uri if files else None, before)


def _split_texts(batch: Rows) -> Iterator[Rows | DataError]:
    """Bounded runs of text, with an error for each row that holds something else."""
    texts = batch.X[:, 0]
    start = 0
    for stop in [*(row for row, text in enumerate(texts) if not isinstance(text, str)), len(texts)]:
        for first in range(start, stop, TEXTS_PER_BATCH):
            yield batch[first : min(first + TEXTS_PER_BATCH, stop)]
        if stop < len(texts):
            yield DataError(
                f"expected text, but found {type(texts[stop]).__name__}. "
                "Replace missing texts with '', or drop them."
            )
        start = stop + 1
