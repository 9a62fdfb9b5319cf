"""`python -m sparsewire_serve serve`: the image's entry point. Settings are in the environment."""

from __future__ import annotations

import gc
import io
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

from sparsewire.core.settings import Settings
from sparsewire.errors import SparsewireError
from sparsewire_serve import master, resources
from sparsewire_serve.script.search import find_script


class _LogFormat(logging.Formatter):
    """Warnings say so, and take one line: the local runner passes them on to the user."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return f"Warning: {' '.join(text.split())}" if record.levelno == logging.WARNING else text


def serve(settings: Settings, scratch: Path) -> None:
    gc.disable()  # until the fork: loading makes many objects, and next to no garbage
    master.stop_when_asked(settings)
    listener = master.bind(settings)
    module = find_script(settings, scratch)
    cpus = resources.share_cpus(settings)

    # These import NumPy, so they wait for the script's requirements and the thread counts.
    from sparsewire_serve import startup
    from sparsewire_serve.app import create_app
    from sparsewire_serve.script.stages import warm_up

    engine, script, pieces = startup.load_stages(settings, module)
    workers = resources.worker_count(settings, cpus, resources.free_bytes())
    app = create_app(engine, script, resources.execution_parameters(settings, workers), pieces)
    master.run(app, listener, settings, workers, lambda: warm_up(engine, script))


def main() -> None:
    if sys.argv[1:] != ["serve"]:
        sys.exit("Error: the only command is `serve`. This server does not train.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # what a script prints belongs in the log now
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat())
    for name in ("sparsewire", "sparsewire_serve"):
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False  # a script may well configure the root logger
    master_pid = os.getpid()
    scratch = Path(tempfile.gettempdir(), f"sparsewire-code-{os.urandom(8).hex()}")
    try:
        serve(Settings.from_environ(), scratch)
    except (SparsewireError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        if os.getpid() == master_pid:
            shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
