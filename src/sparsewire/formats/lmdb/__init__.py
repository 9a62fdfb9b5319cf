"""Rows in an LMDB."""
