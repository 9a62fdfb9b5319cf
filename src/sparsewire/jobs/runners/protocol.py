"""What a runner must do. Packaging, staging, rehearsing, waiting and collecting are shared.

Shared code never asks which runner it has: where they differ, the runner says so here. Nothing
before `make_folder` may create anything, since a dry run calls it too.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from sparsewire.core.progress import duration
from sparsewire.core.settings import share_payload_mb

if TYPE_CHECKING:
    from sparsewire.jobs.manifest import Manifest, Shard
    from sparsewire.model.package.manifest import ModelInfo

State = Literal["InProgress", "Stopping", "Completed", "Failed", "Stopped"]


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""  # why it failed or stopped
    rows_done: int | None = None  # in this attempt; None: tell it from the finished shards
    error: Exception | None = None  # what ended it, if that was raised in this process
    shards_done: int | None = None  # as `rows_done`
    ended_at: float | None = None  # in seconds since 1970
    billed_seconds: float | None = None  # of all the attempt's instances together
    launched_as: str | None = None  # as in Manifest

    @property
    def ended(self) -> bool:
        return self.state not in ("InProgress", "Stopping")


@dataclass(frozen=True)
class Failure:
    """Why a shard has no output."""

    body: str  # the server's error reply, or else what went wrong
    status: int | None = None  # that reply's HTTP status
    # Where in the shard the failed request began. SageMaker does not tell.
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
    """Turns each of a manifest's pending shards into its file of replies, whole or not at all.

    The defaults are those of one machine that is at hand.
    """

    name: str  # as in Manifest.runner
    place: str  # where the job runs, in words
    poll_seconds: float
    instances: int = 1  # how many machines the shards are spread over
    cpus: int = 1  # those of each
    start_seconds: float = 0  # how long a machine takes to be had
    own_files: str  # a pattern for those that it keeps in a job's folder
    shards_each: int = 1  # the fewest new shards for each of them
    strategy: str | None = None  # as in Transport
    kms_key: str | None = None  # for the files that the client writes to S3
    needs_archive: bool = False  # the model must be a model.tar.gz, not a folder
    billed: bool = False  # a job costs money, so all that can be is tried first
    detached: bool = False  # a job does not need the process that launched it
    temporary: bool = False  # a job's files go with this object, so it cannot be resumed
    launched_here: bool = False  # this object has run an attempt in this process
    obstacle: str | None = None  # why its workers cannot read and write data themselves
    reads_only_records: str | None = None  # why its server takes no tables either

    def session(self) -> AbstractContextManager[object]:
        """A context in which `storage` uses this runner's credentials. It may be nested."""
        return nullcontext()

    def folder(self, name: str) -> str:
        """Where the job of this name keeps its files."""

    def reaches(self, uri: str) -> bool:
        """Whether the job itself can read or write there."""
        return True

    def takes_files(self, uris: Sequence[str]) -> bool:
        """Whether these files of records can be shards where they are."""
        return True

    def splits(self, compressions: Set[str | None]) -> bool:
        """Whether one job can split files that are compressed in these ways."""
        return True

    def choose_payload_mb(self, largest_record: int, *, pieces: bool = False) -> int | None:
        """The size of a request, or None to leave it to the server. A MB may be 10^6 bytes."""
        if pieces:  # a request is only a number, and the least size lets the most be in flight
            return 1
        needed = -(-largest_record // 10**6)
        # The server's choice is smaller if it has many workers.
        return needed if needed > share_payload_mb(self.cpus) else None

    def resolve_options(self, info: ModelInfo, earlier: Manifest | None = None) -> dict[str, Any]:
        """Manifest.runner_options, with the defaults looked up. A resumed job has an `earlier`."""
        return {}

    def equip_model(self, folder: str, info: ModelInfo, options: dict[str, Any]) -> None:
        """Add to the job's copy of the model what its servers need besides."""
        return None

    def check(self, manifest: Manifest) -> None:
        """Make every check that costs nothing. The job's own files may not be written yet."""
        return None

    def worker_environment(self) -> dict[str, str]:
        """The variables with which a worker finds the store."""
        return {}

    def pause(self) -> None:
        """Wait until it is worth asking for the status again."""
        time.sleep(self.poll_seconds)

    def requests(self, manifest: Manifest) -> dict[str, Any]:
        """The calls that `launch` would make, by operation name, for a dry run to print."""
        return {}

    def describe_costs(self, manifest: Manifest, work: float | None) -> dict[str, str]:
        """A dry run's lines on time and money, for `work` seconds of one core."""
        return {} if work is None else {"Time": f"about {duration(work / self.cpus)} of scoring"}

    def make_folder(self, folder: str) -> None:
        """Create whatever must exist before the job's files can be written."""

    def prepare(self, manifest: Manifest) -> None:
        """Write what `requests` refer to, so that anyone can make them."""
        return None

    def launch(self, manifest: Manifest) -> None:
        """Start attempt `manifest.attempt` on `manifest.pending_shards`, and return at once."""

    def status(self, manifest: Manifest) -> Status:
        """The state of the latest attempt: "Stopped" if it was never launched."""

    def first_failure(
        self, manifest: Manifest, shards: Sequence[Shard]
    ) -> tuple[Shard, Failure] | None:
        """The first of these shards that the latest attempt is known to have failed on, and why."""

    def logs(self, manifest: Manifest, *, follow: bool = False) -> Iterator[str]:
        """The latest attempt's log lines so far, or until it ends."""

    def stop(self, manifest: Manifest) -> None:
        """Ask the latest attempt to stop. It does nothing if that has ended."""

    def tidy(self, manifest: Manifest) -> None:
        """Remove what `launch` made and no longer needs. Called once it has ended, maybe again."""
        return None

    def forget(self, manifest: Manifest) -> None:
        """Remove all that is left of the job outside its folder."""
        return None
