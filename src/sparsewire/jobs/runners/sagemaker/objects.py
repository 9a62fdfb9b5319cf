"""How a job is told its input objects, and where it leaves their outputs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sparsewire import storage
from sparsewire.aws.calls import Refused, list_items
from sparsewire.jobs.manifest import Manifest

CLOCK_SLACK = timedelta(minutes=1)


def choose_data_source(manifest: Manifest) -> dict[str, str]:
    """The S3DataSource that selects the pending shards and nothing else.

    A prefix is the better documented way, but SageMaker scores whatever it matches: finished
    shards, `_SUCCESS`, a folder marker, even the job's own files. Then the shards are listed.
    """
    shards = {shard.uri for shard in manifest.pending_shards}
    prefix = next(iter(shards)) if len(shards) == 1 else _input_folder(manifest)
    if _matches_only(prefix, shards, manifest):
        return {"S3DataType": "S3Prefix", "S3Uri": prefix}
    listing = storage.join(manifest.folder, f"inputs-{manifest.attempt}.manifest")
    return {"S3DataType": "ManifestFile", "S3Uri": listing}


def _matches_only(prefix: str, shards: set[str], manifest: Manifest) -> bool:
    if manifest.output.startswith(prefix) or manifest.uri.startswith(prefix):
        return False
    if manifest.launched_by_others and not shards.isdisjoint(file.uri for file in manifest.sources):
        return False  # by the time of a launch, the user's folder may hold more files
    try:
        return all(uri in shards for uri, _ in _list_objects(prefix, manifest))
    except Refused as error:
        if not (error.not_found or error.denied):
            raise
        return error.not_found  # the default bucket, before it is made


def encode_listing(manifest: Manifest) -> bytes:
    """The pending shards in SageMaker's ManifestFile format."""
    names = [storage.basename(shard.uri) for shard in manifest.pending_shards]
    return json.dumps([{"prefix": _input_folder(manifest)}, *names]).encode()


def rename_outputs(manifest: Manifest, job: dict[str, Any]) -> None:
    """Move the outputs of an ended job to their expected names, if it chose others.

    AWS does not say in which subfolder the outputs of a ManifestFile land, nor whether those of
    gzip input keep the `.gz`. Only a file written while the job ran can be taken for its output.
    """
    inputs = job["TransformInput"]
    gzip = inputs.get("CompressionType") == "Gzip"
    if not gzip and inputs["DataSource"]["S3DataSource"]["S3DataType"] == "S3Prefix":
        return
    started = job["CreationTime"].replace(microsecond=0)  # S3 keeps whole seconds
    ended = job.get("TransformEndTime")
    expected = {manifest.output_of(shard) for shard in manifest.shards}
    present, strays = set(), defaultdict(list)
    for uri, written in _list_objects(manifest.output, manifest):
        present.add(uri)
        if uri not in expected and started <= written <= (ended or written) + CLOCK_SLACK:
            strays[storage.basename(uri)].append(uri)
    for shard in manifest.pending_shards:
        found = strays[shard.output] or strays[shard.output.replace(".gz.out", ".out")]
        if manifest.output_of(shard) not in present and len(found) == 1:
            _move(found[0], manifest.output_of(shard), manifest.runner_options["kms_key"])


def _move(source: str, uri: str, kms_key: str | None) -> None:
    # Another client that follows the same job may be doing this too.
    with suppress(storage.NotFound, storage.AlreadyExists):
        storage.copy(source, uri, kms_key=kms_key)
        storage.remove(source)


def _input_folder(manifest: Manifest) -> str:
    return manifest.shards[0].uri.rpartition("/")[0] + "/"


def _list_objects(prefix: str, manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """Each URI and its time. Unlike `storage`'s listings, and like SageMaker, it hides nothing."""
    bucket, key = storage.split_bucket(prefix)
    region = manifest.runner_options["region"]
    for item in list_items("s3", "list_objects_v2", region, Bucket=bucket, Prefix=key):
        yield f"s3://{bucket}/{item['Key']}", item["LastModified"]
