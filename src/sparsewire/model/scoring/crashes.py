"""Making an exception of a crash, so that the row which causes it is found like any bad row.

After a crash has killed a job's worker, calls are first tried in a child process, which doubles
their cost.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sparsewire.common.threads import on_new_thread

T = TypeVar("T")

_SLOTS = 1024
_SURVIVED = 77  # an exit status that a model is unlikely to use


class Crash(Exception):
    """The model ended its process."""


class CrashGuard:
    """Shared by the workers that are forked after it is made.

    Once one of them has died inside the model, all try each call in a throwaway child first. The
    runner sends the lost request again, and it then meets a `Crash`.
    """

    def __init__(self) -> None:
        self._calling = np.frombuffer(mmap.mmap(-1, 4 * _SLOTS), np.int32)  # the workers' pids

    def call(self, function: Callable[[Any], T], X: Any) -> T:
        has_crashed = not all(map(_is_alive, self._calling[self._calling != 0].tolist()))
        if has_crashed and not _survives(function, X):
            raise Crash
        pid = os.getpid()
        self._calling[pid % _SLOTS] = pid
        try:
            return function(X)
        finally:
            self._calling[pid % _SLOTS] = 0


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _survives(function: Callable[[Any], object], X: Any) -> bool:
    def fork() -> int:
        if child := os.fork():
            return child
        try:
            function(X)
        finally:
            os._exit(_SURVIVED)

    return os.waitstatus_to_exitcode(os.waitpid(on_new_thread(fork), 0)[1]) == _SURVIVED
