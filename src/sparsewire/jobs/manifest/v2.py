"""Version 2 of `job.json`. It is released, so nothing in these structs may change."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from sparsewire.jobs.manifest import v1


class File(Struct):
    uri: str
    size: int = 0
    etag: str = ""
    rows: int | None = 0


class Shard(File):
    output: str = ""
    ids_digest: str | None = None


class Collecting(v1.Collecting):
    replaces: dict[str, str] | None = None
    max_errors: int | float | None = None
    advice: str = ""
    report: str | None = None
    report_written: str | None = None
    report_replaces: str | None = None
    output_format: str | None = None
    rewrite_as: str | None = None
    kept: str | None = None


class Job(Struct, kw_only=True):
    format: Literal["sparsewire-job"] = "sparsewire-job"
    version: Literal[2] = 2
    name: str
    run: str
    runner: str
    model: File
    transport: v1.Transport
    shards: list[Shard]
    output: str
    runner_options: dict[str, Any] = {}
    sources: list[File]
    model_source: File | None
    destination: str | None = None
    raw: bool = False
    replayable: bool = False
    fingerprint: dict[str, str] = {}
    collecting: Collecting
    converts_to: str | None = None
    attempt: int = 1
    pending: list[int] = []
    pieces: str | None = None
    reads_sources: bool = False
    largest_record: int = 0
    verified: bool = False
    prepared_at: float | None = None
    launched_as: str | None = None
    launched_at: float | None = None
    ended_at: float | None = None
