"""Outputs that runs can add to: a folder with a record, a Delta table or an Iceberg table."""
