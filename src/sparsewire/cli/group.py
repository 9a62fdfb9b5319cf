"""The group of all commands, and what they share."""

from __future__ import annotations

import atexit
import gc
import logging
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from sparsewire import __version__
from sparsewire.errors import SparsewireError

COMMANDS = ("demo", "transform", "job", "inspect", "convert", "package", "serve", "image")


def printable(text: str) -> str:
    """File names and cells are the user's text: a terminal must not obey codes in them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _Messages(logging.Handler):
    """Writes to sys.stderr as it is now, which puts a message above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


class Commands(click.Group):
    """Imports only the command that runs, and turns expected failures into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__package__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (SparsewireError, OSError) as error:
            lines = map(printable, str(error).split("\n"))
            raise click.ClickException("\n".join(lines)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sparsewire")
def main() -> None:
    """Score tables, text and sparse matrices with a saved model, here or on SageMaker.

    \b
    To see it work:      sparsewire demo
    To score your data:  sparsewire transform MODEL INPUT OUTPUT
    For more examples:   sparsewire transform --help
    """
    atexit.register(gc.freeze)  # or Python ends by collecting every library's objects, one by one
    logger = logging.getLogger("sparsewire")
    if not logger.handlers:
        logger.addHandler(_Messages())
        logger.setLevel(logging.INFO)
