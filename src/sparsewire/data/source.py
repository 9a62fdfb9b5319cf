"""Source: an input's files, with all that is decided once for the whole of it."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

from sparsewire import storage
from sparsewire.core.encoding import decode_text
from sparsewire.core.reading import Reading, checked_reading
from sparsewire.data import lmdb
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.chunks import Chunk, File, Schema
from sparsewire.formats.table import COLUMN_OPTIONS, FORMATS, Format, format_by_suffix, format_named
from sparsewire.storage import FileInfo
from sparsewire.storage.local import explained

HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Source:
    """Files of one format, in row order. The other fields are those of `Schema`."""

    files: Sequence[FileInfo]
    format: Format
    reading: Reading
    feature_names: tuple[str, ...] | None = None
    whole_labels: bool = False

    @property
    def schema(self) -> Schema:
        return Schema(self.files[0].uri, self.reading, self.feature_names, self.whole_labels)


def open_source(
    uri: Any,
    format: str | None = None,
    *,
    model_columns: Sequence[str] | None = None,
    **reading: Any,
) -> Source:
    """List an input, and decide its format, columns and index base, once for all its files.

    `model_columns` stands in for `columns` if the input names its columns, and is otherwise unused.
    """
    source = list_source(uri, format, reading)
    given = source.reading
    placed = (given.columns, given.features_column, given.text_column) != (None, None, None)
    if model_columns is not None and not placed and _read_names(source) is not None:
        source = replace(source, reading=replace(given, columns=tuple(map(str, model_columns))))
    return settle_source(source)


def list_source(uri: Any, format: str | None, options: dict[str, Any]) -> Source:
    """The files and their format, with the options only checked."""
    reading = checked_reading(**options)
    named = None if format is None else format_named(format)
    files = [file for file in storage.list_inputs(uri) if not lmdb.is_lock(file.uri)]
    if not files:
        raise DataError("there is only an LMDB lock file here, and no data.", str(uri))
    found = named or detect_format(files[0].uri)
    readable = [name for name, each in FORMATS.items() if _with_reader(each).read_chunks]
    if found.name not in readable:
        raise UsageError(f"{found.name} is for requests. Files may be: {', '.join(readable)}.")
    for option in COLUMN_OPTIONS:
        if getattr(reading, option) is not None and option not in found.options:
            raise UsageError(
                f"{files[0].uri} is {found.name}, where {option} has no meaning. Leave it out."
            )
    return Source(files, found, reading)


def settle_source(source: Source) -> Source:
    if source.format.settle is None:
        names = source.reading.columns or _read_names(source)
        return replace(source, feature_names=None if names is None else tuple(names))
    with open_files(source.files) as files:
        schema = source.format.settle(files, source.schema)
    return Source(
        source.files, source.format, schema.reading, schema.feature_names, schema.whole_labels
    )


def iter_chunks(source: Source, file: FileInfo) -> Iterator[Chunk]:
    """Cut a file, at the same places every time. Some chunks may hold no rows."""
    read_chunks = _with_reader(source.format).read_chunks
    assert read_chunks, "list_source refuses such a format"
    with open_files([file]) as files:
        yield from read_chunks(next(files), source.schema)


def _read_names(source: Source) -> Sequence[str] | None:
    with open_files(source.files) as files:
        return _with_reader(source.format).read_names(files, source.schema)


def _with_reader(format: Format) -> Format:
    if format.is_database:
        return replace(format, read_names=lmdb.read_names, read_chunks=lmdb.read_chunks)
    return format


@contextmanager
def open_files(files: Sequence[FileInfo]) -> Iterator[Iterator[File]]:
    """The files, each open in its turn. An error that names none is about the one that is open."""
    uri = files[0].uri

    def opened() -> Generator[File, None, None]:
        nonlocal uri
        for file in files:
            uri = file.uri
            with storage.open_read(uri) as stream:
                yield File(stream, uri, file.size, partial(_on_disk, stream, uri))

    try:
        with closing(opened()) as each:
            yield each
    except DataError as error:
        raise (error if error.source else error.within(uri)) from None


@contextmanager
def _on_disk(stream: IO[bytes], uri: str) -> Iterator[IO[bytes]]:
    if stream.seekable() and not storage.is_remote(uri):
        yield stream
        return
    with ExitStack() as stack:
        with explained("write", f"a temporary file in {tempfile.gettempdir()} (set by TMPDIR)"):
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
        yield copy


def detect_format(uri: str) -> Format:
    """By the file's content, and failing that by its name."""
    with storage.open_read(uri) as stream:
        head = stream.read(HEAD_BYTES)
    signed = (each for each in FORMATS.values() if each.signature and each.signature(head))
    if found := next(signed, None) or format_by_suffix(uri):
        return found
    text = decode_text(head)
    if "\0" not in text and not text.lstrip().startswith(("{", "[")):
        delimited = [line for line in text.splitlines()[:20] if re.search(r"[,;\t|]", line)]
        if delimited and any(map(str.isdigit, "".join(delimited))):
            return FORMATS["csv"]
    raise DataError(
        "neither its content nor its name tells the format. If it is data, give format= "
        "(--format). If not, leave it out with a glob such as 'folder/*.csv'.",
        uri,
    )
