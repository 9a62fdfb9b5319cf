"""The `sparsewire` command. Each subcommand is a module here with a `command` in it."""

from sparsewire.cli.group import main

__all__ = ["main"]
