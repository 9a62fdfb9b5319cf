"""Local, s3:// and gs:// paths, shard sets, compression and atomic writes."""
