"""A job on this machine. It runs in a thread of the process that launched it.

That process holds a lock on the job's folder, and leaves `status.json` there when it is done. So
any other process can tell whether the job runs, has ended, or has died with its process.
"""

from __future__ import annotations

import atexit
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsewire import storage
from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs.manifest import Manifest, Shard, save
from sparsewire.jobs.rehearsal import sample_layout
from sparsewire.jobs.runners.local.batch import ServerGone, container_environment, run_batch
from sparsewire.jobs.runners.local.server import Server, relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure, Status
from sparsewire.replies import JSONLINES
from sparsewire.storage.locks import lock, unlock
from sparsewire.storage.scratch import Scratch

if TYPE_CHECKING:
    from sparsewire.model.package.manifest import ModelInfo

STATUS_FILE, STOP_FILE, LOG_FILE = "status.json", "stop", "server.log"

# A script that ends must wait for its job while thread pools still work, which is before atexit.
_before_exit = getattr(threading, "_register_atexit", atexit.register)


def jobs_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sparsewire", "jobs").absolute()


class LocalRunner:
    name = "local"
    instances = 1
    kms_key: str | None = None

    def __init__(self, *, temporary: bool = False) -> None:
        """A temporary job's files last only as long as something refers to this runner."""
        self.scratch = Scratch() if temporary else None
        self.poll_seconds = 0.5
        self.attempt: Attempt | None = None  # the latest one that this object launched

    def session(self) -> AbstractContextManager[object]:
        return nullcontext()

    def folder(self, name: str) -> str:
        return str((self.scratch.path if self.scratch else jobs_folder()) / name)

    def reaches(self, uri: str) -> bool:
        return True

    def prepare(self, manifest: Manifest, info: ModelInfo | None) -> Manifest:
        return manifest

    def make_folder(self, manifest: Manifest) -> None:
        Path(manifest.folder).mkdir(mode=0o700, parents=True, exist_ok=True)

    def requests(self, manifest: Manifest) -> dict[str, Any]:
        return {}

    def launch(self, manifest: Manifest) -> None:
        # With nothing to resume and no .out files to keep, the first failure is the last word.
        keep_going = not self.scratch or manifest.writes_to_destination
        self.attempt = Attempt(manifest, keep_going)
        self.poll_seconds = 0.02
        # What a submission left that was killed before it stored its manifest.
        for path in Path(manifest.folder).iterdir():
            if path.name.startswith(("input-", "model-")) and not path.name.endswith(manifest.run):
                shutil.rmtree(path, ignore_errors=True)

    def status(self, manifest: Manifest) -> Status:
        if self.attempt and self.attempt.thread.is_alive():
            state = self.attempt.stop.is_set()
            return Status("Stopping" if state else "InProgress", rows_done=self.attempt.rows_done)
        if (descriptor := lock(manifest.folder, shared=True)) is None:
            stopping = Path(manifest.folder, STOP_FILE).exists()
            return Status("Stopping" if stopping else "InProgress")
        unlock(descriptor)
        outcome = self._outcome(manifest)
        return Status(outcome["state"], outcome["reason"])

    def _outcome(self, manifest: Manifest) -> dict[str, Any]:
        if self.attempt and self.attempt.number == manifest.attempt:
            return self.attempt.outcome  # a full disk may have kept it from the file
        try:
            return dict(json.loads(Path(manifest.folder, STATUS_FILE).read_bytes()))
        except FileNotFoundError:
            return _outcome("Stopped", "the process that ran it has ended")

    def first_failure(
        self, manifest: Manifest, shards: Sequence[Shard]
    ) -> tuple[Shard, Failure] | None:
        failures = self._outcome(manifest)["failures"]
        failed = (shard for shard in shards if shard.output in failures)
        return next(((shard, Failure(**failures[shard.output])) for shard in failed), None)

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

    def tidy(self, manifest: Manifest) -> None:
        """The server has already ended with the attempt."""


