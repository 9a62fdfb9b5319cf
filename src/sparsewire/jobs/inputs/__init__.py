"""The caller's data: telling what it is, checking it against the model, and reading it."""
