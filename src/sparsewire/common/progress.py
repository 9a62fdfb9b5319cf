"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]

SECONDS_BETWEEN_LINES = 10.0


def progress(label: str, total: int | None, unit: str = "rows") -> AbstractContextManager[Advance]:
    """Yield a function that any thread may call with the number of further units done."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    return (_bar if on_terminal else _lines)(label, total, unit)


@contextmanager
def _bar(label: str, total: int | None, unit: str) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    of_total = "" if total is None else f" of {total:,}"
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.completed:,}}{of_total} {unit}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)


@contextmanager
def _lines(label: str, total: int | None, unit: str) -> Iterator[Advance]:
    started = printed = time.monotonic()
    done = 0
    lock = threading.Lock()
    of_total = "" if total is None else f" of {total:,}"

    def report() -> None:
        elapsed = time.monotonic() - started
        print(f"{label}: {done:,}{of_total} {unit} in {elapsed:.1f} s", file=sys.stderr, flush=True)

    def advance(count: int) -> None:
        nonlocal done, printed
        with lock:
            done += count
            if time.monotonic() - printed >= SECONDS_BETWEEN_LINES:
                printed = time.monotonic()
                report()

    yield advance
    report()


def duration(seconds: float) -> str:
    """As seconds, minutes or hours, whichever reads best."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
