"""A plan's stored form, `job.json`, from which any process can follow, resume and collect a job.

What is stored is defined by v1.py and v2.py, and is matched with these classes by field name. To
rename a field here, translate it in `save_manifest` and `load_manifest`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from sparsewire import storage
from sparsewire.core.stored import read_stored
from sparsewire.errors import JobError
from sparsewire.jobs.manifest import v1, v2

FILE_NAME = "job.json"
_READERS: dict[int, type[Any]] = {1: v1.Job, 2: v2.Job}


@dataclass(frozen=True)
class Transport:
    """How rows reach the server and how answers come back, in CreateTransformJob's spellings.

    Where `strategy`, `max_payload_mb` or `max_concurrency` is None, the server's
    /execution-parameters decides.
    """

    content_type: str
    split_type: str  # "RecordIO", "TFRecord", "Line" or "None"
    accept: str
    compression: str = "None"  # or "Gzip"
    assemble_with: str = "None"  # or "Line"
    strategy: str | None = None  # "MultiRecord" or "SingleRecord"
    max_payload_mb: int | None = None
    max_concurrency: int | None = None
    timeout_seconds: int = 3600
    retries: int = 3
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class File:
    """A file as it was at submission."""

    uri: str
    size: int = 0
    etag: str = ""
    rows: int | None = 0  # None until they are counted, which may be when the job has ended


@dataclass(frozen=True)
class Shard(File):
    """A file that the runner posts: whole records, a small table, or a piece's number."""

    output: str = ""  # the name of the file of its answers, under the job's `output`
    ids_digest: str | None = None


@dataclass(frozen=True)
class Collecting:
    """What is needed to turn the .out files into the user's results."""

    marking: bool = False  # on_error="mark"
    overwrite: bool = False
    exact_text: bool = False
    csv_rows: bool = False  # raw replies are our own CSV, so their rows can be counted
    layout: dict[str, Any] | None = None  # the dtypes and classes that JSON Lines cannot say
    source_split_type: str | None = None  # if the sources are records, to find one's offset
    unreadable: dict[str, str] = field(default_factory=dict)  # row -> why the client marked it
    written: dict[str, str] = field(default_factory=dict)  # name -> ETag, at the destination
    replaces: dict[str, str] | None = None  # the same, of what `overwrite` was given for
    max_errors: int | float | None = None
    advice: str = ""  # for a warning: why the model might know nothing in the rows
    report: str | None = None
    report_written: str | None = None  # the ETag of this job's report
    report_replaces: str | None = None  # that of the file that `overwrite` was given for
    output_format: str | None = None  # the user's folder is one table, of parts in this format
    rewrite_as: str | None = None  # the type of parts that the client must make, as no worker can
    kept: str | None = None  # an Arrow stream of the kept columns, if no worker is to see them


@dataclass(frozen=True)
class Manifest:
    """Everything needed to run, follow, resume and collect a job, from any machine.

    Attributes
    ----------
    folder : holds job.json and the job's own files. Paths inside it are stored relative to it.
    run : a random token that tells this job's files from those of any other submission.
    runner : "local" or "sagemaker". `runner_options` is what that runner needs to be restored.
    model : the job's model.tar.gz, or for the local runner its unpacked folder.
    shards : in row order. On SageMaker they lie directly in one S3 folder.
    sources : the user's own files in row order; empty for data that was given in memory.
    model_source : the user's own model file or folder; None for an estimator.
    output : the folder or prefix of the .out files or the parts, ending in "/".
    destination : the output that the user asked for, if any.
    raw : the replies are the user's own format, so they are not decoded.
    replayable : the model has been rehearsed, so a failed shard may be tried on the local runner.
    fingerprint : digests of the model, the input and the settings, to recognise a resubmission.
    converts_to : the folder of shards, if the job converts its rows and does not score them.
    attempt : 1 for the first launch, and one more for each resumption.
    pending : the positions in `shards` of those that this attempt scores.
    pieces : the stored list of the pieces, if that is what the shards stand for.
    reads_sources : the job reads the user's own files as it runs, and not copies.
    largest_record : in bytes, as far as is known.
    verified : this attempt's input was seen to be unchanged at its end, and its receipts whole.
    prepared_at : in seconds since 1970, if the first attempt is left to others to launch.
    launched_as : the name that they gave the launch that was verified.
    launched_at, ended_at : of this attempt, in seconds since 1970.
    version : a job stays in the version that it was stored in, which its own release can follow.
    """

    name: str
    folder: str
    run: str
    runner: str
    model: File
    transport: Transport
    shards: list[Shard]
    output: str
    runner_options: dict[str, Any] = field(default_factory=dict)
    sources: list[File] = field(default_factory=list)
    model_source: File | None = None
    destination: str | None = None
    raw: bool = False
    replayable: bool = False
    fingerprint: dict[str, str] = field(default_factory=dict)
    collecting: Collecting = field(default_factory=Collecting)
    converts_to: str | None = None
    attempt: int = 1
    pending: list[int] = field(default_factory=list)
    pieces: str | None = None
    reads_sources: bool = False
    largest_record: int = 0
    verified: bool = False
    prepared_at: float | None = None
    launched_as: str | None = None
    launched_at: float | None = None
    ended_at: float | None = None
    version: int = max(_READERS)

    @property
    def uri(self) -> str:
        return storage.join(self.folder, FILE_NAME)

    @property
    def rows(self) -> int:
        return sum(shard.rows or 0 for shard in self.shards)

    @property
    def counted(self) -> bool:
        return all(shard.rows is not None for shard in self.shards)

    @property
    def launched_by_others(self) -> bool:
        return self.prepared_at is not None and self.attempt == 1

    @property
    def needs_verifying(self) -> bool:
        """Version 1 has no place to record it, and a conversion checks its own receipts."""
        return self.version > 1 and not (self.verified or self.converts_to)

    @property
    def unit(self) -> str:
        return "pieces" if self.pieces else "shards"

    @property
    def pending_shards(self) -> list[Shard]:
        return [self.shards[position] for position in self.pending]

    @property
    def writes_to_destination(self) -> bool:
        """Whether the .out files go straight into a folder of the user's."""
        return self.output == self.destination

    def output_of(self, shard: Shard) -> str:
        return self.output + shard.output

    @property
    def replies(self) -> str:
        """Where the runner stores the replies. Those to pieces hold no answers."""
        return storage.join(self.folder, f"replies-{self.run}/") if self.pieces else self.output

    def reply_to(self, shard: Shard) -> str:
        name = f"{storage.basename(shard.uri)}.out" if self.pieces else shard.output
        return self.replies + name

    def list_outputs(self) -> dict[str, str]:
        """The ETags of the shards' .out files that are there, by name."""
        files = storage.files.scan(self.output, recursive=False)
        found = {storage.basename(file.uri): file.etag for file in files}
        return {shard.output: found[shard.output] for shard in self.shards if shard.output in found}


