"""Amazon S3 as a store. See `files.Backend` for the contract.

- Uploads go in parts, several at a time, with no local copy. A failed one is aborted.
- Errors 500 and 503 are retried with backoff; `AWS_MAX_ATTEMPTS` sets how often.
- A dropped download resumes at the same byte of the same version, and fails if the object has been
  replaced.
- Not overwriting is a conditional write (`If-None-Match`), which other S3 stores may ignore.
"""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from sparsewire.errors import Denied, NotFound, StorageError, UsageError
from sparsewire.storage import aws
from sparsewire.storage.paths import (
    Archived,
    FileInfo,
    changed_error,
    parent,
    split_bucket,
    taken_error,
)
from sparsewire.storage.remote import RemoteReader

logger = logging.getLogger(__name__)

PART_BYTES = 8 * 2**20
PARTS_IN_FLIGHT = 4
# S3 takes 10,000 parts. Doubling their size this often reaches its 5 TB without knowing the size.
PARTS_PER_DOUBLING = 1000
COPY_BYTES = 2**30  # in one request

_ARCHIVE_CLASSES = ("GLACIER", "DEEP_ARCHIVE")  # GLACIER_IR is read like any other
_CHECK_POLICY = (
    "Check your credentials and their policy. If it is a requester-pays bucket, copy the files "
    "first, with `aws s3 cp --request-payer requester`."
)
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")
_CONFLICT = "Another request was changing this key, and nothing was written. Write it again."
_REMEDIES = {
    **aws.REMEDIES,
    "400": "It gave no reason. The usual one is that your AWS credentials have expired.",
    "ConditionalRequestConflict": _CONFLICT,
    "OperationAborted": _CONFLICT,
    "InvalidObjectState": "The object is archived. Restore it first.",
    "NoSuchUpload": "The upload was aborted, perhaps by a lifecycle rule. Write it again.",
    "PermanentRedirect": "The bucket is in another region. Set AWS_DEFAULT_REGION to that one.",
}


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _refusal(failed: str, detail: dict[str, str], status: int) -> StorageError:
    said = f"S3 answered {detail.get('Code')} ({detail.get('Message')})"
    kind, remedy = {
        403: (Denied, _CHECK_POLICY),
        404: (NotFound, "Check the bucket and the key."),
    }.get(status, (StorageError, "It was retried; try again later." * (status >= 500)))
    if detail.get("Code") == "InvalidObjectState":  # a 403, but no policy is to blame
        kind = StorageError
    remedy = _REMEDIES.get(detail.get("Code", ""), remedy)
    return kind(f"{failed}: {said}. {remedy}".rstrip())


@contextmanager
def _explain_errors(action: str, uri: str) -> Iterator[None]:
    failed = f"cannot {action} {uri}"
    try:
        yield
    except ClientError as error:
        raise _refusal(failed, error.response.get("Error", {}), _status(error)) from error
    except RuntimeError as error:  # all that botocore raises if renewing them does not help
        if "still expired" not in str(error):
            raise
        raise StorageError(f"{failed}: {aws.REMEDIES['ExpiredToken']}") from error
    except NoCredentialsError as error:
        raise StorageError(
            f"{failed}: no AWS credentials were found. Run `aws configure`, or set AWS_PROFILE."
        ) from error
    except BotoCoreError as error:
        raise StorageError(f"{failed}: {error}") from error


def _address(uri: str) -> dict[str, str]:
    bucket, key = split_bucket(uri)
    if bucket.startswith("arn:"):
        raise UsageError(
            f"{uri} names an access point by its ARN. Use the access point's alias, as in "
            "s3://NAME-s3alias/key, or its bucket."
        )
    return {"Bucket": bucket, "Key": key}


def stat(uri: str) -> FileInfo:
    with _explain_errors("open", uri):
        client = aws.client("s3")
        try:
            head = client.head_object(**_address(uri))
        except ClientError as error:
            if _status(error) == 400:  # the reply to a HEAD has no body, so a GET must say why
                client.get_object(**_address(uri), Range="bytes=0-0")["Body"].close()
            raise
    archived = head.get("StorageClass") in _ARCHIVE_CLASSES or "ArchiveStatus" in head
    restored = 'ongoing-request="false"' in head.get("Restore", "")
    kind = Archived if archived and not restored else FileInfo
    return kind(uri, head["ContentLength"], head["ETag"].strip('"'))


