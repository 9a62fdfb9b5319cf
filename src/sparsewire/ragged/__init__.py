"""Ragged tensors in TFRecord files, with or without TensorFlow."""

from sparsewire.training.ragged.batches import iter_batches
from sparsewire.training.ragged.tfrecords import feature_spec, read, write
from sparsewire.training.ragged.values import Ragged

__all__ = ["Ragged", "feature_spec", "iter_batches", "read", "write"]
