"""How the input travels to the workers: as records, as pieces or as Parquet requests."""
