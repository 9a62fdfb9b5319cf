"""Calling a model's methods with rows in a form that it takes, and checking what comes back."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.core import outputs
from sparsewire.core.csr import csr_from_dense
from sparsewire.errors import ModelError
from sparsewire.model import structure
from sparsewire.model.kernels import Note, accelerate
from sparsewire.model.rejections import FAULTS

DENSE_BYTES = 32 << 20  # of rows made dense at one time, unless a single row is larger
WORKING_MEGABYTES = 128  # for tables of distances, where scikit-learn would take 1,024
WIDEST_DENSE_ROW = 1 << 25


@dataclass
class Form:
    """What trying has shown about a model's input. Its tags can be wrong, so we do not ask them."""

    dense_only: bool = False
    floats_only: bool = False  # LightGBM, for sparse rows
    takes_sparse: set[str] = field(default_factory=set)


class Caller:
    def __init__(self, model: Any, input_layout: str | None = None) -> None:
        self.model = model
        self.input_layout = input_layout
        self.form = Form()
        self.twin = model  # what answers: the model, or its faster equal
        self.is_one_kernel = False
        self.names = structure.feature_names(model)
        self.column_dtypes: Mapping[str, str] = {}
        self._columns = None
        if self.names is not None and find_spec("pandas"):
            import pandas as pd

            self._columns = pd.Index(self.names)

    def use_kernels(self) -> list[Note]:
        self.twin, notes = accelerate(self.model)
        self.is_one_kernel = notes == [Note("", type(self.model).__name__)]
        return notes

    def __call__(self, method: str, X: Any) -> Any:
        """The method's output for CSR or dense rows, which stay unchanged."""
        if self.input_layout == "sparse" and not (sp.issparse(X) or self.form.dense_only):
            X = csr_from_dense(X)
        if not sp.issparse(X):
            return self._ask(method, X)
        if self.form.dense_only or self.input_layout == "dense":
            step = max(1, DENSE_BYTES // (8 * X.shape[1]))
            pieces = (X[start : start + step].toarray() for start in range(0, X.shape[0], step))
            return outputs.concat([self._ask(method, piece) for piece in pieces])
        if self.form.floats_only and X.dtype.kind != "f":
            X = X.astype(np.float64)
        try:
            output = self._ask(method, X)
        except Exception:
            if not self._adapt(method, X):
                raise
        else:
            self.form.takes_sparse.add(method)
            return output
        return self(method, X)

    def _adapt(self, method: str, X: Any) -> bool:
        """After a failure on sparse rows: whether their form was at fault, and is now known."""
        integers = X.dtype.kind != "f"
        if method in self.form.takes_sparse and not integers:
            return False
        row = X[:1].copy()
        row.data[~np.isfinite(row.data)] = 1  # some models take NaN only in dense rows
        error = self._failure(method, row)
        if error is None:
            return False
        if integers and self._failure(method, row.astype(np.float64)) is None:
            self.form.floats_only = True
            return True
        if method in self.form.takes_sparse or X.shape[1] > WIDEST_DENSE_ROW:
            return False
        dense_error = self._failure(method, row.toarray())
        got_further = isinstance(error, TypeError) and (
            "dense" in str(error) or not isinstance(dense_error, FAULTS)
        )
        self.form.dense_only = dense_error is None or got_further
        return self.form.dense_only

    def _failure(self, method: str, X: Any) -> Exception | None:
        try:
            self._ask(method, X)
        except Exception as error:
            return error
        return None

    def _ask(self, method: str, X: Any) -> Any:
        if self.is_one_kernel and sp.issparse(X):  # which leaves its input unchanged
            return checked(getattr(self.twin, method)(sp.csr_matrix(X)), method, X.shape[0])
        from sklearn import config_context

        # A copy, as steps with copy=False change their input, and it may be asked about again.
        given = sp.csr_matrix(X, copy=True) if sp.issparse(X) else X.copy()
        if self._columns is not None and not sp.issparse(X):
            given = self._frame(given)
        with warnings.catch_warnings(), config_context(working_memory=WORKING_MEGABYTES):
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            output = getattr(self.twin, method)(given)
        squeezed = isinstance(output, np.ndarray | np.generic) and output.shape[:1] != (1,)
        if X.shape[0] == 1 and squeezed:
            # SparsePCA and others drop the axis of a lone row, as the last of a shard may be.
            first = outputs.take(self._ask(method, X[[0, 0]]), slice(1))
            output = first if np.size(first) == output.size else output
        return checked(output, method, X.shape[0])

    def _frame(self, X: Any) -> Any:
        import pandas as pd

        frame = pd.DataFrame(X, columns=self._columns, copy=False)
        for place, name in enumerate(self.names if self.names and self.column_dtypes else ()):
            with np.errstate(invalid="ignore", over="ignore"):
                column = X[:, place].astype(self.column_dtypes.get(name, X.dtype))
            if np.array_equal(column, X[:, place], equal_nan=True):  # never round a value
                frame[name] = column
        return frame


def checked(output: Any, method: str, rows: int) -> Any:
    """A method's output as an array, CSR or a list of arrays, with one answer for each row."""
    several = isinstance(output, list) and output and all(np.ndim(part) == 2 for part in output)
    if several:
        return [checked(part, method, rows) for part in output]
    if sp.issparse(output):
        output = output.tocsr()
    else:
        try:
            output = np.asarray(output)
        except ValueError:
            raise ModelError(f"the model's {method} returns answers of unequal length.") from None
    if output.shape[:1] != (rows,):
        returned = f"{output.shape[0]:,} answers" if output.shape else "no array"
        raise ModelError(
            f"the model's {method} returned {returned} for {rows:,} rows. "
            "It must return exactly one answer for each row."
        )
    return output
