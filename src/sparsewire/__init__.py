"""Score large sparse matrices with scikit-learn models on SageMaker batch transform."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparsewire import _moved
from sparsewire.errors import DataError, JobError, ModelError, SparsewireError

if TYPE_CHECKING:
    from sparsewire.core.predictions import Predictions
    from sparsewire.core.rows import Rows
    from sparsewire.data.batches import iter_batches
    from sparsewire.data.read import read
    from sparsewire.data.write import write
    from sparsewire.formats.codec import decode, encode
    from sparsewire.jobs.api import prepare, submit, transform
    from sparsewire.jobs.convert import convert
    from sparsewire.jobs.job import Job
    from sparsewire.jobs.runners.sagemaker.target import SageMaker
    from sparsewire.model.loaded import load

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "Job",
    "JobError",
    "ModelError",
    "Predictions",
    "Rows",
    "SageMaker",
    "SparsewireError",
    "convert",
    "decode",
    "encode",
    "iter_batches",
    "load",
    "prepare",
    "read",
    "submit",
    "transform",
    "write",
]

# Loaded on first use, so that nobody pays for boto3, scikit-learn or pyarrow before needing them.
_HOMES = {
    "Job": "jobs.job",
    "Predictions": "core.predictions",
    "Rows": "core.rows",
    "SageMaker": "jobs.runners.sagemaker.target",
    "convert": "jobs.convert",
    "decode": "formats.codec",
    "encode": "formats.codec",
    "iter_batches": "data.batches",
    "load": "model.loaded",
    "prepare": "jobs.api",
    "read": "data.read",
    "submit": "jobs.api",
    "transform": "jobs.api",
    "write": "data.write",
}
_SUBMODULES = ("compat", "ragged", "sdk", "tensorflow", "tfrecord", "torch")

_moved.register()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
