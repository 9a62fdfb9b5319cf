"""The one table of data formats: their names, content types, suffixes and split types."""

from __future__ import annotations

from dataclasses import dataclass

from sparsewire.errors import UsageError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]  # the first is the one we write
    content_types: tuple[str, ...] = ()  # the first is the one we send
    split_type: str = "None"  # SageMaker's SplitType
    # The module under sparsewire.formats with `decode(body, reading) -> Rows`, and with
    # `encode(rows) -> bytes` if the format can be written. None: it is read only from files.
    module: str | None = None


FORMATS = {
    entry.name: entry
    for entry in (
        Format(
            "recordio",
            (".rec", ".pbr", ".recordio", ".pr", ".pb"),
            ("application/x-recordio-protobuf",),
            "RecordIO",
            "records.recordio",
        ),
        Format(
            "tfrecord",
            (".tfrecord", ".tfrecords", ".tfr"),
            ("application/x-tfrecord", "application/x-tfexample"),
            "TFRecord",
            "records.tfrecord",
        ),
        Format(
            "libsvm",
            (".libsvm", ".svm", ".svmlight"),
            ("text/libsvm", "text/x-libsvm"),
            "Line",
            "libsvm",
        ),
        Format("npz", (".npz",), ("application/x-npz",), module="arrays.npz"),
        Format("npy", (".npy",), ("application/x-npy",), module="arrays.npy"),
        Format("csv", (".csv", ".tsv"), ("text/csv",), "Line", "csv.requests"),
        Format("json", (), ("application/json",), module="json_body"),
        Format("jsonlines", (), ("application/jsonlines",), "Line", "jsonlines_body"),
        Format("mtx", (".mtx",), module="arrays.mtx"),
        Format("parquet", (".parquet", ".pq")),
        Format("pickle", (".pkl", ".pickle", ".joblib")),
        Format("lmdb", (".lmdb", ".mdb")),
    )
}

CONTENT_TYPES = {kind: entry for entry in FORMATS.values() for kind in entry.content_types}


def media_type(header: str) -> str:
    """A Content-Type or Accept entry without its parameters, in lower case."""
    return header.partition(";")[0].strip().lower()


def format_named(name: str) -> Format:
    """The format with this name or content type."""
    key = media_type(str(name))
    found = FORMATS.get(key) or CONTENT_TYPES.get(key)
    if found is None:
        raise UsageError(f"unknown format {name!r}. The formats are: {', '.join(FORMATS)}.")
    return found


def format_by_suffix(path: str) -> Format | None:
    """The format that a file's name suggests, looking past a compression suffix."""
    name = path.rstrip("/").lower()
    for compressed in (".gz", ".gzip", ".zlib", ".zz"):
        name = name.removesuffix(compressed)
    return next((entry for entry in FORMATS.values() if name.endswith(entry.suffixes)), None)
