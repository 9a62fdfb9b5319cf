"""Rows and tables, with their ids, bad rows, reading options and limits."""
