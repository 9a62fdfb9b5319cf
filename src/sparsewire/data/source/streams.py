"""Arrow streams as input. One is read once, into Parquet, and is then a file like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any
from weakref import WeakSet

from sparsewire.batch.frames import is_arrow
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrow import pa
from sparsewire.formats.columns.schema import FEATURE_TYPE
from sparsewire.formats.parquet.writer import write_parquet
from sparsewire.storage.scratch import Scratch, explain_temporary_errors

STREAM = "the stream"  # its name in messages

# How to get a reader or a C stream, by the first of these methods that the data has.
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "collect_batches": lambda lazy_frame: lazy_frame.collect_batches(),
    "scanner": lambda dataset: _scan(dataset),
    "to_reader": lambda scanner: scanner.to_reader(),
    "__arrow_c_stream__": lambda stream: stream,
    "to_arrow_reader": lambda connection: connection.to_arrow_reader(),
    "fetch_record_batch": lambda cursor: cursor.fetch_record_batch(),
}
# Data that has one of these starts anew each time that it is read.
_REPEATABLE = ("collect_batches", "scanner", "to_reader", "__len__")
# Where a library's own DataFrame, on which the model was trained, differs from pyarrow's.
_PANDAS_TYPES = {
    "duckdb": {"decimal": "float64", "date": "timestamp[us]"},
    "polars": {"date": "timestamp[ms]"},
}
_ANEW = "A stream can be read only once, so make it anew, or run its query again."

_begun: WeakSet[Any] = WeakSet()  # what is left of one of these would pass for a whole stream


def is_stream(data: Any) -> bool:
    """Tables in memory can give a stream too, but need no file."""
    kind = type(data)
    return not hasattr(kind, "__array__") and any(hasattr(kind, name) for name in _OPENERS)


def with_reader(data: Any) -> Any:
    """A generator of Arrow batches as a reader. Any other data gives what it would have given."""
    if is_stream(data) or not isinstance(data, Iterator):
        return data
    first = list(islice(data, 1))
    items = (item for item in chain(first, data))
    if not (first and is_arrow(first[0]) and hasattr(first[0], "schema")):
        return items
    _begin(data)
    batches = (batch for item in items for batch in pa.table(item).to_batches())
    return pa.RecordBatchReader.from_batches(first[0].schema, batches)


@contextmanager
def spooled(data: Any) -> Iterator[Any]:
    """A stream as the path of a file that lasts for the block, or any other data as it is."""
    if not is_stream(data := with_reader(data)):
        yield data
        return
    with Scratch() as scratch:
        path = str(scratch.path / "stream.parquet")
        try:
            _spool(data, path)
        except DataError as error:
            raise DataError(error.cause, STREAM) from error.__cause__
        try:
            yield path
        except DataError as error:
            if error.source != path:
                raise
            raise DataError(error.cause.replace(path, STREAM), STREAM, error.record) from None
        except UsageError as error:
            error.args = (str(error).replace(path, STREAM),)
            raise


def _spool(data: Any, path: str) -> None:
    if hasattr(type(data), "rownumber") and data.rownumber:
        raise DataError(f"rows have been fetched from this cursor already. {_ANEW}")
    with _explaining_failure():
        opened = next(open(data) for name, open in _OPENERS.items() if hasattr(type(data), name))
        if opened is None:
            raise DataError(f"this connection has no result to read. {_ANEW}")
        if isinstance(opened, Iterator):
            _begin(opened)
        # Through the C interface, Ctrl-C in a reader's generator would become an OSError.
        reader = opened if is_arrow(opened) else pa.RecordBatchReader.from_stream(opened)

    def read() -> Iterator[Any]:
        with _explaining_failure():
            yield from reader

    with reader, explain_temporary_errors():
        rows = write_parquet(read(), _note_pandas_types(reader.schema, data), path)
    if not (rows or any(hasattr(type(data), name) for name in _REPEATABLE)):
        raise DataError(
            f"it gave no rows, as if it had been read already. {_ANEW} To score no rows, give an "
            "empty table."
        )


def _note_pandas_types(schema: Any, data: Any) -> Any:
    """Only the model gets them so. Ids and kept columns stay exact."""
    library = type(data).__module__.lstrip("_").partition(".")[0]
    for start, alias in _PANDAS_TYPES.get(library, {}).items():
        for at, field in enumerate(schema):
            if str(field.type).startswith(start):
                schema = schema.set(at, field.with_metadata({FEATURE_TYPE: alias}))
    return schema


def _scan(dataset: Any) -> Any:
    """By default a scan runs far ahead of its reader, and keeps a Parquet file's bytes."""
    import pyarrow.dataset as ds

    is_parquet = isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat)
    options = ds.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None
    return dataset.scanner(
        use_threads=False, batch_readahead=1, fragment_readahead=1, fragment_scan_options=options
    ).to_reader()


def _begin(stream: Any) -> None:
    if stream in _begun:
        raise DataError(f"an earlier call has read some or all of this stream. {_ANEW}")
    with suppress(TypeError):  # it takes no weak reference
        _begun.add(stream)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # the libraries' errors share no base class
        raise DataError(f"it failed before its end, so none of it is used: {error}") from error
