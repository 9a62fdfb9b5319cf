"""Running the command inside the test's own process."""

import inspect
import json
import logging

from click.testing import CliRunner

from sparsewire.cli import main

# Before 8.2, click puts stderr into stdout unless it is told not to.
APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


def invoke(*arguments, **options):
    """Click's result. The logging that the command sets up does not reach later tests."""
    logger = logging.getLogger("sparsewire")
    level, handlers = logger.level, logger.handlers[:]
    try:
        words = list(map(str, arguments))
        return CliRunner(**APART).invoke(main, words, catch_exceptions=False, **options)
    finally:
        logger.setLevel(level)
        logger.handlers[:] = handlers


def plan_as_json(*arguments):
    done = invoke("transform", *arguments, "--dry-run", "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout[done.stdout.index("{") :])  # moto, in this process, prints too
