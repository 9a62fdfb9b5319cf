"""TFRecord files of any protobuf message, with the interface of `nucleus.io.tfrecord`.

Paths are local, `s3://` or `gs://`, and `base@N.suffix` means the N files
`base-00000-of-0000N.suffix` and so on. TensorFlow is not needed.

It differs from nucleus in these ways:

- A bad checksum or a cut file is a `DataError` with the file, record and byte. It is never taken
  for the end of the file.
- A missing shard is an error before the first record, both `DataError` and `FileNotFoundError`.
- `@N` in a folder's name is not a spec.
- A file appears whole, at `close`. A writer that is never closed logs a warning and writes nothing.

The sorted merge and the sharded write keep every shard open. On S3 and GCS the write holds up to 8
MB for each.
"""

from __future__ import annotations

import heapq
import logging
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import cycle, islice
from operator import itemgetter
from typing import Any, BinaryIO

from sparsewire import storage
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.records import framing
from sparsewire.formats.records.messages import (  # noqa: F401 (pickles look for them here)
    PARSE_ERRORS,
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)
from sparsewire.storage import sets
from sparsewire.storage.compression import compression_by_suffix
from sparsewire.storage.files import Draft

__all__ = [
    "Example",
    "Reader",
    "SequenceExample",
    "Writer",
    "read_shard_sorted_tfrecords",
    "read_tfrecords",
    "write_tfrecords",
]

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**18  # small, as a merge or a sharded write holds one for every shard
_FRAME_BYTES = framing.TFRECORD_HEADER_BYTES + 4  # a checksum follows the payload


class Reader(Iterator[Any], AbstractContextManager["Reader"]):
    """The messages of one file, which is opened at once. Iterate over it, best inside `with`.

    Parameters
    ----------
    path
        The file.
    proto
        Anything with a `FromString` method; by default `Example`.
    compression_type
        "GZIP", "ZLIB", "" for none, or None to tell it by the content.
    """

    def __init__(
        self, path: storage.Uri, proto: Any = None, compression_type: str | None = None
    ) -> None:
        self.path = storage.as_uri(path)
        self.proto = Example if proto is None else proto
        self._stream = storage.open_read(self.path, compression_type)
        self._messages = _parse_messages(self._stream, self.path, self.proto.FromString)
        self._closed = False

    def iterate(self) -> Reader:
        """The messages that have not been read yet. Damage raises a `DataError`."""
        return self

    def __next__(self) -> Any:
        if self._closed:
            raise UsageError(f"the reader of {self.path} is closed. Read inside the `with` block.")
        return next(self._messages)

    def close(self) -> None:
        self._closed = True
        self._stream.close()

    def __exit__(self, *error: object) -> None:
        self.close()


def _parse_messages(stream: BinaryIO, path: str, parse: Callable[[bytes], Any]) -> Iterator[Any]:
    record = offset = 0
    with stream:
        try:
            for payload in framing.iter_payloads(stream, "TFRecord", _BLOCK_BYTES):
                yield parse(payload)
                record, offset = record + 1, offset + len(payload) + _FRAME_BYTES
        except DataError as error:
            raise error.within(path) from None
        except PARSE_ERRORS as error:
            cause = f"the record is not the expected message ({error}). Is it of another type?"
            raise DataError(cause, path, record, offset) from None


def _choose_compression(path: str, compression_type: str | None) -> str | None:
    return compression_by_suffix(path) if compression_type is None else compression_type


