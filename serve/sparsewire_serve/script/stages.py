"""A script's hooks in place of the Engine's stages, called as the stock container calls them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import flask
import numpy as np
import scipy.sparse as sp
from sagemaker_inference.content_types import ANY, CSV, JSON, NPY, UTF8_TYPES

from sparsewire.batch.batch import Batch
from sparsewire.batch.rows import Rows
from sparsewire.batch.table import Table
from sparsewire.errors import DataError, ModelError
from sparsewire.formats.registry import CONTENT_TYPES, media_type
from sparsewire.results.predictions import Predictions, concat_predictions
from sparsewire.worker import encoding
from sparsewire.worker.decoding import find_format
from sparsewire.worker.engine import Engine, check_count, read_columns_file
from sparsewire.worker.exchange import Reply
from sparsewire_serve.script import stand_ins, values
from sparsewire_serve.script.hooks import Context, Script

STOCK_TYPES = (JSON, CSV, NPY, "application/x-npz")


def warm_up(engine: Engine, script: Script) -> None:
    if "model_warmup_fn" in script:
        context = Context(engine.settings)
        script.call("model_warmup_fn", context, engine.settings.model_dir, engine.model)


def ask_execution_parameters(engine: Engine, script: Script) -> Reply | None:
    """The script's own answer to /execution-parameters, if it has one."""
    if "execution_parameters_fn" not in script:
        return None
    context = Context(engine.settings)
    result = script.call("execution_parameters_fn", context)
    # On the stock container this is a Flask view, so a tuple's second item may be a status.
    if not isinstance(result, tuple) or not isinstance(result[1], str):
        result = flask.make_response(result)
    return replace(_as_reply(result, JSON, context), content_type=JSON)


class ScriptStages:
    """The stages of one request: the script's hook where it has one, and else the engine's."""

    def __init__(
        self, engine: Engine, script: Script, content_type: str | None, headers: Any
    ) -> None:
        self.engine = engine
        self.script = script
        self.context = Context(engine.settings, headers)
        self.content_type = content_type or JSON
        self.kind = media_type(self.content_type)
        # Then values are float32, and the default reply is JSON even in a batch job.
        self.as_stock = script.written_for_stock and self.kind in STOCK_TYPES
        self.accept: str = JSON
        self.batch: Batch | None = None  # the request's rows, where we can tell them
        self.body = b""
        self.refusal: DataError | None = None  # why the model itself would not take the body
        self.engine_scores = False  # no hook decodes or predicts, so `decode` gave a Batch

    def _call(self, hook: str, *arguments: Any) -> Any:
        return self.script.call(hook, self.context, *arguments)

    def reply_type(self, accept: str | None) -> str:
        settings = self.engine.settings
        if "output_fn" in self.script or "transform_fn" in self.script:
            self.accept = (accept if accept != ANY else None) or settings.default_accept or JSON
        else:  # for a type that only the script knows, the default is the stock container's
            format = CONTENT_TYPES.get(self.kind)
            its_own = format is None or (format.decoder is None and "input_fn" in self.script)
            as_stock = self.as_stock or its_own
            self.accept = encoding.reply_type(accept, settings, stock=as_stock)
        return self.accept

    def decode(self, body: bytes, _: str | None) -> Any:
        if "transform_fn" in self.script:
            return _script_body(body, self.content_type)
        if "input_fn" in self.script:
            return self._call_input_fn(body)
        self.body = body
        try:
            return self._decode_by_default(body)
        except DataError as refusal:
            # A predict_fn may make the model's input from text, or from other columns.
            self.batch = self._decode_any_table() if "predict_fn" in self.script else None
            if self.batch is None:
                raise
            self.refusal = refusal
            return self.batch

    def _decode_any_table(self) -> Table | None:
        """All of the body's columns, whatever the model takes. None if it is no sound table."""
        format, reading = find_format(self.kind, self.body), self.engine.settings.reading()
        if format is None:
            return None
        with suppress(DataError):
            signature = values.ANY_TABLE.signature
            table = format.decode_table(self.body, self.content_type, reading, signature)
            if table is not None and not (table.errors or self._would_go_by_position(table)):
                return table
        return None

    def _call_input_fn(self, body: bytes) -> Any:
        data = self._call("input_fn", _script_body(body, self.content_type), self.content_type)
        format = CONTENT_TYPES.get(self.kind)
        if format and format.framed and "output_fn" not in self.script:
            # Our reply needs the records' count and ids, but the script may have its own layout.
            with suppress(DataError):
                self.batch = self.engine.decode(body, self.kind, any_width=True)
        return data

    def _decode_by_default(self, body: bytes) -> Any:
        hook_predicts = "predict_fn" in self.script
        as_array = self.as_stock and (hook_predicts or self.engine.usage.takes_numbers)
        if as_array and (array := _decode_as_stock(body, self.kind, hook_predicts)) is not None:
            return array
        batch = self.engine.decode(body, self.content_type, any_width=hook_predicts)
        if self.as_stock and isinstance(batch, Rows) and batch.feature_names is None:
            X = batch.X.astype(np.float32) if self.kind == CSV else batch.X
            batch = replace(batch, X=X, ids=None)  # the stock container's replies have no ids
        self.batch, self.engine_scores = batch, not hook_predicts
        return values.script_input(self.engine, batch) if hook_predicts else batch

    def _would_go_by_position(self, table: Table) -> bool:
        """Whether a script that passed it on could silently give the model the wrong columns."""
        wanted, names = list(self.engine.model_columns or ()), values.column_names(table)
        return len(wanted) == len(names) and wanted != names

    def score(self, data: Any) -> Iterator[Any]:
        model = self.engine.model
        if self.engine_scores:
            yield from self.engine.score(data)
        elif "transform_fn" in self.script:
            yield self._call("transform_fn", model, data, self.content_type, self.accept)
        elif "predict_fn" in self.script:
            yield self._call_predict_fn(data)
        else:
            yield values.predict(self.engine, data, as_sent="input_fn" not in self.script)

    def _call_predict_fn(self, data: Any) -> Any:
        stock_csv = self.as_stock and self.kind == CSV and "input_fn" not in self.script
        if stock_csv and isinstance(data, np.ndarray) and 1 in data.shape:
            # The stock container makes one line a vector. A script that fails on that, as it
            # does there whenever a file's last request has one line, gets the matrix instead.
            with suppress(ModelError):
                return self._call("predict_fn", data.squeeze().copy(), self.engine.model)
        failures: dict[str, ModelError] = {}
        for form, given in self._iter_forms(data):
            try:
                return self._call("predict_fn", given, self.engine.model)
            except ModelError as error:
                failures[form] = error
        if len(failures) == 1 and not self.refusal:
            raise failures.popitem()[1]
        causes = " ".join(f"Given {form}, {error}" for form, error in failures.items())
        if self.refusal:
            raise DataError(f"{self.refusal} {causes}")
        raise ModelError(f"the script takes these rows in no form. {causes}")

    def _iter_forms(self, data: Any) -> Iterator[tuple[str, Any]]:
        """The rows as the model takes them, and then as a predict_fn may want them instead."""
        if not self.refusal:
            yield "the model's input", data
        if "input_fn" in self.script:
            return
        table = data if self.refusal else self._decode_any_table()
        if table is not None:
            self.batch = table
            yield from values.iter_forms(table)
        elif isinstance(data, np.ndarray) and find_spec("pandas"):
            names = read_columns_file(self.engine.settings)  # a job sends numbers without them
            if names and data.shape[1:] == (len(names),):
                import pandas as pd

                yield "a DataFrame", pd.DataFrame(data, columns=names)

    def encode(self, answers: Iterable[Any], accept: str) -> Reply:
        if self.engine_scores and "output_fn" not in self.script:
            return self.engine.encode(answers, accept)
        [result] = [concat_predictions(answers)] if self.engine_scores else answers
        if "output_fn" in self.script:
            result = self._call("output_fn", values.script_answers(result), accept)
        elif "transform_fn" not in self.script:
            result = _encode_by_default(result, None if self.as_stock else self.batch, accept)
        return _as_reply(result, accept, self.context)


