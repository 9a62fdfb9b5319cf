"""`convert`: here in threads, or as a job on SageMaker whose workers write the shards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import sparsewire.data.convert
from sparsewire import storage
from sparsewire.data.convert import Converted

if TYPE_CHECKING:
    from sparsewire.jobs.runners.sagemaker.target import SageMaker


def convert(
    source: Any,
    dest: storage.Uri,
    *,
    format: str | None = None,
    on: SageMaker | None = None,
    name: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[str]:
    """Write the rows of any input anew, in order. After a failure, call it again to carry on.

    Parameters
    ----------
    source : as for `read`.
    dest : as for `write`. With "lmdb", `name/` is a set of LMDBs, and any other name is one.
    format : what to write. By default the name's suffix decides, and failing that "recordio".
    on : a `SageMaker`, to convert there. `dest` must then be a folder on S3.
    name : that of the job on SageMaker. Given again, it attaches to a job that still runs.
    overwrite : replace `dest`, once the new data is whole.
    **options : the reading options of `read`, and `input_format` for its `format`; `shards`,
        `compression` and `dtype` as for `write`; `workers`, the number of threads here.

    Returns
    -------
    The files, in row order.
    """
    return run_conversion(
        source, dest, format=format, on=on, name=name, overwrite=overwrite, **options
    ).files


def run_conversion(
    source: Any, dest: storage.Uri, *, on: SageMaker | None, name: str | None, **options: Any
) -> Converted:
    if on is None:
        return sparsewire.data.convert.convert(source, dest, **options)
    from sparsewire.jobs.convert_workers import JobWorkers

    workers = JobWorkers(on, name)
    with workers.runner.session():
        return sparsewire.data.convert.convert(source, dest, elsewhere=workers, **options)
