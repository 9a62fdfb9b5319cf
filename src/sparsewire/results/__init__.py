"""A job's answers as Arrow tables, and the replies and files that are written from them."""
