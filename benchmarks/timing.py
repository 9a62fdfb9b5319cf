"""Timing two ways of doing one thing, by turns, after checking that they agree."""

import gc
import statistics
import time
from typing import NamedTuple


class Result(NamedTuple):
    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None  # the least that theirs / ours should be
    unit: str = "s"


def seconds(function):
    gc.collect()
    started = time.perf_counter()
    output = function()  # kept until the clock has stopped, so that freeing it is not timed
    elapsed = time.perf_counter() - started
    del output
    return elapsed


def compare(work, ours, peer, theirs, *, check, rounds, target=None):
    """Medians over the rounds. The first call of each warms it up, and goes to `check`."""
    check(ours(), theirs())
    our_times, their_times = [], []
    for _ in range(rounds):
        their_times.append(seconds(theirs))
        # Our runs are short, so they are repeated to see past the machine's noise.
        our_times.extend(seconds(ours) for _ in range(3))
    return Result(work, peer, statistics.median(our_times), statistics.median(their_times), target)


def assert_equal(ours, theirs):
    assert ours == theirs
