"""Calls to AWS that outlast throttling, and fail with one plain message."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from sparsewire.errors import JobError
from sparsewire.storage import aws

logger = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 15.0
THROTTLED_TRIES = 32  # about five minutes
BRIEF_TRIES = 4

_THROTTLED = {"ThrottlingException", "Throttling", "TooManyRequestsException", "SlowDown"}
_THROTTLED |= {"ThrottledException", "RequestLimitExceeded", "RequestThrottledException"}
_DENIED = {"AccessDenied", "AccessDeniedException", "403"}
# Where a page has its items, and what the request and the reply call the position.
_LISTINGS = {
    "describe_log_streams": ("logStreams", "nextToken", "nextToken"),
    "list_objects_v2": ("Contents", "ContinuationToken", "NextContinuationToken"),
    "list_service_quotas": ("Quotas", "NextToken", "NextToken"),
    "get_products": ("PriceList", "NextToken", "NextToken"),
    "list_transform_jobs": ("TransformJobSummaries", "NextToken", "NextToken"),
}


class Refused(JobError):
    """AWS answered a call with an error."""

    def __init__(self, operation: str, response: dict[str, Any]) -> None:
        super().__init__(operation, response)
        self.operation = operation
        self.response = response
        self.code: str = response["Error"].get("Code", "")
        self.message: str = response["Error"].get("Message", "")

    def __str__(self) -> str:
        remedy = aws.REMEDIES.get(self.code, "")
        if self.denied:
            remedy = "Your AWS credentials need permission for that call."
        elif self.code in _THROTTLED:
            remedy = "The account is making too many such calls. Try again later."
        said = f"AWS refused {self.operation} ({self.code}): {self.message.rstrip('.')}."
        return f"{said} {remedy}".rstrip()

    @property
    def denied(self) -> bool:
        return self.code in _DENIED

    @property
    def not_found(self) -> bool:
        # For a missing job or model, SageMaker gives a general code and says so only in words.
        return (
            "NotFound" in self.code
            or self.code.startswith(("NoSuch", "404"))
            or "could not find" in self.message.lower()
        )


def call(
    service: str, operation: str, region: str | None = None, *, brief: bool = False, **request: Any
) -> Any:
    """Make one call, and outlast minutes of throttling. A `brief` one gives up in seconds."""
    pause, tries = 1.0, BRIEF_TRIES if brief else THROTTLED_TRIES
    while True:
        tries -= 1
        try:
            return getattr(aws.client(service, region, brief=brief), operation)(**request)
        except ClientError as error:
            refused = Refused(error.operation_name, error.response)
            if refused.code not in _THROTTLED or not tries:
                raise refused from error
        except BotoCoreError as error:
            raise JobError(
                f"{service} could not be called: {str(error).rstrip('.')}. "
                "Check your AWS credentials, region and network."
            ) from error
        logger.warning("AWS is throttling %s. Trying again shortly.", refused.operation)
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def list_items(
    service: str,
    operation: str,
    region: str | None,
    *,
    pages: int | None = None,
    items: str | None = None,
    **request: Any,
) -> Iterator[Any]:
    """The items of a listing, page after page, to its end or for so many `pages`."""
    usual, token, next_token = _LISTINGS[operation]
    for _ in islice(count(), pages):
        page = call(service, operation, region, **request)
        yield from page.get(items or usual, ())
        if not page.get(next_token):
            return
        request[token] = page[next_token]
