"""Counting a job's rows while it runs. Nothing but what is shown depends on these figures."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from sparsewire import storage
from sparsewire.common.documents import load_json
from sparsewire.common.progress import Total, show_progress
from sparsewire.common.threads import map_ahead
from sparsewire.errors import SparsewireError
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.receive import find_replies
from sparsewire.jobs.runner import Runner
from sparsewire.storage import FileInfo
from sparsewire.worker.cutting import measure_density, measure_head
from sparsewire.worker.receipts import Receipts, count_threads, load_receipts
from sparsewire.worker.tasks import TaskList


class RowCounts:
    """Each task's rows: `known`, or else estimated from its bytes.

    The rows in a byte are those of the known tasks, or before there is one, of the largest file's
    head. So the total is exact by the end.
    """

    def __init__(self, tasks: TaskList, receipts: Receipts, split_type: str = "None") -> None:
        self.sizes = measure_tasks(tasks)
        self.known = {n: task.rows for n, task in enumerate(tasks) if task.rows is not None}
        for number, receipt in receipts.items():
            if not receipt.fault:
                self.known[number] = sum(read.rows for read in receipt.reads)
        self._stated: int | None = None
        self._density: float | None = None
        if len(self.known) < len(tasks) and any(self.sizes):
            with suppress(SparsewireError, OSError):  # a bad file is for the job to report
                self._look_at_files(tasks, split_type)

    def _look_at_files(self, tasks: TaskList, split_type: str) -> None:
        source = tasks.source
        files = source.files if source else tasks.files
        file = max(files, key=lambda file: file.size)
        if source is None:
            self._density = measure_head(file, split_type)
            return
        self._density = measure_density(source, file, at_any_cost=False)
        if self._density and source.format.count_rows and len(files) == 1:  # it states them
            self._stated = round(self._density * file.size)

    def count(self, numbers: range | set[int]) -> Total | None:
        """The rows of these tasks, or None if nothing tells them yet."""
        known = dict(self.known)  # other threads may add to it
        if self._stated is not None and len(numbers) == len(self.sizes):
            return Total(self._stated, True)
        rows = sum(known.get(number, 0) for number in numbers)
        if not (rest := sum(self.sizes[number] for number in numbers if number not in known)):
            return Total(rows, True)
        seen = sum(self.sizes[number] for number in known)
        density = sum(known.values()) / seen if seen else self._density
        return Total(rows + round(rest * density), False) if density else None

    def total(self) -> Total | None:
        return self.count(range(len(self.sizes)))


def measure_tasks(tasks: TaskList) -> list[float]:
    """Each task's share of the input, in stored bytes."""
    files = tasks.source.files if tasks.source else tasks.files
    shared = Counter(each[:2] for task in tasks for each in task.ranges)
    return [
        sum(
            (span.stop - span.start if span else files[file].size) / shared[file, span]
            for file, span, _, _ in (task.ranges if files else ())
        )
        for task in tasks
    ]


def watch_attempt(manifest: Manifest, runner: Runner) -> None:
    """Show the progress of the manifest's attempt until it ends."""
    tasks, converts = manifest.tasks, manifest.plan.converts_to
    # If this process dies, the name is what the user needs.
    label = "Scoring" if manifest.plan.temporary else f"Job {manifest.name}"
    steps = ["starting the instances"] * runner.machines.remote
    with show_progress(
        label, " and ".join(steps + ["loading the model"] * (not converts))
    ) as shown:
        before = set(range(len(tasks))) - set(manifest.state.pending)
        receipts = load_receipts(tasks) if before else {}
        rows = RowCounts(tasks, receipts, manifest.transport.split_type)
        while not runner.status(manifest).ended:
            with suppress(SparsewireError, OSError, ValueError):  # not worth giving up the wait for
                replies = find_replies(manifest)
                if tasks.source:
                    new = list(replies.keys() - rows.known.keys())
                    files, threads = map(replies.__getitem__, new), count_threads(tasks.folder)
                    rows.known.update(zip(new, map_ahead(_read_rows, files, threads), strict=True))
                scored = runner.count_rows(manifest)
                if replies or scored is not None:
                    earlier, replied = (rows.count(each) for each in (before, set(replies)))
                    done = max(replied.rows if replied else 0, scored or 0)
                    shown.update(done + (earlier.rows if earlier else 0), rows.total())
            runner.pause()


def _read_rows(reply: FileInfo) -> int:
    """From the reply to a task's number."""
    with storage.open_read(reply) as stream:
        return load_json(stream.read(), dict[str, int]).get("rows", 0)
