"""Calls to AWS that outlast throttling, and fail with one plain message."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from sparsewire.errors import JobError
from sparsewire.storage import aws

logger = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 60.0

_THROTTLED = {"ThrottlingException", "Throttling", "TooManyRequestsException", "SlowDown"}
_DENIED = {"AccessDenied", "AccessDeniedException", "403"}
# Where a page has its items, and what the request and the reply call the position.
_LISTINGS = {
    "describe_log_streams": ("logStreams", "nextToken", "nextToken"),
    "list_objects_v2": ("Contents", "ContinuationToken", "NextContinuationToken"),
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
        remedy = " Your AWS credentials need permission for that call." if self.denied else ""
        return f"AWS refused {self.operation} ({self.code}): {self.message.rstrip('.')}.{remedy}"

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


def call(service: str, operation: str, region: str | None = None, **request: Any) -> Any:
    """Make one call. botocore retries for a while; throttling is retried here without end."""
    pause = 1.0
    while True:
        try:
            return getattr(aws.client(service, region), operation)(**request)
        except ClientError as error:
            refused = Refused(error.operation_name, error.response)
            if refused.code not in _THROTTLED:
                raise refused from error
        except BotoCoreError as error:
            raise JobError(
                f"{service} could not be called: {str(error).rstrip('.')}. "
                "Check your AWS credentials, region and network."
            ) from error
        logger.warning("AWS is throttling %s. Trying again shortly.", refused.operation)
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def listed(service: str, operation: str, region: str | None, **request: Any) -> Iterator[Any]:
    """The items of a listing, page after page."""
    items, token, next_token = _LISTINGS[operation]
    while True:
        page = call(service, operation, region, **request)
        yield from page.get(items, ())
        if not page.get(next_token):
            return
        request[token] = page[next_token]
