"""Delivery: a job's tasks, and how their rows get to the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sparsewire.data.source.source import Source
from sparsewire.worker.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """A job's tasks, as far as they are known. Nothing lasting is written before `write`."""

    tasks: Sequence[Task]  # one without an `output` is named by its number
    sizes: Sequence[float]  # each task's share of the input, in bytes
    description: str  # for a dry run
    write: Callable[[], Delivery] | None = None  # stores the requests, and gives the final tasks
    source: Source | None = None  # what the workers read, if they do
    largest_record: int = 0
    # As in Transport.
    content_type: str
    split_type: str = "None"
    compression: str = "None"
    environment: dict[str, str] = field(default_factory=dict)
