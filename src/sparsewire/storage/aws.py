"""boto3 sessions and clients, configured the way boto3 itself is and shared between threads."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

ATTEMPTS = 8
CONNECTIONS = 32

_RENEW = "Your AWS credentials have expired. Renew them, with `aws sso login` for example."
_CHECK_KEYS = "AWS does not accept your credentials. Check AWS_PROFILE, or the keys and the token."
# By the error's code: what to do, where the status would mislead.
REMEDIES = {
    **dict.fromkeys(("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"), _RENEW),
    **dict.fromkeys(("InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"), _CHECK_KEYS),
    **dict.fromkeys(("InvalidClientTokenId", "UnrecognizedClientException"), _CHECK_KEYS),
    "RequestTimeTooSkewed": "This machine's clock is wrong. Set it.",
}

_chosen: ContextVar[Any] = ContextVar("boto3 session", default=None)
_lock = threading.RLock()  # clients are thread-safe, but making one is not


@contextmanager
def using(boto_session: Any) -> Iterator[None]:
    """Use this session inside the block. None changes nothing.

    A new thread does not inherit it: start its work with `contextvars.copy_context().run`.
    """
    token = _chosen.set(boto_session or _chosen.get())
    try:
        yield
    finally:
        _chosen.reset(token)


def session() -> Any:
    """The session given to `using`, else boto3's default one, else one from the environment."""
    import boto3

    with _lock:
        return _chosen.get() or boto3.DEFAULT_SESSION or _session(_environment())


def client(service: str, region: str | None = None, *, brief: bool = False) -> Any:
    """A `brief` one tries once, for seconds: a VPC may have no route to a service at all."""
    with _lock:
        return _client(session(), service, region, brief, _environment())


def dns_suffix(region: str) -> str:
    """The domain of a region's partition: amazonaws.com, amazonaws.com.cn, amazonaws.eu..."""
    from botocore.loaders import Loader

    for partition in Loader().load_data("partitions")["partitions"]:
        if re.match(partition["regionRegex"], region):
            return str(partition["outputs"]["dnsSuffix"])
    return "amazonaws.com"  # as botocore has it for a region that it does not know


def _environment() -> frozenset[tuple[str, str]]:
    return frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


@lru_cache(maxsize=4)
def _session(environment: object) -> Any:
    import boto3

    return boto3.Session()


@lru_cache(maxsize=32)
def _client(
    boto_session: Any, service: str, region: str | None, brief: bool, environment: object
) -> Any:
    from botocore.config import Config

    setting = boto_session._session.get_config_variable
    retries = {
        "mode": "adaptive" if setting("retry_mode") == "adaptive" else "standard",
        "total_max_attempts": setting("max_attempts") or ATTEMPTS,
    }
    config = Config(retries=retries, max_pool_connections=CONNECTIONS)
    if brief:
        config = Config(retries={"total_max_attempts": 1}, connect_timeout=2, read_timeout=10)
    return boto_session.client(service, region_name=region, config=config)


def _forget() -> None:
    """A forked child must not share its parent's connections, nor wait for its threads."""
    global _lock
    _lock = threading.RLock()
    _session.cache_clear()
    _client.cache_clear()


os.register_at_fork(after_in_child=_forget)
