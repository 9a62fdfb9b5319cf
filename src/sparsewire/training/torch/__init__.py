"""PyTorch's datasets."""
