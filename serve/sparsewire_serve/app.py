"""The Flask app: three routes, one scoring call at a time, and a line of log for each request."""

from __future__ import annotations

import gc
import json
import logging
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.wsgi import wrap_file

from sparsewire.formats.registry import media_type
from sparsewire.results.replies import JSON
from sparsewire.results.statistics import redact
from sparsewire.worker.engine import Engine, Stages
from sparsewire.worker.errors import Refusal
from sparsewire.worker.exchange import Exchange, Reply
from sparsewire.worker.settings import MB, TASK_TYPE
from sparsewire_serve.body import SMALL_BODY_BYTES, BodyReceiver
from sparsewire_serve.failures import error_reply
from sparsewire_serve.script.hooks import Script
from sparsewire_serve.script.stages import ScriptStages, ask_execution_parameters

logger = logging.getLogger(__name__)

ROUTES = "GET /ping, GET /execution-parameters and POST /invocations"


class ScoringThread:
    """Runs calls one at a time, on a thread of their own so that we can stop waiting for one."""

    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._turn = threading.Lock()
        self._thread = ThreadPoolExecutor(1)  # started by the first call, so after the fork
        self._stuck = False

    def run(self, call: Callable[[], Reply]) -> Reply:
        with self._turn:
            if self._stuck:
                raise Refusal(503, "this worker is being replaced. Send the request again.")
            running = self._thread.submit(copy_context().run, call)
            try:
                return running.result(self._timeout or None)
            except TimeoutError:
                if running.done():
                    return running.result()
            # A thread cannot be stopped, so this worker exits, and the master forks another.
            self._stuck = True
            os.kill(os.getpid(), signal.SIGTERM)
            raise Refusal(
                504,
                f"the model gave no answer in {self._timeout} s. Send fewer rows, or raise "
                "SAGEMAKER_MODEL_SERVER_TIMEOUT (0 for no limit).",
            )


def create_app(
    engine: Engine, script: Script, parameters: dict[str, Any], tasks: Stages | None = None
) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    with app.test_request_context("/execution-parameters"):
        own = ask_execution_parameters(engine, script)
    advertised = own or Reply(json.dumps(parameters).encode(), JSON)
    payload_mb = parameters["MaxPayloadInMB"]
    if engine.settings.max_payload_mb is None and isinstance(advertised.body, bytes):
        with suppress(ValueError, LookupError, TypeError):  # a script may advertise more than we do
            payload_mb = int(json.loads(advertised.body)["MaxPayloadInMB"])
    scoring = ScoringThread(engine.settings.request_seconds)
    receiver = BodyReceiver(payload_mb)

    @app.get("/ping")
    def ping() -> flask.Response:
        return _to_response(Reply(b"", JSON))

    @app.get("/execution-parameters")
    def advertise() -> flask.Response:
        return _to_response(advertised)

    @app.post("/invocations")
    def invocations() -> flask.Response:
        environ = flask.request.environ
        content_type = environ.get("HTTP_CONTENTTYPE") or environ.get("CONTENT_TYPE")
        exchange = Exchange(content_type, environ.get("HTTP_ACCEPT"))
        stages = tasks if media_type(content_type or "") == TASK_TYPE else None
        if stages is None and script.hooks:
            stages = ScriptStages(engine, script, content_type, flask.request.headers)
        problem = ""

        def answer(take_body: Callable[[], bytes]) -> Reply:
            exchange.lap("wait")
            exchange.body = take_body()
            exchange.lap("read")
            return engine.answer(exchange, stages) if exchange.body else Reply(b"", JSON)

        try:
            with receiver.receive(environ, content_type) as take_body:
                exchange.lap("read")
                reply = scoring.run(partial(answer, take_body))
            response = _to_response(reply)
            exchange.lap("encode")
        except Exception as error:
            response = _to_error_response(error)
            said = redact(response.get_json()["error"])
            problem = f" error={json.dumps(said, ensure_ascii=False)}"
        length = len(exchange.body) or int(environ.get("CONTENT_LENGTH") or 0)
        chunked = "HTTP_TRANSFER_ENCODING" in environ
        if chunked or (length > SMALL_BODY_BYTES and (problem or exchange.marked)):
            # These leave cycles that hold megabytes in too few objects to start the collector.
            # It is quick, since it skips all that was frozen before the fork.
            gc.collect()
        _log_request(exchange, length, response, problem)
        return response

    @app.errorhandler(HTTPException)
    def no_such_route(error: HTTPException) -> flask.Response:
        flask.request.environ["wsgi.input"].abandon()
        return _to_error_response(Refusal(error.code or 500, f"{error.name}. Use {ROUTES}."))

    return app


def _to_error_response(error: Exception) -> flask.Response:
    status, body = error_reply(error)
    return _to_response(Reply(json.dumps(body).encode(), JSON, status))


def _to_response(reply: Reply) -> flask.Response:
    options: dict[str, Any] = {"status": reply.status, "content_type": reply.content_type}
    if isinstance(reply.body, bytes):
        return flask.Response(reply.body, headers=reply.headers, **options)
    length = {"Content-Length": str(reply.body.tell())}
    reply.body.seek(0)
    chunks = wrap_file(flask.request.environ, reply.body, MB)
    return flask.Response(chunks, headers=length, direct_passthrough=True, **options)


def _log_request(exchange: Exchange, received: int, response: flask.Response, problem: str) -> None:
    logger.info(
        "invocation status=%d rows=%s marked=%d bytes_in=%d bytes_out=%s %s%s",
        response.status_code,
        "?" if exchange.rows is None else exchange.rows,
        exchange.marked,
        received,
        response.content_length,
        " ".join(f"{stage}_ms={1000 * took:.1f}" for stage, took in list(exchange.seconds.items())),
        problem,
    )
