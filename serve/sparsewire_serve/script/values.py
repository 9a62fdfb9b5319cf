"""The values that scripts' hooks take and return, to and from the engine's own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsewire.batch.batch import Batch
from sparsewire.batch.frames import as_table, is_tabular
from sparsewire.batch.rows import Rows, as_given, as_rows, raise_first
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import OBJECTS, Table
from sparsewire.errors import ModelError, UsageError
from sparsewire.formats.arrow import is_text
from sparsewire.model.inputs.arguments import build_argument, forms_for
from sparsewire.model.inputs.checks import check_width, model_features
from sparsewire.model.inputs.usage import Usage
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.scoring.calling import find_method
from sparsewire.model.scoring.frames import as_columns, has_own_names
from sparsewire.results.predictions import Predictions
from sparsewire.worker.engine import Engine, check_count

ANY_TABLE = Usage(Signature("table"), {}, opaque=True)


class _WeakableList(list[Any]):
    """The public hooks keep a weak reference to their data, which a plain list does not allow."""


def script_input(engine: Engine, rows: Batch) -> Any:
    """The rows as scripts expect them: a csr_matrix, an array, a DataFrame, or a list."""
    raise_first(rows.errors)  # a script would score their blanks
    if isinstance(rows, Rows):
        X = as_given(rows)
        return sp.csr_matrix(X) if sp.issparse(X) else X
    features = model_features(ModelInfo(signature=engine.signature), rows)
    data = build_argument(forms_for(engine.usage, features)[0], engine.usage, features)
    return _WeakableList(data) if isinstance(data, list) else data


def column_names(table: Table) -> list[str]:
    """For a table of dicts, their keys."""
    names: list[str] = table.features.column_names
    if names != [OBJECTS]:
        return names
    objects = build_argument("list", ANY_TABLE, table.features)
    return list({key: None for each in objects if isinstance(each, dict) for key in each})


def iter_forms(table: Table) -> Iterator[tuple[str, Any]]:
    """What a predict_fn may want the whole table as, each with its name.

    A list comes before a DataFrame of one column: a loop over that would silently give its name.
    """
    features = table.features
    build = partial(build_argument, usage=ANY_TABLE, features=features)
    if features.column_names == [OBJECTS]:
        objects = build("list")
        if not all(isinstance(each, dict) for each in objects):
            yield "a list", objects
            return
        keys = tuple(column_names(table))
        yield from iter_forms(as_table(objects, Signature("table", keys)))
        yield "a list of dicts", objects
        return
    if features.num_columns == 1 and is_text(features.field(0).type):
        yield "a list", build("list")
        yield "a Series", build("series")
    yield "a DataFrame", build("frame")


def script_answers(prediction: Any) -> Any:
    """The bare array that scripts expect, where one can hold the answers."""
    if not isinstance(prediction, Predictions) or prediction.errors:
        return prediction
    single = prediction.labels is None or prediction.scores is None
    return prediction.values if single else prediction


def predict(engine: Engine, data: Any, *, as_sent: bool = False) -> Any:
    """Score numbers with all our checks. Text, frames and the like go to the model as they are.

    `as_sent` means that no hook made them. A hook's columns are in the model's order already.
    """
    numeric = sp.issparse(data) or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf")
    if numeric and len(data.shape) == 1 and engine.scorer.info.n_features:
        data = data.reshape(1, -1)  # other models may take a vector of rows
    if isinstance(data, Rows) or (numeric and len(data.shape) == 2):
        rows = as_rows(data)
        if engine.input_columns and rows.feature_names is None and not as_sent:
            engine.require_model_order()
            check_width(engine.scorer.info, rows.X.shape[1])
            rows = replace(rows, feature_names=np.array(engine.model_columns, object))
        return engine.scorer.score(rows)
    method, *others = engine.scorer.methods
    if (
        others
        or engine.settings.top_k
        or method == "kneighbors"
        or engine.settings.threshold is not None
    ):
        if is_tabular(data, engine.signature):
            return engine.scorer.score(as_table(data, engine.signature))
        raise UsageError(
            "two methods, kneighbors, SPARSEWIRE_THRESHOLD and SPARSEWIRE_TOP_K cannot apply to a "
            f"{type(data).__name__}. Return a matrix, a table or text from input_fn, or write a "
            "predict_fn."
        )
    return find_method(engine.model, method)(data)


def as_predictions(output: Any, batch: Batch | None) -> Predictions:
    """What a predict_fn returned. If the request's batch is known, counted and with its ids."""
    predictions = output if isinstance(output, Predictions) else _labels_or_scores(output)
    if batch is None:
        return predictions
    check_count(batch, len(predictions))
    return replace(predictions, ids=batch.ids)


def _labels_or_scores(output: Any) -> Predictions:
    """Text and whole numbers are taken for labels."""
    if has_own_names(output):
        return Predictions(further=as_columns(output))
    if sp.issparse(output):
        return Predictions(scores=sp.csr_array(output))
    if isinstance(output, list) and {getattr(part, "ndim", 0) for part in output} == {2}:
        return Predictions(scores=output)
    try:
        array = np.asarray(output)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind == "O" and array.ndim and all(isinstance(x, str) for x in array.flat):
        return Predictions(labels=array)
    if not array.ndim or array.dtype.kind not in "biufU":
        raise ModelError(
            f"predict_fn returned a {type(output).__name__} that is not an array of numbers or "
            "text with one entry for each row. Return one, or add an output_fn."
        )
    return Predictions(scores=array) if array.dtype.kind == "f" else Predictions(labels=array)
