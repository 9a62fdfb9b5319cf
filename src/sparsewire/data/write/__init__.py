"""Writing rows as one file or as shards."""
