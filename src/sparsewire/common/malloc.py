"""Keeping glibc's heap flat while threads pass large buffers of uneven sizes around.

Left alone it fragments, and memory creeps up with the length of a run. Mapping every large buffer
by itself would cure that too, but costs half as much CPU again in page faults.

These settings last for the whole process, so only our own server and command may make them.
"""

from __future__ import annotations

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def share_one_heap() -> None:
    """Before the threads start, or each would keep free memory of its own."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Reuse one request's buffers for the next, and do not fault their pages in anew."""
    if _IS_GLIBC:
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc allows
        _libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def return_free_memory() -> None:
    """Give back the holes in the heap too, which `free` never does."""
    if _IS_GLIBC:
        _libc.malloc_trim(0)
