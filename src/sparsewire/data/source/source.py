"""Source: an input's files, with all that is decided once for the whole of it."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import IO, Any

from sparsewire import storage
from sparsewire.batch.reading import Reading, checked_reading
from sparsewire.batch.signature import Signature
from sparsewire.data.lakehouse.listing import Listing, fetch_files, list_data
from sparsewire.data.lmdb import database as lmdb
from sparsewire.data.lmdb import store
from sparsewire.data.source.detection import EMPTY_FORMAT, detect_format
from sparsewire.data.source.heads import look_into
from sparsewire.data.source.partitions import infer_partitions, parse_partition
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrays.allowance import copy_bounded
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk
from sparsewire.formats.columns.reader import infer_from_heads
from sparsewire.formats.columns.selection import chosen_columns, id_and_label, with_model_columns
from sparsewire.formats.read_plan import Extent, File, Head, ReadPlan, Span
from sparsewire.formats.registry import COLUMN_OPTIONS, Format, format_named
from sparsewire.formats.text.spans import cut_evenly
from sparsewire.storage import FileInfo, compression
from sparsewire.storage.remote import allowing
from sparsewire.storage.scratch import Scratch, explain_temporary_errors, open_temporary


@dataclass(frozen=True)
class Source:
    """Files of one format, in row order, and how to read them.

    `partitions` has, by each file's URI, the values of the columns that are in its path.
    `scratch` holds those files that are copies of a table's.
    """

    files: Sequence[FileInfo]
    format: Format
    plan: ReadPlan
    partitions: dict[str, dict[str, str | None]] = field(default_factory=dict)
    scratch: Scratch | None = field(default=None, compare=False)

    @property
    def reading(self) -> Reading:
        return self.plan.reading

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.plan.feature_names

    def with_copies(self, copies: Sequence[FileInfo]) -> Source:
        """The same input, read from a copy of each file, whose path need not hold its partition."""
        moved = {old.uri: new.uri for old, new in zip(self.files, copies, strict=True)}
        partitions = {moved[uri]: values for uri, values in self.partitions.items() if uri in moved}
        return replace(self, files=copies, partitions=partitions)


def open_source(
    uri: Any, format: str | None = None, *, signature: Signature | None = None, **reading: Any
) -> Source:
    """List an input, and decide its format, columns, types and index base, once for all its files.

    The model's columns stand in for `columns` if the input names its own. Only a format that
    `holds_tables` gives Tables, so `plan.is_table` tells what the batches will be.
    """
    root = os.fspath(uri) if isinstance(uri, str | os.PathLike) else ""
    return infer_for_model(list_source(uri, format, reading, signature), signature, root)


def infer_for_model(
    source: Source, signature: Signature | None, root: str = "", fitted: Sequence[str] | None = None
) -> Source:
    """Each worker repeats this, with the same result, if the client did not load the model.

    `fitted` is all the columns that the model was fitted with. Rows without names may hold those
    that it drops, too.
    """
    try:
        return _infer_for_signature(source, signature, root)
    except DataError:
        if (
            signature
            and signature.kind == "table"
            and fitted
            and tuple(fitted) != signature.columns
        ):
            with suppress(DataError):
                return _infer_for_signature(source, replace(signature, columns=tuple(fitted)), root)
        raise


def _infer_for_signature(source: Source, signature: Signature | None, root: str) -> Source:
    if signature is not None and not source.format.holds_tables:
        signature = replace(signature, kind="matrix")
    given = source.reading
    if signature and signature.columns and not chosen_columns(given):
        names = read_names(replace(source, plan=replace(source.plan, signature=signature)))
        in_path = source.plan.partitions or parse_partition(source.files[0].uri)
        given = with_model_columns(given, signature, None if names is None else [*names, *in_path])
    plan = ReadPlan(
        source.plan.first_uri,
        given,
        signature=signature,
        partitions=source.plan.partitions,
        column_order=source.plan.column_order,
    )
    return infer_source(replace(source, plan=plan), root)


def list_source(
    uri: Any,
    format: str | None,
    options: dict[str, Any],
    signature: Signature | None = None,
    listed: Listing | None = None,
) -> Source:
    """The files, unless they are `listed` already, and their format. Options are only checked."""
    reading = checked_reading(**options)
    named = None if format is None else format_named(format)
    chosen, sides = chosen_columns(reading), [*id_and_label(reading), *(reading.keep or ())]
    listed = listed or fetch_files(list_data(uri), chosen and [*chosen, *sides])
    files = [file for file in listed.files if not lmdb.is_lock(file.uri)]
    if not files:
        raise DataError("there is only an LMDB lock file here, and no data.", str(uri))
    plan = ReadPlan(files[0].uri, reading)
    if not any(file.size for file in files):
        return Source(files, EMPTY_FORMAT, plan)
    found = named or listed.format or detect_format(files, reading, signature)
    for option in COLUMN_OPTIONS:
        if getattr(reading, option) is not None and option not in found.options:
            raise UsageError(
                f"{files[0].uri} is {found.name}, where {option} has no meaning. Leave it out."
            )
    if not listed.snapshots:
        return Source(files, found, plan)
    types, values = listed.find_partitions([*(chosen or ()), *sides])
    plan = replace(plan, partitions=types, column_order=tuple(listed.snapshots[0].schema.names))
    return Source(files, found, plan, values, listed.scratch)


def infer_source(source: Source, root: str = "") -> Source:
    """`root` is the folder that the user named. Partitions below it are columns of a table."""
    plan, reading = source.plan, source.reading
    if not (source.format.infer or source.format.read_head):
        names = reading.columns or read_names(source)
        plan = replace(plan, feature_names=None if names is None else tuple(names))
        return replace(source, plan=plan)
    if source.format.holds_tables and not source.partitions:
        chosen = chosen_columns(reading)
        named = [*(chosen or ()), *id_and_label(reading), *(reading.keep or ())]
        takes_all = plan.is_table and chosen is None
        uris = (file.uri for file in source.files)
        types, values = infer_partitions(uris, named, root if takes_all else None)
        source = replace(source, plan=replace(plan, partitions=types), partitions=values)
    if source.format.read_head:
        heads = _read_heads(source)
        try:
            return replace(source, plan=infer_from_heads(heads, source.plan))
        except DataError as error:
            raise error.within(error.source or heads[0].uri) from None
    with open_files(source) as files:
        assert source.format.infer
        return replace(source, plan=source.format.infer(files, source.plan))


def _read_heads(source: Source) -> list[Head]:
    """The files' distinct heads. A file beyond the budget is cast to the schema when it is read."""
    plan, read_head = source.plan, source.format.read_head
    assert read_head
    # A matrix keeps each file's own dtypes, so only other columns need every file's footer.
    typed = plan.is_table or id_and_label(plan.reading) or plan.reading.keep
    heads: dict[bytes, Head] = {}
    files = source.files if typed else source.files[:1]

    def look(file: FileInfo, stream: IO[bytes]) -> Head:
        try:
            return read_head(_as_stored(file, stream), plan)
        except DataError:
            if not storage.compression_of(file):  # asked only now, as it costs a request
                raise
        with open_files(source, [file]) as unpacked:
            return read_head(next(unpacked), plan)

    for head in look_into(files, look):
        if isinstance(head, Head):
            heads.setdefault(head.schema.remove_metadata().serialize().to_pybytes(), head)
        elif head and (plan.signature or not heads):  # without a job, the rows before it are of use
            raise head
    return list(heads.values())


