"""LMDB stores, which are opened by their path and not as a stream."""
