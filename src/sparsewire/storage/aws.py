"""boto3 sessions and clients, configured the way boto3 itself is and shared between threads."""

from __future__ import annotations

import logging
import os
import random
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

logger = logging.getLogger(__name__)

ATTEMPTS = 8
THROTTLED_ATTEMPTS = 32  # about five minutes
BRIEF_THROTTLED_ATTEMPTS = 4
CONFLICT_ATTEMPTS = 5
LONGEST_PAUSE_SECONDS = 15.0
CONNECTIONS = 32
# For each of a host's addresses, in each attempt. With botocore's 60, a worker in a VPC that has
# no route to S3 could be billed for an hour before it failed.
CONNECT_SECONDS = 5
DIRECTORY_BUCKET_SUFFIX = "--x-s3"

THROTTLED = {"ThrottlingException", "Throttling", "TooManyRequestsException"}
THROTTLED |= {"ThrottledException", "RequestLimitExceeded", "RequestThrottledException"}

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


def read_bucket_region(reply: dict[str, dict[str, dict[str, str]]]) -> str | None:
    return reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")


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
    config = Config(
        retries=retries, connect_timeout=CONNECT_SECONDS, max_pool_connections=CONNECTIONS
    )
    if brief:
        config = Config(retries={"total_max_attempts": 1}, connect_timeout=2, read_timeout=10)
    made = boto_session.client(service, region_name=region, config=config)
    limit = BRIEF_THROTTLED_ATTEMPTS if brief else THROTTLED_ATTEMPTS
    made.meta.events.register_last("needs-retry", partial(_pause_before_retry, limit))
    return made


def _pause_before_retry(
    limit: int, *, attempts: int, response: Any, operation: Any, **_: Any
) -> float | None:
    """Seconds after which botocore is to try again where its own rules give up, or None.

    A higher `max_attempts` would not do: a machine that is offline would wait for minutes too,
    and botocore's retry quota runs out during a long job that is often throttled.
    """
    if response is None:
        return None
    reply, parsed = response
    if parsed.get("Error", {}).get("Code") in THROTTLED and attempts < limit:
        logger.warning("AWS is throttling %s. Trying again shortly.", operation.name)
        first = 1.0
    elif (operation.name, reply.status_code) == ("PutObject", 409) and attempts < CONFLICT_ATTEMPTS:
        first = 0.1  # another request was changing the key
    else:
        return None
    return random.uniform(0.5, 1) * min(first * (1 << (attempts - 1)), LONGEST_PAUSE_SECONDS)


def _forget() -> None:
    """A forked child must not share its parent's connections, nor wait for its threads."""
    global _lock
    _lock = threading.RLock()
    _session.cache_clear()
    _client.cache_clear()


os.register_at_fork(after_in_child=_forget)
