"""The error for a request that is refused as a whole."""

from __future__ import annotations

from sparsewire.errors import SparsewireError


class Refusal(SparsewireError):
    """A failure with its own HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        self.status_code, self.message = status, message

    def __str__(self) -> str:
        return self.message
