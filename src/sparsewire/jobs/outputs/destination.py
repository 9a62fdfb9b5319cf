"""The user's output: one gathered file, or a folder of answers that one job at a time may fill.

While a job fills a folder, a marker there names it. So an unfinished folder does not look whole,
and a second job can tell that the folder is taken.

The rule is that of `storage.replacement`. So a job writes straight into a folder only if that has
no answers. Otherwise it keeps its own until they are whole. `overwrite` is leave to replace the
files that were there when it was given, and no later ones.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from sparsewire import storage
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.manifest import Collecting, Manifest, absolute, load_manifest
from sparsewire.jobs.outputs.earlier_answers import is_damaged, list_answers
from sparsewire.jobs.runners.lookup import restore_runner
from sparsewire.replies import JSONLINES, RECORDIO
from sparsewire.replies.files import is_gathered
from sparsewire.storage import FileInfo
from sparsewire.storage.locks import locked
from sparsewire.storage.paths import resolve_uri, taken_error
from sparsewire.storage.replacement import Replacement, refuse_inputs

_LOG = re.compile(r"nohup\.out|slurm-.*\.out")
MARKER = "_UNFINISHED"
LONGEST_NAME_BYTES = 255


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
    destination: str,
    inputs: Sequence[str],
    data: object,
    model: Sequence[object],
    *,
    overwrite: bool,
    output_format: str | None,
    accept: str | None,
    attaching: bool,
) -> dict[str, str]:
    """Refuse now what would be refused once the work is done. Returns what the job may replace.

    `inputs` are the data's files. `data` is as it was given, and so are the model's parts.
    A job that is `attaching` to an earlier submission may find its own answers there.
    """
    names = {fit_name(destination, f"{storage.basename(uri)}.out") for uri in inputs}
    earlier, others = find_earlier(destination, output_format, names)
    protect_inputs(destination, earlier, inputs, model, data)
    # Only their names tell answers in a type such as CSV from other files.
    doubtful = [file for file in others if not _LOG.fullmatch(storage.basename(file.uri))]
    if accept not in (None, JSONLINES, RECORDIO) and (doubtful := _drop_files(doubtful, inputs)):
        raise storage.AlreadyExists(
            f"{doubtful[0].uri} may be an earlier job's answers, or a file of yours. It is neither "
            "replaced nor mixed with the new answers: move it away, or write elsewhere."
        )
    if earlier and not (overwrite or attaching):
        raise _make_taken_error(destination, earlier)
    if earlier and is_folder(destination) and not attaching:
        _refuse_if_in_use(destination, _read_marker(destination))
    return {storage.basename(file.uri): file.etag for file in earlier} if overwrite else {}


def _drop_files(files: list[FileInfo], uris: Sequence[str]) -> list[FileInfo]:
    places = set(map(resolve_uri, uris)) if files else ()
    return [file for file in files if resolve_uri(file.uri) not in places]


def protect_inputs(
    destination: str,
    earlier: Sequence[FileInfo],
    inputs: Sequence[str],
    model: Sequence[object],
    data: object = (),
) -> None:
    """A new file may be put in a model's folder, but none that was packaged is replaced."""
    paths = [storage.as_uri(path) for path in model if isinstance(path, str | os.PathLike)]
    folders = tuple(f"{resolve_uri(path)}/" for path in paths if not is_folder(destination))
    packaged = [file.uri for file in earlier if resolve_uri(file.uri).startswith(folders)]
    refuse_inputs(destination, [file.uri for file in earlier], [*inputs, *paths, *packaged], data)


def find_earlier(
    destination: str, output_format: str | None, own_names: Collection[str]
) -> tuple[list[FileInfo], list[FileInfo]]:
    """What writing there would replace; and in a folder, the other .out files."""
    if is_folder(destination):
        return list_answers(destination, output_format, own_names)
    with suppress(storage.Denied):  # S3 hides that a key is absent from those who may not list
        return list(filter(None, [storage.stat(destination)])), []
    return [], []


def find_etag(uri: str) -> str | None:
    """That of a file which a job may be about to write."""
    return next((file.etag for file in find_earlier(uri, None, ())[0]), None)


def _make_taken_error(destination: str, files: Sequence[FileInfo]) -> Exception:
    if not is_folder(destination):
        return taken_error(destination)
    return storage.AlreadyExists(
        f"{destination} already holds the output of a job, such as "
        f"{storage.basename(files[0].uri)}. Choose another folder, or replace all its answers "
        "with overwrite=True (--overwrite)."
    )


