"""`python -m sparsewire_serve serve`: the image's entry point. Settings are in the environment."""

from __future__ import annotations

import gc
import io
import logging
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

from sparsewire.errors import SparsewireError
from sparsewire.worker.settings import Settings
from sparsewire_serve import master, resources
from sparsewire_serve.script.search import find_script
from sparsewire_serve.start_failure import in_transform_job
from sparsewire_serve.supervisor import fork_server


class _LogFormat(logging.Formatter):
    """Warnings say so, and take one line: the local runner passes them on to the user."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return f"Warning: {' '.join(text.split())}" if record.levelno == logging.WARNING else text


def serve(settings: Settings, scratch: Path, orders: int | None) -> None:
    """With `orders`, a socket's descriptor, wait there to be told the model and the job."""
    gc.disable()  # until the fork: loading makes many objects, and next to no garbage
    master.stop_when_asked(settings)
    listener = master.bind(settings)
    module = find_script(settings, scratch) if orders is None else None
    cpus = resources.share_cpus(settings)

    # These import NumPy, so they wait for the script's requirements and the thread counts.
    from sparsewire_serve import startup
    from sparsewire_serve.app import create_app
    from sparsewire_serve.failures import log_warning
    from sparsewire_serve.script.stages import warm_up

    held = None
    if orders is not None:
        from sparsewire_serve.waiting import await_job

        held = await_job(orders, settings, scratch)
        settings = Settings.from_environ()
        module = None if held else find_script(settings, scratch)
    engine, script, tasks = startup.load_stages(
        settings, held or startup.Held(startup.open_script(module))
    )
    warnings.showwarning = log_warning  # type: ignore[assignment]
    del held  # it may hold steps that are not served
    workers = resources.worker_count(settings, cpus, resources.free_bytes())
    app = create_app(engine, script, resources.execution_parameters(settings, workers), tasks)
    master.run(app, listener, settings, workers, lambda: warm_up(engine, script))


def main() -> None:
    match sys.argv[1:]:
        case ["serve"]:
            orders = None
        case ["wait", descriptor]:  # how a local job starts it
            orders = int(descriptor)
        case _:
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
    master_pid, errors = None, None
    scratch = Path(tempfile.gettempdir(), f"sparsewire-code-{os.urandom(8).hex()}")
    try:
        if orders is None and in_transform_job():
            errors = fork_server()
        master_pid = os.getpid()
        serve(Settings.from_environ(), scratch, orders)
    except Exception as error:
        foreseen = isinstance(error, SparsewireError | OSError)
        said = f"Error: {error if foreseen else repr(error)}"
        if errors:
            print(said, file=errors, flush=True)
        if foreseen:
            sys.exit(said)
        raise
    finally:
        if os.getpid() == master_pid:
            shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
