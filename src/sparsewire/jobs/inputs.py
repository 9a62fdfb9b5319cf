"""Bringing the caller's model and data together: what each must be told about the other."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.core.agreement import Agreement
from sparsewire.core.columns import as_ids
from sparsewire.core.names import select_columns
from sparsewire.core.reading import check_width
from sparsewire.core.rows import Rows, as_rows, is_frame
from sparsewire.data.read import Source, iter_file, iter_marked, open_source
from sparsewire.errors import DataError
from sparsewire.formats.codec import RECORD_FORMATS
from sparsewire.formats.table import Format
from sparsewire.jobs.feed import Batches, Feed, matrix_batches
from sparsewire.jobs.given import LINE_FORMATS, Given
from sparsewire.model import inputs as model_inputs
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.text import vectorizer

logger = logging.getLogger(__name__)

TEXTS_PER_BATCH = 4096

Vectorize = Callable[[Sequence[str]], Rows]


def open_feed(given: Given, info: ModelInfo, model: str, *, marking: bool) -> Feed:
    """Check the data against the packaged model, and say how it becomes records."""
    vectorize = vectorizer(model, info) if given.text else None
    if given.reading.n_features is not None and not given.text:
        model_inputs.check_width(info, given.reading.n_features)
    if given.format is not None:
        return _file_feed(given, given.format, info, vectorize, marking)
    if vectorize is not None:
        texts = np.asarray(given.data, dtype=object)
        ids = None if given.ids is None else as_ids(given.ids, len(texts))
        column = [(0, Rows(texts.reshape(-1, 1)))]
        batches = partial(_vectorized, column, vectorize, (), marking)
        return Feed(given.wire, batches=batches, ids=ids, texts=texts)
    data = model_inputs.order_frame(info, given.data) if is_frame(given.data) else given.data
    rows = _fitted(as_rows(data, given.ids), info, None)
    check_width(rows.X.shape[1], given.reading.n_features)
    names = rows.feature_names
    if is_frame(data) and any(isinstance(name, str) for name in data.columns):
        names = data.columns
    return Feed(
        given.wire, batches=lambda: matrix_batches(rows), columns=_unmatched(names, given, info)
    )


def _file_feed(
    given: Given,
    format: Format,
    info: ModelInfo,
    vectorize: Vectorize | None,
    marking: bool,
) -> Feed:
    if given.wire.name in LINE_FORMATS:
        return Feed(format, given.files, given.reading, source_split_type="Line")
    reading = given.reading
    if (
        reading.n_features is None
        and format.name in (*RECORD_FORMATS, "libsvm")
        and not reading.columns
    ):
        reading = replace(reading, n_features=info.n_features)
    source = open_source(given.data, format.name, model_columns=info.feature_names, **vars(reading))
    split_type = format.split_type if format.name in RECORD_FORMATS else None

    def batches() -> Batches:
        read = _read(source, info, marking)
        return read if vectorize is None else _vectorized(read, vectorize, source.files, marking)

    if info.layout_matters and info.input_layout is None and vectorize is None:
        for file in source.files:
            read = _read(replace(source, files=[file]), info, marking)
            for rows in islice((rows for _, rows in read if isinstance(rows, Rows)), 1):
                model_inputs.check_layout(info, rows)
    if split_type and source.feature_names is None and given.ids is None:
        return Feed(format, source.files, source.reading, source_split_type=split_type)
    ids = None if given.ids is None else as_ids(given.ids, np.size(given.ids))
    return Feed(
        given.wire,
        source.files,
        batches=batches,
        ids=ids,
        columns=_unmatched(source.feature_names, given, info),
        source_split_type=split_type,
    )


def _unmatched(names: Any, given: Given, info: ModelInfo) -> list[str] | None:
    """The input's column names, if the model may have names that only the server can read."""
    unread = info.methods is None and (info.scripted or not info.plain)
    if names is None or given.text or not unread:
        return None
    if info.custom_input and given.reading.columns is not None:
        return None  # the caller has said what the script expects
    if info.custom_input and not info.plain:
        logger.warning(
            "The model's script gets the columns in the input's own order, without their names. "
            "Check that order, and state it with columns= (--columns)."
        )
    return [str(name) for name in names]


def _read(source: Source, info: ModelInfo, marking: bool) -> Batches:
    agreement = Agreement()
    for position, file in enumerate(source.files):
        for batch in (iter_marked if marking else iter_file)(source, file):
            if isinstance(batch, Rows):
                batch = replace(batch, labels=None)
                agreement.check(batch, file.uri)
                if source.reading.text_column is None:
                    batch = _fitted(batch, info, file.uri)
            yield position, batch


def _fitted(rows: Rows, info: ModelInfo, uri: str | None) -> Rows:
    """The rows with the model's columns in the model's order, if both have names."""
    try:
        if rows.feature_names is not None:
            names = model_inputs.columns_for(info, rows.feature_names.tolist())
            rows = rows if names is None else select_columns(rows, names)
        model_inputs.check_width(info, rows.X.shape[1])
    except DataError as error:
        raise error.within(uri) from None
    return rows


def _vectorized(
    batches: Batches,
    vectorize: Vectorize,
    files: Sequence[storage.FileInfo],
    marking: bool,
) -> Iterator[tuple[int, Rows | DataError]]:
    """Rows whose one column is text, as the model's own vectorizer sees them."""
    done: dict[int, int] = {}
    for source, batch in batches:
        for part in [batch] if isinstance(batch, DataError) else _text_runs(batch):
            before = done.get(source, 0)
            done[source] = before + (1 if isinstance(part, DataError) else len(part))
            if isinstance(part, Rows):
                yield source, replace(vectorize(part.X[:, 0].tolist()), ids=part.ids)
            elif marking:
                yield source, part
            else:
                raise DataError(part.cause, files[source].uri if files else None, before)


def _text_runs(batch: Rows) -> Iterator[Rows | DataError]:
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
