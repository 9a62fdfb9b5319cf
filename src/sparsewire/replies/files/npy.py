"""The gathered .npy file: the array of an npy reply, for all the rows."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import numpy as np

from sparsewire.core.predictions import Predictions
from sparsewire.replies import npy
from sparsewire.storage import StorageError

logger = logging.getLogger(__name__)


def write(out: BinaryIO, batches: Iterable[Predictions]) -> None:
    """The header needs the row count and the longest text, so the rows wait in temporary files."""
    with _naming_the_temporary_folder(), ExitStack() as stack:
        spools: list[BinaryIO] = []
        rows = saved = 0
        dtype: np.dtype[Any] | None = None
        outer: tuple[int, ...] = ()
        inner: tuple[int, ...] = ()
        for batch in batches:
            arrays = npy.bare_arrays(batch)
            if not spools:
                spools = [stack.enter_context(tempfile.TemporaryFile()) for _ in arrays]
                outer, inner = (len(arrays),) * npy.is_stacked(batch), arrays[0].shape[1:]
                if batch.ids is not None:
                    logger.warning("A .npy file has no place for ids. Its rows are in input order.")
            for spool, array in zip(spools, arrays, strict=True):
                np.save(spool, array, allow_pickle=False)
                dtype = _common_dtype(array.dtype if dtype is None else dtype, array.dtype)
            rows, saved = rows + len(batch), saved + 1
        descr = np.lib.format.dtype_to_descr(np.dtype(dtype))
        header = {"descr": descr, "fortran_order": False, "shape": (*outer, rows, *inner)}
        np.lib.format.write_array_header_1_0(out, header)
        for spool in spools:
            spool.seek(0)
            for _ in range(saved):
                out.write(np.load(spool).astype(dtype, copy=False).tobytes())


@contextmanager
def _naming_the_temporary_folder() -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"the rows of a .npy file wait in {tempfile.gettempdir()}, and cannot be kept there: "
            f"{error.strerror or error}. Make room, set TMPDIR, or write .csv, .jsonl or .parquet."
        ) from error


def _common_dtype(first: Any, second: Any) -> Any:
    """A dtype that holds both. NumPy's own promotion gets the size of a 2-D text field wrong."""
    if first.names is None:
        return np.promote_types(first, second)
    return np.dtype(
        [(n, _common_dtype(first[n].base, second[n].base), first[n].shape) for n in first.names]
    )
