"""The CPUs and memory that this container really has, and how the workers share them.

Nothing here imports NumPy: thread counts must be set before its libraries load.
"""

from __future__ import annotations

import math
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from sparsewire.core.settings import DEFAULT_PAYLOAD_MB, MAX_PAYLOAD_MB, MB, Settings

# What a worker needs besides the shared model: a slice of rows and answers, and, for each byte
# of payload, the bodies that wait and the decoded form of one of them.
WORKER_BYTES = 256 * MB
WORKER_BYTES_PER_PAYLOAD_BYTE = 12

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",  # what joblib takes n_jobs=-1 to mean
)


def cpu_count(root: Path = Path("/")) -> int:
    """The CPUs that we may use: the affinity mask, less any cgroup quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _cgroups(root, "cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def memory_bytes(root: Path = Path("/")) -> int:
    """The memory that we may use: the machine's, less any cgroup limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Our cgroup's folder and those above it, in version 2 and in version 1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            path = Path(name.lstrip("/"))
            yield from (mount / group for group in (path, *path.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    # "No limit" is written as "max" or -1.
    return [int(word) for name in files for word in _read(group / name).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def share_threads(settings: Settings) -> None:
    """Give each worker's numerical libraries its share of the CPUs, unless the user has."""
    cpus = cpu_count()
    threads = max(1, cpus // _wanted_workers(settings, cpus))
    for name in THREAD_VARIABLES:
        os.environ.setdefault(name, str(threads))


def worker_count(settings: Settings, cpus: int, free_bytes: int) -> int:
    """As many workers as were asked for; else as many as have work, a CPU and memory."""
    payload = (settings.max_payload_mb or DEFAULT_PAYLOAD_MB) * MB
    room = free_bytes // (WORKER_BYTES + WORKER_BYTES_PER_PAYLOAD_BYTE * payload)
    return settings.workers or max(1, min(_wanted_workers(settings, cpus), room))


def _wanted_workers(settings: Settings, cpus: int) -> int:
    return settings.workers or min(cpus, settings.max_concurrent_transforms or cpus)


def free_bytes() -> int:
    """The memory that is left now that the model is loaded."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return memory_bytes() - peak * (1 if sys.platform == "darwin" else 1024)


def execution_parameters(settings: Settings, workers: int) -> dict[str, int | str]:
    """What to tell SageMaker: the job's own settings, and ours for the rest, within its cap."""
    concurrency, payload = settings.max_concurrent_transforms, settings.max_payload_mb
    if payload is None:
        payload = min(DEFAULT_PAYLOAD_MB, max(1, MAX_PAYLOAD_MB // (concurrency or workers)))
    most = max(1, MAX_PAYLOAD_MB // max(1, payload))
    return {
        "MaxConcurrentTransforms": min(concurrency or workers, most),
        "BatchStrategy": settings.batch_strategy,
        "MaxPayloadInMB": payload,
    }
