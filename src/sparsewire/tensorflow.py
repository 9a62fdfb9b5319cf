"""Any source as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsewire.core.csr import canonical
from sparsewire.core.rows import Array, Rows
from sparsewire.data.batches import Feed
from sparsewire.errors import DataError, SparsewireError

__all__ = ["dataset"]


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
    dataset knows its length for one LMDB, npz, pickle or mtx file; Keras learns a stream's in the
    first epoch. It runs a Python generator, so it cannot be sent to a remote `tf.data` service.

    Parameters
    ----------
    uri, batch_size, **options : as for `sparsewire.iter_batches`.
    dense : whether features are a `tf.Tensor` or a `tf.SparseTensor`. By default, they are dense
        if the source's rows are.
    dtype : the features' type, from NumPy or TensorFlow.

    Returns
    -------
    A `tf.data.Dataset`. With `shuffle`, every pass over it has a new order.
    """
    tf = _import_tensorflow()
    feed = Feed(uri, batch_size, **options)
    sample = feed.sample()
    if sample is None:
        raise DataError("there are no rows to train on.", str(uri))
    feed.dense = dense = sample.layout == "dense" if dense is None else dense
    value_type = tf.as_dtype(dtype)
    width = sample.X.shape[1]
    rows = feed.batch_size if feed.drop_last else None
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
        for batch in feed:
            arrays = _features(batch, value_type.as_numpy_dtype)
            yield arrays if sample.labels is None else (*arrays, _labels(batch, sample.labels))

    def assemble(*tensors: Any) -> Any:
        features = tensors[0]
        if not dense:
            shape = tf.stack([tensors[2] if rows is None else tf.constant(rows, tf.int64), width])
            features = tf.SparseTensor(tensors[0], tensors[1], shape)
        return features if sample.labels is None else (features, tensors[-1])

    batches = tf.data.Dataset.from_generator(generate, output_signature=tuple(specs))
    batches = batches.map(tf.autograph.experimental.do_not_convert(assemble))
    count = tf.data.INFINITE_CARDINALITY if feed.epochs is None else feed.count()
    if count is not None:
        batches = batches.apply(tf.data.experimental.assert_cardinality(count))
    return batches.prefetch(2)


def _import_tensorflow() -> Any:
    try:
        import tensorflow
    except ImportError as error:
        raise SparsewireError(
            "sparsewire.tensorflow needs TensorFlow: pip install tensorflow. "
            "sparsewire.iter_batches works without it."
        ) from error
    return tensorflow


def _features(batch: Rows, dtype: Any) -> tuple[Any, ...]:
    if isinstance(batch.X, np.ndarray):
        return (batch.X.astype(dtype, copy=False),)
    X = canonical(batch.X)  # TensorFlow's sparse operations assume sorted indices
    places = np.empty((X.nnz, 2), np.int64)
    places[:, 0] = np.repeat(np.arange(len(batch)), np.diff(X.indptr))
    places[:, 1] = X.indices
    return places, X.data.astype(dtype, copy=False), len(batch)


def _labels(batch: Rows, first: Array) -> Array:
    """In the type of the first label, which the dataset has declared. Nothing may be rounded."""
    assert batch.labels is not None
    labels = batch.labels.astype(first.dtype, copy=False)
    if labels is not batch.labels and not np.array_equal(labels, batch.labels, equal_nan=True):
        raise DataError(
            f"the labels start as {first.dtype}, but later ones need {batch.labels.dtype}. "
            "Convert the data to an LMDB first, which gives them one type."
        )
    return labels