def _script_body(body: bytes, content_type: str) -> str | bytes:
    if content_type not in UTF8_TYPES:
        return body
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        raise DataError("the text is not UTF-8. Save it so.", offset=error.start) from None


def _decode_as_stock(body: bytes, kind: str, takes_text: bool) -> Any:
    """JSON or npy in whatever shape it was sent; or None, for our own decoders to try."""
    if kind == NPY:
        return stand_ins.npy_to_numpy(body)
    if kind == JSON:
        with suppress(DataError):
            return stand_ins.json_to_numpy(body, np.float32)
        with suppress(DataError):  # the toolkit hands on text too
            array = stand_ins.json_to_numpy(body)
            return array if takes_text and array.dtype.kind == "U" else None
    return None


def _encode_by_default(prediction: Any, batch: Batch | None, accept: str) -> Any:
    free_form = not isinstance(prediction, Predictions) and not sp.issparse(prediction)
    if accept == JSON and hasattr(prediction, "iloc") and prediction.ndim == 2:
        free_form = False  # the stock container has no JSON for a DataFrame
    if free_form and accept in stand_ins.ENCODERS and (batch is None or accept == JSON):
        if batch is not None and not isinstance(prediction, dict):
            check_count(batch, len(prediction))
        return stand_ins.encode(prediction, accept)
    return encoding.encode(values.as_predictions(prediction, batch), accept)


def _as_reply(result: Any, accept: str, context: Context) -> Reply:
    """Whatever either stack lets a hook return."""
    if isinstance(result, tuple):
        result, accept = result[:2]
    headers, status = dict(context.reply_headers), context.status or 200
    if isinstance(result, flask.Response):
        result.direct_passthrough = False
        body, status = result.get_data(), result.status_code
        headers.update(result.headers)
    elif isinstance(result, bytes | bytearray | memoryview):
        body = bytes(result)
    else:
        body = (result if isinstance(result, str) else stand_ins.array_to_json(result)).encode()
    headers.pop("Content-Length", None)
    return Reply(body, headers.pop("Content-Type", accept), status, list(headers.items()))
