"""Telling what the caller's data is: files, a stream, or a matrix, a table or text in memory."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import scipy.sparse as sp

from sparsewire import storage
from sparsewire.batch.frames import as_indexable, is_arrow
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import is_frame, is_matrix
from sparsewire.data.lakehouse.iceberg import is_iceberg
from sparsewire.data.lakehouse.listing import Listing, is_lakehouse_table, list_data
from sparsewire.data.source.detection import detect_format
from sparsewire.data.source.streams import is_stream, spooled, with_reader
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.registry import FORMATS, Format, format_named
from sparsewire.jobs.given_model import GivenModel
from sparsewire.storage.paths import Archived

# The reading options that apply to lines that are sent unread, and to a DataFrame.
_LINE_OPTIONS = {"format", "n_features", "index_base", "labelled"}
_FRAME_OPTIONS = {"id_column", "label_column", "columns", "text_column", "keep"}
_STREAM_OPTIONS = {*_FRAME_OPTIONS, "features_column", "n_features", "missing"}

NO_FILES = Listing([])


@dataclass(frozen=True)
class Dataset:
    """The caller's data, identified but not yet read."""

    data: Any
    ids: Any
    wire: Format
    reading: Reading
    stated: dict[str, Any]  # `format` and the reading options, where they are not the default
    format: Format | None = None  # that of the files, unless all are empty. Opening may revise it
    listing: Listing = NO_FILES
    streamed: bool = False  # then `spool_dataset` gives it a file, which is not the user's
    samples: int = 0  # the first so many files are not scored, and only show columns and types

    @property
    def files(self) -> Sequence[storage.FileInfo]:
        return self.listing.files

    @property
    def is_text(self) -> bool:
        """Whether it is raw text, as far as can be told without the model."""
        if self.reading.text_column is not None or self.files:
            return self.reading.text_column is not None or self.format is FORMATS["text"]
        flat = isinstance(self.data, list | tuple) or getattr(self.data, "ndim", None) == 1
        return flat and any(isinstance(item, str) for item in self.data)

    @property
    def root(self) -> str:
        """The path that names the files, if it is one. Hive's folders below it are columns."""
        is_path = isinstance(self.data, str | os.PathLike) and not self.streamed
        return os.fspath(self.data) if is_path and not is_iceberg(self.data) else ""

    @property
    def index(self) -> Any:
        """That of a DataFrame or a Series."""
        return self.data.index if hasattr(self.data, "iloc") else None


def identify_dataset(
    data: Any,
    ids: Any,
    format: str | None,
    wire_format: str,
    reading: Reading,
    model: GivenModel,
    incremental: str | None = None,
) -> Dataset:
    wire = format_named(wire_format)
    if wire.split_type == "None":
        names = ", ".join(name for name, each in FORMATS.items() if each.split_type != "None")
        raise UsageError(f"wire_format is {wire_format!r}, but must be one of: {names}.")
    if ids is not None and reading.id_column is not None:
        raise UsageError("ids and id_column each say what the ids are. Give only one.")
    options = {"format": format, **vars(reading)}
    stated = {k: value for k, value in options.items() if value != getattr(Reading, k, None)}
    kind = type(data).__name__
    if not is_stream(data := with_reader(data)):
        data = as_indexable(data)
    in_files = is_lakehouse_table(data) or _names_files(data, stated, model)
    if incremental and (not in_files or ids is not None):
        raise UsageError(
            "incremental keeps track of files, so it takes a folder or a table, and neither data "
            "in memory, a stream nor ids=. Take the ids from a column, with id_column=."
        )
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
        listing, found = _list_files(data, incremental), None
        files = [file for file in listing.files if not isinstance(file, Archived)]
        if any(file.size for file in files):
            found = format_named(format) if format else listing.format
            found = found or detect_format(files, reading)
        return Dataset(data, ids, wire, reading, stated, found, listing)
    if is_stream(data):
        if unused := stated.keys() - _STREAM_OPTIONS:
            raise UsageError(f"{min(unused)} says how to read files, but the data is a stream.")
        return Dataset(data, ids, wire, reading, stated, FORMATS["parquet"], streamed=True)
    dicts = isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)
    named = is_frame(data) or is_arrow(data) or dicts
    if unused := stated.keys() - {"n_features", *(_FRAME_OPTIONS if named else ())}:
        if min(unused) in _FRAME_OPTIONS:
            raise UsageError(
                f"{min(unused)} names columns, but the data is in memory and has none by name. "
                "Give a DataFrame, or files."
            )
        raise UsageError(f"{min(unused)} says how to read files, but the data is in memory.")
    if not (is_arrow(data) or is_matrix(data) or _is_table(data)):
        raise UsageError(
            f"the data is a {kind}, but must be one SciPy matrix, array or "
            "table; a list or Series of strings or dicts; an Arrow stream; or paths. The model "
            "comes first. Several matrices can be written to files with sw.write."
        )
    return Dataset(data, ids, wire, reading, stated)


