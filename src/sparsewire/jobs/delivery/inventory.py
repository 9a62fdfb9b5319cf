"""What every way of travelling offers to the stages that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sparsewire.jobs.manifest import File, Shard


@dataclass(frozen=True)
class Inventory:
    """What is known of the input, and how it is posted."""

    content_type: str
    split_type: str = "None"
    compression: str = "None"
    environment: dict[str, str] = field(default_factory=dict)  # what the server needs to read it
    shards: list[Shard] = field(default_factory=list)
    sources: list[File] = field(default_factory=list)
    rows: int | None = None
    size: int = 0  # in bytes
    largest_record: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)  # row -> why the client marked it
    reads_sources: bool = False  # as in Manifest, like the next
    pieces: str | None = None
    parts_folder: str | None = None  # where the workers write the pieces' parts
    pending: Sequence[int] = ()  # the shards to do, if some are done already


class Delivery(Protocol):
    """One way to the workers. Nothing lasting is written before `write`."""

    @property
    def inventory(self) -> Inventory:
        """As far as it is known before `write`."""

    @property
    def description(self) -> str:
        """What the shards are, for a dry run."""

    def write(self, kms_key: str | None) -> Inventory: ...
