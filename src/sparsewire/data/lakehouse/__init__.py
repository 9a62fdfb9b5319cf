"""Delta Lake and Iceberg tables as input, through their own libraries."""
