"""Ragged tensors in TFRecord files, with or without TensorFlow."""

from sparsewire.ragged.batches import iter_batches
from sparsewire.ragged.files import feature_spec, read, write
from sparsewire.ragged.values import Ragged

__all__ = ["Ragged", "feature_spec", "iter_batches", "read", "write"]
