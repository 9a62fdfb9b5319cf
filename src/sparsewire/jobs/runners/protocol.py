"""What a runner must do. Packaging, staging, rehearsing, waiting and collecting are shared.

A submission calls `folder` and `prepare`. A dry run then calls `requests`, and none of these three
may create anything. A real one calls `make_folder`, writes the job's files, and calls `launch`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from sparsewire.jobs.manifest import Manifest, Shard
    from sparsewire.model.package.manifest import ModelInfo

State = Literal["InProgress", "Stopping", "Completed", "Failed", "Stopped"]


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""  # why it failed or stopped
    rows_done: int | None = None  # in this attempt; None: tell it from the finished shards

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


class Runner(Protocol):
    """Turns each of a manifest's pending shards into its .out file, whole or not at all."""

    name: str  # as in Manifest.runner
    instances: int  # how many machines the shards are spread over
    kms_key: str | None  # for the files that the client writes to S3
    poll_seconds: float

    def session(self) -> AbstractContextManager[object]:
        """A context in which `storage` uses this runner's credentials. It may be nested."""

    def folder(self, name: str) -> str:
        """Where the job of this name keeps its files."""

    def reaches(self, uri: str) -> bool:
        """Whether the job itself can read or write there."""

    def prepare(self, manifest: Manifest, info: ModelInfo | None) -> Manifest:
        """Make every check that costs nothing, and fill in `runner_options` and `transport`.

        The model and any staged shards are named, but not yet written. `info` is None only for
        the local runner. `transport.max_payload_mb` is set if a record needs more than 6 MB.
        """

    def make_folder(self, manifest: Manifest) -> None:
        """Create whatever must exist before the job's files can be written."""

    def requests(self, manifest: Manifest) -> dict[str, Any]:
        """The calls that `launch` would make, by operation name, for a dry run to print."""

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
