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
from sparsewire.data.detection import detect_format
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.table import FORMATS, Format, format_named
from sparsewire.model.package.archive import describe
from sparsewire.model.text import is_text

# The reading options that apply to lines that are sent unread, and to a DataFrame.
_LINE_OPTIONS = {"format", "n_features", "index_base", "labelled"}
_FRAME_OPTIONS = {"id_column", "label_column", "columns", "text_column"}


@dataclass(frozen=True)
class Dataset:
    """The caller's data, identified but not yet read."""

    data: Any
    ids: Any
    wire: Format
    reading: Reading
    stated: dict[str, Any]  # `format` and the reading options, where they are not the default
    text: bool
    format: Format | None = None  # None for data in memory
    files: Sequence[storage.FileInfo] = ()

    @property
    def needs_width(self) -> bool:
        """Whether the client must know the model's width to read these files."""
        if self.format is None or not self.wire.framed:
            return False
        if self.format.framed:  # mostly sent unread
            return self.ids is not None or self.reading.n_features is not None
        return self.format.takes_width

    @property
    def is_plain_matrix(self) -> bool:
        named = is_frame(self.data) or getattr(self.data, "feature_names", None) is not None
        return self.format is None and not named


def identify_dataset(
    data: Any,
    ids: Any,
    format: str | None,
    wire_format: str,
    reading: Reading,
    model: Any,
    model_options: dict[str, Any],
) -> Dataset:
    wire = format_named(wire_format)
    if wire.split_type == "None":
        names = ", ".join(name for name, each in FORMATS.items() if each.split_type != "None")
        raise UsageError(f"wire_format is {wire_format!r}, but must be one of: {names}.")
    if ids is not None and reading.id_column is not None:
        raise UsageError("ids and id_column each say what the ids are. Give only one.")
    options = {"format": format, **vars(reading)}
    stated = {k: value for k, value in options.items() if value != getattr(Reading, k, None)}
    in_files = _names_files(data, stated, model, model_options)
    if not wire.framed:  # a model's own input_fn may want lines
        unread = f"wire_format={wire.name!r} sends the lines of files as they are, so"
        if not in_files or ids is not None:
            raise UsageError(
                f"{unread} it takes neither data in memory nor ids. "
                "Leave it out, and the rows are sent as RecordIO."
            )
        if unused := stated.keys() - _LINE_OPTIONS:
            raise UsageError(f"{unread} {min(unused)} cannot apply. Leave one of them out.")
        format = wire.name
    if in_files:
        files = storage.list_inputs(data)
        found = format_named(format) if format else detect_format(files[0].uri)
        return Dataset(data, ids, wire, reading, stated, "text_column" in stated, found, files)
    if unused := stated.keys() - {"n_features", *(_FRAME_OPTIONS if is_frame(data) else ())}:
        raise UsageError(f"{min(unused)} says how to read files, but the data is in memory.")
    dataset = Dataset(data, ids, wire, reading, stated, is_text(data))
    if not (dataset.text or is_matrix(data) or _is_table(data)):
        raise UsageError(
            f"the data is a {type(data).__name__}, but must be one SciPy matrix, array or "
            "DataFrame; a list or Series of strings; or paths. The model comes first. "
            "Several matrices can be written to files with sw.write."
        )
    return _select_columns(dataset) if is_frame(data) else dataset


def _is_table(data: Any) -> bool:
    """Whether NumPy may make a matrix of it, as it does of a list of rows."""
    if isinstance(data, list | tuple):
        if not data:
            raise DataError("there are no rows to score.")
        return not sp.issparse(data[0])
    return hasattr(data, "__array__")


def _names_files(data: Any, stated: dict[str, Any], model: Any, options: dict[str, Any]) -> bool:
    """A list of strings is text for a model that starts from text, and else a list of files."""
    if not (isinstance(data, list | tuple) and data):
        return isinstance(data, str | os.PathLike)
    if not all(isinstance(item, str) for item in data):
        return all(isinstance(item, str | os.PathLike) for item in data)
    if "text_column" in stated or "format" in stated:
        return True
    exists = storage.is_remote(data[0]) or os.path.exists(os.path.expanduser(data[0]))
    info = describe(model, code=options["code"], load=False)
    if options["from_step"] is not None:
        return exists
    if info.needs_examining:
        # Only if the strings could be files is it worth loading the model to see.
        return exists and describe(model, code=options["code"]).text_step is None
    # Text for a model that cannot take it gets an error that says so, not "no such file".
    return info.text_step is None and (exists or " " not in data[0])


def _select_columns(dataset: Dataset) -> Dataset:
    """A DataFrame's columns play the same parts as those of a file."""
    frame, reading = dataset.data, dataset.reading
    roles = [name for name in (reading.id_column, reading.label_column) if name is not None]
    for name in [*roles, *(reading.columns or ()), reading.text_column]:
        if name is not None and name not in frame.columns:
            raise DataError(f"the DataFrame has no column {name!r}.")
    if reading.id_column is not None:
        dataset = replace(dataset, ids=frame[reading.id_column])
    if reading.text_column is not None:
        return replace(dataset, data=frame[reading.text_column], text=True)
    if reading.columns is not None:
        return replace(dataset, data=frame[list(reading.columns)])
    return replace(dataset, data=frame.drop(columns=roles)) if roles else dataset
