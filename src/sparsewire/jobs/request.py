"""The caller's arguments, checked before anything is read."""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from sparsewire.core.reading import Reading, checked_reading
from sparsewire.core.settings import Settings
from sparsewire.errors import UsageError
from sparsewire.jobs.destination import as_destination, is_folder

_NAME = re.compile(r"[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?")
_MODEL_OPTIONS = ("code", "requirements", "from_step", "input_layout")
# The client must know of these, so they are set by its arguments and not by `environment`.
_OWN_VARIABLES = {
    "SPARSEWIRE_METHOD": "method",
    "SPARSEWIRE_TOP_K": "top_k",
    "SPARSEWIRE_ON_ERROR": "on_error",
    "SPARSEWIRE_ID_COLUMN": "id_column",
}


@dataclass(frozen=True)
class Order:
    """What `transform` was asked for. Its docstring describes the fields."""

    model: Any
    data: Any
    ids: Any
    format: str | None
    wire_format: str
    accept: str | None
    overwrite: bool
    exact_text: bool
    rehearse: bool
    dry_run: bool
    name: str
    destination: str | None
    model_options: dict[str, Any]
    reading: Reading
    settings: Settings
    environment: dict[str, str]

    @property
    def marking(self) -> bool:
        return self.settings.on_error == "mark"

    @property
    def reading_given(self) -> dict[str, Any]:
        """The options for reading files that differ from their defaults."""
        options = {"format": self.format, **vars(self.reading)}
        return {k: value for k, value in options.items() if value != getattr(Reading, k, None)}

    def server_environment(self, reading: Reading, model_width: int | None) -> dict[str, str]:
        """The job's variables, for records that the server must read in this way."""
        shared = (vars(reading).keys() & vars(self.settings).keys()) - {"n_features"}
        settings = replace(self.settings, **{name: getattr(reading, name) for name in shared})
        if model_width is None:
            settings = replace(settings, n_features=reading.n_features)
        return self.environment | settings.to_environ()


def checked_order(arguments: Mapping[str, Any]) -> Order:
    """From `transform`'s arguments by name. Those that are left over say how to read."""
    rest = dict(arguments)
    take = rest.pop
    plain = ("model", "data", "ids", "format", "wire_format", "accept")
    switches = ("overwrite", "exact_text", "rehearse", "dry_run")
    output = take("output")
    destination = None if output is None else as_destination(output)
    if rest["accept"] is not None and not is_folder(destination):
        raise UsageError("accept is the type of the raw .out files. Give a folder as the output.")
    return Order(
        **{name: take(name) for name in plain + switches},
        name=_name(take("name")),
        destination=destination,
        model_options={name: take(name) for name in _MODEL_OPTIONS},
        settings=_settings(take("method"), take("top_k"), take("on_error")),
        environment=_environment(take("environment") or {}),
        reading=checked_reading(**rest),
    )


def _name(name: Any) -> str:
    if name is None:
        return time.strftime("sparsewire-%Y%m%d-%H%M%S-", time.gmtime()) + secrets.token_hex(3)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"the job's name is {name!r}, but must be 1 to 63 letters, digits and inner hyphens."
        )
    return name


def _settings(method: Any, top_k: Any, on_error: Any) -> Settings:
    methods = method.split(",") if isinstance(method, str) else method
    if not (
        isinstance(methods, list | tuple)
        and methods
        and all(isinstance(name, str) and name.strip().isidentifier() for name in methods)
    ):
        raise UsageError(f"method is {method!r}, but must be a name, or 'predict' and one other.")
    if top_k is not None and (
        isinstance(top_k, bool) or not isinstance(top_k, Integral) or int(top_k) < 1
    ):
        raise UsageError(f"top_k is {top_k!r}, but must be a whole number, 1 or more.")
    if on_error not in ("fail", "mark"):
        raise UsageError(f"on_error is {on_error!r}, but must be 'fail' or 'mark'.")
    names = tuple(name.strip() for name in methods)
    return Settings(method=names, top_k=None if top_k is None else int(top_k), on_error=on_error)


def _environment(given: Mapping[str, Any]) -> dict[str, str]:
    environment = {}
    for name, value in given.items():
        if name in _OWN_VARIABLES:
            raise UsageError(f"do not set {name} in the environment. Use {_OWN_VARIABLES[name]}.")
        if not isinstance(value, str | int | os.PathLike) or not re.fullmatch(
            r"[A-Za-z_]\w*", str(name)
        ):
            raise UsageError(f"environment must map variables' names to text, unlike {name!r}.")
        environment[name] = str(value)
    Settings.from_environ(environment)
    return environment
