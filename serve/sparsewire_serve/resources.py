"""The CPUs and memory that this container really has, and how the workers share them.

NumPy is not imported at the top: thread counts must be set before its libraries load.
"""

from __future__ import annotations

import os
import resource
import sys
from pathlib import Path

from sparsewire.worker.settings import (
    DEFAULT_PAYLOAD_MB,
    MAX_PAYLOAD_MB,
    MB,
    Settings,
    share_payload_mb,
)

# What a worker needs besides the shared model: a slice of rows and answers, and, for each byte
# of payload, the bodies that wait and the decoded form of one of them.
WORKER_BYTES = 256 * MB
WORKER_BYTES_PER_PAYLOAD_BYTE = 12
CPUS_PER_SPARE_WORKER = 4

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def memory_bytes(root: Path = Path("/")) -> int:
    """The memory that we may use: the machine's, less any cgroup limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            file = "memory/{}/memory.limit_in_bytes" if controllers else "{}/memory.max"  # v1, v2
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                limit = _read(root / "sys/fs/cgroup" / file.format(group)).strip()
                if limit.isdecimal():  # no limit is "max"
                    limits.append(int(limit))
    return min(limits)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def share_cpus(settings: Settings) -> int:
    """Count the CPUs. Give each worker's numerical libraries their share, unless the user has."""
    unset = [name for name in THREAD_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))  # for now, as joblib loads NumPy and its BLAS
    import joblib
    from threadpoolctl import threadpool_limits

    cpus: int = joblib.cpu_count()
    threads = max(1, cpus // _wanted_workers(settings, cpus))
    os.environ.update(dict.fromkeys(unset, str(threads)))
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", str(threads))  # what n_jobs=-1 means
    if "OPENBLAS_NUM_THREADS" in unset:
        threadpool_limits(threads, "blas")
    return cpus


def worker_count(settings: Settings, cpus: int, free_bytes: int) -> int:
    """As many workers as were asked for; else as many as have work, a CPU and memory."""
    payload = (settings.max_payload_mb or DEFAULT_PAYLOAD_MB) * MB
    room = free_bytes // (WORKER_BYTES + WORKER_BYTES_PER_PAYLOAD_BYTE * payload)
    return settings.workers or max(1, min(_wanted_workers(settings, cpus), room))


def _wanted_workers(settings: Settings, cpus: int) -> int:
    # A worker cannot fetch its next task ahead, so spare ones use the cores while it waits.
    if "://" in (settings.tasks or ""):
        cpus += -(-cpus // CPUS_PER_SPARE_WORKER)
    # SageMaker allows 100 MB in flight, and the smallest payload is 1 MB.
    most = settings.max_concurrent_transforms or (MAX_PAYLOAD_MB if settings.batch else cpus)
    return settings.workers or min(cpus, most)


def free_bytes() -> int:
    """The memory that is left now that the model is loaded."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return memory_bytes() - peak * (1 if sys.platform == "darwin" else 1024)


def execution_parameters(settings: Settings, workers: int) -> dict[str, int | str]:
    """What to tell SageMaker: the job's own settings, and ours for the rest, within its cap."""
    concurrency, payload = settings.max_concurrent_transforms, settings.max_payload_mb
    if payload is None:
        payload = share_payload_mb(concurrency or workers)
    most = max(1, MAX_PAYLOAD_MB // max(1, payload))
    return {
        "MaxConcurrentTransforms": min(concurrency or workers, most),
        "BatchStrategy": settings.batch_strategy,
        "MaxPayloadInMB": payload,
    }
