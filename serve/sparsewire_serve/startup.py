"""Loading the model, once, in the master. What cannot work fails here, before the first ping."""

from __future__ import annotations

from pathlib import Path

from sparsewire.core.settings import Settings
from sparsewire.engine import encoding
from sparsewire.engine.engine import Engine, Stages
from sparsewire.engine.errors import Refusal
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import loading
from sparsewire.model.package.manifest import read_manifest
from sparsewire_serve import handler
from sparsewire_serve.script import stand_ins
from sparsewire_serve.script.hooks import REQUEST_HOOKS, Context, Script, import_script


def load_stages(settings: Settings, module: str | None) -> tuple[Engine, Script, Stages | None]:
    """The engine, the script's hooks, and the stages that do a piece if the job has pieces."""
    if not Path(settings.model_dir).is_dir():
        raise ModelError(
            f"there is no model folder at {settings.model_dir}. Mount the model there, "
            "or name its folder in SPARSEWIRE_MODEL_DIR."
        )
    stand_ins.install()
    script = import_script(module)
    _check_settings(settings, script)
    listed = handler.open_pieces(settings)  # before the model, which may take minutes to load
    engine = _open_engine(settings, script)
    handler.remember_model(engine)
    if not script.passes_rows_on:
        engine.require_model_order()
    if "input_fn" in script and "predict_fn" not in script:
        _ = engine.scorer  # so that a method which the model lacks fails now
    return engine, script, handler.make_piece_stages(listed, engine) if listed else None


def _check_settings(settings: Settings, script: Script) -> None:
    """Refuse settings that the script would silently ignore."""
    own = [name for name in REQUEST_HOOKS if name in script]
    if own and settings.on_error == "mark":
        raise UsageError(
            f"bad rows cannot be marked, as the script's {own[0]} sees only whole requests. "
            "Unset SPARSEWIRE_ON_ERROR (on_error), or remove that hook."
        )
    if own and settings.pieces:
        raise UsageError(
            f"a job's pieces cannot pass through the script's {own[0]}, which takes whole "
            "requests. Unset SPARSEWIRE_PIECES, or remove that hook."
        )
    predicting = [name for name in own if name in ("predict_fn", "transform_fn")]
    if predicting and not script.calls_ours:
        if settings.method != ("predict",) or settings.top_k:
            raise UsageError(
                f"the script's {predicting[0]} decides what is answered, so SPARSEWIRE_METHOD and "
                "SPARSEWIRE_TOP_K (method, top_k) cannot apply. Unset them, or remove that hook."
            )
        info, _ = read_manifest(Path(settings.model_dir))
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


def _open_engine(settings: Settings, script: Script) -> Engine:
    context, folder = Context(settings), settings.model_dir
    if "pre_model_fn" in script:
        script.call("pre_model_fn", context, folder)
    if "model_fn" in script or not script.passes_rows_on:  # probes may not speak for such a model
        loading.check_versions(folder, allow_version_mismatch=settings.allow_version_mismatch)
    if "model_fn" not in script:
        return Engine.open(settings, in_child=True, trial=script.passes_rows_on)
    with loading.expose_user_code(folder):
        engine = Engine(script.call("model_fn", context, folder), settings)
    if script.passes_rows_on:
        engine.prove(in_child=True)
    return engine
