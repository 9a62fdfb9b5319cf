"""The serving stack."""
