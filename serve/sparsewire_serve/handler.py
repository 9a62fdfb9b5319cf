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

from sparsewire.batch.batch import Batch
from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import Rows, as_rows
from sparsewire.errors import DataError
from sparsewire.formats.registry import media_type
from sparsewire.results.predictions import Predictions, concat_predictions
from sparsewire.worker import decoding, encoding
from sparsewire.worker.engine import Engine
from sparsewire.worker.errors import Refusal
from sparsewire.worker.exchange import Exchange, Reply
from sparsewire.worker.settings import TASK_TYPE, Settings
from sparsewire_serve.script import values

if TYPE_CHECKING:
    from sparsewire.worker.stages import TaskStages
    from sparsewire.worker.tasks import TaskList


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


class _UnusableInput:
    """What input_fn returns if some rows are bad, so that a script cannot score their blanks."""

    def __init__(self, batch: Batch) -> None:
        self._first = min(batch.errors.items())

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        record, cause = self._first
        remedy = "Only sparsewire_serve.predict_fn can mark such a record."
        raise _BadRequest(f"{cause} {remedy}", None, record, None)


@dataclass
class _Request:
    """What input_fn leaves for the later hooks. It is valid only while `data` is alive."""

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
    listed: TaskList | None = None  # the tasks of the job, if it has any
    task_stages: TaskStages | None = None


class _TaskRequest(NamedTuple):
    """What input_fn makes of a task's number. Only our predict_fn can do the task."""

    body: bytes


_state = _State()
_loaded = _Loaded()


def remember_model(engine: Engine) -> None:
    """Let input_fn, which is not given the model, read rows for this one."""
    _loaded.model, _loaded.model_dir = engine.model, engine.settings.model_dir
    _loaded.engines.clear()


def open_tasks(settings: Settings) -> TaskList | None:
    """The job's tasks, loaded once. A server without tasks never imports the file readers."""
    if settings.tasks and _loaded.listed is None:
        from sparsewire.worker import stages

        _loaded.listed = stages.open_tasks(settings.tasks)
    return _loaded.listed if settings.tasks else None


def make_task_stages(listed: TaskList, engine: Engine) -> TaskStages:
    from sparsewire.worker.stages import TaskStages

    return TaskStages(listed, engine)


def _do_task(request: _TaskRequest, model: Any) -> Reply:
    stages = _loaded.task_stages
    if stages is None or stages.engine.model is not model:
        # No hook sees these rows, so this engine may use kernels, as the server's own does.
        engine = Engine(model, _read_settings())
        engine.prove()
        listed = open_tasks(engine.settings)
        assert listed, "input_fn takes a task's number only for a job that has tasks"
        stages = _loaded.task_stages = make_task_stages(listed, engine)
    return stages.engine.answer(Exchange(TASK_TYPE, None, request.body), stages)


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
    open_tasks(settings)
    engine = Engine.open(settings, trial=False)
    remember_model(engine)
    return engine.model


def input_fn(input_data: bytes | str, content_type: str) -> Any:
    """Decode a request: sparse rows to a `scipy.sparse.csr_matrix`, dense ones to a 2-D array.

    For a model that takes more than numbers, it gives a DataFrame, or a list of strings or dicts.

    If SPARSEWIRE_ON_ERROR=mark finds bad records, the result is for our `predict_fn` only.

    Raises
    ------
    sparsewire.DataError
        If the body is damaged. The message names the record and the byte.
    """
    _state.request = None
    body = input_data.encode() if isinstance(input_data, str) else bytes(input_data)
    engine = _engine_for(_loaded.model)
    if engine.settings.tasks and media_type(content_type or "") == TASK_TYPE:
        return _TaskRequest(body)
    with _toolkit_statuses():
        batch = engine.decode(body, content_type, any_width=True)
        # The script may predict by itself.
        if engine.reorders_columns and isinstance(batch, Rows) and len(batch) > len(batch.errors):
            batch = engine.scorer.in_model_order(batch)
        data = _UnusableInput(batch) if batch.errors else values.script_input(engine, batch)
    if isinstance(batch, Rows) and not batch.errors:
        # Keep no values, or the weak reference to `data` would never die.
        batch = replace(batch, X=np.empty((len(batch), 0)))
    _state.request = _Request(body, content_type, batch, weakref.ref(data))
    return data


def predict_fn(data: Any, model: Any) -> Any:
    """What the model's `predict` returns, or the method that SPARSEWIRE_METHOD names.

    With two methods, SPARSEWIRE_TOP_K or marked rows, this is a `sparsewire.Predictions`.
    """
    engine, request = _engine_for(model), _state.request
    with _toolkit_statuses():
        if isinstance(data, _TaskRequest):
            return _do_task(data, model)
        if request and request.data() is data:
            if not engine.proven:  # only now is it known that the model is given our rows
                engine.prove()
            batch = _batch_to_score(engine, request, data)
            with decoding.adding_offsets(request.body, request.content_type):
                prediction = concat_predictions(engine.score(batch))
        else:
            prediction = values.predict(engine, data)
    if request and isinstance(prediction, Predictions):
        request.predictions = prediction
    return values.script_answers(prediction)


def _batch_to_score(engine: Engine, request: _Request, data: Any) -> Batch:
    batch = request.batch
    if isinstance(batch, Rows) and not engine.usage.takes_numbers:
        return engine.decode(request.body, request.content_type)  # text that reads as numbers
    if batch.errors or not len(batch):
        return batch
    if not isinstance(batch, Rows):
        return replace(as_table(data, engine.signature), ids=batch.ids, kept=batch.kept)
    names = batch.feature_names
    if names is None and engine.reading.n_features not in (None, data.shape[1]):
        return engine.decode(request.body, request.content_type)  # no hook has reshaped them
    # From `data`, which the script may have changed in place.
    return replace(as_rows(data), ids=batch.ids, feature_names=names, kept=batch.kept)


def output_fn(prediction: Any, accept: str) -> tuple[bytes, str]:
    """Encode the answers, and return the bytes and their content type.

    If `input_fn` decoded this request, the answers are counted and get the rows' ids.
    """
    if isinstance(prediction, Reply) and isinstance(prediction.body, bytes):  # a task is done
        return prediction.body, prediction.content_type
    request, _state.request = _state.request, None
    if request and request.data() is None:  # from an earlier request, which failed halfway
        request = None
    known = request.predictions if request else None
    if known is not None and values.script_answers(known) is prediction:
        prediction = known  # a bare array does not say whether it is labels or scores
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
