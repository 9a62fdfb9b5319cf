"""The four hooks, for scripts on any serving stack, and the same as a toolkit handler.

They call the Engine's stages. What a hook needs and is not given, such as the model in input_fn or
the ids in output_fn, is kept in this module. It imports neither Flask nor gunicorn, as the stock
container may have old ones. The hooks take exactly the documented arguments, as the toolkit would
fill a further one with its context.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from sagemaker_inference.default_inference_handler import DefaultInferenceHandler
from sagemaker_inference.errors import BaseInferenceToolkitError

from sparsewire.core.frames import as_table
from sparsewire.core.predictions import Predictions, concat_predictions
from sparsewire.core.rows import Rows, as_rows
from sparsewire.core.settings import PIECE_TYPE, Settings
from sparsewire.engine import encoding
from sparsewire.engine.batch import Batch
from sparsewire.engine.engine import Engine
from sparsewire.engine.errors import Refusal
from sparsewire.engine.exchange import Exchange, Reply
from sparsewire.errors import DataError
from sparsewire.formats.table import media_type
from sparsewire_serve.script import values

if TYPE_CHECKING:
    from sparsewire.data.pieces import PieceList
    from sparsewire.engine.pieces import PieceStages


class _ToolkitRefusal(Refusal, BaseInferenceToolkitError):  # type: ignore[misc]
    """A Refusal whose status the toolkit's server honours."""

    phrase = "Refused"


class _BadRequest(DataError, BaseInferenceToolkitError):  # type: ignore[misc]
    """A DataError for which the toolkit's server answers 400, not 500."""

    def __init__(self, *arguments: Any) -> None:
        self.cause, self.source, self.record, self.offset = arguments
        self.status_code, self.message, self.phrase = 400, str(self), "Bad Request"


@contextmanager
def _toolkit_statuses() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise _BadRequest(*error.args) from None
    except Refusal as error:
        raise _ToolkitRefusal(error.status_code, error.message) from None


class _MarkedRows:
    """Stands for a matrix that lacks some rows. Scored by anyone else, its answers would shift."""

    def __init__(self, errors: dict[int, str]) -> None:
        self._first = min(errors.items())

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        record, cause = self._first
        remedy = "Only sparsewire_serve.predict_fn can mark such a record."
        raise _BadRequest(f"{cause} {remedy}", None, record, None)


@dataclass
class _Request:
    """What input_fn knows and the others need. It holds only while its data is still in use."""

    body: bytes
    content_type: str
    batch: Batch
    data: weakref.ref[Any]
    predictions: Predictions | None = None


class _State(threading.local):
    request: _Request | None = None


@dataclass
class _Loaded:
    """The model that was loaded last, and engines for the few that were asked for last."""

    model: Any = None
    model_dir: str | None = None
    engines: deque[Engine] = field(default_factory=lambda: deque(maxlen=4))
    listed: PieceList | None = None  # the pieces of the job, if it has any
    piece_stages: PieceStages | None = None


class _PieceRequest(NamedTuple):
    """What input_fn makes of a piece's number. Only our predict_fn can do the piece."""

    body: bytes


_state = _State()
_loaded = _Loaded()


def remember_model(engine: Engine) -> None:
    """Let input_fn, which is not given the model, read rows for this one."""
    _loaded.model, _loaded.model_dir = engine.model, engine.settings.model_dir
    _loaded.engines.clear()


def open_pieces(settings: Settings) -> PieceList | None:
    """The job's list, with all access checked, once. Only then is the code for files imported."""
    if settings.pieces and _loaded.listed is None:
        from sparsewire.engine import pieces

        _loaded.listed = pieces.open_pieces(settings.pieces)
    return _loaded.listed if settings.pieces else None


def make_piece_stages(listed: PieceList, engine: Engine) -> PieceStages:
    from sparsewire.engine.pieces import PieceStages

    return PieceStages(listed, engine)


def _do_piece(request: _PieceRequest, model: Any) -> Reply:
    stages = _loaded.piece_stages
    if stages is None or stages.engine.model is not model:
        # No hook sees these rows, so this engine is as the server's own, kernels and all.
        engine = Engine(model, _read_settings())
        engine.prove()
        listed = open_pieces(engine.settings)
        assert listed, "input_fn takes a piece's number only for a job that has pieces"
        stages = _loaded.piece_stages = make_piece_stages(listed, engine)
    return stages.engine.answer(Exchange(PIECE_TYPE, None, request.body), stages)


def _read_settings() -> Settings:
    settings = Settings.from_environ()
    return replace(settings, model_dir=_loaded.model_dir or settings.model_dir)


