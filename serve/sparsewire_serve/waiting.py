"""A local job's server before it knows its job. The client sends it pickled orders:

("examine", folder, info)   load the model and keep it; reply with what it shows, or an error
("serve", variables, log)   set the job's variables, and go on as any server does
"""

from __future__ import annotations

import os
import pickle
import socket
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError, SparsewireError, UsageError
from sparsewire.model import examine, structure
from sparsewire.model.package.manifest import Examined, ModelInfo
from sparsewire.model.scoring.reasons import Explainer
from sparsewire.model.startup import run_guarded
from sparsewire.worker.settings import Settings
from sparsewire_serve.script.search import find_script
from sparsewire_serve.startup import Held, open_script, run_pre_model_fn


def await_job(descriptor: int, settings: Settings, scratch: Path) -> Held | None:
    """Follow orders until told to serve. Returns what was loaded meanwhile."""
    os.set_inheritable(descriptor, False)
    held = None
    with socket.socket(fileno=descriptor) as client, client.makefile("rb") as orders:
        while orders.peek(1):
            match pickle.load(orders):
                case "examine", folder, info:
                    held = Held()
                    try:
                        settings = replace(settings, model_dir=str(folder))
                        reply: object = _examine(held, settings, info, scratch)
                    except (ModelError, UsageError) as error:
                        reply = error
                    client.sendall(pickle.dumps(reply))
                case "serve", variables, log:
                    if log:
                        _move_log(log)
                    os.environ.update(variables)
                    client.sendall(pickle.dumps(None))
                    return held
    sys.exit()  # the client has gone


def _move_log(log: Path) -> None:
    """Go on writing in another file, which begins with what has been written so far."""
    with log.open("wb") as file:
        file.write(os.pread(1, os.fstat(1).st_size, 0))
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _examine(held: Held, settings: Settings, info: ModelInfo, scratch: Path) -> Examined | None:
    try:
        held.script = open_script(find_script(settings, scratch))
        if "model_fn" in held.script or not held.script.passes_rows_on:
            return None
        run_pre_model_fn(settings, held.script)
    except SparsewireError as error:
        held.failure = error  # the script may work only in the image, and never be served here
    folder = Path(settings.model_dir)
    held.model, modules = examine.load(folder, info)
    probe = partial(_probe, held.model, modules, folder, info, settings.explain)
    return run_guarded(probe, in_child=True)


def _probe(
    model: Any, modules: set[str], folder: Path, info: ModelInfo, explain: int | None
) -> Examined:
    found = examine.probe(model, modules, folder, info)
    if explain:  # refuse a model that cannot explain before there is a job
        skipped, scored = structure.split_at(model, info.from_step)
        Explainer(scored, explain, skipped)
    return found
