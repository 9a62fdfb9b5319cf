"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sparsewire.common.wording import format_count, format_number

# In a log, the pause between lines is a tenth of the time so far, within these bounds.
FIRST_LINE_SECONDS, LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 3.0, 10.0, 300.0


class Total(NamedTuple):
    rows: int
    exact: bool

    def __str__(self) -> str:
        if self.exact:
            return format_count(self.rows, "row")
        return f"about {format_count(int(_round(self.rows)), 'row')}"


class Progress:
    """Until the first `update`, it shows only its label and what it is `waiting` for."""

    def __init__(self, label: str, waiting: str = "") -> None:
        self.label, self.waiting, self.started = label, waiting, time.monotonic()
        self.total: Total | None = None
        # The time and the rows of the first update, and of the last one that brought more.
        self._marks: tuple[tuple[float, int], ...] = ()

    def update(self, done: int, total: Total | None) -> None:
        if total and done > total.rows:  # a guess was too low, or rows were scored twice
            done, total = (total.rows, total) if total.exact else (done, Total(done, False))
        self.total, mark = total, (time.monotonic(), done)
        if not self._marks or done > self._marks[-1][1]:
            self._marks = (*self._marks[:1], mark)

    @property
    def done(self) -> int:
        return self._marks[-1][1] if self._marks else 0

    def describe(self) -> str:
        if not (marks := self._marks):
            return self.waiting
        (began, before), (moved, done), total = marks[0], marks[-1], self.total
        parts = [f"{done:,} of {total}" if total else format_count(done, "row")]
        if moved > began:
            rate = (done - before) / (moved - began)
            parts.append(f"{format_number(_round(rate), 2)} a second")
            if total and total.rows > done:
                parts.append(f"{duration(max(1, (total.rows - done) / rate))} left")
        return ", ".join(parts)

    def elapsed(self) -> str:
        return duration(time.monotonic() - self.started)

    def __str__(self) -> str:
        return f"{': '.join(filter(None, (self.label, self.describe())))} ({self.elapsed()} so far)"

    def __rich__(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not self._marks:
            return Text(str(self))
        bar = ProgressBar(self.total and self.total.rows, self.done, width=30)
        first = Table.grid(padding=(0, 1))
        first.add_row(Text(self.label), bar, self.elapsed())
        return Group(first, Text(self.describe()))


@contextmanager
def show_progress(label: str, waiting: str = "") -> Iterator[Progress]:
    """A terminal is left as it was. A log gets no line for what ends within a few seconds."""
    progress = Progress(label, waiting)
    if sys.stderr is not None and sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, soft_wrap=True)
        if console.is_interactive:
            with Live(progress, console=console, transient=True, redirect_stdout=False):
                yield progress
            return
    ended = threading.Event()
    printer = threading.Thread(target=_print_lines, args=(progress, ended), daemon=True)
    printer.start()
    try:
        yield progress
    finally:
        ended.set()
        printer.join()


def _print_lines(progress: Progress, ended: threading.Event) -> None:
    pause = FIRST_LINE_SECONDS
    while not ended.wait(pause):
        print(progress, file=sys.stderr, flush=True)
        tenth = (time.monotonic() - progress.started) / 10
        pause = min(max(tenth, LEAST_PAUSE_SECONDS), MOST_PAUSE_SECONDS)


def _round(estimate: float) -> float:
    return float(f"{estimate:.3g}")


def duration(seconds: float) -> str:
    """As seconds, minutes or hours, whichever reads best."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
