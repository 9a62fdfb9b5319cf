"""The serving stack. Its public part is four hooks, and a handler for sagemaker-inference.

Our server    __main__ > startup > master > worker; a request is app > body > Engine.answer
supervisor    in a transform job, outlives a server that fails, and tells SageMaker why
script/       a user's hooks, in place of some stages of that same Engine.answer
stock_relay   on AWS's stock image, starts our server and passes each request to it
handler       the public hooks, by which someone else's server calls the Engine's stages
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparsewire_serve.handler import Handler, input_fn, model_fn, output_fn, predict_fn

__all__ = ["Handler", "input_fn", "model_fn", "output_fn", "predict_fn"]


def __getattr__(name: str) -> Any:
    # Lazy, because the server must set its thread counts before NumPy is imported.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sparsewire_serve import handler

    return getattr(handler, name)
