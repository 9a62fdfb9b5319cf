"""Where a conversion keeps its parts, and what the next one may take up of them."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sparsewire import __version__, storage
from sparsewire.common.documents import dump_json
from sparsewire.data.source.source import Source
from sparsewire.data.source.stored import dump_source
from sparsewire.data.write.destination import Destination, check_free
from sparsewire.errors import DataError
from sparsewire.storage import sets
from sparsewire.storage.local import explain_errors, remove_abandoned_drafts
from sparsewire.storage.paths import parent
from sparsewire.storage.shards import check_parts
from sparsewire.storage.staging import clear_folder, hold_staging
from sparsewire.worker.receipts import Receipt
from sparsewire.worker.tasks import Conversion

logger = logging.getLogger(__name__)

REMOTE_FOLDER = "_convert"  # in a remote folder, where its shards wait
# One of these marks the staging folder. The second says that the run had `overwrite`.
BEGUN, REPLACING = "begun", "replacing"


@dataclass
class Staging:
    root: str  # holds a folder of parts and receipts for each set of options
    overwrite: bool  # whether what is at the destination may go
    receipts: dict[int, Receipt] = field(default_factory=dict)  # those known so far

    def choose_folder(self, source: Source, format: str, conversion: Conversion) -> str:
        """The folder for these options. Work that was done with others is removed."""
        inferred = dump_source(source) | {"files": None, "partitions": None}
        digest = hashlib.sha256(dump_json([__version__, inferred, format, conversion])).hexdigest()
        folder = storage.join(self.root, f"{digest[:16]}/")
        own = (folder, *(storage.join(self.root, name) for name in (BEGUN, REPLACING)))
        found = (file.uri for file in storage.list_files(self.root))
        if others := [uri for uri in found if not uri.startswith(own)]:
            logger.warning(
                "An earlier conversion to this destination had other input, other options or "
                "another version of sparsewire, so this one starts again."
            )
            storage.remove_many(others)
        return folder


@contextmanager
def hold_destination(target: Destination, *, overwrite: bool, as_runs: bool) -> Iterator[Staging]:
    """Keep other runs away. The parts are removed if the block ends well."""
    remote = storage.is_remote(target.uri) and target.is_folder and not as_runs
    with hold_staging(target.uri) as folder:
        # A run that died while it put a set in place has left part of one. That is not in the way.
        unfinished = any(folder.iterdir())
        overwrite = overwrite or (unfinished and _is_broken_set(target))
        if unfinished and not storage.is_remote(target.uri):
            _remove_drafts(target)
        try:
            check_free(target, overwrite=overwrite)
        except storage.AlreadyExists:
            if not (folder / REPLACING).exists():  # that run was killed after its commit
                clear_folder(folder)
            raise
        with explain_errors("write", target.uri):
            (folder / (REPLACING if overwrite else BEGUN)).touch()
        root = storage.join(target.uri, REMOTE_FOLDER) if remote else str(folder)
        staging = Staging(root, overwrite)
        try:
            yield staging
        except BaseException:
            if remote or unfinished or any(each.rows for each in staging.receipts.values()):
                logger.warning(
                    "The work so far is kept in %s. Run the same command to carry on, "
                    "or remove that folder to give up.",
                    root,
                )
            else:
                clear_folder(folder)
            raise
        if remote:
            storage.remove_many(file.uri for file in storage.list_files(root))
        clear_folder(folder)


def _remove_drafts(target: Destination) -> None:
    """Those of a run that was killed, even if this one comes to write nothing."""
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
