"""The inference image: what goes into it, its name, and the ways to build and push it."""

from sparsewire.image.context import image_tag
from sparsewire.image.registry import REPOSITORY, default_image

__all__ = ["REPOSITORY", "default_image", "image_tag"]
