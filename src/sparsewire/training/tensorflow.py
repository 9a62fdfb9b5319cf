"""Any source, and ragged TFRecords, as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparsewire.batch.csr import canonical
from sparsewire.batch.ids import dense_labels
from sparsewire.batch.rows import Array, Rows, with_csr
from sparsewire.errors import DataError
from sparsewire.training.batcher import Batcher
from sparsewire.training.batches import open_rows, with_dense
from sparsewire.training.ragged.batches import RaggedStream
from sparsewire.training.ragged.values import Ragged, import_tensorflow
from sparsewire.training.sampling import parse_sampling


def dataset(
    uri: Any,
    batch_size: int,
    *,
    dense: bool | None = None,
    dtype: Any = "float32",
    **options: Any,
) -> Any:
    """Minibatches for `model.fit`: (features, labels), or only features if there are no labels.

    Labels keep the type of the first ones, and a later label that does not fit it is an error. The
    dataset knows its length where the rows need no counting; Keras learns a stream's in the first
    epoch. It runs a Python generator, so it cannot be sent to a remote `tf.data` service.

    Parameters
    ----------
    uri
        Anything that `sparsewire.read` takes, or a matrix in memory.
    batch_size
        Rows per batch.
    dense
        Whether features are a `tf.Tensor` or a `tf.SparseTensor`. By default, they are dense if the
        source's rows are.
    dtype
        The features' type, from NumPy or TensorFlow.
    **options
        As for `sparsewire.iter_batches`.

    Returns
    -------
    tf.data.Dataset
        With `shuffle`, every pass over it has a new order: that of `epoch`, then that of the next
        epoch, and so on.
    """
    tf = import_tensorflow()
    sampling, reading = parse_sampling(batch_size, **options)
    batcher = Batcher(open_rows(uri, **reading), sampling)
    sample = batcher.first_row()
    dense = sample.layout == "dense" if dense is None else dense
    value_type = tf.as_dtype(dtype)
    width = sample.X.shape[1]
    rows = sampling.batch_size if sampling.drop_last else None
    # Plain arrays cross into TensorFlow far more cheaply than a SparseTensor does.
    if dense:
        specs = [tf.TensorSpec((rows, width), value_type)]
    else:
        shapes = ((None, 2), tf.int64), ((None,), value_type), ((), tf.int64)
        specs = [tf.TensorSpec(*shape) for shape in shapes]
    if sample.labels is not None:
        label_type = tf.string if sample.labels.dtype == object else sample.labels.dtype
        specs.append(tf.TensorSpec((rows, *sample.labels.shape[1:]), label_type))

    def generate() -> Iterator[tuple[Any, ...]]:
        for batch in batcher:
            batch = with_dense(batch) if dense else with_csr(batch)
            arrays = _convert_features(batch, value_type.as_numpy_dtype)
            yield (
                arrays
                if sample.labels is None
                else (*arrays, _convert_labels(batch, sample.labels))
            )

    def assemble(*tensors: Any) -> Any:
        features = tensors[0]
        if not dense:
            shape = tf.stack([tensors[2] if rows is None else tf.constant(rows, tf.int64), width])
            features = tf.SparseTensor(tensors[0], tensors[1], shape)
        return features if sample.labels is None else (features, tensors[-1])

    batches = tf.data.Dataset.from_generator(generate, output_signature=tuple(specs))
    batches = batches.map(tf.autograph.experimental.do_not_convert(assemble))
    return _declare_length(tf, batches, batcher)


def ragged_dataset(
    uri: Any, batch_size: int, *, columns: Sequence[str] | None = None, **options: Any
) -> Any:
    """Minibatches of ragged TFRecords: dicts with a `tf.RaggedTensor` or `tf.Tensor` per column.

    Columns keep their own types. The arguments are those of `sparsewire.ragged.iter_batches`.
    """
    tf = import_tensorflow()
    sampling, others = parse_sampling(batch_size, **options)
    stream = RaggedStream(uri, columns, **others)
    batcher = Batcher(stream, sampling)

    def flatten(records: Array) -> dict[str, tuple[Array, ...]]:
        return {
            name: (each.flat_values, *each.nested_row_splits)
            if isinstance(each, Ragged)
            else (each,)
            for name, each in stream.parse(records).items()
        }

    def describe(array: Array) -> Any:
        dtype = tf.string if array.dtype == object else array.dtype
        return tf.TensorSpec((None, *array.shape[1:]), dtype)

    def assemble(batch: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        return {
            name: tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
            for name, (values, *splits) in batch.items()
        }

    specs = tf.nest.map_structure(describe, flatten(batcher.first_row()))
    batches = tf.data.Dataset.from_generator(lambda: map(flatten, batcher), output_signature=specs)
    batches = batches.map(tf.autograph.experimental.do_not_convert(assemble))
    return _declare_length(tf, batches, batcher)


def _declare_length(tf: Any, batches: Any, batcher: Batcher) -> Any:
    endless = batcher.sampling.epochs is None
    count = tf.data.INFINITE_CARDINALITY if endless else batcher.count_batches()
    if count is not None:
        batches = batches.apply(tf.data.experimental.assert_cardinality(count))
    return batches.prefetch(2)


def _convert_features(batch: Rows, dtype: Any) -> tuple[Any, ...]:
    if isinstance(batch.X, np.ndarray):
        return (batch.X.astype(dtype, copy=False),)
    X = canonical(batch.X)  # TensorFlow's sparse operations assume sorted indices
    places = np.empty((X.nnz, 2), np.int64)
    places[:, 0] = np.repeat(np.arange(len(batch)), np.diff(X.indptr))
    places[:, 1] = X.indices
    return places, X.data.astype(dtype, copy=False), len(batch)


def _convert_labels(batch: Rows, first: Array) -> Array:
    """In the type of the first label, which the dataset has declared. Nothing may be rounded."""
    assert batch.labels is not None
    given: Array = dense_labels(batch.labels)
    labels = given.astype(first.dtype, copy=False)
    if labels is not given and not np.array_equal(labels, given, equal_nan=True):
        raise DataError(
            f"the labels start as {first.dtype}, but later ones need {batch.labels.dtype}. "
            "Convert the data to an LMDB first, which gives them one type."
        )
    return labels
