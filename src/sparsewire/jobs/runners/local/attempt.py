"""One attempt of a local job: a thread that starts a server, and posts the pending shards to it."""

from __future__ import annotations

import atexit
import json
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import JobError, SparsewireError
from sparsewire.formats.records import framing
from sparsewire.jobs.changes import find_changes
from sparsewire.jobs.manifest import Manifest, require_manifest, save_manifest
from sparsewire.jobs.runners.local import batch
from sparsewire.jobs.runners.local.server import Server, relay_warnings, serving
from sparsewire.jobs.runners.protocol import Failure, Status
from sparsewire.replies import JSONLINES, RECORDIO, decode_reply
from sparsewire.storage.locks import lock, unlock

STATUS_FILE, STOP_FILE, LOG_FILE = "status.json", "stop", "server.log"
SAMPLE_BYTES = 2**16
PIECES_AHEAD = 64  # they are tiny requests, and one that is slow must not leave a worker idle

# A script that ends must wait for its job while thread pools still work, which is before atexit.
_before_exit = getattr(threading, "_register_atexit", atexit.register)


def _record_layout(manifest: Manifest, url: str) -> None:
    """Store the dtypes and classes, if the replies will not carry them."""
    if manifest.transport.accept == JSONLINES and not (manifest.raw or manifest.collecting.layout):
        layout = _sample_layout(manifest, url)
        stored = require_manifest(manifest.folder)  # it has the launch's time, and may have more
        collecting = replace(stored.collecting, layout=layout)
        save_manifest(replace(stored, collecting=collecting), overwrite=True)


def _sample_layout(manifest: Manifest, url: str) -> dict[str, Any] | None:
    """Any fault is left for the job itself to meet."""
    transport = replace(manifest.transport, accept=RECORDIO, retries=0)
    uri = manifest.pending_shards[0].uri
    with suppress(SparsewireError, OSError), storage.open_read(uri) as stream:
        runs = (run.data for run in framing.iter_runs(stream, transport.split_type, SAMPLE_BYTES))
        for body in [memoryview(stream.read())] if transport.split_type == "None" else runs:
            reply = batch.post_records(url, body, transport)
            if isinstance(reply, Failure):
                break
            if layout := batch.find_layout(decode_reply(reply, RECORDIO)):
                return layout
    return None


def _make_completed_status(manifest: Manifest) -> Status:
    """Changes after `ended_at` are harmless, so it is left out if the input has changed by now."""
    ended_at = time.time()
    changes = find_changes(manifest.sources if manifest.reads_sources else ())
    return Status("Completed", ended_at=None if any(now for _, now in changes) else ended_at)


class Attempt:
    """One run over a manifest's pending shards."""

    def __init__(self, manifest: Manifest, keep_going: bool) -> None:
        self.number = manifest.attempt
        self.rows_done = self.shards_done = 0
        self.stop = threading.Event()
        self.status = Status("Stopped")  # once it has ended
        self.failures: dict[str, Failure] = {}  # by the shard's output
        self._folder = Path(manifest.folder)
        held = self._lock_folder(manifest.name)
        for name in (STATUS_FILE, STOP_FILE, LOG_FILE):
            (self._folder / name).unlink(missing_ok=True)
        self.thread = threading.Thread(
            target=self._run, args=(manifest, keep_going, held), name=manifest.name, daemon=True
        )
        self.thread.start()
        with suppress(RuntimeError):  # already on the way out
            _before_exit(self.thread.join)

    def _lock_folder(self, name: str) -> int:
        for _ in range(50):  # someone may be asking for the status
            if (descriptor := lock(self._folder)) is not None:
                return descriptor
            time.sleep(0.01)
        raise JobError(f"job {name} is already running. Follow it: sparsewire job wait {name}")

    def _run(self, manifest: Manifest, keep_going: bool, held: int) -> None:
        try:
            self.failures = self._score(manifest, keep_going)
            reason = (
                f"{len(self.failures):,} of its {len(manifest.shards):,} {manifest.unit} failed"
            )
            self.status = (
                Status("Failed", reason) if self.failures else _make_completed_status(manifest)
            )
        except Exception as error:
            self.status = Status("Failed", str(error), error=error)
        if self.stop.is_set():
            self.status, self.failures = Status("Stopped"), {}
        failures = {name: asdict(failure) for name, failure in self.failures.items()}
        stored = {
            "state": self.status.state,
            "reason": self.status.reason,
            "failures": failures,
            "ended_at": self.status.ended_at,
        }
        try:
            with suppress(SparsewireError, OSError):
                status_file = str(self._folder / STATUS_FILE)
                storage.write_bytes(status_file, json.dumps(stored).encode(), overwrite=True)
        finally:
            unlock(held)

    def _score(self, manifest: Manifest, keep_going: bool) -> dict[str, Failure]:
        shards, transport = manifest.pending_shards, manifest.transport
        files = [(shard.uri, manifest.reply_to(shard)) for shard in shards]
        servers: list[Server] = []
        over = threading.Event()
        threading.Thread(target=self._watch_for_stop, args=(servers, over), daemon=True).start()
        try:
            with serving(
                manifest.model.uri,
                batch.container_environment(transport),
                log=self._folder / LOG_FILE,
                stop=self.stop,
            ) as server:
                servers.append(server)
                try:
                    _record_layout(manifest, server.url)
                    failures = batch.run_batch(
                        server.url,
                        files,
                        transport,
                        advance=self._advance,
                        stop=self.stop,
                        keep_going=keep_going,
                        ahead=PIECES_AHEAD if manifest.pieces else 1,
                    )
                except batch.ServerGone as error:
                    raise JobError(f"{error}. {server.explain_exit()}") from error
                finally:
                    servers.clear()
                relay_warnings(server)
        finally:
            over.set()
        return {shard.output: failures[shard.uri] for shard in shards if shard.uri in failures}

    def _advance(self, rows: int) -> None:
        self.rows_done += rows
        self.shards_done += not rows  # that is how a file ends

    def _watch_for_stop(self, servers: list[Server], over: threading.Event) -> None:
        """Stop when asked, without waiting for the requests in flight."""
        while not over.wait(0.05):
            if (self._folder / STOP_FILE).exists():
                self.stop.set()
            if self.stop.is_set():
                for server in servers:
                    server.kill()
