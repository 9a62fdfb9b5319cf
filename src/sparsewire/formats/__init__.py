"""Bytes to and from Rows and Predictions. Nothing here opens a file or a socket."""
