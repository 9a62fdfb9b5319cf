"""The stored list of a job's pieces, which its manifest names. An attempt may get a new one."""

from __future__ import annotations

from dataclasses import replace

from sparsewire import storage
from sparsewire.core.settings import Settings
from sparsewire.data.pieces import PieceList, dump_list, load_list
from sparsewire.jobs.manifest import Manifest


def list_uri(folder: str, run: str, attempt: int) -> str:
    return storage.join(folder, f"pieces-{run}-{attempt}.json")


def load_pieces(manifest: Manifest) -> PieceList:
    assert manifest.pieces is not None
    return load_list(storage.read_bytes(manifest.pieces))


def replace_pieces(manifest: Manifest, pieces: PieceList) -> Manifest:
    """Store another list for the next attempt. The last attempt's stays as it was."""
    uri = list_uri(manifest.folder, manifest.run, manifest.attempt + 1)
    storage.write_bytes(uri, dump_list(pieces), overwrite=True, kms_key=pieces.kms_key)
    environment = manifest.transport.environment | {Settings.variable("pieces"): uri}
    transport = replace(manifest.transport, environment=environment)
    return replace(manifest, pieces=uri, transport=transport)
