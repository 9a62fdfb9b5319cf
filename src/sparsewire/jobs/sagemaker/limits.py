"""The limits of CreateModel and CreateTransformJob, checked before anything is uploaded.

botocore ships the service's own description of them, but enforces only types and minimums.
The limits that the API reference gives in prose alone are spelled out here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sparsewire.errors import UsageError
from sparsewire.storage import aws
from sparsewire.worker.settings import MAX_PAYLOAD_MB

ApiRequest = dict[str, Any]

MAX_INSTANCES = 100
MAX_VARIABLE_BYTES = 1024
MAX_ENVIRONMENT_BYTES = 32_000

# These families have local disks, which their hardware encrypts with a key of its own.
_LOCAL_STORAGE = re.compile(r"ml\.(g\d|trn\d|p[4-9]|[a-z]+\d+[a-z]*d)")

_TYPES = {"structure": dict, "map": dict, "list": list, "string": str, "integer": int}
_UNITS = {"map": "entries", "list": "entries", "string": "characters"}


def check_requests(requests: Mapping[str, ApiRequest]) -> None:
    """Raise one error that lists every limit that these requests, by operation, would break."""
    service = aws.client("sagemaker").meta.service_model
    problems: list[str] = []
    for operation, request in requests.items():
        members = service.operation_model(operation).input_shape.members
        for name, value in request.items():
            problems += _shape_problems(value, members[name], name)
    if not problems:  # these rely on the types
        problems += _model_problems(requests["CreateModel"])
        problems += _job_problems(requests["CreateTransformJob"])
    if problems:
        unique = dict.fromkeys(problems)  # both requests have the tags
        raise UsageError("\n  - ".join(["SageMaker would refuse this job:", *unique]))


def _shape_problems(value: Any, shape: Any, path: str) -> Iterator[str]:
    kind = shape.type_name
    expected: Any = _TYPES.get(kind, bool)
    if not isinstance(value, expected):
        yield f"{path} must be of type {expected.__name__}, not {type(value).__name__}."
        return
    yield from _size_problems(value, shape, path)
    if kind == "string":
        yield from _text_problems(value, shape, path)
    elif kind == "structure":
        for name, member in value.items():
            yield from _shape_problems(member, shape.members[name], f"{path}.{name}")
    elif kind == "list":
        for index, member in enumerate(value):
            yield from _shape_problems(member, shape.member, f"{path}[{index}]")
    elif kind == "map":
        for name, member in value.items():
            yield from _shape_problems(name, shape.key, f"a name in {path}")
            yield from _shape_problems(member, shape.value, f"{path}[{name!r}]")


def _size_problems(value: Any, shape: Any, path: str) -> Iterator[str]:
    unit = _UNITS.get(shape.type_name)
    size = len(value) if unit else value
    stated = f"{path} has {size} {unit}" if unit else f"{path} is {size}"
    least, most = shape.metadata.get("min"), shape.metadata.get("max")
    if least is not None and size < least:
        yield f"{stated}, and the minimum is {least:,}."
    if most is not None and size > most:
        yield f"{stated}, and the maximum is {most:,}."


def _text_problems(text: str, shape: Any, path: str) -> Iterator[str]:
    if shape.enum and text not in shape.enum:
        yield f"{path} cannot be {text!r}. The choices are {_list_choices(text, shape.enum)}."
    pattern = shape.metadata.get("pattern")
    if pattern:
        # Python's re lacks the Unicode classes with which tags are described.
        usable = pattern.replace(r"\p{L}\p{Z}\p{N}", "\\w \xa0\u2000-\u200a\u202f\u205f\u3000")
        # Length has its own message, and some patterns backtrack badly on long names.
        if len(text) <= shape.metadata.get("max", len(text)) and not re.fullmatch(usable, text):
            yield f"{path} is {text!r}, which does not match {pattern}"


def _list_choices(text: str, choices: list[str]) -> str:
    """All of them; but of over a hundred instance types, one family's or else the families."""
    if not choices[0].startswith("ml."):
        return ", ".join(choices)
    families = sorted({f"{choice.rpartition('.')[0]}.*" for choice in choices})
    near = [choice for choice in choices if choice.split(".")[1] in text.split(".")]
    return ", ".join(near or families) + " (a newer boto3 may know more)"


def _model_problems(request: ApiRequest) -> Iterator[str]:
    environment = request["PrimaryContainer"].get("Environment", {})
    sizes = {name: len(value.encode()) for name, value in environment.items()}
    for name, size in sizes.items():
        if size > MAX_VARIABLE_BYTES:
            yield f"the variable {name} has {size:,} bytes, and the maximum is 1,024."
    total = sum(sizes.values()) + sum(map(len, sizes))
    if total > MAX_ENVIRONMENT_BYTES:
        yield f"the environment has {total:,} bytes in all, and the maximum is 32 KB."
    for tag in request.get("Tags", ()):
        if tag["Key"].lower().startswith("aws:"):
            yield f"the tag {tag['Key']!r} starts with 'aws:', which AWS keeps for itself."


def _job_problems(request: ApiRequest) -> Iterator[str]:
    resources = request["TransformResources"]
    if resources["InstanceCount"] > MAX_INSTANCES:
        yield f"instance_count is {resources['InstanceCount']}, and the maximum is {MAX_INSTANCES}."
    if "VolumeKmsKeyId" in resources and _LOCAL_STORAGE.match(resources["InstanceType"]):
        yield (
            f"{resources['InstanceType']} has local storage, so it takes no volume_kms_key. "
            "Leave the key out, or choose another instance type."
        )
    payload, concurrency = request["MaxPayloadInMB"], request.get("MaxConcurrentTransforms") or 1
    if payload * concurrency > MAX_PAYLOAD_MB:
        yield (
            f"the payload ({payload} MB) times the concurrent requests ({concurrency}) is "
            f"{payload * concurrency} MB, and the maximum is {MAX_PAYLOAD_MB}."
        )