class _Records:
    """Messages on their way into a draft, framed a block at a time."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._payloads: list[bytes] = []
        self._size = 0

    def write(self, proto: Any) -> None:
        if not hasattr(proto, "SerializeToString"):
            raise UsageError(f"expected a protobuf message, but got a {type(proto).__name__}.")
        payload = proto.SerializeToString()
        self._payloads.append(payload)
        self._size += len(payload) + _FRAME_BYTES
        if self._size >= _BLOCK_BYTES:
            self.flush()

    def flush(self) -> Draft:
        self.draft.write(framing.frame(self._payloads, "TFRecord"))
        self._payloads, self._size = [], 0
        return self.draft


class Writer(AbstractContextManager["Writer"]):
    """Writes messages to one file, which appears, or replaces an older one, at `close`.

    If a `with` block ends in an exception, nothing is written.

    Parameters
    ----------
    path
        The file.
    compression_type
        "GZIP", "ZLIB", "" for none, or None for gzip if the name ends in ".gz".
    """

    def __init__(self, path: storage.Uri, compression_type: str | None = None) -> None:
        self.path = storage.as_uri(path)
        compression = _choose_compression(self.path, compression_type)
        self._records = _Records(Draft(self.path, overwrite=True, compression=compression))
        self._unclosed = weakref.finalize(self, _abandon, self._records.draft)

    def write(self, proto: Any) -> None:
        """Add anything that has a `SerializeToString` method."""
        if not self._unclosed.alive:
            raise UsageError(f"the writer of {self.path} is closed. Write inside the `with` block.")
        self._records.write(proto)

    def close(self) -> None:
        """Finish the file. A second call does nothing."""
        if self._unclosed.detach():
            with self._records.draft:
                self._records.flush().commit()

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is None:
            self.close()
        elif self._unclosed.detach():
            self._records.draft.abort()


def _abandon(draft: Draft) -> None:
    draft.abort()
    logger.warning("%s was not written, as its Writer was never closed. Use `with`.", draft.uri)


def read_tfrecords(
    path: storage.Uri,
    proto: Any = None,
    max_records: int | None = None,
    compression_type: str | None = None,
) -> Generator[Any, None, None]:
    """Yield the messages of a file, or of a set of shards one after another.

    Parameters
    ----------
    path
        A file, a spec such as `name@8.gz`, a folder or a glob.
    proto
        As for `Reader`.
    compression_type
        As for `Reader`.
    max_records
        Stop after so many in all.
    """

    def chained() -> Generator[Any, None, None]:
        for file in storage.list_inputs(path):
            with Reader(file.uri, proto, compression_type) as reader:
                yield from reader

    with closing(chained()) as messages:
        yield from _limit_count(messages, max_records)


def read_shard_sorted_tfrecords(
    path: storage.Uri,
    key: Callable[[Any], Any],
    proto: Any = None,
    max_records: int | None = None,
    compression_type: str | None = None,
) -> Generator[Any, None, None]:
    """Merge shards that are each sorted by `key`, lazily. Equal keys come in shard order.

    A shard that turns out not to be sorted raises a `DataError`. The other parameters are those
    of `read_tfrecords`.
    """
    with ExitStack() as stack:
        shards = [
            _pair_with_keys(stack.enter_context(Reader(file.uri, proto, compression_type)), key)
            for file in storage.list_inputs(path)
        ]
        for _, message in _limit_count(heapq.merge(*shards, key=itemgetter(0)), max_records):
            yield message


def _pair_with_keys(reader: Reader, key: Callable[[Any], Any]) -> Iterator[tuple[Any, Any]]:
    previous: Any = None
    for record, message in enumerate(reader):
        current = key(message)
        if record and current < previous:
            cause = "the shard is not sorted: this key is below the one before. Sort each shard."
            raise DataError(cause, reader.path, record)
        yield current, message
        previous = current


def _limit_count(items: Iterable[Any], max_records: int | None) -> Iterator[Any]:
    if max_records is not None and max_records < 0:
        raise UsageError(f"max_records cannot be {max_records}. For no limit, give None.")
    return islice(items, max_records)


def write_tfrecords(
    protos: Iterable[Any], output_path: storage.Uri, compression_type: str | None = None
) -> None:
    """Write messages to a file, or to N shards in turn: message i goes to shard i mod N.

    Files of the same names are replaced, but only after all of `protos` has been read.

    Parameters
    ----------
    protos
        Anything with a `SerializeToString` method.
    output_path
        A file, or a spec such as `name@8.gz`. All its files are made, even empty ones.
    compression_type
        As for `Writer`.
    """
    spec = storage.shards.parse_spec(storage.as_uri(output_path))
    if spec is None:
        with Writer(output_path, compression_type) as writer:
            for proto in protos:
                writer.write(proto)
        return
    with sets.replacing_spec(spec, overwrite=True, any_count=False) as files:
        shards = [
            _Records(files.open(uri, _choose_compression(uri, compression_type)))
            for uri in spec.uris()
        ]
        for proto, shard in zip(protos, cycle(shards)):
            shard.write(proto)
        for draft in [shard.flush() for shard in shards]:
            files.finish(draft)
