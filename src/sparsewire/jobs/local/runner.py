"""A job on this machine. Each attempt is a thread that starts a server and posts the tasks to it.

The process that launched it holds a lock on the job's folder, and leaves `status.json` there when
it is done. So any other process can tell whether the job runs, has ended, or died with its process.
"""

from __future__ import annotations

import atexit
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import platformdirs.unix

from sparsewire import storage
from sparsewire.common.documents import dump_json, load_json
from sparsewire.common.threads import count_cores
from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs.local import batch
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.receive import gather_receipts, name_local_reply
from sparsewire.jobs.runner import Failure, Machines, Runner, Status
from sparsewire.jobs.server.process import Loaded, Server, relay_warnings, serving
from sparsewire.storage.locks import lock, unlock
from sparsewire.storage.scratch import Scratch
from sparsewire.worker.settings import Settings

STATUS_FILE, STOP_FILE, LOG_FILE, PROGRESS_FILE = "status.json", "stop", "server.log", "progress"
# A task's number is a tiny request, and one that is slow must not leave a worker idle.
NUMBERS_AHEAD = 64
# Local jobs are not rehearsed, so the model's speed is unknown and requests get no real limit.
TIMEOUT_SECONDS = 10**6

# An exiting script must wait for its job before thread pools shut down. atexit runs too late.
_before_exit = getattr(threading, "_register_atexit", atexit.register)


def jobs_folder() -> Path:
    return (platformdirs.unix.Unix("sparsewire").user_state_path / "jobs").absolute()