def changed_at(uri: str) -> float:
    with _explain_errors("open", uri):
        return float(aws.client("s3").head_object(**_address(uri))["LastModified"].timestamp())


def find_region(uri: str) -> str:
    """That of its bucket, which S3 names even when it refuses."""
    with _explain_errors("open", uri):
        client = aws.client("s3")
        try:
            reply = client.head_bucket(Bucket=_address(uri)["Bucket"])
        except ClientError as error:
            reply = error.response
    return aws.read_bucket_region(reply) or str(client.meta.region_name)


def scan(prefix: str, recursive: bool, hidden: bool) -> Iterator[FileInfo]:
    bucket, key = _address(prefix).values()
    # A directory bucket lists only whole folders.
    listed = parent(key) if bucket.endswith(aws.DIRECTORY_BUCKET_SUFFIX) else key
    options = {} if recursive else {"Delimiter": "/"}
    with _explain_errors("list", prefix):
        paginator = aws.client("s3").get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=bucket, Prefix=listed, **options):
            for item in page.get("Contents", ()):
                if item["Key"].startswith(key):
                    kind = Archived if item.get("StorageClass") in _ARCHIVE_CLASSES else FileInfo
                    yield kind(
                        f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"].strip('"')
                    )


def open_raw(uri: str, listed: FileInfo | None = None) -> RemoteReader:
    info = listed or stat(uri)
    with _explain_errors("read", uri):
        client = aws.client("s3")

    def fetch(start: int, stop: int) -> Any:
        with _explain_errors("read", uri):
            try:
                return client.get_object(
                    **_address(uri), Range=f"bytes={start}-{stop - 1}", IfMatch=f'"{info.etag}"'
                )["Body"]
            except ClientError as error:
                if _status(error) in (404, 412, 416):
                    raise changed_error(uri) from error
                raise

    return RemoteReader(info, fetch, (BotoCoreError, HTTPError, OSError))


def remove(uri: str) -> None:
    with _explain_errors("remove", uri):
        aws.client("s3").delete_object(**_address(uri))


def remove_batch(uris: Sequence[str]) -> list[StorageError]:
    """Remove up to 1,000 objects of one bucket. Returns an error for each one that stays."""
    bucket = split_bucket(uris[0])[0]
    keys = [{"Key": split_bucket(uri)[1]} for uri in uris if not _NOT_IN_XML.search(uri)]
    singly = list(filter(_NOT_IN_XML.search, uris))
    errors: list[StorageError] = []
    with _explain_errors("remove", f"{uris[0]} and {len(uris) - 1:,} more"):
        request = {"Bucket": bucket, "Delete": {"Objects": keys, "Quiet": True}}
        reply = aws.client("s3").delete_objects(**request) if keys else {}
    for failure in reply.get("Errors", ()):
        uri = f"s3://{bucket}/{failure['Key']}"
        if failure.get("Code") == "AccessDenied":
            errors.append(_refusal(f"cannot remove {uri}", failure, 403))
        else:  # botocore does not retry a key that fails inside a successful reply
            singly.append(uri)
    for uri in singly:
        try:
            remove(uri)
        except StorageError as error:
            errors.append(error)
    return errors


def copy(source: str, uri: str, kms_key: str | None) -> None:
    """Copy within S3, without the bytes passing through this machine."""
    from boto3.s3.transfer import TransferConfig, TransferManager

    # Copying the source's tags or annotations would need four further permissions.
    options = {"TaggingDirective": "REPLACE", **_encryption(kms_key)}
    if "AnnotationDirective" in TransferManager.ALLOWED_COPY_ARGS:  # an older boto3 refuses it
        options["AnnotationDirective"] = "EXCLUDE"
    sizes = TransferConfig(multipart_threshold=COPY_BYTES, multipart_chunksize=COPY_BYTES)
    with _explain_errors(f"copy {source} to", uri):
        aws.client("s3").copy(_address(source), **_address(uri), ExtraArgs=options, Config=sizes)


def _encryption(kms_key: str | None) -> dict[str, str]:
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}


