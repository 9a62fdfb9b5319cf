"""The three ways to an Engine, each with the `post` of a Server, so one test suits them all."""

import json
import os
from contextlib import contextmanager
from unittest import mock

from sagemaker_inference.content_types import UTF8_TYPES
from sagemaker_inference.errors import BaseInferenceToolkitError

from sparsewire_serve import handler, input_fn, model_fn, output_fn, predict_fn
from sparsewire_serve.failures import error_reply
from support.server import RECORDIO, Answer, model_folder, running

FRONTS = ["server", "script", "hooks"]
SCRIPT = """
    import sparsewire_serve
    def model_fn(model_dir):
        return sparsewire_serve.model_fn(model_dir)
"""


class Hooks:
    """The public hooks in this process, called as the stock container calls them."""

    def __init__(self, folder, variables):
        self.variables = {name: str(value) for name, value in variables.items()}
        self.loaded = handler._Loaded()
        with self.alone():
            self.model = model_fn(str(folder))

    @contextmanager
    def alone(self):
        """As if in a process of their own."""
        loaded = mock.patch.object(handler, "_loaded", self.loaded)
        with mock.patch.dict(os.environ, self.variables), loaded:
            yield

    def post(self, body, content_type=RECORDIO, accept=None):
        if isinstance(body, bytes) and content_type in UTF8_TYPES:
            body = body.decode()
        with self.alone():
            try:
                data = input_fn(body, content_type)
                reply, kind = output_fn(predict_fn(data, self.model), accept)
            except BaseInferenceToolkitError as error:
                return Answer(error.status_code, {}, json.dumps(error_reply(error)[1]).encode())
        return Answer(200, {"Content-Type": kind}, reply)


@contextmanager
def serving(front, folder, model=None, **variables):
    """One of FRONTS for a model, or for the one that is in the folder."""
    folder = model_folder(folder, model, SCRIPT if front == "script" else None)
    if front == "hooks":
        yield Hooks(folder, variables)
    else:
        with running(folder, **variables) as server:
            yield server
