"""Parquet, as files and as request bodies. pyarrow does the parsing."""
