"""Plain helpers that know nothing of rows or models."""
