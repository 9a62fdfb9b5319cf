"""`sparsewire serve`: the image's server, on this machine."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from sparsewire.cli.help import Command, section
from sparsewire.cli.options import method_option, model_options, threshold_option
from sparsewire.worker.settings import Settings

EXAMPLES = {
    "Answer requests with each row's two likeliest classes, on a free port": (
        "sparsewire serve model.joblib --top-k 2 --port 0"
    ),
}


@click.command("serve", cls=Command, examples=EXAMPLES)
@click.argument("model")
@section(
    "The server",
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="ADDRESS",
        help="The address to listen on.",
    ),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="The port, or 0 for any free one. [default: 8080]",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="The number of processes that score. [default: one for each core]",
    ),
    click.option(
        "--index-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="What the indices in a libsvm request count from.",
    ),
)
@section(
    "What to answer",
    method_option,
    click.option(
        "--top-k", type=click.IntRange(1), metavar="K", help="Give each row's K best classes."
    ),
    threshold_option,
    click.option(
        "--on-error",
        type=click.Choice(["fail", "mark"]),
        help="Refuse a request with a bad row, or mark that row and score the others.",
    ),
)
@model_options
def command(model: str, **options: Any) -> None:
    """Serve MODEL over HTTP, as the image does on SageMaker.

    MODEL is a saved file, a folder or a model.tar.gz, local or on S3. The SAGEMAKER_*
    and SPARSEWIRE_* variables apply, and the options override them.
    """
    from sparsewire.model.archive import lay_out
    from sparsewire.storage.scratch import Scratch

    flags = ("host", "port", "workers", "method", "top_k", "threshold", "on_error", "index_base")
    given = {Settings.variable(name): options.pop(name) for name in flags}
    environ = {**os.environ, **{name: str(v) for name, v in given.items() if v is not None}}
    environ.pop(Settings.variable("in_image"), None)  # never install into the user's environment
    Settings.from_environ(environ)  # refuse a bad variable before fetching the model
    with Scratch() as scratch:
        folder = Path(model)
        # A folder is served where it is, as a mounted one would be, unless it is to be changed.
        if not folder.is_dir() or any(options.values()):
            folder = scratch.path / "model"
            lay_out(model, folder, environment=environ, load=False, **options)
        code = _run_server({**environ, Settings.variable("model_dir"): str(folder.absolute())})
    sys.exit(code if code >= 0 else 128 - code)


def _run_server(environ: dict[str, str]) -> int:
    # The server ends when this pipe closes, so it cannot outlive us even if we are killed.
    lifeline, held = os.pipe()
    with open(lifeline, "rb"), open(held, "wb"):
        server = subprocess.Popen(
            # -P: modules that happen to lie in the working folder are not in the image either.
            [sys.executable, "-P", "-m", "sparsewire_serve", "serve"],
            env={**environ, Settings.variable("parent_fd"): str(lifeline)},
            pass_fds=[lifeline],
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # so that Ctrl-C reaches it once, from us
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: server.send_signal(number))
        return server.wait()
