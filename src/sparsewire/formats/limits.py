"""Limits on untrusted input. docs/limits.md gives the reason for each."""

# SageMaker sends at most 100 MB in a request, so no larger record can be scored.
MAX_RECORD_BYTES = 256 * 2**20

# Far above any hashed feature space, and low enough for index arithmetic never to overflow.
MAX_WIDTH = 2**48
