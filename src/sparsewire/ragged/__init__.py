"""Ragged tensors in TFRecord files, with or without TensorFlow."""

from sparsewire.ragged.files import feature_spec, read, write
from sparsewire.ragged.values import Ragged

__all__ = ["Ragged", "feature_spec", "read", "write"]