class LocalRunner(Runner):
    name = "local"

    def __init__(self, *, temporary: bool = False) -> None:
        self.machines = Machines(count_cores())
        self.scratch = Scratch() if temporary else None
        self.attempt: Attempt | None = None  # the latest one that this object launched

    def folder(self, name: str, *, create: bool = False) -> str:
        folder = (self.scratch.path if self.scratch else jobs_folder()) / name
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return str(folder)

    def launch(self, manifest: Manifest, loaded: Loaded | None = None) -> None:
        self.attempt = Attempt(manifest, loaded)
        # Remove the files of any submission that was killed before it stored its manifest.
        for path in Path(manifest.folder).iterdir():
            if path.name.startswith(("input-", "data-", "model-")) and not path.name.endswith(
                manifest.plan.run
            ):
                shutil.rmtree(path, ignore_errors=True)

    def pause(self) -> None:
        if self.attempt and not self.attempt.ended.is_set():
            self.attempt.ended.wait(0.1)
        else:
            time.sleep(0.5)

    def status(self, manifest: Manifest) -> Status:
        if self.attempt and not self.attempt.ended.is_set():
            state: Any = "Stopping" if self.attempt.stop.is_set() else "InProgress"
            return Status(state, in_process=True)
        if (descriptor := lock(manifest.folder, shared=True)) is None:
            stopping = Path(manifest.folder, STOP_FILE).exists()
            return Status("Stopping" if stopping else "InProgress")
        unlock(descriptor)
        ending, own = self._read_ending(manifest), self._find_own_attempt(manifest)
        error = own.error if own else None
        return Status(ending.state, ending.reason, error, bool(own), ending.ended_at)

    def count_rows(self, manifest: Manifest) -> int | None:
        try:
            counts = Path(manifest.folder, PROGRESS_FILE).read_bytes().split()
        except FileNotFoundError:
            return None
        own = self._find_own_attempt(manifest)  # a script's own hooks add nothing to the file
        return max(sum(map(int, counts)), own.records_done if own else 0)

    def _find_own_attempt(self, manifest: Manifest) -> Attempt | None:
        return (
            self.attempt if self.attempt and self.attempt.number == manifest.state.attempt else None
        )

    def _read_ending(self, manifest: Manifest) -> Ending:
        if own := self._find_own_attempt(manifest):
            return own.ending  # on a full disk, the status file may be missing
        try:
            return load_json(Path(manifest.folder, STATUS_FILE).read_bytes(), Ending)
        except (FileNotFoundError, ValueError):
            return Ending("Stopped", "the process that ran it has ended")

    def first_failure(self, manifest: Manifest, tasks: Sequence[int]) -> tuple[int, Failure] | None:
        failures = self._read_ending(manifest).failures
        return next(((n, failures[str(n)]) for n in tasks if str(n) in failures), None)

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
        if self.attempt and not self.attempt.ended.is_set():
            self.attempt.stop.set()
            self.attempt.ended.wait()
        elif not self.status(manifest).ended:
            Path(manifest.folder, STOP_FILE).touch()


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, as it is stored."""

    state: Literal["Completed", "Failed", "Stopped"]
    reason: str = ""
    failures: dict[str, Failure] = field(default_factory=dict)  # by task
    ended_at: float | None = None


class Attempt:
    """One run over a manifest's pending tasks."""

    def __init__(self, manifest: Manifest, loaded: Loaded | None) -> None:
        self.number = manifest.state.attempt
        self.records_done = 0
        self.stop = threading.Event()
        # Not Thread.join: before Python 3.13, a Ctrl-C in it marks a live thread as ended.
        self.ended = threading.Event()
        self.ending = Ending("Stopped")
        self.error: Exception | None = None
        self._folder = Path(manifest.folder)
        held = self._lock_folder(manifest.name)
        for name in (STATUS_FILE, STOP_FILE, LOG_FILE, PROGRESS_FILE):
            (self._folder / name).unlink(missing_ok=True)
        threading.Thread(
            target=self._run,
            args=(manifest, loaded and loaded.hand_over(), held),
            name=manifest.name,
            daemon=True,
        ).start()
        with suppress(RuntimeError):  # the interpreter is already exiting
            _before_exit(self.ended.wait)

    def _lock_folder(self, name: str) -> int:
        for _ in range(50):  # someone may be asking for the status
            if (descriptor := lock(self._folder)) is not None:
                return descriptor
            time.sleep(0.01)
        raise JobError(f"job {name} is already running. Follow it: sparsewire job wait {name}")

    def _run(self, manifest: Manifest, loaded: Loaded | None, held: int) -> None:
        try:
            failures = self._score(manifest, loaded)
            reason = f"{len(failures):,} of its {len(manifest.tasks):,} tasks failed"
            ending = Ending("Failed", reason, failures) if failures else Ending("Completed")
            gather_receipts(manifest)  # now, before the user can change the input
        except Exception as error:
            ending, self.error = Ending("Failed", str(error)), error
        if self.stop.is_set():
            ending, self.error = Ending("Stopped"), None
        self.ending = replace(ending, ended_at=time.time())
        try:
            with suppress(SparsewireError, OSError):
                status_file = str(self._folder / STATUS_FILE)
                storage.write_bytes(status_file, dump_json(self.ending), overwrite=True)
        finally:
            unlock(held)
            self.ended.set()

    def _score(self, manifest: Manifest, loaded: Loaded | None) -> dict[str, Failure]:
        plan, transport = (
            manifest.plan,
            replace(manifest.transport, timeout_seconds=TIMEOUT_SECONDS),
        )
        requests = {number: manifest.tasks[number].request for number in manifest.state.pending}
        files = [(file.uri, manifest.replies + name_local_reply(n)) for n, file in requests.items()]
        servers: list[Server] = []
        over, progress = threading.Event(), self._folder / PROGRESS_FILE
        threading.Thread(target=self._watch_for_stop, args=(servers, over), daemon=True).start()
        try:
            with serving(
                plan.model and plan.model.uri,
                batch.container_environment(transport)
                | Settings(progress_file=str(progress)).to_environ(),
                log=self._folder / LOG_FILE,
                stop=self.stop,
                loaded=loaded,
            ) as server:
                servers.append(server)
                progress.touch()
                try:
                    failures = batch.run_batch(
                        server.url,
                        files,
                        transport,
                        advance=self._advance,
                        stop=self.stop,
                        keep_going=not plan.temporary,  # or else nothing can be resumed
                        ahead=1 if any(file.size for file in requests.values()) else NUMBERS_AHEAD,
                    )
                except batch.ServerGone as error:
                    raise JobError(f"{error}. {server.explain_exit()}") from error
                finally:
                    servers.clear()
                relay_warnings(server)
        finally:
            over.set()
            progress.unlink(missing_ok=True)
        return {str(n): failures[file.uri] for n, file in requests.items() if file.uri in failures}

    def _advance(self, records: int) -> None:
        self.records_done += records

    def _watch_for_stop(self, servers: list[Server], over: threading.Event) -> None:
        """Stop when asked, without waiting for the requests in flight."""
        while not over.wait(0.05):
            if (self._folder / STOP_FILE).exists():
                self.stop.set()
            if self.stop.is_set():
                for server in servers:
                    server.kill()
