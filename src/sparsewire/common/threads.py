"""Work on other threads, in order and in bounded memory. Reading ahead keeps the context."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def count_cores() -> int:
    """The cores that this process may use. joblib knows too, but is slow to import."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def map_ahead(
    call: Callable[[T], R], items: Iterable[T], threads: int, stop: threading.Event | None = None
) -> Generator[R, None, None]:
    """As `map`, with so many calls under way. Errors come in order too, those of `items` last.

    However it ends, it waits for the calls that have begun. Long ones should watch `stop`.
    """
    if threads <= 1:
        yield from map(call, items)
        return
    pending: deque[Future[R]] = deque()
    pool, items = ThreadPoolExecutor(threads, "sparsewire"), iter(items)
    try:
        while True:
            try:
                item = next(items)
            except Exception as end:
                while pending:
                    yield pending.popleft().result()
                if isinstance(end, StopIteration):
                    return
                raise
            pending.append(pool.submit(copy_context().run, call, item))
            if len(pending) > threads:
                yield pending.popleft().result()
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each fetched while the caller is busy with the one before. None ends them."""
    context = copy_context()
    with ThreadPoolExecutor(1, "sparsewire") as pool:
        coming = pool.submit(context.run, lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(context.run, lambda: next(items, None))
            yield item


def on_new_thread(call: Callable[..., R], *arguments: object) -> R:
    """For a call that may fork or use OpenMP, which hangs in the fork of a thread that used it."""
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(call, *arguments).result()
