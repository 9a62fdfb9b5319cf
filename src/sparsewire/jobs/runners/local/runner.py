"""A job on this machine. It runs in a thread of the process that launched it.

That process holds a lock on the job's folder, and leaves `status.json` there when it is done. So
any other process can tell whether the job runs, has ended, or has died with its process.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sparsewire.core.threads import count_cores
from sparsewire.jobs.manifest import Manifest, Shard
from sparsewire.jobs.runners.local.attempt import LOG_FILE, STATUS_FILE, STOP_FILE, Attempt
from sparsewire.jobs.runners.protocol import Failure, Runner, Status
from sparsewire.storage.locks import lock, unlock
from sparsewire.storage.scratch import Scratch


def jobs_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sparsewire", "jobs").absolute()


class LocalRunner(Runner):
    name = "local"
    place = "this machine"
    poll_seconds = 0.5
    own_files = "|".join(map(re.escape, (STATUS_FILE, STOP_FILE, LOG_FILE)))

    def __init__(self, *, temporary: bool = False) -> None:
        self.temporary, self.cpus = temporary, count_cores()
        self.scratch = Scratch() if temporary else None
        self.attempt: Attempt | None = None  # the latest one that this object launched

    def folder(self, name: str) -> str:
        return str((self.scratch.path if self.scratch else jobs_folder()) / name)

    def make_folder(self, folder: str) -> None:
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)

    def launch(self, manifest: Manifest) -> None:
        # With nothing to resume and no .out files to keep, the first failure is the last word.
        keep_going = not self.temporary or manifest.writes_to_destination
        self.attempt = Attempt(manifest, keep_going)
        self.launched_here = True
        # What a submission left that was killed before it stored its manifest.
        for path in Path(manifest.folder).iterdir():
            if path.name.startswith(("input-", "data-", "model-")) and not path.name.endswith(
                manifest.run
            ):
                shutil.rmtree(path, ignore_errors=True)

    def pause(self) -> None:
        if self.attempt and self.attempt.thread.is_alive():
            self.attempt.thread.join(0.1)
        else:
            super().pause()

    def status(self, manifest: Manifest) -> Status:
        if self.attempt and self.attempt.thread.is_alive():
            return Status(
                "Stopping" if self.attempt.stop.is_set() else "InProgress",
                rows_done=self.attempt.rows_done,
                shards_done=self.attempt.shards_done,
            )
        if (descriptor := lock(manifest.folder, shared=True)) is None:
            stopping = Path(manifest.folder, STOP_FILE).exists()
            return Status("Stopping" if stopping else "InProgress")
        unlock(descriptor)
        return self._read_outcome(manifest)[0]

    def _read_outcome(self, manifest: Manifest) -> tuple[Status, dict[str, Failure]]:
        if self.attempt and self.attempt.number == manifest.attempt:
            return self.attempt.status, self.attempt.failures  # a full disk may hold no file
        try:
            stored = json.loads(Path(manifest.folder, STATUS_FILE).read_bytes())
        except FileNotFoundError:
            return Status("Stopped", "the process that ran it has ended"), {}
        failures = {name: Failure(**fields) for name, fields in stored["failures"].items()}
        return Status(stored["state"], stored["reason"], ended_at=stored.get("ended_at")), failures

    def first_failure(
        self, manifest: Manifest, shards: Sequence[Shard]
    ) -> tuple[Shard, Failure] | None:
        failures = self._read_outcome(manifest)[1]
        return next(((s, failures[s.output]) for s in shards if s.output in failures), None)

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        position = 0
        while True:
            last = not follow or self.status(manifest).ended
            with suppress(FileNotFoundError), Path(manifest.folder, LOG_FILE).open("rb") as log:
                log.seek(position)
                for line in log:
                    if last or line.endswith(b"\n"):
                        position += len(line)
                        yield line.decode(errors="replace").rstrip("\n")
            if last:
                return
            time.sleep(0.2)

    def stop(self, manifest: Manifest) -> None:
        if self.attempt and self.attempt.thread.is_alive():
            self.attempt.stop.set()
            self.attempt.thread.join()
        elif not self.status(manifest).ended:
            Path(manifest.folder, STOP_FILE).touch()
