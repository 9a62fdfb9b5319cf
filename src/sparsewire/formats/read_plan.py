"""What a format's reader is handed: an open file, and the plan that holds for the whole input."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature


class Span(NamedTuple):
    """Bytes [start, stop) of a file. It stands for the lines or row groups that start in them."""

    start: int
    stop: int


@dataclass
class Extent:
    """Where the reading of a span really began and ended. Those of a file's spans must tile it."""

    start: int = 0
    stop: int = 0


@dataclass(frozen=True)
class File:
    stream: IO[bytes]  # the content, from its start; seekable unless it is compressed
    uri: str  # for messages
    size: int  # as stored
    on_disk: Callable[[], AbstractContextManager[IO[bytes]]]  # the rest as a seekable local file
    partition: Mapping[str, str | None] = field(default_factory=dict)  # the values in its path
    span: Span | None = None  # the part to read, if not all
    extent: Extent = field(default_factory=Extent)  # for the reader of a span to fill in
    # Within this, what is read of a head is not limited by the budget for all the heads.
    unbudgeted: Callable[[], AbstractContextManager[object]] = nullcontext


class Head(NamedTuple):
    """What one file's footer or first rows show."""

    uri: str
    schema: Any  # Arrow's, with `with_gaps` on the fields that have nulls
    spare: tuple[str, ...] = ()  # columns that are no features unless named, such as an index


class TableSchema(NamedTuple):
    """An Arrow schema for each role that the input has. A matrix has none for its features."""

    features: Any = None
    id: Any = None
    label: Any = None
    kept: Any = None
    stored: Any = None  # of what to read, for files that do not list their columns


@dataclass(frozen=True)
class ReadPlan:
    """What holds for every file of an input. It is plain data, and all that a reader may rely on.

    Attributes
    ----------
    first_uri : the file that the others must agree with, for messages.
    reading : the caller's options, with the index base and the width of libsvm filled in.
    feature_names : the matrix's columns, if the input names them.
    whole_labels : whether the labels of text, which has no types, are taken for integers.
    n_labels : how many labels multi-label libsvm has, or 0 if that is not known.
    proven_base : whether libsvm's index base came from the files, so that none may state another.
    signature : the model's input, if the rows are for a model. A bad label then fails no row.
    partitions : the columns whose values are in the files' paths, each with a ColumnType. A
        table's log states their types, which are then Arrow's aliases.
    column_order : that of such a table, whose partition columns need not come last.
    schema : the types of the columns, for formats that are read through Arrow.
    """

    first_uri: str
    reading: Reading
    feature_names: tuple[str, ...] | None = None
    whole_labels: bool = False
    signature: Signature | None = None
    partitions: dict[str, str] = field(default_factory=dict)
    schema: TableSchema = field(default_factory=TableSchema)
    n_labels: int | None = None
    proven_base: bool = False
    column_order: tuple[str, ...] = ()

    @property
    def is_table(self) -> bool:
        """Whether chunks parse to a Table, rather than to Rows."""
        return self.signature is not None and self.signature.kind != "matrix"
