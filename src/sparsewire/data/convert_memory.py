"""Keeping glibc's heap flat while threads pass large buffers of uneven sizes around.

Left alone it fragments, and ten times the rows peak at 1.4 times the memory. Mapping every large
buffer by itself would cure that too, but costs half as much CPU again in page faults.
"""

from __future__ import annotations

import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def share_one_heap() -> None:
    """Before the threads start, or each would keep free memory of its own."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    if _IS_GLIBC:
        _libc.malloc_trim(0)
