"""A folder of parts as a Target.

A commit is a numbered file that only one run can create. The new parts wait in a hidden folder
until then. Afterwards any run can settle the folder: it removes the parts that were replaced,
and then moves up those that wait. So no reader ever sees a row twice, and a kill loses nothing.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from sparsewire import storage
from sparsewire.common.documents import dump_stored, read_stored
from sparsewire.common.threads import map_ahead
from sparsewire.jobs.destination import sort_answers
from sparsewire.jobs.tables.record import (
    BACKFILL,
    Record,
    find_run_folder,
    load_record,
    name_record,
    remove_empty_folders,
)
from sparsewire.jobs.tables.target import Change, Part, Raced, Target, select_parts
from sparsewire.storage import FileInfo, local
from sparsewire.storage.paths import parent
from sparsewire.storage.table_logs import OWN_LOG
from sparsewire.worker.receipts import count_threads

_COMMIT = re.compile(r"commit-(\d+)\.json")
_WAITING = ".draft"  # some readers' globs look into hidden folders


class _Commit(msgspec.Struct):
    run: str
    provenance: object


class FolderTarget(Target):
    def __init__(self, root: str, format: str, kms_key: str | None) -> None:
        self.root, self._format, self._kms_key = root, format, kms_key
        self._look()

    def _look(self) -> None:
        """A part only moves from waiting to visible. So one of the two listings shows it."""
        hidden = storage.list_files(self.root + OWN_LOG)
        while True:
            before, listed = hidden, storage.list_files(self.root)
            hidden = storage.list_files(self.root + OWN_LOG)
            if (last := self._find_last(hidden)) == self._find_last(before):
                break
        self.latest = None
        if last:
            what = f"the commit {last[1].uri}"
            commit = read_stored(storage.read_bytes(last[1].uri), {1: _Commit}, what, BACKFILL)
            self.latest = name_record(last[0], commit.run)
        answers = sort_answers(listed, self.root, self._format, select_parts(listed, self.root))[0]
        self.parts = {file.uri.removeprefix(self.root): Part() for file in answers}
        self._waiting = {
            storage.basename(file.uri).removesuffix(_WAITING): file.uri
            for file in (*before, *hidden)
            if file.uri.endswith(_WAITING)
        }

    def _find_last(self, hidden: list[FileInfo]) -> tuple[int, FileInfo] | None:
        names = ((_COMMIT.fullmatch(f.uri.removeprefix(self.root + OWN_LOG)), f) for f in hidden)
        return max(((int(name[1]), file) for name, file in names if name), default=None)

    def select_current(self, record: Record) -> Mapping[str, Part]:
        recorded = (path for group in record.groups for path in group.parts)
        waiting = [path for path in recorded if storage.basename(path) in self._waiting]
        return dict.fromkeys(sorted({*self.parts, *waiting} - {*record.replaced}), Part())

    def find_place(self, path: str, record: Record) -> str:
        return find_run_folder(self.root, record.name) + storage.basename(path) + _WAITING

    def commit(self, change: Change) -> None:
        runs = change.record.runs
        uri = f"{self.root}{OWN_LOG}commit-{len(runs):06d}.json"
        commit = _Commit(runs[-1], msgspec.json.decode(change.provenance))
        try:
            storage.write_bytes(uri, dump_stored(commit, 1), kms_key=self._kms_key)
        except storage.AlreadyExists:
            raise Raced from None
        self._look()

    def settle(self) -> None:
        while latest := self.latest:
            try:
                if not self._follow_record(load_record(self.root, latest)):
                    return
            except storage.NotFound:
                self._look()
                if self.latest == latest:
                    raise
            else:
                self._look()  # a later commit may have removed a part that this one just placed

    def _follow_record(self, record: Record) -> bool:
        """Returns whether there was anything to do."""
        current = self.select_current(record)
        surplus = [self.root + path for path in self.parts if path not in current]
        absent = [path for path in current if path not in self.parts]
        placed = [self._waiting.get(storage.basename(path)) for path in current]
        storage.remove_many(surplus)
        deque(map_ahead(self._place, absent, count_threads(self.root)), maxlen=0)
        storage.remove_many(filter(None, placed))
        for folder in {*map(parent, surplus), *map(parent, filter(None, placed))}:
            remove_empty_folders(folder, self.root)
        return bool(surplus or absent)

    def _place(self, path: str) -> None:
        source, uri = self._waiting[storage.basename(path)], self.root + path
        with suppress(storage.NotFound):  # another run has moved it
            if storage.is_remote(uri):
                storage.copy(source, uri, overwrite=True, kms_key=self._kms_key)
                return
            with local.explain_errors("write", uri):
                os.makedirs(parent(uri), exist_ok=True)
                os.replace(source, uri)