class Upload:
    """One PUT for a small object, else a multipart upload with a few parts in flight."""

    def __init__(self, uri: str, overwrite: bool, kms_key: str | None) -> None:
        self._uri = uri
        with _explain_errors("write", uri):
            self._client = aws.client("s3")
        self._address = _address(uri)
        self._condition = {} if overwrite else {"IfNoneMatch": "*"}
        self._mark = {"sparsewire-upload": secrets.token_hex(8)}
        self._settings = {"Metadata": self._mark, **_encryption(kms_key)}
        self._buffer = bytearray()
        self._size = 0
        self._multipart: dict[str, str] = {}
        self._parts: list[Future[dict[str, Any]]] = []
        self._pool = ThreadPoolExecutor(PARTS_IN_FLIGHT, "sparsewire-upload")
        # botocore adds a CRC32 to each part unless told not to, and S3 must expect the same.
        policy = getattr(self._client.meta.config, "request_checksum_calculation", None)
        self._checksum = {"ChecksumAlgorithm": "CRC32"} if policy == "when_supported" else {}

    def write(self, data: memoryview) -> None:
        self._size += len(data)
        while data:
            room = (PART_BYTES << len(self._parts) // PARTS_PER_DOUBLING) - len(self._buffer)
            self._buffer += data[:room]
            if len(data) >= room:
                with _explain_errors("write", self._uri):
                    self._send_buffer()
            data = data[room:]

    def _send_buffer(self) -> None:
        if not self._multipart:
            started = self._client.create_multipart_upload(
                **self._address, **self._settings, **self._checksum
            )
            self._multipart = {**self._address, "UploadId": started["UploadId"]}
        if len(self._parts) >= PARTS_IN_FLIGHT:
            self._parts[-PARTS_IN_FLIGHT].result()
        body, self._buffer = self._buffer, bytearray()
        self._parts.append(self._pool.submit(self._send_part, len(self._parts) + 1, body))

    def _send_part(self, number: int, body: bytearray) -> dict[str, Any]:
        reply = self._client.upload_part(
            **self._multipart, **self._checksum, PartNumber=number, Body=body
        )
        proofs = {name: reply[name] for name in ("ETag", "ChecksumCRC32") if name in reply}
        return {"PartNumber": number, **proofs}

    def seal(self) -> None:
        with _explain_errors("write", self._uri):
            if self._buffer:
                self._send_buffer()
            for part in self._parts:
                part.result()
        self._pool.shutdown()

    def commit(self) -> FileInfo:
        with _explain_errors("write", self._uri):
            try:
                reply = self._finish()
            except ClientError as error:
                # If the reply to a success is lost, the retry finds our own object in its way.
                reply = self._own_object()
                if reply is None:
                    if _status(error) == 412 or (_status(error) == 409 and self._is_taken()):
                        raise taken_error(self._uri) from error
                    raise
        self._pool.shutdown()
        return FileInfo(self._uri, self._size, reply["ETag"].strip('"'))

    def _finish(self) -> Any:
        if not self._multipart:
            return self._client.put_object(
                **self._address, **self._settings, **self._condition, Body=self._buffer
            )
        if self._buffer:
            self._send_buffer()
        # After a 409, S3 wants every part sent anew. They are gone, so that is the caller's to do.
        parts = {"Parts": [part.result() for part in self._parts]}
        return self._client.complete_multipart_upload(
            **self._multipart, **self._condition, MultipartUpload=parts
        )

    def _is_taken(self) -> bool:
        with suppress(ClientError):
            return bool(self._condition and self._client.head_object(**self._address))
        return False

    def _own_object(self) -> Any:
        with suppress(ClientError):
            head = self._client.head_object(**self._address)
            if self._mark.items() <= {k.lower(): v for k, v in head["Metadata"].items()}.items():
                return head
        return None

    def abort(self) -> None:
        self._pool.shutdown(cancel_futures=True)  # a part that landed after the abort would stay
        if not self._multipart:
            return
        try:
            self._client.abort_multipart_upload(**self._multipart)
        except (BotoCoreError, ClientError) as error:
            logger.warning(
                "the unfinished upload to %s could not be aborted, so S3 may bill for its parts "
                "until a lifecycle rule removes them: %s",
                self._uri,
                error,
            )
