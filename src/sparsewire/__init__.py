"""Score large sparse matrices with scikit-learn models on SageMaker batch transform."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparsewire.errors import DataError, JobError, ModelError, SparsewireError
from sparsewire.stored import pickles as _pickles

if TYPE_CHECKING:
    from sparsewire.batch.rows import Rows
    from sparsewire.data.read import read
    from sparsewire.data.write.writer import write
    from sparsewire.formats.codec import decode, encode
    from sparsewire.jobs.api import prepare, submit, transform
    from sparsewire.jobs.convert import convert
    from sparsewire.jobs.job import Job
    from sparsewire.jobs.sagemaker.target import SageMaker
    from sparsewire.model.loaded import load
    from sparsewire.results.predictions import Predictions
    from sparsewire.training.batches import iter_batches

__version__ = "0.2.0"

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
    "Predictions": "results.predictions",
    "Rows": "batch.rows",
    "SageMaker": "jobs.sagemaker.target",
    "convert": "jobs.convert",
    "decode": "formats.codec",
    "encode": "formats.codec",
    "iter_batches": "training.batches",
    "load": "model.loaded",
    "prepare": "jobs.api",
    "read": "data.read",
    "submit": "jobs.api",
    "transform": "jobs.api",
    "write": "data.write.writer",
    # Users get these but never make them. Pickles look for them here.
    "Column": "results.predictions",
    "LoadedModel": "model.loaded",
    "Reasons": "results.reasons",
}
_SUBMODULES = ("compat", "ragged", "sdk", "tensorflow", "tfrecord", "torch")

_pickles.install()


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