def _engine_for(model: Any) -> Engine:
    # No kernel: it copies the weights, which the script is free to change between requests.
    settings = replace(_read_settings(), linear_kernel=False)
    for engine in list(_loaded.engines):
        if engine.model is model and repr(engine.settings) == repr(settings):  # as NaN != NaN
            return engine
    _loaded.engines.append(engine := Engine(model, settings))
    return engine


def model_fn(model_dir: str) -> Any:
    """Load the model in a folder: a packaged one, or its only joblib or pickle file.

    Raises
    ------
    sparsewire.ModelError
        If it cannot be loaded, or does not answer as it did when it was packaged.
    """
    settings = replace(Settings.from_environ(), model_dir=str(model_dir))
    open_pieces(settings)
    engine = Engine.open(settings, trial=False)
    remember_model(engine)
    return engine.model


def input_fn(input_data: bytes | str, content_type: str) -> Any:
    """Decode a request: sparse rows to a `scipy.sparse.csr_matrix`, dense ones to a 2-D array.

    For a model that takes more than numbers, it gives a DataFrame, or a list of strings or dicts.

    If SPARSEWIRE_ON_ERROR=mark sets records aside, the result is for our `predict_fn` only.

    Raises
    ------
    sparsewire.DataError
        If the body is damaged. The message names the record and the byte.
    """
    _state.request = None
    body = input_data.encode() if isinstance(input_data, str) else bytes(input_data)
    engine = _engine_for(_loaded.model)
    if engine.settings.pieces and media_type(content_type or "") == PIECE_TYPE:
        return _PieceRequest(body)
    with _toolkit_statuses():
        batch = engine.decode(body, content_type, any_width=True)
        # The script may predict by itself.
        if engine.reorders_columns and isinstance(batch.rows, Rows) and len(batch.rows):
            batch = replace(batch, rows=engine.scorer.in_model_order(batch.rows))
        data = (
            _MarkedRows(batch.errors) if batch.errors else values.script_input(engine, batch.rows)
        )
    if isinstance(batch.rows, Rows) and not batch.errors:
        # Keep no values, or the weak reference to `data` would never die.
        batch = replace(batch, rows=replace(batch.rows, X=np.empty((len(batch), 0))))
    _state.request = _Request(body, content_type, batch, weakref.ref(data))
    return data


def predict_fn(data: Any, model: Any) -> Any:
    """What the model's `predict` returns, or the method that SPARSEWIRE_METHOD names.

    With two methods, SPARSEWIRE_TOP_K or marked rows, this is a `sparsewire.Predictions`.
    """
    engine, request = _engine_for(model), _state.request
    with _toolkit_statuses():
        if isinstance(data, _PieceRequest):
            return _do_piece(data, model)
        if request and request.data() is data:
            if not engine.proven:  # only now is it known that the model is given our rows
                engine.prove()
            prediction = concat_predictions(engine.score(_batch_to_score(engine, request, data)))
        else:
            prediction = values.predict(engine, data)
    if request and isinstance(prediction, Predictions):
        request.predictions = prediction
    return values.script_answers(prediction)


def _batch_to_score(engine: Engine, request: _Request, data: Any) -> Batch:
    batch = request.batch
    if isinstance(batch.rows, Rows) and not engine.usage.takes_numbers:
        return engine.decode(request.body, request.content_type)  # text that reads as numbers
    if batch.errors or not len(batch):
        return batch
    if not isinstance(batch.rows, Rows):
        return replace(batch, rows=as_table(data, engine.takes))
    names = batch.rows.feature_names
    if names is None and engine.reading.n_features not in (None, data.shape[1]):
        return engine.decode(request.body, request.content_type)  # no hook has reshaped them
    # From `data`, which the script may have changed in place.
    return replace(batch, rows=replace(as_rows(data), feature_names=names))


def output_fn(prediction: Any, accept: str) -> tuple[bytes, str]:
    """Encode the answers, and return the bytes and their content type.

    If `input_fn` decoded this request, the answers are counted and get the rows' ids.
    """
    if isinstance(prediction, Reply) and isinstance(prediction.body, bytes):  # a piece is done
        return prediction.body, prediction.content_type
    request, _state.request = _state.request, None
    if request and request.data() is None:  # from an earlier request, which failed halfway
        request = None
    known = request.predictions if request else None
    if known is not None and values.script_answers(known) is prediction:
        prediction = known  # which knows labels from scores
    predictions = values.as_predictions(prediction, request.batch if request else None)
    with _toolkit_statuses():
        reply_type = encoding.reply_type(accept, Settings.from_environ())
        return encoding.encode(predictions, reply_type), reply_type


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
