"""The user's output: one gathered file, or a folder of answers that one job at a time may fill.

While a job fills a folder, a marker there names it. So an unfinished folder does not look whole,
and a second job can tell that the folder is taken.
"""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sparsewire import storage
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.manifest import Manifest, absolute, load_manifest
from sparsewire.jobs.runners.lookup import restore_runner
from sparsewire.replies.files import check_output, is_gathered
from sparsewire.replies.parts import PART_TYPES
from sparsewire.storage.locks import locked
from sparsewire.storage.paths import is_hidden, resolved

MARKER = "_UNFINISHED"


def as_destination(output: storage.Uri) -> str:
    """The output as an absolute path, which ends in a slash if it is a folder."""
    uri = absolute(output)
    if uri.endswith("/") or os.path.isdir(uri) or storage.files.names_folder(uri):
        return storage.join(uri, "")
    if is_gathered(uri):
        return uri
    if os.path.splitext(uri)[1] or os.path.exists(uri):
        raise UsageError(
            f"cannot tell what to write to {output}. Name a .csv, .jsonl, .parquet or .npy file, "
            "or a folder, ending in a slash."
        )
    return uri + "/"


def is_folder(destination: str | None) -> bool:
    return destination is not None and destination.endswith("/")


def check_destination(
    destination: str, *, overwrite: bool, marking: bool, extras: bool, output_format: str | None
) -> None:
    """Refuse now what would be refused once the work is done."""
    if not is_folder(destination):
        check_output(destination, overwrite=overwrite, marking=marking, extras=extras)
    elif (taken := _list_answers(destination, output_format)) and not overwrite:
        raise _holds_output(destination, taken)


def refuse_overlap(destination: str, data: object, files: Sequence[storage.FileInfo]) -> None:
    """The output may be neither one of the input's files nor inside its folder."""
    output = resolved(destination)
    if output in {resolved(file.uri) for file in files}:
        raise UsageError(f"{destination} is an input of this job. Write elsewhere.")
    if isinstance(data, str | os.PathLike):
        below = resolved(data) + "/"
        hidden = any(name.startswith((".", "_")) for name in output.removeprefix(below).split("/"))
        if (output + "/").startswith(below) and not hidden:
            raise UsageError(
                f"{destination} is inside the input, {data}, so the next job would "
                "take the answers for rows. Write elsewhere."
            )


def _holds_output(folder: str, taken: list[str]) -> Exception:
    return storage.AlreadyExists(
        f"{folder} already holds the output of a job, such as {storage.basename(taken[0])}. Choose "
        "another folder, or replace all its answers with overwrite=True (--overwrite)."
    )


def _list_answers(folder: str, output_format: str | None) -> list[str]:
    """The files that jobs have written there. A table's folder may hold no others."""
    suffixes = [kind.suffix for kind in PART_TYPES.values()]
    found = []
    for file in storage.files.scan(folder, recursive=output_format is not None):
        name = file.uri.removeprefix(folder)
        part = storage.shards.parse_part(name)
        if "/" not in name and (name.endswith(".out") or (part and part.suffix in suffixes)):
            found.append(file.uri)
        elif output_format is not None and not any(map(is_hidden, name.split("/"))):
            raise storage.AlreadyExists(
                f"{folder} holds {name}, which would be read as part of the table. No job wrote "
                "it, so it is not replaced. Choose an empty folder, or move it away."
            )
    return found


def _read_marker(folder: str) -> dict[str, str] | None:
    try:
        return dict(json.loads(storage.read_bytes(folder + MARKER)))
    except storage.NotFound:
        return None
    except (ValueError, TypeError):
        raise JobError(f"{folder}{MARKER} is not a job's marker. Write elsewhere.") from None


def owns_folder(manifest: Manifest) -> bool:
    owner = _read_marker(manifest.output)
    return owner is not None and owner["run"] == manifest.run


@contextmanager
def claim_folder(
    manifest: Manifest, folder: str, overwrite: bool, kms_key: str | None
) -> Iterator[None]:
    """Mark a folder as this job's. Other claimants wait for the block, in which the job starts."""
    with locked(folder):
        owner = _read_marker(folder)
        if owner is None or owner["run"] != manifest.run:
            if owner is not None:
                _refuse_if_in_use(folder, owner)
            written = manifest.collecting.written if folder == manifest.destination else {}
            answers = _list_answers(folder, manifest.collecting.output_format)
            others = [uri for uri in answers if storage.basename(uri) not in written]
            if others and not overwrite:
                raise _holds_output(folder, others)
            marker = {
                "name": manifest.name,
                "folder": manifest.folder,
                "run": manifest.run,
                "host": platform.node(),
            }
            text = json.dumps(marker).encode()
            storage.write_bytes(folder + MARKER, text, overwrite=bool(owner), kms_key=kms_key)
            for uri in others:
                storage.remove(uri)
        yield


def _refuse_if_in_use(folder: str, owner: dict[str, str]) -> None:
    if not storage.is_remote(owner["folder"]) and owner["host"] != platform.node():
        raise JobError(
            f"job {owner['name']}, on {owner['host']}, may be writing to {folder}. "
            f"Write elsewhere, or remove {folder}{MARKER} if that job has ended."
        )
    other = load_manifest(owner["folder"])
    if other is not None and not restore_runner(other).status(other).ended:
        raise JobError(
            f"job {owner['name']} is writing to {folder}. Wait for it, or write elsewhere."
        )


def release_folder(folder: str) -> None:
    storage.remove(folder + MARKER)