def check_replaceable(
    manifest: Manifest, destination: str, earlier: Sequence[FileInfo], asked: Collecting | None
) -> None:
    """Refuse to replace files but the job's own, and those that it was `asked` to replace."""
    if asked is None:
        newer = list(earlier)
    elif asked.replaces is None and asked.overwrite and not asked.written:  # version 1 cannot tell
        newer = []
    else:
        own = manifest.collecting.written if destination == manifest.destination else {}
        known = {*own.items(), *(asked.replaces or {}).items()}
        newer = [f for f in earlier if (storage.basename(f.uri), f.etag) not in known]
    if newer and asked is not None and asked.overwrite:
        raise storage.AlreadyExists(
            f"{newer[0].uri} was written after job {manifest.name} was submitted, so it may hold "
            "newer answers, and stays. To replace it all the same, submit the job again, or for a "
            f"job with a name: sparsewire job results {manifest.name} --overwrite"
        )
    if newer:
        raise _make_taken_error(destination, newer)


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
def claim_folder(manifest: Manifest, kms_key: str | None) -> Iterator[None]:
    """Mark the folder that a job is to write straight into. The job starts in the block."""
    folder = manifest.output
    with locked(folder):
        if not owns_folder(manifest):
            owner = _read_marker(folder)
            _refuse_if_in_use(folder, owner)
            if others := find_others(manifest):
                raise storage.AlreadyExists(
                    f"{others[0].uri} is not from job {manifest.name}, and may hold newer answers. "
                    "Write elsewhere, or submit the job again with overwrite=True (--overwrite)."
                )
            _mark_folder(manifest, folder, bool(owner), kms_key)
        yield


def find_others(manifest: Manifest) -> list[FileInfo]:
    """Other jobs' answers in the folder that this one writes straight into."""
    written, names = manifest.collecting.written, {shard.output for shard in manifest.shards}

    def is_own(file: FileInfo) -> bool:
        name = storage.basename(file.uri)
        return name.startswith(f"part-{manifest.run}-") or (
            name in written
            and (written[name] == file.etag or is_damaged(file, manifest.transport.accept))
        )

    answers, _ = list_answers(manifest.output, manifest.collecting.output_format, names)
    return [file for file in answers if not is_own(file)]


@contextmanager
def replacing_answers(
    manifest: Manifest,
    folder: str,
    check: Callable[[Sequence[FileInfo]], None],
    kms_key: str | None,
) -> Iterator[Replacement]:
    """Put a finished job's answers in a folder, in place of those there if `check` allows it."""
    names = {fit_name(folder, shard.output) for shard in manifest.shards}

    def find() -> list[FileInfo]:
        return list_answers(folder, manifest.collecting.output_format, names)[0]

    with locked(folder):
        owner, earlier = _read_marker(folder), find()
        if owner is None or owner["run"] != manifest.run:  # or else it was killed at this work
            _refuse_if_in_use(folder, owner)
            check(earlier)
            _mark_folder(manifest, folder, bool(owner), kms_key)
        try:
            name = folder + "answers"
            with Replacement(name, earlier, find, kms_key, overwrite=bool(owner)) as replacement:
                yield replacement
        except BaseException:
            with suppress(OSError):
                if owner is None and find() == earlier:
                    release_folder(folder)
            raise
        release_folder(folder)


def _mark_folder(manifest: Manifest, folder: str, overwrite: bool, kms_key: str | None) -> None:
    marker = {
        "name": manifest.name,
        "folder": manifest.folder,
        "run": manifest.run,
        "host": platform.node(),
    }
    text = json.dumps(marker).encode()
    storage.write_bytes(folder + MARKER, text, overwrite=overwrite, kms_key=kms_key)


def _refuse_if_in_use(folder: str, owner: dict[str, str] | None) -> None:
    if owner is None:
        return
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


def fit_name(folder: str, name: str) -> str:
    """The name of an .out file, with a digest in place of what a disk has no room for."""
    raw = os.fsencode(name)
    if storage.is_remote(folder) or len(raw) <= LONGEST_NAME_BYTES:
        return name
    end = f"-{hashlib.sha256(raw).hexdigest()[:8]}.out"
    return raw[: LONGEST_NAME_BYTES - len(end)].decode(errors="ignore") + end
