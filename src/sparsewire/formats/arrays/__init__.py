"""Formats that hold one whole matrix: npy, npz, Matrix Market and pickles."""
