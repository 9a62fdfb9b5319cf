"""Calls to AWS that fail with one plain message. The clients of `storage.aws` do the retrying."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from sparsewire.errors import JobError
from sparsewire.storage import aws

_DENIED = {"AccessDenied", "AccessDeniedException", "403"}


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
        elif self.code in aws.THROTTLED or self.code == "SlowDown":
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


@contextmanager
def _explain_errors(service: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise Refused(error.operation_name, error.response) from error
    except BotoCoreError as error:
        raise JobError(
            f"{service} could not be called: {str(error).rstrip('.')}. "
            "Check your AWS credentials, region and network."
        ) from error


def call(
    service: str, operation: str, region: str | None = None, *, brief: bool = False, **request: Any
) -> Any:
    """Make one call, and outlast minutes of throttling. A `brief` one gives up in seconds."""
    with _explain_errors(service):
        return getattr(aws.client(service, region, brief=brief), operation)(**request)


def list_items(
    service: str,
    operation: str,
    region: str | None,
    *,
    brief: bool = False,
    pages: int | None = None,
    items: str | None = None,
    **request: Any,
) -> Iterator[Any]:
    """The items of a listing, to its end or for so many `pages`.

    `items` is their key in a page, if that has several lists and the first is not the one.
    """
    with _explain_errors(service):
        paginator = aws.client(service, region, brief=brief).get_paginator(operation)
        for page in islice(paginator.paginate(**request), pages):
            yield from page.get(items or paginator.result_keys[0].expression, ())
