"""Telling what the caller's data is: files, a matrix, a DataFrame or raw text."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import scipy.sparse as sp

from sparsewire import storage
from sparsewire.core.reading import Reading
from sparsewire.core.rows import is_frame, is_matrix
from sparsewire.data.source import detect_format
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.codec import RECORD_FORMATS
from sparsewire.formats.table import Format, format_named
from sparsewire.jobs.request import Order
from sparsewire.model.package.archive import describe
from sparsewire.model.text import is_text

# A model's own input_fn may want these. They are sent line by line, unread.
LINE_FORMATS = ("csv", "libsvm", "jsonlines")
_LINE_OPTIONS = {"format", "n_features", "index_base", "labelled"}


@dataclass(frozen=True)
class Given:
    """The caller's data, told apart but not yet read."""

    data: Any
    ids: Any
    wire: Format
    reading: Reading
    text: bool
    format: Format | None = None  # None for data in memory
    files: Sequence[storage.FileInfo] = ()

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
    data, reading = order.data, order.reading
    wire = format_named(order.wire_format)
    if wire.name not in RECORD_FORMATS + LINE_FORMATS:
        names = ", ".join(RECORD_FORMATS + LINE_FORMATS)
        raise UsageError(f"wire_format is {order.wire_format!r}, but must be one of: {names}.")
    if order.ids is not None and reading.id_column is not None:
        raise UsageError("ids and id_column each say what the ids are. Give only one.")
    in_files = _names_files(order)
    if wire.name in LINE_FORMATS and (not in_files or order.ids is not None):
        raise UsageError(
            f"wire_format={wire.name!r} sends the lines of files as they are, so it takes neither "
            "data in memory nor ids. Leave it out, and the rows are sent as RecordIO."
        )
    if wire.name in LINE_FORMATS and (unused := order.reading_given.keys() - _LINE_OPTIONS):
        raise UsageError(
            f"wire_format={wire.name!r} sends the lines of files as they are, so {min(unused)} "
            "cannot apply. Leave one of them out."
        )
    if not in_files:
        _refuse_file_options(order)
        given = Given(data, order.ids, wire, reading, is_text(data))
        if not (given.text or is_matrix(data) or _is_table(data)):
            raise UsageError(
                f"the data is a {type(data).__name__}, but must be one SciPy matrix, array or "
                "DataFrame; a list or Series of strings; or paths. The model comes first. "
                "Several matrices can be written to files with sw.write."
            )
        return _with_columns_chosen(given) if is_frame(data) else given
    files = storage.list_inputs(data)
    if wire.name in LINE_FORMATS:
        format = wire
    else:
        format = format_named(order.format) if order.format else detect_format(files[0].uri)
    return Given(data, order.ids, wire, reading, reading.text_column is not None, format, files)


def _is_table(data: Any) -> bool:
    """Whether NumPy may make a matrix of it, as it does of a list of rows."""
    if isinstance(data, list | tuple):
        if not data:
            raise DataError("there are no rows to score.")
        return not sp.issparse(data[0])
    return hasattr(data, "__array__")


def _names_files(order: Order) -> bool:
    """A list of strings is text for a model that starts from text, and else a list of files."""
    data = order.data
    if not (isinstance(data, list | tuple) and data):
        return isinstance(data, str | os.PathLike)
    if not all(isinstance(item, str) for item in data):
        return all(isinstance(item, str | os.PathLike) for item in data)
    if order.reading.text_column is not None or order.format is not None:
        return True
    exists = storage.is_remote(data[0]) or os.path.exists(os.path.expanduser(data[0]))
    code = order.model_options["code"]
    info = describe(order.model, code=code, load=False)
    if order.model_options["from_step"] is not None or info.needs_examining:
        # Only if the strings could be files is it worth loading the model to see.
        return exists and (
            order.model_options["from_step"] is not None
            or describe(order.model, code=code).text_step is None
        )
    # Text for a model that cannot take it gets an error that says so, not "no such file".
    return info.text_step is None and (exists or " " not in data[0])


def _refuse_file_options(order: Order) -> None:
    unused = order.reading_given.keys() - {"n_features"}
    if is_frame(order.data):
        unused -= {"id_column", "label_column", "columns", "text_column"}
    if unused:
        raise UsageError(f"{min(unused)} says how to read files, but the data is in memory.")


def _with_columns_chosen(given: Given) -> Given:
    """A DataFrame's columns play the same parts as those of a file."""
    frame, reading = given.data, given.reading
    roles = [name for name in (reading.id_column, reading.label_column) if name is not None]
    for name in [*roles, *(reading.columns or ()), reading.text_column]:
        if name is not None and name not in frame.columns:
            raise DataError(f"the DataFrame has no column {name!r}.")
    if reading.id_column is not None:
        given = replace(given, ids=frame[reading.id_column])
    if reading.text_column is not None:
        return replace(given, data=frame[reading.text_column], text=True)
    if reading.columns is not None:
        return replace(given, data=frame[list(reading.columns)])
    return replace(given, data=frame.drop(columns=roles)) if roles else given
