"""Any source, and ragged TFRecords, as PyTorch datasets."""

from sparsewire.training.torch.datasets import dataset, map_dataset, ragged_dataset

__all__ = ["dataset", "map_dataset", "ragged_dataset"]
