"""The four hooks, for scripts on any serving stack, and the same as a toolkit handler.

This imports neither Flask nor gunicorn, as the stock container has old ones. The hooks take
exactly the documented arguments, as the toolkit would fill a further one with its context.
"""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sagemaker_inference.default_inference_handler import DefaultInferenceHandler

from sparsewire.core.predictions import Predictions
from sparsewire.core.rows import Rows, as_rows
from sparsewire.core.settings import Settings
from sparsewire.errors import DataError, UsageError
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.scoring import Scorer
from sparsewire_serve import decoding, replying
from sparsewire_serve.failures import Refusal


class _BadRequest(DataError, Refusal):
    """A DataError for which the toolkit's server answers 400, not 500."""

    def __init__(self, *arguments: Any) -> None:
        self.cause, self.source, self.record, self.offset = arguments
        self.status_code, self.message, self.phrase = 400, str(self), "Bad Request"


@dataclass
class _Request:
    """What input_fn knows and output_fn needs. It holds only while the matrix is still in use."""

    matrix: weakref.ref[Any]
    count: int
    ids: Any
    names: Any
    predictions: Predictions | None = None


class _State(threading.local):
    request: _Request | None = None
    scoring: tuple[Any, Settings, Scorer] | None = None


@dataclass
class _Loaded:
    """What the hooks need to know of the model, and are not told."""

    width: int | None = None
    input_layout: str | None = None


_state = _State()
_loaded = _Loaded()


def model_fn(model_dir: str) -> Any:
    """Load the model in a folder: a packaged one, or its only joblib or pickle file."""
    from sparsewire.model.loading import load_model

    allowed = Settings.from_environ().allow_version_mismatch
    model = load_model(model_dir, allow_version_mismatch=allowed)
    remember(model, model_dir)
    return model


def input_fn(input_data: bytes | str, content_type: str) -> Any:
    """Decode a request: sparse rows to a `scipy.sparse.csr_matrix`, dense ones to a 2-D array.

    Raises
    ------
    sparsewire.DataError
        If the body is damaged. The message names the record and the byte.
    """
    _state.request = None
    body = input_data.encode() if isinstance(input_data, str) else bytes(input_data)
    format = decoding.request_format(content_type)
    try:
        rows = decoding.decode_any_width(
            body, format, Settings.from_environ().reading(_loaded.width)
        )
    except DataError as error:
        raise _BadRequest(*error.args) from None
    X = decoding.script_matrix(rows)
    _state.request = _Request(weakref.ref(X), len(rows), rows.ids, rows.feature_names)
    return X


def predict_fn(data: Any, model: Any) -> Any:
    """What the model's `predict` returns, or the method that SPARSEWIRE_METHOD names.

    With two methods, SPARSEWIRE_TOP_K or marked rows, this is a `sparsewire.Predictions`.
    """
    settings = Settings.from_environ()
    if not _state.scoring or _state.scoring[0] is not model or _state.scoring[1] != settings:
        _state.scoring = model, settings, Scorer(model, **scoring_options(settings))
    request = _state.request
    if request and request.names is not None and request.matrix() is data:
        data = replace(as_rows(data), feature_names=request.names)  # to be put in the model's order
    try:
        prediction = predict(data, model, _state.scoring[2], settings)
    except DataError as error:
        raise _BadRequest(*error.args) from None
    if request and isinstance(prediction, Predictions):
        request.predictions = prediction
    return plain(prediction)


def output_fn(prediction: Any, accept: str) -> tuple[bytes, str]:
    """Encode the answers, and return the bytes and their content type.

    If `input_fn` decoded this request, the answers are counted and get the rows' ids.
    """
    request, _state.request = _state.request, None
    if request and request.matrix() is None:  # from an earlier request, which failed halfway
        request = None
    if request and request.predictions is not None and plain(request.predictions) is prediction:
        prediction = request.predictions  # which knows labels from scores
    predictions = replying.as_predictions(prediction)
    if request:
        replying.check_count(len(predictions), request.count)
        predictions = replace(predictions, ids=request.ids)
    chosen = replying.reply_type(accept, Settings.from_environ())
    return replying.encode(predictions, chosen), chosen


class Handler(DefaultInferenceHandler):  # type: ignore[misc]
    """The hooks as the defaults of sagemaker-inference: `Transformer(Handler())`."""

    def default_model_fn(self, model_dir: str, context: Any = None) -> Any:
        return model_fn(model_dir)

    def default_input_fn(self, input_data: Any, content_type: str, context: Any = None) -> Any:
        return input_fn(input_data, content_type)

    def default_predict_fn(self, data: Any, model: Any, context: Any = None) -> Any:
        return predict_fn(data, model)

    def default_output_fn(self, prediction: Any, accept: str, context: Any = None) -> Any:
        return output_fn(prediction, accept)


def width_of(model: Any) -> int | None:
    width = getattr(model, "n_features_in_", None)
    return int(width) if isinstance(width, int | np.integer) else None


def remember(model: Any, model_dir: str) -> None:
    """Note the width for rows that do not state one, and the layout that the model must get."""
    info, _ = read_manifest(Path(model_dir))
    _loaded.width, _loaded.input_layout = width_of(model), info.input_layout if info else None


def scoring_options(settings: Settings) -> dict[str, Any]:
    return {
        "method": settings.method,
        "top_k": settings.top_k,
        "on_error": settings.on_error,
        "input_layout": settings.input_layout or _loaded.input_layout,
    }


def predict(data: Any, model: Any, scorer: Scorer, settings: Settings) -> Any:
    """Score numbers with all our checks. Text, frames and the like go to the model as they are."""
    if isinstance(data, Rows):
        return scorer.score(data)
    if sp.issparse(data) or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf"):
        if len(data.shape) == 1 and scorer.n_features:  # other models may take a vector of rows
            data = data.reshape(1, -1)
        if len(data.shape) == 2:
            return scorer.score(as_rows(data))
    if len(settings.method) > 1 or settings.top_k:
        raise UsageError(
            f"two methods and SPARSEWIRE_TOP_K need a numeric matrix, not a {type(data).__name__}. "
            "Return one from input_fn, or write a predict_fn."
        )
    return getattr(model, settings.method[0])(data)


def plain(prediction: Any) -> Any:
    """The bare array that scripts expect, where one can hold the answers."""
    if not isinstance(prediction, Predictions) or prediction.errors:
        return prediction
    single = prediction.labels is None or prediction.scores is None
    return prediction.values if single else prediction
