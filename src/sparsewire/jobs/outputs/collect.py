"""The collect stage: a job's verified answers become the file or folder that was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import BinaryIO, cast

from sparsewire import storage
from sparsewire.core.predictions import Predictions, matching_batches
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.formats.arrow import pa
from sparsewire.jobs.manifest import Collecting, Manifest, record_written, require_manifest
from sparsewire.jobs.outputs.answers import check_outputs, read_predictions, verify_outputs
from sparsewire.jobs.outputs.destination import (
    check_replaceable,
    find_earlier,
    fit_name,
    is_folder,
    protect_inputs,
    replacing_answers,
)
from sparsewire.replies.files import write_predictions
from sparsewire.replies.files.csv import warn_of_apostrophes
from sparsewire.replies.parts import PART_TYPES, write_part
from sparsewire.storage.replacement import Replacement
from sparsewire.storage.shards import part_name


def preload_writer(output: str | None) -> None:
    """Spend the wait for a job on the imports that writing its output will need."""
    if output is not None and output.endswith(".parquet"):
        pa.array([""])  # its first array makes pyarrow import pandas, which takes 0.3 s


def collect_results(
    manifest: Manifest,
    output: str,
    asked: Collecting | None,
    kms_key: str | None,
    *,
    overwrite: bool,
    exact_text: bool,
) -> None:
    """Write `output`, as the job was `asked` to if it was. What it wrote before is left alone."""
    settings, own = manifest.collecting, output == manifest.destination
    etags = settings.written if own else {}
    written = bool(etags) and _find_etags(output, list(etags)) == etags
    if output == manifest.output or (written and not exact_text):
        check_outputs(manifest)
        return
    exact_text = exact_text or bool(asked and asked.exact_text)

    def check(earlier: Sequence[storage.FileInfo]) -> None:
        inputs, model = [file.uri for file in manifest.sources], manifest.model_source
        protect_inputs(output, earlier, inputs, [model and model.uri])
        if not overwrite:
            check_replaceable(manifest, output, earlier, asked)

    if is_folder(output):
        check_outputs(manifest)
        fill = _rewrite_outputs if settings.rewrite_as or settings.kept else _copy_outputs
        with replacing_answers(manifest, output, check, kms_key) as replacement:
            names = fill(manifest, output, replacement, exact_text)
    else:
        check(earlier := find_earlier(output, None, ())[0])
        names = [storage.basename(output)]
        write_predictions(
            read_predictions(manifest),
            output,
            overwrite=overwrite or bool(earlier),
            marking=settings.marking,
            exact_text=exact_text,
            kms_key=kms_key,
        )
    # Writing takes a while, in which the job may have been submitted again.
    if own and (latest := require_manifest(manifest.folder)).destination == output:
        record_written(latest, _find_etags(output, names), kms_key)


def _copy_outputs(
    manifest: Manifest, folder: str, replacement: Replacement, exact_text: bool
) -> list[str]:
    names = [fit_name(folder, shard.output) for shard in manifest.shards]
    replacement.copy(list(map(manifest.output_of, manifest.shards)), names)
    return names


def _rewrite_outputs(
    manifest: Manifest, folder: str, replacement: Replacement, exact_text: bool
) -> list[str]:
    """Make the parts that workers would have made, from the replies to a staged job."""
    settings, names, apostrophes = manifest.collecting, [], 0
    part_type = settings.rewrite_as or manifest.transport.accept
    batches = matching_batches(verify_outputs(manifest, summary=False))

    def take(rows: int) -> Iterator[Predictions]:
        while rows > 0:  # no batch spans two shards
            yield (batch := next(batches))
            rows -= len(batch)

    for number, shard in enumerate(manifest.shards):
        name, last = fit_name(folder, shard.output), number == len(manifest.shards) - 1
        if part_type in PART_TYPES:
            name = part_name(manifest.run, number, last, PART_TYPES[part_type].suffix)
        draft = replacement.open(name)
        options = {"marking": settings.marking, "exact_text": exact_text}
        part = write_part(cast(BinaryIO, draft), take(shard.rows or 0), part_type, **options)
        replacement.finish(draft)
        names.append(name)
        apostrophes += part.layout.get("apostrophes", 0)
    warn_of_apostrophes(apostrophes)
    return names


def _find_etags(output: str, names: list[str]) -> dict[str, str]:
    folder = output[: output.rfind("/") + 1]
    found = map_ahead(storage.stat, [folder + name for name in names], min(len(names), THREADS))
    return {name: file.etag for name, file in zip(names, found, strict=True) if file}
