"""A serializer and a deserializer for the SageMaker SDK's predictors and endpoints, v2 and v3.

They send a sparse matrix, or `Rows` with ids, and read the reply as `Predictions`. SageMaker limits
each request and each reply to 6 MB.

    pair = {"serializer": SparseSerializer(), "deserializer": PredictionsDeserializer()}

    # v2
    predictions = sagemaker.predictor.Predictor("my-endpoint", **pair).predict(X)

    # v3, which does not take the two headers from them
    endpoint = sagemaker.core.resources.Endpoint(endpoint_name="my-endpoint", **pair)
    content_type, accept = pair["serializer"].CONTENT_TYPE, pair["deserializer"].ACCEPT[0]
    predictions = endpoint.invoke(X, content_type=content_type, accept=accept).body
"""

from __future__ import annotations

from contextlib import closing
from typing import Any

from sparsewire.aws.defaults import sdk_module
from sparsewire.core.predictions import Predictions
from sparsewire.errors import UsageError
from sparsewire.formats.codec import encode
from sparsewire.formats.table import format_named, media_type
from sparsewire.replies import JSONLINES, RECORDIO, decode_reply

__all__ = ["PredictionsDeserializer", "SparseSerializer"]


class SparseSerializer:
    """Send a matrix to an endpoint that runs a sparsewire image, without making it dense.

    Parameters
    ----------
    format : "recordio" or "tfrecord".
    """

    def __init__(self, format: str = "recordio") -> None:
        self._format = format_named(format)
        if not self._format.framed:
            raise UsageError(f"format is {format!r}, but must be 'recordio' or 'tfrecord'.")

    @property
    def CONTENT_TYPE(self) -> str:
        return self._format.content_types[0]

    def serialize(self, data: Any) -> bytes:
        """The request body for a matrix, or for `Rows` if ids are to travel with it."""
        return encode(data, self._format.name)


class PredictionsDeserializer:
    """Read such an endpoint's reply as `Predictions`, with the model's own dtype and classes."""

    ACCEPT = (RECORDIO,)

    def deserialize(self, stream: Any, content_type: str) -> Predictions:
        with closing(stream):
            if media_type(content_type) not in (RECORDIO, JSONLINES):
                raise UsageError(
                    f"the endpoint answered in {content_type}. Ask for {RECORDIO}: "
                    "SDK v3 needs accept=deserializer.ACCEPT[0] in each call of invoke."
                )
            return decode_reply(stream.read(), media_type(content_type))


# v3 checks for its own base classes. Registering, unlike inheriting, also works with no SDK.
if _base := sdk_module("sagemaker.core.serializers.base", "sagemaker.base_serializers"):
    _base.BaseSerializer.register(SparseSerializer)
if _base := sdk_module("sagemaker.core.deserializers.base", "sagemaker.base_deserializers"):
    _base.BaseDeserializer.register(PredictionsDeserializer)
