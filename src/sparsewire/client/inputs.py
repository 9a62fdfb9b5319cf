"""Bringing the caller's model and data together: what each must be told about the other."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.client.feed import Batches, Feed, matrix_batches
from sparsewire.client.order import Order
from sparsewire.data.agreement import Agreement
from sparsewire.data.read import Source, iter_file, iter_marked, open_source
from sparsewire.data.sources.detect import detect_format
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.codec import RECORD_FORMATS
from sparsewire.formats.columns import as_ids
from sparsewire.formats.names import select_columns
from sparsewire.formats.reading import Reading, check_width
from sparsewire.formats.rows import Rows, as_rows, is_frame
from sparsewire.formats.table import Format, format_named
from sparsewire.model import inputs as model_inputs
from sparsewire.model.info import ModelInfo, describe
from sparsewire.model.text import is_text

TEXTS_PER_BATCH = 4096
# A model's own input_fn may want these. They are sent line by line, unread.
LINE_FORMATS = ("csv", "libsvm", "jsonlines")

Vectorize = Callable[[Sequence[str]], Rows]


@dataclass(frozen=True)
class Given:
    """The caller's data, told apart but not yet read."""

    data: Any
    ids: Any
    wire: Format
    reading: Reading
    format: Format | None  # None for data in memory
    files: Sequence[storage.FileInfo]
    text: bool

    @property
    def needs_width(self) -> bool:
        """Whether the client must know the model's width to read these files."""
        if self.format is None or self.wire.name in LINE_FORMATS:
            return False
        if self.format.name in RECORD_FORMATS:  # they need not state one
            return self.ids is not None or self.reading.n_features is not None
        return self.format.name == "libsvm"

    @property
    def is_plain_matrix(self) -> bool:
        named = is_frame(self.data) or getattr(self.data, "feature_names", None) is not None
        return self.format is None and not named


def identify(order: Order) -> Given:
    data, ids, format, reading = order.data, order.ids, order.format, order.reading
    wire = format_named(order.wire_format)
    if wire.name not in RECORD_FORMATS + LINE_FORMATS:
        names = ", ".join(RECORD_FORMATS + LINE_FORMATS)
        raise UsageError(f"wire_format is {order.wire_format!r}, but must be one of: {names}.")
    paths = isinstance(data, list | tuple) and all(isinstance(x, str | os.PathLike) for x in data)
    text = is_text(data)
    if text and paths:  # such as the list that `write` returns
        text = _takes_text(order)
    in_files = isinstance(data, str | os.PathLike) or (paths and len(data) > 0 and not text)
    if wire.name in LINE_FORMATS and (not in_files or ids is not None):
        raise UsageError(
            f"wire_format={wire.name!r} sends the lines of files as they are, so it takes neither "
            "data in memory nor ids. Leave it out, and the rows are sent as RecordIO."
        )
    if in_files:
        files = storage.list_inputs(data)
        if wire.name in LINE_FORMATS:
            found = wire
        else:
            found = format_named(format) if format else detect_format(files[0].uri)
        return Given(data, ids, wire, reading, found, files, reading.text_column is not None)
    return _in_memory(data, ids, wire, reading, format, text)


def _takes_text(order: Order) -> bool:
    """Whether the model starts from raw text, so that a list of strings is not a list of files."""
    code = order.model_options["code"]
    info = describe(order.model, code=code, load=False)
    if info.needs_examining and not info.mismatch:
        info = describe(order.model, code=code)
    if info.text_step is not None:
        return True
    # Text for a model that cannot take it should get an error that says so, not "no such file".
    first = os.fspath(order.data[0])
    return " " in first and not (storage.is_remote(first) or os.path.exists(first))


def _in_memory(
    data: Any, ids: Any, wire: Format, reading: Reading, format: str | None, text: bool
) -> Given:
    unused = {name for name, value in vars(reading).items() if value != getattr(Reading, name)}
    unused |= {"format"} if format else set()
    unused -= {"n_features"}
    if is_frame(data):
        unused -= {"id_column", "label_column", "columns", "text_column"}
    if unused:
        raise UsageError(f"{min(unused)} says how to read files, but the data is in memory.")
    if not is_frame(data):
        return Given(data, ids, wire, reading, None, (), text)
    named = [reading.id_column, reading.label_column, reading.text_column, *(reading.columns or ())]
    if missing := [name for name in named if name is not None and name not in data.columns]:
        raise DataError(f"the DataFrame has no column {missing[0]!r}.")
    if reading.id_column is not None:
        if ids is not None:
            raise UsageError("ids and id_column each say what the ids are. Give only one.")
        ids = data[reading.id_column]
    if reading.text_column is not None:
        return Given(data[reading.text_column], ids, wire, reading, None, (), True)
    if reading.columns is not None:
        data = data[list(reading.columns)]
    elif dropped := [name for name in named if name is not None]:
        data = data.drop(columns=dropped)
    return Given(data, ids, wire, reading, None, (), False)


def open_feed(given: Given, info: ModelInfo, vectorize: Vectorize | None, *, marking: bool) -> Feed:
    """Check the data against the model, and say how it becomes records."""
    if given.reading.n_features is not None and not given.text:
        model_inputs.check_width(info, given.reading.n_features)
    if given.format is not None:
        return _file_feed(given, given.format, info, vectorize, marking)
    if vectorize is not None:
        texts = np.asarray(given.data, dtype=object)
        ids = None if given.ids is None else as_ids(given.ids, len(texts))
        column = Rows(texts.reshape(-1, 1))
        return Feed(
            given.wire, batches=lambda: _vectorized([(0, column)], vectorize, (), marking), ids=ids
        )
    data = model_inputs.order_frame(info, given.data) if is_frame(given.data) else given.data
    rows = _fitted(as_rows(data, given.ids), info, None)
    check_width(rows.X.shape[1], given.reading.n_features)
    return Feed(given.wire, batches=lambda: matrix_batches(rows))


def _file_feed(
    given: Given,
    format: Format,
    info: ModelInfo,
    vectorize: Vectorize | None,
    marking: bool,
) -> Feed:
    if given.wire.name in LINE_FORMATS:
        return Feed(format, given.files, given.reading, source_split_type="Line")
    if given.ids is not None and given.reading.id_column is not None:
        raise UsageError("ids and id_column each say what the ids are. Give only one.")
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

    if info.layout_matters and vectorize is None:
        for rows in islice((rows for _, rows in batches() if isinstance(rows, Rows)), 1):
            model_inputs.check_layout(info, rows)
    if split_type and source.feature_names is None and given.ids is None:
        return Feed(format, source.files, source.reading, source_split_type=split_type)
    ids = None if given.ids is None else as_ids(given.ids, np.size(given.ids))
    return Feed(given.wire, source.files, batches=batches, ids=ids, source_split_type=split_type)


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
            kind = type(texts[stop]).__name__
            yield DataError(
                f"it holds a {kind}, not text. Fill in the missing texts, or drop them."
            )
        start = stop + 1
