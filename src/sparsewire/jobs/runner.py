"""What a runner must do. Packaging, planning, waiting, verifying and committing are shared."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from sparsewire.worker.settings import share_payload_mb

if TYPE_CHECKING:
    from sparsewire.jobs.manifest import Manifest, Plan
    from sparsewire.jobs.server.process import Loaded
    from sparsewire.model.package.manifest import ModelInfo


@dataclass(frozen=True)
class Machines:
    """What planning must know of where a job runs."""

    cpus: int  # of each
    instances: int = 1
    remote: bool = False  # on SageMaker: they cost money, reach only S3, and outlast the client
    obstacle: str | None = None  # why the workers cannot read and write data themselves
    kms_key: str | None = None  # for the files that are written to S3
    strategy: str | None = None  # as in Transport
    max_payload_mb: int | None = None  # if the user chose it

    @property
    def workers(self) -> int:
        return self.instances * self.cpus

    def reach(self, uri: str) -> bool:
        return not self.remote or uri.startswith("s3://")

    def choose_payload_mb(self, plan: Plan) -> int | None:
        """The size of a request, or None to leave it to the server. A MB may be 10^6 bytes."""
        needed = -(-plan.largest_record // 10**6)
        # SageMaker holds the payloads in flight to 100 MB, so a large one would idle cores.
        usual = share_payload_mb(self.cpus)
        chosen = max(needed, min(usual, plan.most_payload_mb or usual))
        return self.max_payload_mb or (chosen if self.remote or chosen != usual else None)


@dataclass(frozen=True)
class Status:
    state: Literal["InProgress", "Stopping", "Completed", "Failed", "Stopped"]
    reason: str = ""  # why it failed or stopped
    error: Exception | None = None  # what ended it, if that was raised in this process
    in_process: bool = False  # a thread of this process runs it
    ended_at: float | None = None  # in seconds since 1970
    billed_seconds: float | None = None  # of all the attempt's instances together
    launched_as: str | None = None  # as in the manifest's State

    @property
    def ended(self) -> bool:
        return self.state not in ("InProgress", "Stopping")


@dataclass(frozen=True)
class Failure:
    """Why a task's request has no reply."""

    body: str  # the server's error reply, or else what went wrong
    status: int | None = None  # that reply's HTTP status
    # Where among the task's records the failed request began. SageMaker does not tell.
    first_record: int | None = None
    offset: int | None = None

    @property
    def reply(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(reply := json.loads(self.body), dict):
                return reply
        return {}

    @property
    def message(self) -> str:
        return str(self.reply.get("error") or self.reply.get("cause") or self.body).strip()

    @property
    def record(self) -> int | None:
        """The record that the server blames, counted within the request."""
        return record if isinstance(record := self.reply.get("record"), int) else None


class Runner(Protocol):
    """Posts the request of each pending task, and stores its replies whole or not at all.

    Shared code never asks which runner it has. A dry run calls all that comes before `launch`.
    """

    name: str  # as in Plan.runner
    machines: Machines

    def session(self) -> AbstractContextManager[object]:
        """A context in which `storage` uses this runner's credentials. It may be nested."""
        return nullcontext()

    def folder(self, name: str, *, create: bool = False) -> str:
        """Where the job of this name keeps its files."""

    def configure(self, info: ModelInfo, earlier: Manifest | None = None) -> dict[str, Any]:
        """State.options, with the defaults looked up. A resumed job has an `earlier`."""
        return {}

    def pack_model(
        self, folder: str, info: ModelInfo, options: dict[str, Any], *, dry_run: bool = False
    ) -> str:
        """The folder or archive that its servers take, made from the packaged model's folder.

        A dry run only checks the model, and gets the name that the archive would have.
        """
        return folder

    def check(self, manifest: Manifest) -> None:
        """Make every check that costs nothing. The job's own files may not be written yet."""
        return None

    def requests(self, manifest: Manifest) -> dict[str, Any]:
        """The calls that `launch` would make, by operation name."""
        return {}

    def launch(self, manifest: Manifest, loaded: Loaded | None = None) -> None:
        """Start the manifest's attempt, and return at once. `loaded` is as in `Package`."""

    def status(self, manifest: Manifest) -> Status:
        """The state of the latest attempt: "Stopped" if it was never launched."""

    def count_rows(self, manifest: Manifest) -> int | None:
        """At least how many rows the running attempt has scored. None until a server is seen."""

    def pause(self) -> None:
        """Wait until it is worth asking for the status again."""

    def first_failure(self, manifest: Manifest, tasks: Sequence[int]) -> tuple[int, Failure] | None:
        """The first of these tasks that the latest attempt is known to have failed on, and why."""

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        """The latest attempt's log lines so far, or until it ends."""

    def stop(self, manifest: Manifest) -> None:
        """Ask the latest attempt to stop. It does nothing if that has ended."""

    def release(self, manifest: Manifest, *, for_good: bool = False) -> None:
        """Remove what an attempt that has ended made outside the job's folder. It may be repeated.

        What others need to launch a prepared job again goes only `for_good`.
        """
        return None
