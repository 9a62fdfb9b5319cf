"""Ragged tensors in TFRecord files."""
