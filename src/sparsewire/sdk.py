"""For the SageMaker SDK, v2 and v3: a step for Pipelines, and a serializer and a deserializer.

The last two send text, a DataFrame or a matrix to an endpoint, and read the reply as `Predictions`.
SageMaker limits each request and each reply to 6 MB.

SDK v3 does not take the Content-Type and Accept headers from them, so give those in each call:

    serializer, deserializer = SparseSerializer(), PredictionsDeserializer()
    endpoint = sagemaker.core.resources.Endpoint(
        endpoint_name="tickets", serializer=serializer, deserializer=deserializer
    )
    headers = {"content_type": serializer.CONTENT_TYPE, "accept": deserializer.ACCEPT[0]}
    predictions = endpoint.invoke("charged twice", **headers).body
"""

from __future__ import annotations

import io
from contextlib import closing
from typing import TYPE_CHECKING, Any

from sparsewire import storage
from sparsewire.aws.defaults import import_sdk_module
from sparsewire.batch.frames import as_indexable, as_table, is_tabular
from sparsewire.batch.signature import Signature
from sparsewire.errors import UsageError
from sparsewire.formats.codec import encode
from sparsewire.formats.registry import format_named, media_type
from sparsewire.jobs.inputs.table_stream import encode_request
from sparsewire.results.predictions import Predictions, concat_predictions
from sparsewire.results.replies import JSONLINES, RECORDIO
from sparsewire.stored.replies import read_answers

if TYPE_CHECKING:
    from sparsewire.jobs.job import Job

__all__ = ["PredictionsDeserializer", "SparseSerializer", "TransformStep"]


def TransformStep(name: str, job: Job, **options: Any) -> Any:
    """The SDK's own `TransformStep`, which launches a job from `sw.prepare`.

    This creates the job's SageMaker model, which stays until `sparsewire job delete`. Every run of
    the pipeline scores the input files that the job was prepared with. The step does not write the
    job's output: call `Job.results` after it, or in a later step.

    Parameters
    ----------
    name
        The step's name.
    **options
        For the SDK's class, such as `depends_on` and `retry_policies`.
    """
    from sparsewire.jobs.sagemaker.runner import create_model

    steps = import_sdk_module("sagemaker.mlops.workflow.steps", "sagemaker.workflow.steps")
    if steps is None:
        raise UsageError("a pipeline needs the SageMaker SDK. Run: pip install sagemaker")
    if not job._manifest.launched_by_others:
        raise UsageError(f"job {job.name} has been launched already. Make one with sw.prepare.")
    context = import_sdk_module(
        "sagemaker.core.workflow.pipeline_context", "sagemaker.workflow.pipeline_context"
    )
    requests = job.requests
    with job._runner.session():
        create_model(requests["Model"], job._manifest.state.options["region"])
        # Without a bucket, the SDK would create its default one.
        bucket, _ = storage.split_bucket(job.folder)
        session = context.PipelineSession(storage.aws.session(), default_bucket=bucket)
    step_args = _record_transform(requests["Transform"], session)
    return steps.TransformStep(name, step_args=step_args, **options)


def _record_transform(request: dict[str, Any], session: Any) -> Any:
    given, wanted = request["TransformInput"], request["TransformOutput"]
    source, resources = given["DataSource"]["S3DataSource"], request["TransformResources"]
    sdk = import_sdk_module("sagemaker.core.transformer", "sagemaker.transformer")
    transformer = sdk.Transformer(
        request["ModelName"],
        resources["InstanceCount"],
        resources["InstanceType"],
        strategy=request.get("BatchStrategy"),
        assemble_with=wanted["AssembleWith"],
        output_path=wanted["S3OutputPath"],
        output_kms_key=wanted.get("KmsKeyId"),
        accept=wanted["Accept"],
        max_concurrent_transforms=request.get("MaxConcurrentTransforms"),
        max_payload=request["MaxPayloadInMB"],
        tags=request.get("Tags"),
        env=request["Environment"],
        base_transform_job_name=request["TransformJobName"],
        sagemaker_session=session,
        volume_kms_key=resources.get("VolumeKmsKeyId"),
    )
    return transformer.transform(
        source["S3Uri"],
        data_type=source["S3DataType"],
        content_type=given["ContentType"],
        compression_type=given["CompressionType"],
        split_type=given["SplitType"],
        model_client_config=request["ModelClientConfig"],
    )


class SparseSerializer:
    """Send text, a table or a matrix to an endpoint that runs a sparsewire image.

    A matrix travels as records, and is not made dense. Text and tables travel as Parquet, which
    keeps their types. The SDK asks for the content type before it passes the data, so the type is
    always that of RecordIO or TFRecord. The server recognises Parquet by its first bytes.

    Parameters
    ----------
    format
        The records for a matrix: "recordio" or "tfrecord".
    """

    def __init__(self, format: str = "recordio") -> None:
        self._format = format_named(format)
        if not self._format.framed:
            raise UsageError(f"format is {format!r}, but must be 'recordio' or 'tfrecord'.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._format.name,)

    @property
    def CONTENT_TYPE(self) -> str:
        return self._format.content_types[0]

    def serialize(self, data: Any) -> bytes:
        """The request body for a string, a list of strings, a Series, a DataFrame or a matrix.

        A string is one row. To send ids, give a DataFrame a column `id`, or put a matrix in `Rows`.
        """
        data = [data] if isinstance(data, str) else as_indexable(data)
        if is_tabular(data, Signature("table")):
            return encode_request(as_table(data, None))
        return encode(data, self._format.name)


class PredictionsDeserializer:
    """Read an endpoint's reply as `Predictions`, with the model's own dtype and classes."""

    ACCEPT = (RECORDIO,)

    def deserialize(self, stream: Any, content_type: str) -> Predictions:
        with closing(stream):
            if media_type(content_type) not in (RECORDIO, JSONLINES):
                raise UsageError(
                    f"the endpoint answered in {content_type}. Ask for {RECORDIO}: "
                    "SDK v3 needs accept=deserializer.ACCEPT[0] in each call of invoke."
                )
            body = io.BytesIO(stream.read())
        return concat_predictions(read_answers(body, media_type(content_type), None))


# v3 checks for its own base classes. Registering, unlike inheriting, also works with no SDK.
if _base := import_sdk_module("sagemaker.core.serializers.base", "sagemaker.base_serializers"):
    _base.BaseSerializer.register(SparseSerializer)
if _base := import_sdk_module("sagemaker.core.deserializers.base", "sagemaker.base_deserializers"):
    _base.BaseDeserializer.register(PredictionsDeserializer)
