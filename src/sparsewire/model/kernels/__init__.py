"""Faster equals of a model's steps."""

from sparsewire.model.kernels.twins import Note, accelerate

__all__ = ["Note", "accelerate"]
