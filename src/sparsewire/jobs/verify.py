"""The verify stage: the input of a completed attempt is unchanged, and its receipts add up."""

from __future__ import annotations

import logging
from dataclasses import replace

from sparsewire import storage
from sparsewire.data.pieces.receipts import check_receipts, load_receipts
from sparsewire.errors import JobError
from sparsewire.jobs.changes import find_changes
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.manifest.piece_list import load_pieces
from sparsewire.jobs.runners.protocol import Runner, Status

logger = logging.getLogger(__name__)


def verify_attempt(manifest: Manifest, runner: Runner, status: Status) -> Manifest:
    """Raise unless a completed attempt answered the input as it was submitted."""
    for file, now in find_changes(manifest.sources if manifest.reads_sources else ()):
        # Once the job has ended, the input is the user's again. So is one that is only removed.
        if now is not None and not _changed_after(file.uri, status.ended_at):
            raise JobError(
                f"{file.uri} changed while job {manifest.name} ran, so its answers may mix old "
                "and new rows. Submit a job with a new name when nothing writes to the input."
            )
    if manifest.pieces is None:
        return replace(manifest, verified=True)
    pieces = load_pieces(manifest)
    receipts = load_receipts(pieces)
    check_receipts(pieces, receipts)
    rows = [0] * len(pieces.source.files)
    for number, piece in enumerate(pieces.pieces):
        rows[piece.file] += receipts[number].rows_out
    if runner.detached:  # otherwise its server's warnings were passed on as they came
        for warning in dict.fromkeys(text for each in receipts.values() for text in each.warnings):
            logger.warning("%s", warning)
    return replace(
        manifest,
        shards=[replace(s, rows=receipts[n].rows_out) for n, s in enumerate(manifest.shards)],
        sources=[replace(file, rows=n) for file, n in zip(manifest.sources, rows, strict=False)],
        verified=True,
    )


def _changed_after(uri: str, time: float | None) -> bool:
    return time is not None and (storage.files.changed_at(uri) or 0) > time
