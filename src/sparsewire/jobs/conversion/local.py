"""A conversion's tasks in threads of this process."""

from __future__ import annotations

import threading
from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext
from functools import partial

from sparsewire.common.progress import show_progress
from sparsewire.common.threads import map_ahead
from sparsewire.jobs.counting import RowCounts
from sparsewire.storage.local import skipping_sync
from sparsewire.worker.converting import convert_task
from sparsewire.worker.receipts import Receipt, find_pending
from sparsewire.worker.tasks import TaskList
from sparsewire.worker.work import do_task

# More would wait for the one that reads the task's chunks.
THREADS_PER_TASK = 4


def do_tasks_here(
    tasks: TaskList, receipts: dict[int, Receipt], threads: int, *, to_shards: bool
) -> Generator[Receipt, None, None]:
    """Each task's receipt, in order. Those that `receipts` lacks are done, and added to it.

    With `to_shards`, the parts become the output as they are. Otherwise one writer waits for them.
    """
    pending, stop, lock = set(find_pending(tasks, receipts)), threading.Event(), threading.Lock()
    rows = RowCounts(tasks, receipts)
    sizes = [size if n in pending else 0 for n, size in enumerate(rows.sizes)]
    done, total = sum(rows.known.values()), rows.total()
    # With fewer tasks at once the first ends sooner, and the writer can start.
    at_once = threads if to_shards else max(min(2, threads), threads // THREADS_PER_TASK)

    def count_rows(more: int) -> None:
        nonlocal done
        if stop.is_set():
            raise CancelledError
        with lock:
            done += more
            shown.update(done, total)

    def finish(number: int) -> Receipt:
        nonlocal total
        if number in pending:
            # The tasks that run together share the cores by size, so a large one gets them all.
            together = sizes[max(0, min(number, len(tasks) - at_once)) :][:at_once]
            share = round(threads * sizes[number] / max(1, sum(together)))
            convert = partial(convert_task, threads=share, advance=count_rows)
            with nullcontext() if to_shards else skipping_sync():
                receipts[number] = do_task(tasks, number, convert, raising=False)
            rows.known[number] = sum(read.rows for read in receipts[number].reads)
            total = rows.total()
        return receipts[number]

    with (
        show_progress("Converting") as shown,
        closing(map_ahead(finish, range(len(tasks)), at_once, stop)) as finished,
    ):
        shown.update(done, total)
        yield from finished
