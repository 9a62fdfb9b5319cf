"""Finding the records that fail on their own, among many that failed together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from sparsewire.errors import DataError

T = TypeVar("T")


def isolate(
    attempt: Callable[[int, int], T], count: int
) -> Iterator[tuple[int, int, T | DataError]]:
    """Cover `count` records, in order, with runs that succeed and single records that fail.

    `attempt(start, stop)` returns a result for those records, or raises DataError. Any other error
    ends the search. This yields (start, stop, the result or the error).

    The run is halved after a failure and doubled after a success, so one bad record costs about
    2 log n attempts, and nothing but bad ones cost one attempt each.
    """
    start, size = 0, max(1, count // 2)  # the caller has seen the whole fail
    suspect = count  # a record before this one is known to fail
    while start < count:
        stop = min(start + size, count)
        try:
            result = attempt(start, stop)
        except DataError as error:
            if stop - start == 1:
                yield start, stop, error
                start, size, suspect = stop, 1, 0
            else:
                # The error's own position is only a hint: blank lines are records but not rows.
                hint = count if error.record is None else error.record
                size, suspect = max(1, min(hint, (stop - start) // 2)), stop
        else:
            yield start, stop, result
            start, size = stop, max(1, (suspect - stop) // 2) if stop < suspect else 2 * size