def is_temporary(runner: object) -> bool:
    return isinstance(runner, LocalRunner) and runner.scratch is not None


def _outcome(state: str, reason: str = "", failures: Any = ()) -> dict[str, Any]:
    return {"state": state, "reason": reason, "failures": dict(failures)}


def _note_layout(manifest: Manifest, url: str) -> None:
    """Record the dtypes and classes, if the replies will not carry them."""
    if manifest.transport.accept == JSONLINES and not (manifest.raw or manifest.collecting.layout):
        layout = sample_layout(url, manifest.pending_shards[0].uri, manifest.transport)
        collecting = replace(manifest.collecting, layout=layout)
        save(replace(manifest, collecting=collecting), overwrite=True)


class Attempt:
    """One run over a manifest's pending shards."""

    def __init__(self, manifest: Manifest, keep_going: bool) -> None:
        self.number = manifest.attempt
        self.rows_done = 0
        self.stop = threading.Event()
        self.error: Exception | None = None  # what ended it, other than failed shards
        self.outcome = _outcome("Stopped")
        self._folder = Path(manifest.folder)
        held = self._hold(manifest.name)
        for name in (STATUS_FILE, STOP_FILE, LOG_FILE):
            (self._folder / name).unlink(missing_ok=True)
        self.thread = threading.Thread(
            target=self._run, args=(manifest, keep_going, held), name=manifest.name, daemon=True
        )
        self.thread.start()
        with suppress(RuntimeError):  # already on the way out
            _before_exit(self.thread.join)

    def _hold(self, name: str) -> int:
        for _ in range(50):  # someone may be asking for the status
            if (descriptor := lock(self._folder)) is not None:
                return descriptor
            time.sleep(0.01)
        raise JobError(f"job {name} is already running. Follow it: sparsewire job wait {name}")

    def _run(self, manifest: Manifest, keep_going: bool, held: int) -> None:
        try:
            failures = self._score(manifest, keep_going)
            reason = f"{len(failures):,} of its {len(manifest.shards):,} shards failed"
            self.outcome = (
                _outcome("Failed", reason, failures) if failures else _outcome("Completed")
            )
        except Exception as error:
            self.error = error
            self.outcome = _outcome("Failed", str(error))
        if self.stop.is_set():
            self.error, self.outcome = None, _outcome("Stopped")
        try:
            with suppress(SparsewireError, OSError):
                status_file = str(self._folder / STATUS_FILE)
                storage.write_bytes(status_file, json.dumps(self.outcome).encode(), overwrite=True)
        finally:
            unlock(held)

    def _score(self, manifest: Manifest, keep_going: bool) -> dict[str, Any]:
        shards, transport = manifest.pending_shards, manifest.transport
        files = [(shard.uri, manifest.output_of(shard)) for shard in shards]
        servers: list[Server] = []
        over = threading.Event()
        threading.Thread(target=self._watch, args=(servers, over), daemon=True).start()
        try:
            with serving(
                manifest.model.uri,
                container_environment(transport),
                log=self._folder / LOG_FILE,
                stop=self.stop,
            ) as server:
                servers.append(server)
                try:
                    _note_layout(manifest, server.url)
                    failures = run_batch(
                        server.url,
                        files,
                        transport,
                        advance=self._advance,
                        stop=self.stop,
                        keep_going=keep_going,
                    )
                except ServerGone as error:
                    raise JobError(f"{error}. {server.ending()}") from error
                finally:
                    servers.clear()
                relay_warnings(server)
        finally:
            over.set()
        return {
            shard.output: asdict(failures[shard.uri]) for shard in shards if shard.uri in failures
        }

    def _advance(self, rows: int) -> None:
        self.rows_done += rows

    def _watch(self, servers: list[Server], over: threading.Event) -> None:
        """Stop when asked, without waiting for the requests in flight."""
        while not over.wait(0.05):
            if (self._folder / STOP_FILE).exists():
                self.stop.set()
            if self.stop.is_set():
                for server in servers:
                    server.kill()