def absolute(uri: storage.Uri) -> str:
    """A path that means the same in any working folder. A final slash is kept."""
    uri = storage.as_uri(uri)
    return uri if storage.is_remote(uri) else os.path.join(os.getcwd(), uri).replace("/./", "/")


def save_manifest(manifest: Manifest, *, overwrite: bool, kms_key: str | None = None) -> None:
    inside = manifest.folder.rstrip("/") + "/"
    relative = _map_paths(manifest, lambda uri: uri.removeprefix(inside))
    stored = msgspec.convert(relative, _READERS[manifest.version], from_attributes=True)
    text = json.dumps(msgspec.to_builtins(stored), indent=1)
    with storage.atomic_write(manifest.uri, overwrite=overwrite, kms_key=kms_key) as stream:
        stream.write(text.encode() + b"\n")


def load_manifest(folder: str) -> Manifest | None:
    """The manifest in this folder, or None if there is none."""
    uri = storage.join(folder, FILE_NAME)
    try:
        text = storage.read_bytes(uri)
    except storage.NotFound:
        return None

    def resolve(path: str) -> str:
        return path if "://" in path or path.startswith("/") else f"{folder.rstrip('/')}/{path}"

    remedy = "Submit the job under a new name."
    stored = read_stored(text, _READERS, f"the job manifest {uri}", remedy, error=JobError)
    fields = {**msgspec.to_builtins(stored), "folder": folder}
    manifest = msgspec.convert(fields, Manifest)
    # Resuming removes the outputs of pending shards, so these must lie in the job's own folder.
    if not all(0 <= position < len(manifest.shards) for position in manifest.pending) or any(
        "/" in shard.output for shard in manifest.shards
    ):
        raise JobError(f"the job manifest {uri} is damaged (its shards do not add up). {remedy}")
    return _map_paths(manifest, resolve)


def require_manifest(folder: str) -> Manifest:
    manifest = load_manifest(folder)
    if manifest is None:
        raise JobError(f"there is no job in {folder}: it has no {FILE_NAME}.")
    return manifest


def record_written(manifest: Manifest, written: dict[str, str], kms_key: str | None) -> Manifest:
    if written != manifest.collecting.written:
        manifest = replace(manifest, collecting=replace(manifest.collecting, written=written))
        save_manifest(manifest, overwrite=True, kms_key=kms_key)
    return manifest


def _map_paths(manifest: Manifest, change: Callable[[str], str]) -> Manifest:
    origin, kept = manifest.model_source, manifest.collecting.kept
    return replace(
        manifest,
        model=replace(manifest.model, uri=change(manifest.model.uri)),
        shards=[replace(shard, uri=change(shard.uri)) for shard in manifest.shards],
        sources=[replace(source, uri=change(source.uri)) for source in manifest.sources],
        model_source=origin and replace(origin, uri=change(origin.uri)),
        output=change(manifest.output),
        destination=manifest.destination and change(manifest.destination),
        pieces=manifest.pieces and change(manifest.pieces),
        collecting=replace(manifest.collecting, kept=kept and change(kept)),
    )
