"""What a transform job's container answers when its server cannot start.

SageMaker may miss an exit, and go on pinging, and billing, for half an hour. A container that
passes the ping and refuses every request fails the job at once, with the cause in its log.

The stock image imports this before our libraries are there, so it needs only Python's own.
"""

from __future__ import annotations

import json
import os

# Set on the stock image, to a sentence that names what is not as the job expects.
IMAGE_CHANGES = "SPARSEWIRE_IMAGE_CHANGES"


def in_transform_job() -> bool:
    # The SDK's local mode writes "True". It would store refusals as answers, and report success.
    return os.environ.get("SAGEMAKER_BATCH") == "true"


def reply_to(path: str, cause: str) -> tuple[int, bytes]:
    """The status and the JSON body."""
    if path == "/ping":
        return 200, b""
    if path == "/execution-parameters":  # as many requests at once as SageMaker's 100 MB allow
        payload = int(os.environ.get("SAGEMAKER_MAX_PAYLOAD_IN_MB") or 0) or 6
        limits = {"MaxConcurrentTransforms": max(1, 100 // payload), "MaxPayloadInMB": payload}
        return 200, json.dumps({**limits, "BatchStrategy": "MULTI_RECORD"}).encode()
    said = f"the container cannot serve: {cause} {os.environ.get(IMAGE_CHANGES, '')}".strip()
    # Not a 5xx, which SageMaker is likely to retry.
    return 400, json.dumps({"error": said, "cause": said, "record": None, "offset": None}).encode()
