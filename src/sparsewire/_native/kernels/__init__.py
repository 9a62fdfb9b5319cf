"""The loops of the kernels that stand in for a model's steps."""
