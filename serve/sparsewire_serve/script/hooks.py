"""Importing the script, and calling its hooks."""

from __future__ import annotations

import importlib
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from sagemaker_inference.errors import BaseInferenceToolkitError, UnsupportedFormatError

from sparsewire.errors import ModelError, SparsewireError
from sparsewire.worker.errors import Refusal
from sparsewire.worker.settings import Settings
from sparsewire_serve.failures import log_stack, summarize_error

# Each hook, and the number of arguments that it takes besides the context.
HOOKS = {
    "pre_model_fn": 1,
    "model_fn": 1,
    "model_warmup_fn": 2,
    "execution_parameters_fn": 0,
    "input_fn": 2,
    "predict_fn": 2,
    "output_fn": 2,
    "transform_fn": 4,
}
STEP_HOOKS = ("input_fn", "predict_fn", "output_fn")
REQUEST_HOOKS = (*STEP_HOOKS, "transform_fn")


class Context:
    """What hooks with a context argument get: the parts of multi-model-server's that they use."""

    def __init__(self, settings: Settings, headers: Any = None) -> None:
        self.system_properties = {"model_dir": settings.model_dir, "gpu_id": None, "batch_size": 1}
        self.model_name = "model"
        self.headers = {} if headers is None else headers
        self.status: int | None = None
        self.reply_headers: dict[str, str] = {}

    @property
    def request_processor(self) -> list[Context]:
        return [self]

    def get_request_properties(self) -> dict[str, str]:
        return dict(self.headers)

    def get_request_property(self, key: str) -> Any:
        return self.headers.get(key)

    def get_all_request_header(self, idx: int) -> dict[str, str]:
        return self.get_request_properties()

    def get_request_header(self, idx: int, key: str) -> Any:
        return self.get_request_property(key)

    def set_response_header(self, idx: int, key: str, value: str) -> None:
        self.reply_headers[key] = value

    def set_response_content_type(self, idx: int, value: str) -> None:
        self.set_response_header(idx, "Content-Type", value)

    def set_response_status(self, code: int = 200, phrase: str = "", idx: int = 0) -> None:
        self.status = code


class Script:
    """The hooks that a script has of its own. Ours, if it only imports them, do not count."""

    def __init__(self, module: ModuleType | None = None) -> None:
        found = {name: getattr(module, name, None) for name in HOOKS}
        self.hooks: dict[str, Callable[..., Any]] = {
            name: hook for name, hook in found.items() if callable(hook) and not _is_ours(hook)
        }
        self.calls_ours = module is not None and any(map(_is_ours, vars(module).values()))
        # With hooks of its own it was written for the stock container, unless it takes our input.
        self.written_for_stock = bool(self.hooks) and not _is_ours(found["input_fn"])
        # Whether the model gets the rows as we decode them, with no hook in between.
        self.passes_rows_on = not self.hooks.keys() & {"input_fn", "predict_fn", "transform_fn"}
        self._with_context = {
            name for name, hook in self.hooks.items() if _wants_context(name, hook)
        }
        if "transform_fn" in self and any(name in self for name in STEP_HOOKS):
            raise ModelError(
                "the script has a transform_fn as well as an input_fn, predict_fn or output_fn. "
                "It replaces those three, so remove it or them."
            )

    def __contains__(self, name: str) -> bool:
        return name in self.hooks

    def call(self, name: str, context: Context, *arguments: Any) -> Any:
        """Call a hook. What it raises becomes one of our errors, unless it has a status."""
        try:
            return self.hooks[name](*arguments, *([context] if name in self._with_context else []))
        except (SparsewireError, BaseInferenceToolkitError, MemoryError):
            raise
        except UnsupportedFormatError as error:
            status = 406 if name == "output_fn" else 415
            raise Refusal(status, str(error).partition("\n")[0]) from None
        except (Exception, SystemExit) as error:
            raise _wrap_error(name, error, from_request=name in REQUEST_HOOKS) from error


def _is_ours(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return home in ("sparsewire_serve", "sparsewire_serve.handler")


def _wants_context(name: str, hook: Callable[..., Any]) -> bool:
    """The toolkit fills any extra argument, and the stock container none. This suits both."""
    try:
        extra = list(inspect.signature(hook).parameters.values())[HOOKS[name] :]
    except ValueError:  # a built-in
        return False
    if not extra or extra[0].kind not in (extra[0].POSITIONAL_ONLY, extra[0].POSITIONAL_OR_KEYWORD):
        return False
    return extra[0].default is extra[0].empty or extra[0].name.strip("_") in ("context", "ctx")


def _wrap_error(what: str, error: BaseException, *, from_request: bool) -> ModelError:
    """Name the script's line. An error that arose from a request must not quote its data."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, importlib.__file__) and frame.filename[:1] != "<"
    ]
    place = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    if from_request:
        return ModelError(f"the script's {what}{place} raised {summarize_error(error)}")
    log_stack(error)
    advice = ""
    if isinstance(error, ModuleNotFoundError):
        advice = (
            ". List it in a requirements.txt beside the script. Only the image installs those: "
            "outside it, run `pip install -r requirements.txt` yourself."
        )
    return ModelError(f"the script's {what}{place} raised {type(error).__name__}: {error}{advice}")


def import_script(module: str | None) -> Script:
    if module is None:
        return Script()
    try:
        imported = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise _wrap_error("import", error, from_request=False) from error
    return Script(imported)
