"""The verify stage: a job's receipts add up, and so vouch for its answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from sparsewire import storage
from sparsewire.common.threads import map_ahead
from sparsewire.errors import DataError, JobError, UsageError
from sparsewire.jobs.extras import add_extras
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.origins import RowOrigins
from sparsewire.jobs.receive import gather_receipts
from sparsewire.results.frames import ReplyEnd, read_frames
from sparsewire.results.statistics import Statistics, sum_statistics
from sparsewire.results.table import read_errors, with_errors
from sparsewire.storage import FileInfo
from sparsewire.worker.receipts import Receipt, check_receipts, describe_task, find_pending

RESULTS_AHEAD = 8


@dataclass(frozen=True)
class Finished:
    """A job with a good receipt for each task."""

    manifest: Manifest
    receipts: dict[int, Receipt]

    def count_rows(self, number: int) -> int:
        return sum(read.rows for read in self.receipts[number].reads)

    def count_answers(self, number: int) -> int:
        marked = Statistics.from_json(self.receipts[number].statistics).causes.total
        return self.count_rows(number) - marked

    @cached_property
    def rows(self) -> int:
        return sum(map(self.count_rows, self.receipts))

    @cached_property
    def statistics(self) -> Statistics:
        in_order = (self.receipts[number] for number in sorted(self.receipts))
        return sum_statistics(Statistics.from_json(each.statistics) for each in in_order)

    @cached_property
    def origins(self) -> RowOrigins:
        return RowOrigins(self.manifest.tasks, self.receipts)

    def read_answers(self) -> Iterator[Any]:
        """All the Arrow tables, in row order. Those on a store are fetched side by side."""
        self._refuse_raw()

        def begin(number: int) -> Iterator[Any]:
            tables = self.read_result(number)
            return chain(list(islice(tables, 1)), tables)

        tasks = self.manifest.tasks
        threads = RESULTS_AHEAD if storage.is_remote(tasks.folder) else 1
        return chain.from_iterable(map_ahead(begin, range(len(tasks)), threads))

    def read_result(self, number: int) -> Iterator[Any]:
        """One task's tables, with marked rows placed in the input."""
        self._refuse_raw()
        tasks, stored, start = self.manifest.tasks, self.receipts[number].result, 0
        assert stored is not None
        uri = tasks.folder + stored.name
        try:
            with storage.open_read(uri) as stream:
                old = self.manifest.old
                frames = old.read_tables(number, stream) if old else read_frames(stream)
                for table in add_extras(tasks[number], frames):
                    if not isinstance(table, ReplyEnd):
                        yield self._place_errors(table, number, start)
                        start += len(table)
        except storage.NotFound:
            raise bad_output(self.manifest, number, f"{uri}, is missing") from None
        except DataError as error:
            fault = f"{uri}, is damaged: {str(error).rstrip('.')}"
            raise bad_output(self.manifest, number, fault) from error
        if start != (rows := self.count_rows(number)):
            raise bad_output(
                self.manifest, number, f"{uri}, has {start:,} answers for {rows:,} rows"
            )

    def find_answered(self) -> Any:
        """A table in which some row has an answer, and which so has all the columns; or None."""
        for number in islice(filter(self.count_answers, sorted(self.receipts)), 1):
            tables = self.read_result(number)
            return next((table for table in tables if len(table) > len(read_errors(table))), None)
        return None

    def _refuse_raw(self) -> None:
        if self.manifest.plan.raw:
            raise UsageError(
                f"the replies of job {self.manifest.name} are in a format of your own choosing, so "
                "only the raw .out files are offered. Give a folder as the output."
            )

    def _place_errors(self, table: Any, number: int, start: int) -> Any:
        if not (self.manifest.tasks.files and (errors := read_errors(table))):
            return table
        describe = self.origins.describe
        return with_errors(table, {n: describe(number, start + n, errors[n]) for n in errors})


def verify_job(manifest: Manifest) -> Finished:
    """Raise unless every row of the input, as it was submitted, has its answer."""
    receipts, damage = gather_receipts(manifest)
    for number in find_pending(manifest.tasks, receipts):
        if number not in receipts:
            raise bad_output(manifest, number, damage.get(number, "is missing or has changed"))
    check_receipts(manifest.tasks, receipts)
    return Finished(manifest, receipts)


def list_read_files(manifest: Manifest) -> Sequence[FileInfo]:
    """Those that hold the rows for the job: the user's own, or copies."""
    tasks = manifest.tasks
    return tasks.source.files if tasks.source else [task.request for task in tasks]


def list_copies(manifest: Manifest) -> list[str]:
    """The job's own copies of its input, which are removed once it is verified.

    A prepared job keeps them, as it may be launched again, and a conversion removes its own.
    """
    if manifest.old or manifest.plan.converts_to or manifest.launched_by_others:
        return []
    run = manifest.plan.run
    own = tuple(storage.join(manifest.folder, f"{kind}-{run}/") for kind in ("data", "input"))
    return [file.uri for file in list_read_files(manifest) if file.uri.startswith(own)]


def advise_on_lost_answers(manifest: Manifest) -> str:
    name = manifest.name
    if manifest.plan.temporary:
        return "Run the job again."
    if all(map(storage.stat, list_copies(manifest))):
        return f"To score that task again, resume the job: sparsewire job resume {name}"
    return (
        "The job's copy of its input was removed when it had ended well. To score the rows again, "
        f"delete the job (sparsewire job delete {name}), and then submit it again."
    )


def bad_output(manifest: Manifest, number: int, fault: str) -> JobError:
    return JobError(
        f"the output of task {number:,}, of {describe_task(manifest.tasks, number)}, {fault}. "
        + advise_on_lost_answers(manifest)
    )
