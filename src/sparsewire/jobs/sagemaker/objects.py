"""How a job is told its input objects."""

from __future__ import annotations

import json

from sparsewire import storage
from sparsewire.aws.calls import Refused, list_items
from sparsewire.jobs.manifest import Manifest


def choose_data_source(manifest: Manifest) -> dict[str, str]:
    """The S3DataSource that selects the pending tasks' requests and nothing else.

    A prefix is the better documented way, but SageMaker scores whatever it matches: finished
    tasks, `_SUCCESS`, a folder marker, even the job's own files. Then the requests are listed.
    """
    wanted = {task.request.uri for task in manifest.pending_tasks}
    prefix = next(iter(wanted)) if len(wanted) == 1 else _input_folder(manifest)
    if _matches_only(prefix, wanted, manifest):
        return {"S3DataType": "S3Prefix", "S3Uri": prefix}
    listing = storage.join(manifest.folder, f"inputs-{manifest.state.attempt}.manifest")
    return {"S3DataType": "ManifestFile", "S3Uri": listing}


def _matches_only(prefix: str, wanted: set[str], manifest: Manifest) -> bool:
    if manifest.uri.startswith(prefix):
        return False
    if manifest.launched_by_others and not prefix.startswith(manifest.folder):
        return False  # by the time of a launch, the user's folder may hold more files
    bucket, key = storage.split_bucket(prefix)
    region = manifest.state.options["region"]
    try:  # unlike `storage`'s listings, and like SageMaker, this one hides nothing
        listed = list_items("s3", "list_objects_v2", region, Bucket=bucket, Prefix=key)
        return all(f"s3://{bucket}/{item['Key']}" in wanted for item in listed)
    except Refused as error:
        if not (error.not_found or error.denied):
            raise
        return error.not_found  # the default bucket, before it is made


def encode_listing(manifest: Manifest) -> bytes:
    """The pending tasks' requests in SageMaker's ManifestFile format."""
    names = [storage.basename(task.request.uri) for task in manifest.pending_tasks]
    return json.dumps([{"prefix": _input_folder(manifest)}, *names]).encode()


def _input_folder(manifest: Manifest) -> str:
    return manifest.tasks[0].request.uri.rpartition("/")[0] + "/"
