"""Calling a model's methods with rows in a form that it takes, and checking what comes back."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.csr import csr_from_dense
from sparsewire.batch.series import note_of
from sparsewire.batch.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.model import structure
from sparsewire.model.inputs import arguments
from sparsewire.model.inputs.trials import try_quietly
from sparsewire.model.inputs.usage import Usage, has_own_reader, usage_of
from sparsewire.model.kernels import Note, accelerate
from sparsewire.model.kernels.tables.columns import is_native
from sparsewire.model.kernels.trees import kernel as trees
from sparsewire.model.kernels.twins import native_columns_of
from sparsewire.model.kernels.vectorizers import TYPES as VECTORIZERS
from sparsewire.model.neighbours import method_of
from sparsewire.model.scoring import unseen
from sparsewire.model.scoring.bad_cells import READS_INDEX
from sparsewire.model.scoring.frames import has_own_names
from sparsewire.model.scoring.reasons import make_features, make_last_input, working_steps
from sparsewire.results import outputs
from sparsewire.results.statistics import Statistics

# These say that the model or the machine is at fault, whatever the row.
FAULTS = (ModelError, AttributeError, TypeError, NameError, ImportError, OSError, MemoryError)

DENSE_BYTES = 32 << 20  # of rows made dense at one time, unless a single row is larger
WORKING_MEGABYTES = 128  # for tables of distances, where scikit-learn would take 1,024
WIDEST_DENSE_ROW = 1 << 25
INDEX_TRIAL_ROWS = 64
FEATURES = "features"  # as a method: what the last step is given
# A matrix has one dtype, but a step that turns numbers into text tells 1 from 1.0 and from True.
_SPELLED_DTYPES = {"bool": "bool", "integer": "int64", "float": "float64"}


@dataclass
class Quirks:
    """What trying has shown about a model's input. Its tags can be wrong, so we do not ask them."""

    dense_only: bool = False
    floats_only: bool = False  # LightGBM, for sparse rows
    float_dtype: str | None = None  # KMeans and others take only the one that they were fitted on
    takes_sparse: set[str] = field(default_factory=set)  # the methods that were seen to
    table_forms: dict[tuple[str, ...], str] = field(default_factory=dict)  # candidates -> the one


