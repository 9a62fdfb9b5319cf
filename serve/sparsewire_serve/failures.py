"""Errors as HTTP replies. They end up in CloudWatch, so they hold no traceback and no row data."""

from __future__ import annotations

import logging
import re
import traceback
from typing import Any

from sagemaker_inference.errors import BaseInferenceToolkitError

from sparsewire.errors import DataError, SparsewireError
from sparsewire.worker.errors import Refusal

logger = logging.getLogger(__name__)

# Where exceptions usually quote their input: between quotes, or from a bracket on.
QUOTED = re.compile(r"""(?<!\w)b?(['"]).*\1|[\[{].*""")


def error_reply(error: BaseException) -> tuple[int, dict[str, Any]]:
    """The status and the JSON body for an exception."""
    if isinstance(error, DataError):
        place = {"record": error.record, "offset": error.offset}
        return 400, {"error": str(error), "cause": error.cause, **place}
    if isinstance(error, Refusal | BaseInferenceToolkitError):
        status, message = int(error.status_code), str(error.message)
    elif isinstance(error, SparsewireError):
        status, message = 500, str(error)
    elif isinstance(error, MemoryError):
        status, message = 413, "there is not enough memory for this request. Send fewer rows."
    else:
        log_stack(error)
        status, message = 500, f"{summarize_error(error)} The server's log shows where."
    return status, {"error": message, "cause": message, "record": None, "offset": None}


def summarize_error(error: BaseException) -> str:
    """An unforeseen exception's type and first line, less whatever may be the request's data."""
    text = QUOTED.sub("...", str(error).partition("\n")[0][:300]).rstrip(".: ")
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def log_stack(error: BaseException) -> None:
    stack = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s was raised here:\n%s", type(error).__name__, stack.rstrip())


def log_warning(message: Any, category: type[Warning], file: str, line: int, *_: Any) -> None:
    """As `warnings.showwarning`. A model's warning may quote the rows too."""
    text = QUOTED.sub("...", str(message).partition("\n")[0])
    logger.info("%s:%d: %s: %s", file, line, category.__name__, text)
