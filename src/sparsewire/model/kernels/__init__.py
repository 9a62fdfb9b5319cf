"""Faster equals of a model's steps."""
