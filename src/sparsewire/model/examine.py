"""Loading and probing a packaged model in a fresh Python, and writing down what that shows.

A fresh process proves that the archive is complete, as nothing of the user's session is there
to help. It also leaves the user's model and process untouched by any prediction.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sparsewire.batch.table import Table
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import probes, structure
from sparsewire.model.facts import facts_of
from sparsewire.model.loading import load_whole
from sparsewire.model.package.manifest import Examined, ModelInfo, Probes
from sparsewire.model.package.parts import refuse_object
from sparsewire.model.package.survey import with_libraries
from sparsewire.model.package.user_code import CODE
from sparsewire.model.probe_rows import synthetic_rows
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.scoring.comparison import RANDOM, is_random
from sparsewire.storage.scratch import Scratch


def examine(folder: Path, info: ModelInfo) -> Examined:
    """Load and probe the model in a process of its own. A job's server does both itself."""
    with Scratch() as scratch:
        report = scratch.path / "report"
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(folder.resolve()), str(report)],
            input=pickle.dumps(info),
            capture_output=True,
            cwd=scratch.path,
        )
        if not report.exists():
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ModelError(
                f"loading the model ended Python with status {done.returncode}. {last}"
            )
        found: Examined | Exception = pickle.loads(report.read_bytes())
    if isinstance(found, Exception):
        raise found
    return found


def load(folder: Path, info: ModelInfo) -> tuple[Any, set[str]]:
    """The whole model, and the modules that its pickles name."""
    modules: set[str] = set()
    sys.addaudithook(
        lambda event, args: modules.add(args[0]) if event == "pickle.find_class" else None
    )
    return load_whole(folder, info), modules


def probe(model: Any, modules: set[str], folder: Path, info: ModelInfo) -> Examined:
    """`info`, completed by what the loaded model shows. This predicts."""
    info = facts_of(model, info.from_step, info)
    warnings: list[str] = []
    caller = Caller(structure.split_at(model, info.from_step)[1])
    info, recorded = _record_probes(caller, info, warnings)
    if caller.usage.signature.kind == "table" or "series" in caller.quirks.table_forms.values():
        modules.add("pandas")
    code = f"{folder / CODE}{os.sep}"
    files = (str(getattr(module, "__file__", "")) for module in list(sys.modules.values()))
    used = [Path(file) for file in files if file.startswith(code) and file.endswith(".py")]
    info = with_libraries(info, folder, modules, used, warnings.append)
    info = replace(info, bytecode=info.bytecode or any("cloudpickle" in name for name in modules))
    if info.methods:
        return Examined(info, recorded, warnings)
    source = ":".join([info.source or str(info.model_file), *info.model_keys])
    return Examined(info, recorded, warnings, str(refuse_object(model, source)))


def _record_probes(
    caller: Caller, info: ModelInfo, warnings: list[str]
) -> tuple[ModelInfo, Probes | None]:
    if not info.methods:
        return info, None
    X = probes.run_trial(partial(caller, info.methods[0]), caller.usage, info, warnings.append)
    if probes.NO_WIDTH in warnings:  # the server says so
        warnings.remove(probes.NO_WIDTH)
    if not info.takes_numbers:
        info = replace(info, layout_matters=False)
    if X is None:
        return info, None
    recorded = probes.record(caller, info.methods or (), X)
    methods = list(recorded["answers"])
    if not all(probes.is_steady(partial(caller, method), X) for method in methods):
        if any(is_random(partial(caller, method), X) for method in methods):
            warnings.append(RANDOM)
        return info, None
    if isinstance(X, Table) and info.n_features and info.takes_numbers:
        X = synthetic_rows(info.n_features)
    matters = any(probes.layout_matters(caller, method, X) for method in methods[:2])
    return replace(info, layout_matters=matters), recorded


def _main(folder: Path, report: Path) -> None:
    found: object
    try:
        info = pickle.load(sys.stdin.buffer)
        found = probe(*load(folder, info), folder, info)
    except (ModelError, UsageError) as error:
        found = error
    report.write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
