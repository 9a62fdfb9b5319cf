"""Ragged columns in minibatches. Records are shuffled and shared out unparsed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from sparsewire import storage
from sparsewire.batch.names import listed
from sparsewire.batch.rows import Array
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.records import framing
from sparsewire.training.batcher import Batcher
from sparsewire.training.ragged.layout import Column
from sparsewire.training.ragged.parsing import Parser
from sparsewire.training.sampling import parse_sampling
from sparsewire.training.stream import Stream

CHUNK_BYTES = 2**20
SURVEY_RECORDS = 1000
_RECORD = np.dtype([("payload", object), ("uri", object), ("number", np.int64)])
_OVERHEAD_BYTES = 64  # of a bytes object and its entry


def iter_batches(
    uri: storage.Uri, batch_size: int, *, columns: Sequence[str] | None = None, **options: Any
) -> Iterator[dict[str, Any]]:
    """Yield minibatches, each a dict such as `read` gives, in memory that does not grow.

    Every batch has the same columns, in the same types. In files that `write` did not write, they
    are the features of the first 1,000 records; one that first appears later is a `DataError`,
    unless `columns` says which are wanted.

    Parameters
    ----------
    uri
        A file, a folder, a glob or a spec; local, `s3://` or `gs://`.
    batch_size
        Records per batch.
    columns
        The names of the columns to give.
    **options
        shuffle, seed, epoch, epochs, split, drop_last, worker, workers and buffer_size, as
        `sparsewire.iter_batches` takes them for a stream.
    """
    sampling, others = parse_sampling(batch_size, **options)
    stream = RaggedStream(uri, columns, **others)
    return (stream.parse(records) for records in Batcher(stream, sampling))


class RaggedStream(Stream[Array]):
    """TFRecord files as arrays of unparsed records, and the way from those to columns."""

    def __init__(
        self, uri: storage.Uri, columns: Sequence[str] | None = None, **unknown: Any
    ) -> None:
        if unknown:
            raise UsageError(f"ragged batches have no option {listed(unknown)}.")
        if isinstance(columns, str):
            raise UsageError(f"columns must be a list of names, such as [{columns!r}].")
        super().__init__(storage.list_inputs(uri))
        self._chosen = None if columns is None else list(columns)
        self._model, found = self._survey()
        self._names = found if self._chosen is None else self._chosen
        if absent := [name for name in self._names if name not in found]:
            cause = f"there is no column {listed(absent)}. The columns are {listed(found)}."
            raise DataError(cause, str(uri))

    def iter_chunks(self, file: storage.FileInfo) -> Iterator[Callable[[int], Array]]:
        with storage.open_read(file.uri) as stream:
            try:
                for chunk in framing.iter_runs(stream, "TFRecord", CHUNK_BYTES):
                    yield partial(_unframe, chunk, file.uri)
            except DataError as error:
                raise error.within(file.uri) from None

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts)

    def bytes_per_row(self, part: Array) -> int:
        return sum(map(len, part["payload"])) // len(part) + _OVERHEAD_BYTES

    def parse(self, records: Array) -> dict[str, Column]:
        columns = self._model.restart(infer=True).parse(records.tolist())
        if self._chosen is None and (new := columns.keys() - self._names):
            if len(records) > 1:  # to find the record
                for row in range(len(records)):
                    self.parse(records[row : row + 1])
            raise DataError(
                f"the feature {listed(sorted(new))} is not in the first records, whose features "
                "every batch has. List the ones that you want in columns=.",
                *records.tolist()[0][1:],
            )
        return {name: columns[name] for name in self._names}

    def _survey(self) -> tuple[Parser, list[str]]:
        """Read until each wanted column has shown its type, which takes a value."""
        parser, typed = Parser(), set[str]()
        columns: dict[str, Column] = {}
        for records in self.cut(self.read_all(), repeat(SURVEY_RECORDS), keep_rest=True):
            columns = parser.parse(records.tolist())
            typed |= {name for name, column in columns.items() if _has_values(column)}
            parser = parser.restart()
            if parser.fields or typed.issuperset(self._chosen or columns):
                break
        return parser, list(columns)


def _has_values(column: Column) -> bool:
    return len(getattr(column, "flat_values", column)) > 0


def _unframe(chunk: framing.RecordRun, uri: str, rows_before: int) -> Array:
    try:
        payloads = framing.payloads(chunk.data, "TFRecord")
    except DataError as error:
        raise error.within(uri, chunk.first_record, chunk.offset) from None
    records = np.empty(len(payloads), _RECORD)
    records["payload"] = np.array(payloads, dtype=object)
    records["uri"] = uri
    records["number"] = np.arange(len(payloads)) + rows_before
    return records
