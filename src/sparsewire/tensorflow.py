"""Any source, and ragged TFRecords, as `tf.data` datasets."""

from sparsewire.training.tensorflow import dataset, ragged_dataset

__all__ = ["dataset", "ragged_dataset"]
