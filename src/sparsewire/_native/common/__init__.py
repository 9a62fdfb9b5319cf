"""Buffers, faults and sorting, which the other native modules share."""