def _list_files(data: Any, incremental: str | None) -> Listing:
    try:
        return list_data(data, archived=incremental is not None)
    except storage.NotFound as error:
        if incremental != "append" or not isinstance(data, str | os.PathLike) or is_iceberg(data):
            raise
        return Listing([], emptied=error)


@contextmanager
def spool_dataset(dataset: Dataset) -> Iterator[Dataset]:
    """A stream as one Parquet file, which lasts for the block. Any other data stays as it is."""
    if not dataset.streamed:
        yield dataset
        return
    with spooled(dataset.data) as path:
        yield replace(dataset, data=path, listing=list_data(path))


def _is_table(data: Any) -> bool:
    """Whether NumPy may make a matrix of it, as it does of a list of rows."""
    if isinstance(data, list | tuple):
        if not data:
            raise DataError(
                "the list is empty, as if a search for files had found none. To score no rows, "
                "give an empty DataFrame, Series or matrix."
            )
        return not sp.issparse(data[0])
    return hasattr(data, "__array__")


def _names_files(data: Any, stated: dict[str, Any], model: GivenModel) -> bool:
    """A list of strings is text for a model that starts from text, and else a list of files."""
    if not (isinstance(data, list | tuple) and data):
        return isinstance(data, str | os.PathLike)
    if not all(isinstance(item, str) for item in data):
        return all(isinstance(item, str | os.PathLike) for item in data)
    if "text_column" in stated or "format" in stated:
        return True
    exists = storage.is_remote(data[0]) or os.path.exists(os.path.expanduser(data[0]))
    if model.from_step is not None:
        return exists
    # Text for a model that cannot take it gets an error that says so, not "no such file".
    if not (exists or (model.survey().plain and " " not in data[0])):
        return False
    if model.survey().from_step is not None:
        return True
    signature = model.describe().signature
    return signature is None or signature.kind != "text"


def select_matrix(dataset: Dataset, used: Sequence[str] | None) -> tuple[Any, Any]:
    """The features and the ids. A DataFrame's columns play the same parts as those of a file.

    A kept column is a feature only if the model is known to have `used` it.
    """
    frame, ids, reading = dataset.data, dataset.ids, dataset.reading
    if not is_frame(frame):
        return frame, ids
    roles = [name for name in (reading.id_column, reading.label_column) if name is not None]
    for name in [*roles, *(reading.columns or ()), *(reading.keep or ()), reading.text_column]:
        if name is not None and name not in frame.columns:
            raise DataError(f"the DataFrame has no column {name!r}.")
    if reading.id_column is not None:
        ids = frame[reading.id_column]
    if reading.text_column is not None:
        return frame[reading.text_column], ids
    if reading.columns is not None:
        return frame[list(reading.columns)], ids
    roles += [name for name in reading.keep or () if name not in (used or ())]
    return frame.drop(columns=roles) if roles else frame, ids
