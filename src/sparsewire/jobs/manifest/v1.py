"""Version 1 of `job.json`. It is released, so nothing in these structs may change."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct


class File(Struct):
    uri: str
    size: int = 0
    etag: str = ""
    rows: int = 0


class Shard(File):
    output: str = ""
    ids_digest: str | None = None


class Transport(Struct):
    content_type: str
    split_type: str
    accept: str
    compression: str = "None"
    assemble_with: str = "None"
    strategy: str | None = None
    max_payload_mb: int | None = None
    max_concurrency: int | None = None
    timeout_seconds: int = 3600
    retries: int = 3
    environment: dict[str, str] = {}


class Collecting(Struct):
    marking: bool = False
    overwrite: bool = False
    exact_text: bool = False
    csv_rows: bool = False
    layout: dict[str, Any] | None = None
    source_split_type: str | None = None
    unreadable: dict[str, str] = {}
    written: dict[str, str] = {}


class Job(Struct, kw_only=True):
    format: Literal["sparsewire-job"] = "sparsewire-job"
    version: Literal[1] = 1
    name: str
    run: str
    runner: str
    model: File
    transport: Transport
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
    attempt: int = 1
    pending: list[int] = []
