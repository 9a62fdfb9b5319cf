"""Arrow (Feather) and ORC files: typed columns, in parts that pyarrow reads one at a time."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, cast

from sparsewire.batch.signature import Signature
from sparsewire.batch.table import with_gaps
from sparsewire.errors import DataError, StorageError
from sparsewire.formats.arrow import has_no_nan, pa, porc, without_views
from sparsewire.formats.chunks import CHUNK_BYTES, Chunk
from sparsewire.formats.columns.reader import ColumnChunk, find_needed, list_candidates
from sparsewire.formats.columns.regrouping import regroup
from sparsewire.formats.columns.schema import check_types, read_pandas_metadata
from sparsewire.formats.columns.selection import id_and_label
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.text.spans import cut_evenly


class Parts(NamedTuple):
    schema: Any
    number: int
    read: Callable[[int, list[int]], Iterable[Any]]  # a part's batches, with these columns
    count_rows: Callable[[], int]


def _open_arrow(stream: IO[bytes]) -> Parts:
    """Arrow's file format, or its stream format. That has no index, and so is one part."""
    is_file = stream.read(6) == b"ARROW1"

    def open_reader(columns: Sequence[int] = ()) -> Any:
        stream.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)

    def read(part: int, columns: list[int]) -> Iterator[Any]:
        if is_file and tuple(columns) not in readers:
            readers[tuple(columns)] = open_reader(columns)
        for batch in [readers[tuple(columns)].get_batch(part)] if is_file else open_reader(columns):
            batch.validate(full=True)  # the reader trusts the file's offsets
            yield batch

    def count_rows() -> int:
        return sum(len(batch) for part in range(number) for batch in read(part, [0]))

    readers: dict[tuple[int, ...], Any] = {}
    whole = open_reader()
    number = whole.num_record_batches if is_file else 1
    stream.seek(-8, io.SEEK_END)
    if not is_file and stream.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
        raise DataError("it lacks the mark that ends an Arrow stream. Was it cut short?")
    return Parts(whole.schema, number, read, count_rows)


def _open_orc(stream: IO[bytes]) -> Parts:
    opened = porc.ORCFile(stream)

    def read(part: int, columns: list[int]) -> list[Any]:
        return [opened.read_stripe(part, columns)]

    return Parts(opened.schema, opened.nstripes, read, lambda: int(opened.nrows))


@dataclass(frozen=True)
class Reader:
    what: str
    open_parts: Callable[[IO[bytes]], Parts]

    @contextmanager
    def _open(self, file: File) -> Iterator[tuple[Parts, Head]]:
        stream = _WatchedStream(file.stream)
        try:
            parts = self.open_parts(cast(IO[bytes], stream))
            index = read_pandas_metadata(parts.schema)["index_columns"]
            spare = tuple(name for name in index if isinstance(name, str))
            yield parts, Head(file.uri, without_views(parts.schema), spare)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = f"this is not {self.what}, or it is damaged: {error}"
            raise stream.failure or DataError(cause) from None

    def read_names(self, files: Iterator[File], plan: ReadPlan) -> list[str]:
        with self._open(next(files)) as (parts, _):
            return list(parts.schema.names)

    def count_rows(self, file: File) -> int:
        with self._open(file) as (parts, _):
            return parts.count_rows()

    def read_head(self, file: File, plan: ReadPlan) -> Head:
        """No footer tells of nulls, so the columns are read.

        In a store, the first batch will do if the model cannot notice the dtype that a null brings.
        Otherwise no budget applies, as the answers would depend on where the null lies.
        """
        with self._open(file) as (parts, head):
            schema, names = head.schema, set(list_candidates(plan, head.schema.names))
            doubtful = [at for at, f in enumerate(schema) if f.name in names and has_no_nan(f.type)]
            matters = any(_may_notice(plan, schema.field(at)) for at in doubtful)
            gaps = set()
            with file.unbudgeted() if matters else nullcontext():
                for batch in _read_parts(parts, range(parts.number if doubtful else 0), doubtful):
                    columns = zip(doubtful, batch.columns, strict=True)
                    gaps |= {at for at, each in columns if each.null_count}
                    if "://" in file.uri and not matters:
                        break
        fields = (with_gaps(field) if at in gaps else field for at, field in enumerate(schema))
        return head._replace(schema=pa.schema(fields, schema.metadata))

    def find_cuts(self, file: File, plan: ReadPlan, size: int) -> list[int]:
        with self._open(file) as (parts, _):
            return cut_evenly(file.size, max(size, -(-file.size // max(1, parts.number))))

    def read_chunks(self, file: File, plan: ReadPlan) -> Iterator[Chunk]:
        with self._open(file) as (parts, head):
            check_types(plan, head.schema)
            numbers, used = find_needed(plan, head)
            wanted = set(used)
            columns = [at for at, name in enumerate(head.schema.names) if name in wanted] or [0]
            schema = pa.schema(map(head.schema.field, columns))
            # Each part stands for an equal share of the file's bytes.
            if file.span is not None:
                file.extent.start, file.extent.stop = file.span
            span = file.span or (0, file.size)
            chosen = range(*(-(-at * parts.number // file.size) for at in span))
            done = None if chosen.start else 0
            for table in regroup(_read_parts(parts, chosen, columns), schema, CHUNK_BYTES):
                yield ColumnChunk(table, plan, file.uri, done, numbers, file.partition)
                done = None if done is None else done + len(table)


def _may_notice(plan: ReadPlan, field: Any) -> bool:
    """Whether the model may get this column, and tell 1 from 1.0 in it."""
    signature = plan.signature or Signature()
    if signature.kind == "text" and not signature.any_cell:
        return False
    is_side = field.name in id_and_label(plan.reading) and not plan.reading.columns
    return not is_side and signature.types.get(field.name) not in ("number", "integer")


def _read_parts(parts: Parts, chosen: range, columns: list[int]) -> Iterator[Any]:
    return (batch for part in chosen for batch in parts.read(part, columns))


class _WatchedStream(io.RawIOBase):
    """Keeps the store's own error, which ORC's reader would make into one about the file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.failure: StorageError | None = None

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        try:
            return self._stream.read(size)
        except StorageError as error:
            self.failure = error
            raise


ARROW, ORC = Reader("Arrow or Feather", _open_arrow), Reader("ORC", _open_orc)
