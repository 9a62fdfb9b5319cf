"""Buffers and faults, which the other native modules share, and sorting and totals."""
