"""What jobs of versions 1 and 2 stored, as far as it is still read. Version 2 only added fields."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0)]
Piece = tuple[_Count, tuple[int, int] | None]  # a file's position, and a span or else all of it


class File(Struct):
    uri: str
    size: int = 0
    etag: str = ""
    rows: _Count | None = 0


class Shard(File):
    output: Annotated[str, Meta(pattern="^[^/]*$")] = ""
    ids_digest: str | None = None


class Collecting(Struct):
    marking: bool = False
    overwrite: bool = False
    exact_text: bool = False
    csv_rows: bool = False
    layout: dict[str, Any] | None = None
    source_split_type: str | None = None
    unreadable: dict[str, str] = {}  # the job's row -> why the client marked it
    written: dict[str, str] = {}
    replaces: dict[str, str] | None = None
    max_errors: int | float | None = None
    advice: str = ""
    report: str | None = None
    report_written: str | None = None
    report_replaces: str | None = None
    output_format: str | None = None
    rewrite_as: str | None = None  # the type of parts that the client had to make
    kept: str | None = None  # an Arrow stream of all the rows' kept columns


class Job(Struct, kw_only=True):
    """job.json"""

    format: Literal["sparsewire-job"] = "sparsewire-job"
    version: int
    name: str
    run: str
    runner: str
    model: File
    transport: dict[str, Any]
    shards: list[Shard]
    output: str
    runner_options: dict[str, Any] = {}
    sources: list[File]
    model_source: File | None
    destination: str | None = None
    raw: bool = False
    fingerprint: dict[str, str] = {}
    collecting: Collecting
    converts_to: str | None = None
    attempt: int = 1
    pending: list[int] = []
    pieces: str | None = None
    verified: bool = False
    prepared_at: float | None = None
    launched_as: str | None = None
    launched_at: float | None = None
    ended_at: float | None = None


class Source(Struct):
    files: list[tuple[str, int, str]]


class PieceList(Struct):
    """pieces-RUN-N.json"""

    source: Source
    pieces: list[Piece]
    part_type: str


class Part(Struct):
    size: int
    etag: str
    crc: int


class Receipt(Struct):
    """receipts-RUN/_N.json. That of a failed piece has no part."""

    number: int
    piece: Piece
    file_uri: str
    file_etag: str
    start: int = 0
    stop: int = 0
    rows_in: int = 0
    rows_out: int = 0
    kind: str | None = None
    part: Part | None = None
    layout: dict[str, Any] | None = None
    statistics: dict[str, Any] | None = None
    seconds: dict[str, float] = {}
    worker: str = ""
    warnings: list[str] = []
