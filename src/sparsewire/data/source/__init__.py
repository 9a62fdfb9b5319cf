"""An input's files, and all that is decided once for the whole of it."""