def _as_stored(file: FileInfo, stream: IO[bytes]) -> File:
    on_disk, unbudgeted = partial(_on_disk, stream, file.uri), partial(allowing, math.inf)
    return File(stream, file.uri, file.size, on_disk, unbudgeted=unbudgeted)


def find_spans(source: Source, size: int) -> list[list[Span | None]]:
    """For each file, spans of about `size` stored bytes that tile it; or [None], for all of it."""
    find_cuts = source.format.find_cuts
    large = [file for file in source.files if find_cuts and file.size > size]

    def look(file: FileInfo, stream: IO[bytes]) -> list[int]:
        assert find_cuts
        if compression.sniff(stream.read(compression.HEAD_BYTES)):
            return []
        stream.seek(0)
        return find_cuts(_as_stored(file, stream), source.plan, size)

    cuts: dict[FileInfo, list[int]] = {}
    for file, found in zip(large, look_into(large, look), strict=True):
        if isinstance(found, DataError):
            raise found
        if found is None and source.format.read_head:  # row groups can be dealt by bytes, unseen
            found = cut_evenly(file.size, size)
        cuts[file] = found or []
    return [
        [Span(*ends) for ends in pairwise([0, *cuts[file], file.size])]
        if cuts.get(file)
        else [None]
        for file in source.files
    ]


def iter_chunks(
    source: Source, file: FileInfo, span: Span | None = None, extent: Extent | None = None
) -> Iterator[Chunk]:
    """Cut a file, at the same places every time. Some chunks may hold no rows."""
    read_chunks = _with_reader(source.format).read_chunks
    assert read_chunks, "every format has a reader"
    extent = extent or Extent()
    extent.start, extent.stop = (0, file.size) if span is None else (0, 0)
    with open_files(source, [file]) as files:
        yield from read_chunks(replace(next(files), span=span, extent=extent), source.plan)


def read_names(source: Source) -> Sequence[str] | None:
    with open_files(source) as files:
        return _with_reader(source.format).read_names(files, source.plan)


def _with_reader(format: Format) -> Format:
    if format.is_database:
        return replace(format, read_names=store.read_names, read_chunks=store.read_chunks)
    return format


@contextmanager
def open_files(source: Source, files: Sequence[FileInfo] = ()) -> Iterator[Iterator[File]]:
    """The files, each open in its turn. An error that names none is about the one that is open."""
    files = files or source.files
    uri = files[0].uri

    def open_each() -> Generator[File, None, None]:
        nonlocal uri
        for file in files:
            uri = file.uri
            with storage.open_read(file) as stream:
                partition = source.partitions.get(uri, {})
                opened = File(stream, uri, file.size, partial(_on_disk, stream, uri), partition)
                if stream.seekable() or not source.format.read_head:
                    yield opened
                    continue
                with open_temporary() as copy:
                    with explain_temporary_errors():
                        size = copy_bounded(stream, copy, file.size)
                    yield replace(opened, stream=copy, size=size)

    try:
        with closing(open_each()) as each:
            yield each
    except DataError as error:
        raise (error if error.source else error.within(uri)) from None


@contextmanager
def _on_disk(stream: IO[bytes], uri: str) -> Iterator[IO[bytes]]:
    if stream.seekable() and not storage.is_remote(uri):
        yield stream
        return
    with open_temporary() as copy:
        with explain_temporary_errors():
            shutil.copyfileobj(stream, copy, CHUNK_BYTES)
            copy.seek(0)
        yield copy