class Caller:
    """Calls one model.

    Parameters
    ----------
    column_dtypes : those of the DataFrame that a matrix was made from.
    one_call : whether rows that are given together must reach the model together.
    top_k : how many neighbours kneighbors finds, if not the model's own number.
    """

    def __init__(
        self,
        model: Any,
        input_layout: str | None = None,
        usage: Usage | None = None,
        column_dtypes: Mapping[str, str] | None = None,
        one_call: bool = False,
        top_k: int | None = None,
    ) -> None:
        self.one_call, self._top_k = one_call, top_k
        self.model = model
        self.usage = usage or usage_of(model)
        self.input_layout = input_layout
        self.quirks = Quirks()
        self.twin = model  # what answers: the model, or its faster equal
        self.is_one_kernel = False
        self._reads_arrow = self._reads_columns = False
        self._ignores_index = False
        self._dtypes = {
            name: _SPELLED_DTYPES[column.spelled]
            for name, column in self.usage.columns.items()
            if column.spelled
        } | dict(column_dtypes or {})
        self._columns: Any = None
        if (names := structure.feature_names(model)) is not None and find_spec("pandas"):
            import pandas as pd

            self._columns = pd.Index(names)

    @property
    def makes_dense(self) -> bool:
        """Whether sparse rows are made dense for the model."""
        return self.quirks.dense_only or self.input_layout == "dense"

    def use_kernels(self) -> list[Note]:
        self.twin, notes = accelerate(self.model)
        name = type(self.model).__name__  # trees leave the checking of input to their library
        self.is_one_kernel = notes == [Note("", name)] and name not in trees.LOADERS
        entries = structure.entry_steps(self.twin)
        # A user's function must get a missing text as it would without kernels, not as None.
        self._reads_arrow = all(
            is_native(step, VECTORIZERS) and not has_own_reader(step) for step in entries
        )
        first = next((step for _, step in structure.steps_of(self.twin)), self.twin)
        by_name = self.usage.signature.columns and not self.usage.ordered_categories
        self._reads_columns = bool(by_name and native_columns_of(first))
        return notes

    @cached_property
    def _watched_twin(self) -> Any:
        return unseen.watch(self.twin)

    def change_twins(self, change: Callable[[Any, bool], Any]) -> None:
        """`change` gets each of the two, and whether it is the one that counts unseen values."""
        self.twin, self._watched_twin = change(self.twin, False), change(self._watched_twin, True)

    def __call__(self, method: str, X: Any, statistics: Statistics | None = None) -> Any:
        """The method's output for a Table, or for CSR or dense rows, which stay unchanged.

        Empty rows and unseen categories are counted in `statistics`.
        """
        call = self._call_on_table if isinstance(X, Table) else self._call_on_matrix
        try:
            return call(method, X, statistics)
        except ValueError as error:
            if self.quirks.float_dtype or "dtype mismatch" not in str(error):
                raise
            for self.quirks.float_dtype in ("float32", "float64"):
                with suppress(ValueError):
                    return call(method, X, statistics)
            self.quirks.float_dtype = None
            raise

    def _call_on_matrix(self, method: str, X: Any, statistics: Statistics | None) -> Any:
        ask = partial(self._ask, method, statistics=statistics)
        if self.input_layout == "sparse" and not (sp.issparse(X) or self.quirks.dense_only):
            X = csr_from_dense(X)
        if not sp.issparse(X):
            return ask(X)
        if self.makes_dense:
            step = X.shape[0] if self.one_call else max(1, DENSE_BYTES // (8 * X.shape[1]))
            parts = (X[start : start + step].toarray() for start in range(0, X.shape[0], step))
            return outputs.concat([ask(part) for part in parts])
        if self.quirks.floats_only and X.dtype.kind != "f":
            X = X.astype(np.float64)
        try:
            output = ask(X)
        except Exception:
            if not self._learn_quirk(method, X):
                raise
        else:
            self.quirks.takes_sparse.add(method)
            return output
        return self(method, X, statistics)

    def _call_on_table(self, method: str, X: Table, statistics: Statistics | None) -> Any:
        def ask_some(some: Table) -> Any:
            try:
                return self._ask(method, some, form, statistics)
            except Exception:
                if len(some) > 1 or not self.usage.opaque:
                    raise
            # A step's squeeze() makes a scalar of a lone row, as the last of a file may be.
            return self._ask_as_pair(method, some, form)

        form = self._find_form(method, X)
        may_split = form == "frame" and not self.one_call
        if may_split and (groups := arguments.split_by_nulls(self.usage, X.features)):
            answers = outputs.concat([ask_some(X[rows]) for rows in groups])
            return outputs.take(answers, np.argsort(np.concatenate(groups)))
        answers = ask_some(X)
        if self.usage.opaque and form in ("frame", "series") and not self._ignores_index:
            self._check_index(X[:INDEX_TRIAL_ROWS], form)
        return answers

    def _check_index(self, X: Table, form: str) -> None:
        """Refuse data whose index stayed behind, if other row labels change the answers."""
        if not note_of(X.features.field(0)).get("index"):
            return
        methods = structure.methods_of(self.model)
        finest = next((name for name in methods if name != "predict"), methods[0])

        def answer(first_label: int) -> Any:
            given = arguments.build_argument(form, self.usage, X.features)
            given.index += first_label
            return pickle.dumps(check_output(method_of(self.twin, finest)(given), finest, len(X)))

        usual, again, *others = (try_quietly(partial(answer, at)) for at in (0, 0, 1, 1000))
        if usual == again and any(other not in (None, usual) for other in others):
            raise DataError(READS_INDEX)
        self._ignores_index = len(X) == INDEX_TRIAL_ROWS

    def _find_form(self, method: str, X: Table) -> str:
        """The first form in which the model answers one of these rows."""
        candidates = tuple(
            arguments.forms_for(self.usage, X.features, reads_arrow=self._reads_arrow)
        )
        if len(candidates) == 1:
            return candidates[0]
        if candidates in self.quirks.table_forms:
            return self.quirks.table_forms[candidates]
        row = int(np.argmin(sum(map(arguments.find_nulls, X.features.columns))))
        # A step that loops over a DataFrame gets its names. Another count of rows gives that away.
        sample = X[np.full(2 if X.shape[1] != 2 else 3, row)]
        errors: list[Exception] = []
        for form in candidates:
            if form == "array" and errors and not _wants_array(errors[0]):
                continue
            try:
                self._ask(method, sample, form)
            except Exception as error:
                errors.append(error)
            else:
                self.quirks.table_forms[candidates] = form
                return form
        raise errors[0]

    def _learn_quirk(self, method: str, X: Any) -> bool:
        """After a failure on sparse rows: whether their form was at fault, and is now known."""
        integers = X.dtype.kind != "f"
        if method in self.quirks.takes_sparse and not integers:
            return False
        row = X[:1].copy()
        row.data[~np.isfinite(row.data)] = 1  # some models take NaN only in dense rows
        error = self._find_error(method, row)
        if error is None:
            return False
        if integers and self._find_error(method, row.astype(np.float64)) is None:
            self.quirks.floats_only = True
            return True
        if method in self.quirks.takes_sparse or X.shape[1] > WIDEST_DENSE_ROW:
            return False
        dense_error = self._find_error(method, row.toarray())
        got_further = isinstance(error, TypeError) and (
            "dense" in str(error) or not isinstance(dense_error, FAULTS)
        )
        self.quirks.dense_only = dense_error is None or got_further
        return self.quirks.dense_only

    def _find_error(self, method: str, X: Any) -> Exception | None:
        try:
            self._ask(method, X)
        except Exception as error:
            return error
        return None

    def _ask(
        self, method: str, X: Any, form: str | None = None, statistics: Statistics | None = None
    ) -> Any:
        model = self.twin if statistics is None else self._watched_twin
        call = find_method(model, method, self._top_k)
        if self.is_one_kernel and sp.issparse(X):  # which leaves its input unchanged
            with unseen.counting(X, statistics):
                return check_output(call(sp.csr_matrix(X)), method, X.shape[0])
        from sklearn import config_context

        if form == "frame" and self._reads_columns and not self.quirks.float_dtype:
            form = "columns"
        given = (
            arguments.build_argument(form, self.usage, X.features) if form else self._copy_matrix(X)
        )
        if self.quirks.float_dtype:
            given = _cast_numbers(given, self.quirks.float_dtype)
        with warnings.catch_warnings(), config_context(working_memory=WORKING_MEGABYTES):
            warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
            with unseen.counting(X, statistics):
                output = call(given)
        squeezed = isinstance(output, np.ndarray | np.generic) and output.shape[:1] != (1,)
        if X.shape[0] == 1 and squeezed:
            # SparsePCA and others drop the axis of a lone row, as the last of a shard may be.
            first = self._ask_as_pair(method, X, form)
            output = first if np.size(first) == output.size else output
        return check_output(output, method, X.shape[0])

    def _ask_as_pair(self, method: str, row: Any, form: str | None) -> Any:
        """The answer for one row, from a call with two copies of it."""
        return outputs.take(self._ask(method, row[np.zeros(2, int)], form), slice(1))

    def _copy_matrix(self, X: Any) -> Any:
        """Steps with copy=False change their input, and it may be asked about again."""
        if sp.issparse(X):
            return sp.csr_matrix(X, copy=True)
        if self._columns is not None:
            return self._build_frame(X.copy())
        dtypes = set(self._dtypes.values())
        if len(self._dtypes) == X.shape[1] and len(dtypes) == 1 and self.usage.columns:
            return _cast_if_exact(X, *dtypes).copy()
        return X.copy()

    def _build_frame(self, X: Any) -> Any:
        import pandas as pd

        frame = pd.DataFrame(X, columns=self._columns, copy=False)
        for place, name in enumerate(self._columns if self._dtypes else ()):
            frame[name] = _cast_if_exact(X[:, place], self._dtypes.get(name, X.dtype))
        return frame


def find_method(model: Any, method: str, top_k: int | None = None) -> Callable[[Any], Any]:
    """A pipeline passes on only the usual methods, so its last step is asked for any other."""
    if method == FEATURES:
        return partial(make_features, model)
    if method == structure.KNEIGHBORS:
        return method_of(model, method, top_k)
    own: Callable[[Any], Any] | None = getattr(model, method, None)
    return own or (lambda X: getattr(working_steps(model)[-1], method)(make_last_input(model, X)))


def _wants_array(error: Exception) -> bool:
    """Whether a DataFrame failed for not being an array, as with `X[:, 0]`.

    Any other error may be about its names, and without them the columns would go by position.
    """
    misused = LookupError | AttributeError | TypeError | ModelError
    signs = ("InvalidIndexError", "The truth value of a")
    return isinstance(error, misused) or any(sign in repr(error) for sign in signs)


def _cast_numbers(given: Any, dtype: str) -> Any:
    if hasattr(given, "select_dtypes"):
        return given.astype(dict.fromkeys(given.select_dtypes("number"), dtype))
    return given.astype(dtype) if getattr(given, "dtype", np.dtype("O")).kind in "biuf" else given


def _cast_if_exact(values: Any, dtype: Any) -> Any:
    """The values in that dtype, unless one of them would change."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    return cast if np.array_equal(cast, values, equal_nan=True) else values


def check_output(output: Any, method: str, rows: int) -> Any:
    """A method's output as an array, CSR, a list of arrays or a DataFrame with names."""
    several = isinstance(output, list) and output and all(np.ndim(part) == 2 for part in output)
    if several:
        parts = (np.asarray(part) if hasattr(part, "iloc") else part for part in output)
        return [check_output(part, method, rows) for part in parts]
    if sp.issparse(output):
        output = output.tocsr()
    elif has_own_names(output) and method != FEATURES:
        output = output.reset_index(drop=True)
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
