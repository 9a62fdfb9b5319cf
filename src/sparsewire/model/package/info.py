"""Describing a model that is given in any form."""

from __future__ import annotations

from tempfile import TemporaryDirectory
from typing import Any

from sparsewire.model.package.archive import stage
from sparsewire.model.package.manifest import ModelInfo

__all__ = ["ModelInfo", "describe"]


def describe(model: Any, **options: Any) -> ModelInfo:
    """What packaging the model would record. The options are `stage`'s.

    A pickle of another scikit-learn is never run, and with `load=False` none is.
    """
    with TemporaryDirectory(prefix="sparsewire-") as folder:
        return stage(model, folder, **options)
