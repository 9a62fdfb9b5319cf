"""Cutting any text format into runs of whole lines; and plain text, the simplest of them."""
