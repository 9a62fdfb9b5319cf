"""Loading the model, once, in the master. What cannot work fails here, before the first ping."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError, SparsewireError, UsageError
from sparsewire.model import loading
from sparsewire.model.package.manifest import read_manifest
from sparsewire.worker import encoding
from sparsewire.worker.engine import Engine, Stages
from sparsewire.worker.errors import Refusal
from sparsewire.worker.settings import Settings
from sparsewire_serve import handler
from sparsewire_serve.script import stand_ins
from sparsewire_serve.script.hooks import REQUEST_HOOKS, Context, Script, import_script


@dataclass
class Held:
    """What the process has loaded so far."""

    script: Script = field(default_factory=Script)
    model: Any = None  # with all its steps, if it was loaded to be examined
    failure: SparsewireError | None = None  # why the script cannot be served


def open_script(module: str | None) -> Script:
    stand_ins.install()
    return import_script(module)


def run_pre_model_fn(settings: Settings, script: Script) -> None:
    if "pre_model_fn" in script:
        script.call("pre_model_fn", Context(settings), settings.model_dir)


def load_stages(settings: Settings, held: Held) -> tuple[Engine, Script, Stages | None]:
    """The engine, the script's hooks, and the stages that do a task if the job has tasks."""
    listed = handler.open_tasks(settings)  # before the model, which may take minutes to load
    if listed and listed.conversion:
        engine = Engine(None, settings)
        return engine, Script(), handler.make_task_stages(listed, engine)
    if not Path(settings.model_dir).is_dir():
        raise ModelError(
            f"there is no model folder at {settings.model_dir}. Mount the model there, "
            "or name its folder in SPARSEWIRE_MODEL_DIR."
        )
    if held.failure:
        raise held.failure
    script = held.script
    if not os.environ.get(Settings.variable("method")):
        settings = settings.with_default_method(settings.model_dir)
    _check_settings(settings, script)
    engine = _open_engine(settings, script, held.model)
    handler.remember_model(engine)
    if not script.passes_rows_on:
        engine.require_model_order()
    if "input_fn" in script and "predict_fn" not in script:
        _ = engine.scorer  # so that a method which the model lacks fails now
    return engine, script, handler.make_task_stages(listed, engine) if listed else None


def _check_settings(settings: Settings, script: Script) -> None:
    """Refuse settings that the script would silently ignore."""
    own = [name for name in REQUEST_HOOKS if name in script]
    info, _ = read_manifest(Path(settings.model_dir))
    if info and info.also and (own or "model_fn" in script):
        raise UsageError("the archive has further models (also), which a script would leave out.")
    if own and settings.on_error == "mark":
        raise UsageError(
            f"bad rows cannot be marked, as the script's {own[0]} sees only whole requests. "
            "Unset SPARSEWIRE_ON_ERROR (on_error), or remove that hook."
        )
    if own and settings.tasks:
        raise UsageError(
            f"a job's tasks cannot pass through the script's {own[0]}, which takes whole "
            "requests. Unset SPARSEWIRE_TASKS, or remove that hook."
        )
    predicting = [name for name in own if name in ("predict_fn", "transform_fn")]
    if predicting and not script.calls_ours:
        if settings.method != ("predict",) or settings.top_k or settings.threshold is not None:
            raise UsageError(
                f"the script's {predicting[0]} decides what is answered, so SPARSEWIRE_METHOD, "
                "SPARSEWIRE_TOP_K and SPARSEWIRE_THRESHOLD (method, top_k, threshold) cannot "
                "apply. Unset them, or remove that hook."
            )
        if settings.input_layout or (info and info.input_layout):
            raise UsageError(
                f"the script's {predicting[0]} decides what the model is given, so input_layout "
                "(SPARSEWIRE_INPUT_LAYOUT) cannot apply. Leave it out, and convert the rows there."
            )
    if settings.default_accept and not {"output_fn", "transform_fn"} & set(own):
        try:
            encoding.reply_type(None, settings)
        except Refusal as refusal:
            raise UsageError(f"SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT: {refusal}") from None


def _open_engine(settings: Settings, script: Script, whole: Any) -> Engine:
    context, folder = Context(settings), settings.model_dir
    if whole is None:
        run_pre_model_fn(settings, script)
    if "model_fn" in script or not script.passes_rows_on:  # probes do not cover the script
        loading.check_versions(folder, allow_version_mismatch=settings.allow_version_mismatch)
    if "model_fn" not in script:
        return Engine.open(settings, in_child=True, trial=script.passes_rows_on, whole=whole)
    with loading.expose_user_code(folder):
        engine = Engine(script.call("model_fn", context, folder), settings)
    if script.passes_rows_on:
        engine.prove(in_child=True)
    return engine
