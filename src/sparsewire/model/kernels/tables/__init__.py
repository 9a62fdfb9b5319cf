"""Kernels for the steps that prepare a table, and for the ColumnTransformer that joins them."""
