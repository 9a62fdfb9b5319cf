"""From a finished job's .out files to the output that the user asked for."""

from __future__ import annotations

from sparsewire import storage
from sparsewire.jobs import destination, results
from sparsewire.jobs.attempts import is_running, record_written
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.runners.protocol import Runner
from sparsewire.replies.files import write_predictions


def collect(
    manifest: Manifest,
    runner: Runner,
    output: str | None,
    *,
    overwrite: bool,
    exact_text: bool,
) -> Manifest:
    """Write `output`, or else the job's own. What the job has written before is left alone."""
    settings = manifest.collecting
    output = output or manifest.destination
    if output is None:
        return manifest
    own = output == manifest.destination
    if output == manifest.output or (own and not exact_text and _is_written(manifest)):
        results.check_outputs(manifest)
    else:
        overwrite = overwrite or (own and (settings.overwrite or _is_written(manifest)))
        if destination.is_folder(output):
            names = _copy_outputs(manifest, runner, output, overwrite)
        else:
            names = [storage.basename(output)]
            write_predictions(
                results.iter_predictions(manifest),
                output,
                overwrite=overwrite,
                marking=settings.marking,
                exact_text=exact_text or (own and settings.exact_text),
                kms_key=runner.kms_key,
            )
        if own:
            manifest = record_written(manifest, _etags(output, names), runner.kms_key)
    return manifest


def _etags(output: str, names: list[str]) -> dict[str, str]:
    folder = output[: output.rfind("/") + 1]
    return {name: file.etag for name in names if (file := storage.stat(folder + name))}


def _is_written(manifest: Manifest) -> bool:
    written = manifest.collecting.written
    return bool(written) and _etags(manifest.destination or "", list(written)) == written


def _copy_outputs(
    manifest: Manifest,
    runner: Runner,
    folder: str,
    overwrite: bool,
) -> list[str]:
    results.check_outputs(manifest)
    kms_key = runner.kms_key
    with destination.claiming(manifest, folder, is_running, overwrite, kms_key):
        for shard in manifest.shards:
            source = manifest.output_of(shard)
            storage.copy(source, folder + shard.output, overwrite=True, kms_key=kms_key)
        destination.release(folder)
    return [shard.output for shard in manifest.shards]
