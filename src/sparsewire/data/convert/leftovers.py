"""What an interrupted conversion leaves behind, and whether the next one may take it up."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sparsewire import storage
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import PieceList
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.data.write.destination import Destination, check_free
from sparsewire.errors import DataError
from sparsewire.storage import sets
from sparsewire.storage.local import explain_errors, remove_abandoned_drafts
from sparsewire.storage.paths import parent
from sparsewire.storage.shards import check_parts
from sparsewire.storage.staging import clear_folder, hold_staging

logger = logging.getLogger(__name__)

BEGUN_FILE, RECEIPTS = "begun", "receipts"


@contextmanager
def hold_destination(target: Destination, overwrite: bool) -> Iterator[tuple[Path, bool]]:
    """Hold the destination. Yields its staging folder, and whether what is there may go."""
    with hold_staging(target.uri) as folder:
        # A run that died while it put a set in place has left part of one. That is not in the way.
        unfinished = any(folder.iterdir())
        broken = unfinished and _is_broken_set(target)
        if unfinished and not storage.is_remote(target.uri):
            _sweep_beside(target)
        # A staged file that has its final name too is finished, and must never be written again.
        published = any(path.is_file() and path.stat().st_nlink > 1 for path in folder.rglob("*"))
        if (folder / "state.json").exists():
            logger.warning("An older sparsewire left this conversion unfinished. It starts again.")
            clear_folder(folder)
        elif published or not _has_receipts(folder):
            clear_folder(folder)
        check_free(target, overwrite=overwrite or broken)
        with explain_errors("write", target.uri):
            (folder / BEGUN_FILE).touch()
        try:
            yield folder, overwrite or broken
        except BaseException:
            if _has_receipts(folder):
                say_where_kept(str(folder))
            elif not broken:
                clear_folder(folder)
            raise
        for log in folder.glob(f"*/{RECEIPTS}"):  # first, as they speak of the other files
            log.rename(log.with_name("done"))
        clear_folder(folder)


def _sweep_beside(target: Destination) -> None:
    """Remove the drafts of a run that was killed, even if this one comes to write nothing."""
    folder = Path(target.uri if target.is_folder else parent(target.uri) or ".")
    remove_abandoned_drafts(str(folder))
    for waiting in filter(Path.is_dir, folder.glob("_sparsewire-*")):  # those of a `Replacement`
        remove_abandoned_drafts(str(waiting))
        with suppress(OSError):  # it is not empty
            waiting.rmdir()


def _is_broken_set(target: Destination) -> bool:
    if target.spec:  # shards of another count are not the dead run's, and may well be whole
        present = sets.spec_files(target.spec, any_count=True)
        return present == sets.spec_files(target.spec) and 0 < len(present) < target.spec.shards
    parts = sets.part_files(target.uri) if target.is_folder else []
    try:
        check_parts(parts, parts)
    except DataError:
        return True
    return False


def _has_receipts(folder: Path) -> bool:
    """Whether any piece was done. One with a fault leaves no part, and no line in a log."""
    logs = (log for log in folder.glob(f"*/{RECEIPTS}") if log.is_file())
    parts = (part for log in folder.glob(f"*/{RECEIPTS}") for part in log.parent.glob("part-*"))
    return any(log.stat().st_size for log in logs) or any(parts)


def say_where_kept(folder: str) -> None:
    logger.warning(
        "The work so far is kept in %s. Run the same command to carry on, "
        "or remove that folder to give up.",
        folder,
    )


def drop_other_work(pieces: PieceList, folder: str) -> None:
    own = pieces.receipts.removesuffix(RECEIPTS)
    others = [file.uri for file in storage.list_files(folder) if not file.uri.startswith(own)]
    if others := [uri for uri in others if storage.basename(uri) != BEGUN_FILE]:
        logger.warning(
            "An earlier conversion to this destination had other input or options, "
            "so this one starts from the beginning."
        )
        _remove_files(others)


def remove_folder(folder: str) -> None:
    _remove_files([file.uri for file in storage.list_files(folder)])


def _remove_files(uris: Sequence[str]) -> None:
    list(map_ahead(storage.remove, uris, THREADS))
