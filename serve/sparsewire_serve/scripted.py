"""One request from body to reply, through a script's hooks, as the stock container calls them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import flask
import numpy as np
import scipy.sparse as sp
from sagemaker_inference.content_types import ANY, CSV, JSON, NPY, UTF8_TYPES

from sparsewire.core.predictions import Predictions
from sparsewire.core.rows import Rows
from sparsewire.core.settings import Settings
from sparsewire.errors import DataError, ModelError
from sparsewire.formats.table import CONTENT_TYPES, media_type
from sparsewire.model.scoring import Scorer
from sparsewire_serve import decoding, handler, replying, stock
from sparsewire_serve.script import STEP_HOOKS, Context, Script
from sparsewire_serve.service import Exchange, Reply, Service

STOCK_TYPES = (JSON, CSV, NPY, "application/x-npz")


class ScriptedService(Service):
    def __init__(
        self, settings: Settings, scorer: Scorer | None, script: Script, model: Any
    ) -> None:
        super().__init__(settings, scorer)
        self.script = script
        self.model = model
        if scorer is None:
            self.reading = settings.reading(handler.width_of(model))

    def warm_up(self) -> None:
        if "model_warmup_fn" in self.script:
            context = Context.of(self.settings)
            self.script.call("model_warmup_fn", context, self.settings.model_dir, self.model)

    def execution_parameters(self) -> Reply | None:
        if "execution_parameters_fn" not in self.script:
            return None
        result = self.script.call("execution_parameters_fn", Context.of(self.settings))
        # On the stock container this is a Flask view, so a tuple's second item may be a status.
        if not isinstance(result, tuple) or not isinstance(result[1], str):
            result = flask.make_response(result)
        reply = _as_reply(result, JSON, Context.of(self.settings))
        return replace(reply, content_type=JSON)

    def answer(self, exchange: Exchange, *, stock: bool = False) -> Reply:
        script, context = self.script, Context.of(self.settings, exchange.headers)
        exchange.content_type = exchange.content_type or JSON
        kind = media_type(exchange.content_type)
        stock = script.stock and kind in STOCK_TYPES
        if "transform_fn" in script:
            accept = self._script_accept(exchange)
            arguments = self.model, _script_body(exchange), exchange.content_type, accept
            result = script.call("transform_fn", context, *arguments)
            exchange.lap("predict")
            return _as_reply(result, accept, context)
        if not any(name in script for name in STEP_HOOKS) and (kind == CSV or not stock):
            return super().answer(exchange, stock=stock)

        if "output_fn" in script:
            accept = self._script_accept(exchange)
        else:  # a type that only the script knows has always had the stock default
            own = kind not in CONTENT_TYPES
            accept = replying.reply_type(exchange.accept, self.settings, stock=stock or own)
        data, rows = self._input(exchange, kind, stock, context)
        exchange.rows = None if rows is None else len(rows)
        exchange.lap("decode")
        prediction = self._predict(data, context, stock and kind == CSV)
        exchange.lap("predict")
        if isinstance(prediction, Predictions):
            exchange.rows = exchange.rows or len(prediction)
        if "output_fn" in script:
            result = script.call("output_fn", context, handler.plain(prediction), accept)
        else:
            result = _default_output(prediction, None if stock else rows, accept)
        return _as_reply(result, accept, context)

    def _script_accept(self, exchange: Exchange) -> str:
        given = exchange.accept if exchange.accept != ANY else None
        return given or self.settings.default_accept or JSON

    def _input(
        self, exchange: Exchange, kind: str, stock: bool, context: Context
    ) -> tuple[Any, Rows | None]:
        """What predict_fn is to get, and the request's rows where we can tell them."""
        body, rows = exchange.body, None
        if "input_fn" in self.script:
            data = self.script.call(
                "input_fn", context, _script_body(exchange), exchange.content_type
            )
            format = CONTENT_TYPES.get(kind)
            if format and format.split_type in decoding.BINARY and "output_fn" not in self.script:
                with suppress(DataError):  # the script may have a layout of its own
                    rows = decoding.decode_any_width(body, format, self.reading_for(body, format))
            return data, rows
        array = _stock_array(body, kind, "predict_fn" in self.script) if stock else None
        if array is not None:
            return array, None
        format = decoding.request_format(exchange.content_type)
        reading = self.reading_for(body, format)
        rows = decoding.decode_any_width(body, format, reading)
        if stock and kind == CSV:
            rows = replace(rows, X=rows.X.astype(np.float32))
        # Our own scoring takes the rows whole, as it orders named columns.
        return decoding.script_matrix(rows) if "predict_fn" in self.script else rows, rows

    def _predict(self, data: Any, context: Context, stock_csv: bool) -> Any:
        if "predict_fn" not in self.script:
            assert self.scorer is not None
            return handler.predict(data, self.model, self.scorer, self.settings)
        if stock_csv and "input_fn" not in self.script and 1 in data.shape:
            # The stock container makes one line a vector. A script that fails on that, as it
            # does there whenever a file's last request has one line, gets the matrix instead.
            with suppress(ModelError):
                return self.script.call("predict_fn", context, data.squeeze().copy(), self.model)
        return self.script.call("predict_fn", context, data, self.model)


def _script_body(exchange: Exchange) -> str | bytes:
    if exchange.content_type not in UTF8_TYPES:
        return exchange.body
    try:
        return exchange.body.decode()
    except UnicodeDecodeError as error:
        raise DataError("the text is not UTF-8. Save it so.", offset=error.start) from None


def _stock_array(body: bytes, kind: str, takes_text: bool) -> Any:
    """JSON or npy in whatever shape it was sent; or None, for our own decoders to try."""
    if kind == NPY:
        return stock.npy_to_numpy(body)
    if kind == JSON:
        with suppress(DataError):
            return stock.json_to_numpy(body, np.float32)
        with suppress(DataError):  # the toolkit hands on text too
            array = stock.json_to_numpy(body)
            return array if takes_text and array.dtype.kind == "U" else None
    return None


def _default_output(prediction: Any, rows: Rows | None, accept: str) -> Any:
    free_form = not isinstance(prediction, Predictions) and not sp.issparse(prediction)
    if free_form and accept in stock.ENCODERS:
        if rows is None or (accept == JSON and isinstance(prediction, dict)):
            return stock.encode(prediction, accept)
        if accept == JSON:
            replying.check_count(len(prediction), len(rows))
            return stock.encode(prediction, accept)
    predictions = replying.as_predictions(prediction)
    if rows is not None:
        replying.check_count(len(predictions), len(rows))
        predictions = replace(predictions, ids=rows.ids)
    return replying.encode(predictions, accept)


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
        body = (result if isinstance(result, str) else stock.array_to_json(result)).encode()
    headers.pop("Content-Length", None)
    return Reply(body, headers.pop("Content-Type", accept), status, list(headers.items()))
