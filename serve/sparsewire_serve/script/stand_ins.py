"""Stand-ins for the parts of `sagemaker_containers` that inference scripts import.

That package needs a Flask from before 2020. These exist only inside the server's process.
"""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import flask
import numpy as np
from numpy.typing import NDArray
from sagemaker_inference import content_types, decoder, encoder, errors

from sparsewire.errors import DataError
from sparsewire.formats.json.tensors import parse_json
from sparsewire.formats.registry import media_type
from sparsewire.worker.errors import Refusal


class Response(flask.Response):
    """Flask's, with an `accept` that has no effect in second place, and JSON by default."""

    default_mimetype = content_types.JSON

    def __init__(
        self,
        response: Any = None,
        accept: str | None = None,
        status: int = 200,
        headers: Any = None,
        mimetype: str | None = None,
        direct_passthrough: bool = False,
    ) -> None:
        super().__init__(
            response, status, headers, mimetype=mimetype, direct_passthrough=direct_passthrough
        )


def npy_to_numpy(npy_array: bytes) -> Any:
    """Unlike the original, this never unpickles."""
    try:
        return np.lib.format.read_array(io.BytesIO(npy_array), allow_pickle=False)
    except Exception:  # NumPy parses the header as Python, with all the errors of that
        raise DataError(
            "the body is not a whole npy file of numbers or text. Arrays of objects are "
            "refused, since loading them can run code."
        ) from None


def json_to_numpy(string_like: str | bytes, dtype: Any = None) -> NDArray[Any]:
    value = parse_json(string_like.encode() if isinstance(string_like, str) else string_like)
    try:
        return np.array(value, dtype=dtype)
    except (ValueError, TypeError, OverflowError):
        raise DataError("the JSON is not a list of rows of one length and type.") from None


def csv_to_numpy(string_like: str | bytes, dtype: Any = None) -> NDArray[Any]:
    """Numbers if every cell is one, else text. A single row or column is a vector."""
    try:
        text = string_like if isinstance(string_like, str) else string_like.decode()
        cells = np.array(list(csv.reader(io.StringIO(text), strict=True))).squeeze()
    except (ValueError, csv.Error):
        raise DataError("the body is not CSV in UTF-8 with rows of one length.") from None
    try:
        return cells.astype(dtype)
    except ValueError:
        if dtype is None:
            return cells
        raise DataError(f"a cell of the CSV is not a {np.dtype(dtype)}.") from None


def array_to_npy(array_like: Any) -> bytes:
    return bytes(encoder.encode(array_like, content_types.NPY))


def array_to_json(array_like: Any) -> str:
    return str(encoder.encode(array_like, content_types.JSON))


def array_to_csv(array_like: Any) -> str:
    table = np.atleast_1d(array_like)
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(table[:, None] if table.ndim == 1 else table)
    return stream.getvalue()


def array_to_recordio_protobuf(array_like: Any, labels: Any = None) -> bytes:
    from sparsewire.formats import codec

    rows = array_like.reshape(1, -1) if len(array_like.shape) == 1 else array_like
    return codec.encode(rows, "recordio", labels=labels)


DECODERS: dict[str, Callable[[Any], Any]] = {
    content_types.JSON: json_to_numpy,
    content_types.CSV: csv_to_numpy,
    content_types.NPY: npy_to_numpy,
}
ENCODERS: dict[str, Callable[[Any], str | bytes]] = {
    content_types.JSON: array_to_json,
    content_types.CSV: array_to_csv,
    content_types.NPY: array_to_npy,
}


def decode(obj: str | bytes, content_type: str) -> Any:
    return _choose(DECODERS, content_type, 415)(obj)


def encode(array_like: Any, content_type: str) -> str | bytes:
    encoded: str | bytes = _choose(ENCODERS, content_type, 406)(array_like)
    return encoded


class _Unsupported(Refusal, errors.UnsupportedFormatError):  # type: ignore[misc]
    pass


def _choose(table: dict[str, Any], content_type: str, status: int) -> Any:
    if media_type(content_type) not in table:
        message = f"{content_type[:100]!r} is not supported. Use one of: {', '.join(table)}."
        raise _Unsupported(status, message)
    return table[media_type(content_type)]


def install() -> None:
    """Make the stand-ins importable, and stop the toolkit's own decoder from unpickling."""
    decoder._npy_to_numpy = decoder._decoder_map[content_types.NPY] = npy_to_numpy
    functions = (*DECODERS.values(), *ENCODERS.values(), array_to_recordio_protobuf, decode, encode)
    parts = {
        "worker": _module("sagemaker_containers._worker", Response=Response),
        "encoders": _module("sagemaker_containers._encoders", **{f.__name__: f for f in functions}),
        "content_types": content_types,
        "errors": errors,
    }
    # AWS's example scripts import these too, and never use them.
    unused = {
        name: _module(f"sagemaker_containers._{name}")
        for name in ("env", "modules", "server", "transformer")
    }
    framework = _module("sagemaker_containers.beta.framework", **parts, **unused)
    beta = _module("sagemaker_containers.beta", framework=framework)
    _module("sagemaker_containers", beta=beta, **{f"_{name}": part for name, part in parts.items()})


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    for key, member in members.items():
        if isinstance(member, ModuleType):
            sys.modules[f"{name}.{key}"] = member
    return module
