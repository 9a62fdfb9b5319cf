"""The one table of formats. Other code asks a Format what it can do, and never tests its name.

The server imports this, so a format's module imports pyarrow, protobuf and the like only on use.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsewire.batch.csr import csr_from_dense
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import Array, Rows, raise_first, with_dtype
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.arrays import mtx, npy, npz, pickled
from sparsewire.formats.chunks import Chunk
from sparsewire.formats.columnar import ARROW, ORC
from sparsewire.formats.csv import reader as csv_files
from sparsewire.formats.csv import requests as csv_requests
from sparsewire.formats.json import arrays, tensors
from sparsewire.formats.json import reader as json_files
from sparsewire.formats.json import requests as json_requests
from sparsewire.formats.libsvm import lines as libsvm
from sparsewire.formats.libsvm import reader as libsvm_files
from sparsewire.formats.lmdb.layout import is_lmdb
from sparsewire.formats.parquet import reader as parquet_files
from sparsewire.formats.parquet import requests as parquet_requests
from sparsewire.formats.read_plan import File, Head, ReadPlan
from sparsewire.formats.records import recordio, tfrecord
from sparsewire.formats.records.faults import MESSAGES
from sparsewire.formats.records.framing import Buffer, frame, is_framed, payloads
from sparsewire.formats.records.reader import cut_request
from sparsewire.formats.text import plain, spans
from sparsewire.formats.workbook import reader as workbooks
from sparsewire.formats.workbook.package import is_workbook

# The reading options that name a column. A format refuses those that it cannot look up.
TABLE_OPTIONS = ("id_column", "label_column", "columns", "text_column", "keep")
VECTOR_OPTIONS = (*TABLE_OPTIONS, "features_column")
COLUMN_OPTIONS = (*VECTOR_OPTIONS, "sheet")


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """All that differs from one format to another. None stands for what it cannot do.

    Files and bodies either parse or raise DataError. The caller adds the file's name to it.
    """

    name: str
    suffixes: tuple[str, ...] = ()  # the first is the one we write
    content_types: tuple[str, ...] = ()  # the first is the one we send
    split_type: str = "None"  # SageMaker's SplitType
    read_suffixes: tuple[str, ...] = ()  # these do not say what to write under such a name
    magic: Callable[[bytes], object] | None = None  # true of the start of such a file
    options: tuple[str, ...] = ()  # which of COLUMN_OPTIONS and index_base apply
    takes_width: bool = False  # rows need not state a width, and then get the model's
    holds_tables: bool = False  # its columns have names and types, and Hive's folders add more
    loaded_whole: bool = False
    needs_extra: bool = False  # which the client may have, but no image does
    may_be_model: bool = False
    is_database: bool = False  # opened by its path and not as a stream, so data/ does it

    # Files. Each is opened only when the iterator reaches it, and closed when it moves on.
    read_names: Callable[[Iterator[File], ReadPlan], Sequence[str] | None] = lambda *_: None
    # Decides what must hold for all the files. Without it, only their columns' names must.
    infer: Callable[[Iterator[File], ReadPlan], ReadPlan] | None = None
    # In place of `infer`, where every file states its types: the heads are read in parallel.
    # Such a file is read out of order, so if it is compressed, it is unpacked on disk first.
    read_head: Callable[[File, ReadPlan], Head] | None = None
    # Cuts a file, at the same places every time.
    read_chunks: Callable[[File, ReadPlan], Iterator[Chunk]] | None = None
    # A file's rows, if it states how many it has.
    count_rows: Callable[[File], int] | None = None
    # The bytes at which spans of about this size may start. `read_chunks` then obeys `File.span`.
    find_cuts: Callable[[File, ReadPlan, int], list[int]] | None = None
    # All the rows in one pass, where `infer` would need a pass of its own.
    read_whole: Callable[[Iterator[File], ReadPlan], Rows] | None = None
    # Refuses a chunk that holds more than Rows do, which a conversion would lose.
    check_conversion: Callable[[Chunk, ReadPlan], None] | None = None

    # Bodies.
    check_request: Callable[[bytes, Reading], object] | None = None
    match_columns: Callable[[bytes, Reading, Sequence[str]], Reading] | None = None
    decoder: Callable[[Buffer, Reading], Rows] | None = None
    unlabelled_decoder: Callable[[Buffer, Reading], Rows] | None = None
    encoder: Callable[[Rows], bytes] | None = None
    # From a body and its whole Content-Type. It gives None for a matrix, which is for `decode`.
    # Bad rows are in the Table's errors.
    decode_table: Callable[[bytes, str, Reading, Signature], Table | None] = lambda *_: None

    # Records that do not decode.
    parse_message: Callable[[bytes], Any] | None = None  # by protobuf; empty if that fails too
    find_id: Callable[[bytes, Reading], int | str | None] = lambda *_: None
    clear_values: Callable[[Any], None] | None = None  # keeps the keys, so the row is invalid
    # The name of a payload's message, and each feature's type and values.
    describe: Callable[[bytes], tuple[str, dict[str, Any]]] | None = None

    @property
    def framed(self) -> bool:
        """Whether rows are binary records, each in a frame."""
        return self.parse_message is not None

    @property
    def writable(self) -> bool:
        return self.encoder is not None or self.is_database

    def infer_request(
        self, body: bytes, reading: Reading, model_columns: Sequence[str] | None = None
    ) -> Reading:
        """How to decode this body. Refuses what is wrong with all of it, not with some rows."""
        refuse_compressed(body)
        if self.check_request:
            self.check_request(body, reading)
        if self.match_columns and model_columns is not None:
            return self.match_columns(body, reading, model_columns)
        return reading

    def decode(self, body: Buffer, reading: Reading, *, labels: bool = True) -> Rows:
        """One body; X is an array if it was dense. Scoring needs no labels, sound or not."""
        decoder = self.decoder if labels else self.unlabelled_decoder or self.decoder
        if decoder is None:
            raise UsageError(f"{self.name} is kept in files, not bodies. Use read or write.")
        rows, width = decoder(body, reading), reading.n_features
        if width is not None and len(rows) and rows.X.shape[1] != width:
            raise DataError(MESSAGES["wrong_width"].format(rows.X.shape[1], width), record=0)
        return rows

    def encode(self, rows: Rows, dtype: DTypeLike | None = None) -> bytes:
        """Encode rows that `as_rows` or a reader has checked."""
        if self.decoder is None:
            raise UsageError(f"{self.name} is kept in files, not bodies. Use read or write.")
        if self.encoder is None:
            raise UsageError(f"{self.name} can be read, but not written. Use recordio or tfrecord.")
        raise_first(rows.errors)
        return self.encoder(rows if dtype is None else with_dtype(rows, dtype))

    def record_ends(self, body: bytes) -> list[int]:
        """Where each record of a request ends; nowhere, if it cannot be cut into records.

        Broken framing raises, as does a wrong checksum: then the file is damaged, not a row.
        """
        if self.split_type == "Line":
            return spans.find_line_ends(body)
        return cut_request(body, self.split_type, self.parse_message) if self.parse_message else []

    def placeholders(self, count: int, ids: Array | None) -> list[bytes]:
        """Records that keep the places of bad rows, and which the server marks.

        Each has its id, unless that is masked.
        """
        known = np.zeros(count, bool) if ids is None else ~np.ma.getmaskarray(ids)
        [anonymous] = self._invalid_records(1, None)
        named = self._invalid_records(
            int(known.sum()), None if ids is None else np.asarray(ids)[known]
        )
        return [next(named) if has_id else anonymous for has_id in known.tolist()]

    def _invalid_records(self, count: int, ids: Array | None) -> Iterator[bytes]:
        assert self.parse_message and self.clear_values, "only framed formats carry encoded rows"
        ones = csr_from_dense(np.ones((count, 1), np.float32))
        for payload in payloads(self.encode(Rows(ones, ids)), self.split_type):
            self.clear_values(message := self.parse_message(payload))
            yield frame([message.SerializeToString()], self.split_type)

    def __repr__(self) -> str:
        return f"<Format {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return format_named, (self.name,)


_TABLE = (
    Format(
        "recordio",
        (".rec", ".pbr", ".recordio", ".pr", ".pb"),
        ("application/x-recordio-protobuf",),
        "RecordIO",
        magic=partial(is_framed, split_type="RecordIO"),
        options=("id_column", "label_column", "columns"),
        takes_width=True,
        read_names=recordio.CODEC.read_names,
        read_chunks=recordio.CODEC.read_chunks,
        match_columns=recordio.CODEC.match_columns,
        decoder=recordio.decode,
        unlabelled_decoder=partial(recordio.decode, labels=False),
        encoder=recordio.encode,
        parse_message=recordio.parse,
        find_id=recordio.find_id,
        clear_values=recordio.clear_values,
        describe=recordio.describe,
    ),
    Format(
        "tfrecord",
        (".tfrecord", ".tfrecords", ".tfr"),
        ("application/x-tfrecord", "application/x-tfexample"),
        "TFRecord",
        magic=partial(is_framed, split_type="TFRecord"),
        options=("id_column", "label_column", "columns"),
        takes_width=True,
        read_names=tfrecord.read_names,
        infer=tfrecord.infer,
        read_chunks=tfrecord.CODEC.read_chunks,
        match_columns=tfrecord.match_columns,
        decoder=tfrecord.decode,
        unlabelled_decoder=partial(tfrecord.decode, labels=False),
        encoder=tfrecord.encode,
        parse_message=tfrecord.parse,
        find_id=tfrecord.find_id,
        clear_values=tfrecord.clear_values,
        describe=tfrecord.describe,
    ),
    Format(
        "libsvm",
        (".libsvm", ".svm", ".svmlight"),
        ("text/libsvm", "text/x-libsvm"),
        "Line",
        magic=libsvm.is_libsvm,
        options=("index_base", "columns"),
        takes_width=True,
        read_names=libsvm_files.read_names,
        infer=libsvm_files.infer,
        read_chunks=libsvm_files.read_chunks,
        read_whole=libsvm_files.read_whole,
        check_request=libsvm.check_request,
        match_columns=libsvm.match_columns,
        check_conversion=libsvm_files.check_conversion,
        find_cuts=libsvm_files.find_cuts,
        decoder=libsvm.decode,
        unlabelled_decoder=partial(libsvm.decode, labels=False),
        encoder=libsvm.encode,
    ),
    Format(
        "xlsx",  # before npz, which is a zip archive too
        (".xlsx", ".xlsm"),
        magic=is_workbook,
        options=(*TABLE_OPTIONS, "sheet"),
        holds_tables=True,
        loaded_whole=True,
        needs_extra=True,
        read_names=workbooks.read_names,
        infer=workbooks.infer,
        read_chunks=workbooks.read_chunks,
    ),
    Format(
        "npz",
        (".npz",),
        ("application/x-npz",),
        magic=re.compile(rb"PK\x03\x04").match,
        options=("columns",),
        loaded_whole=True,
        read_names=npz.read_names,
        read_chunks=npz.read_chunks,
        decoder=npz.decode,
        encoder=npz.encode,
    ),
    Format(
        "npy",
        (".npy",),
        ("application/x-npy",),
        magic=re.compile(rb"\x93NUMPY").match,
        read_chunks=npy.read_chunks,
        count_rows=npy.count_rows,
        decoder=npy.decode,
        encoder=npy.encode,
    ),
    Format(
        "csv",
        (".csv", ".tsv"),
        ("text/csv",),
        "Line",
        options=TABLE_OPTIONS,
        holds_tables=True,
        find_cuts=csv_files.find_cuts,
        decode_table=csv_requests.decode_table,
        read_names=csv_files.read_names,
        infer=csv_files.infer,
        read_chunks=csv_files.read_chunks,
        check_request=csv_requests.refuse_header,
        decoder=csv_requests.decode,
    ),
    Format(
        "json",
        (),
        ("application/json",),
        options=TABLE_OPTIONS,
        takes_width=True,
        holds_tables=True,
        read_names=arrays.read_names,
        infer=arrays.infer,
        read_chunks=arrays.read_chunks,
        decoder=tensors.decode,
        decode_table=json_requests.decode_table,
    ),
    Format(
        "jsonlines",
        (),
        ("application/jsonlines",),
        "Line",
        read_suffixes=(".jsonl", ".ndjson"),
        options=TABLE_OPTIONS,
        takes_width=True,
        holds_tables=True,
        read_names=json_files.read_names,
        infer=json_files.infer,
        read_chunks=json_files.read_chunks,
        find_cuts=spans.cut_lines,
        decoder=tensors.decode_lines,
        decode_table=json_requests.decode_table_lines,
        find_id=tensors.find_id,
    ),
    Format(
        "text",
        (),
        ("text/plain",),
        "Line",
        read_suffixes=(".txt",),
        options=TABLE_OPTIONS,
        holds_tables=True,
        read_names=plain.read_names,
        infer=plain.infer,
        read_chunks=plain.read_chunks,
        find_cuts=spans.cut_lines,
        decode_table=plain.decode_table,
    ),
    Format(
        "mtx",
        (".mtx",),
        magic=mtx.is_mtx,
        loaded_whole=True,
        read_chunks=mtx.read_chunks,
        decoder=mtx.decode,
    ),
    Format(
        "parquet",
        (".parquet", ".pq"),
        ("application/x-parquet", "application/vnd.apache.parquet"),
        decode_table=parquet_requests.decode_table,
        magic=re.compile(rb"PAR1(?![0-9A-Za-z])").match,
        options=VECTOR_OPTIONS,
        holds_tables=True,
        find_cuts=parquet_files.find_cuts,
        read_names=parquet_files.read_names,
        read_head=parquet_files.read_head,
        read_chunks=parquet_files.read_chunks,
        count_rows=parquet_files.count_rows,
    ),
    *(
        Format(
            name,
            suffixes,
            magic=re.compile(magic, re.S).match,
            options=VECTOR_OPTIONS,
            holds_tables=True,
            find_cuts=reader.find_cuts,
            read_names=reader.read_names,
            read_head=reader.read_head,
            read_chunks=reader.read_chunks,
            count_rows=reader.count_rows,
        )
        for name, suffixes, magic, reader in (
            ("arrow", (".arrow", ".feather", ".arrows"), rb"ARROW1\0|\xff{4}...\0.\0{3}", ARROW),
            ("orc", (".orc",), rb"ORC[\0-\x08\x0a-\x1f].{0,60}[\0-\x08]", ORC),
        )
    ),
    Format(
        "pickle",
        (".pkl", ".pickle", ".joblib"),
        magic=re.compile(rb"\x80[\x02-\x05]|\(*c(?:copy_?reg|numpy|scipy)[.\w]*\n").match,
        loaded_whole=True,
        options=("id_column", "label_column", "columns"),
        may_be_model=True,
        read_names=pickled.read_names,
        read_chunks=pickled.read_chunks,
    ),
    Format("lmdb", (".lmdb", ".mdb"), magic=is_lmdb, options=("columns",), is_database=True),
)

FORMATS = {entry.name: entry for entry in _TABLE}
CONTENT_TYPES = {kind: entry for entry in _TABLE for kind in entry.content_types}


def refuse_compressed(body: bytes) -> None:
    if body.startswith(b"\x1f\x8b\x08") and not is_framed(body, "TFRecord"):
        raise DataError(
            "the body is compressed. Set the job's CompressionType to Gzip, "
            "or send the header Content-Encoding: gzip."
        )


def media_type(header: str) -> str:
    """A Content-Type or Accept entry without its parameters, in lower case."""
    return header.partition(";")[0].strip().lower()


def format_named(name: str) -> Format:
    """The format with this name or content type."""
    key = media_type(str(name))
    key = "jsonlines" if key == "jsonl" else key
    found = FORMATS.get(key) or CONTENT_TYPES.get(key)
    if found is None:
        raise UsageError(f"unknown format {name!r}. The formats are: {', '.join(FORMATS)}.")
    return found


def format_by_suffix(path: str, *, reading: bool = False) -> Format | None:
    """The format that a file's name suggests, looking past a compression suffix."""
    name = path.rstrip("/").lower()
    for compressed in (".gz", ".gzip", ".zlib", ".zz", ".bz2", ".xz", ".lzma", ".zst", ".zstd"):
        name = name.removesuffix(compressed)
    for entry in FORMATS.values():
        if name.endswith(entry.suffixes) or (reading and name.endswith(entry.read_suffixes)):
            return entry
    return None
