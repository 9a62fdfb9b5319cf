"""The model's server as a process on this machine, and calls to it."""
