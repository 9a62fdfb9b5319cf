"""Loading the model, once, in the master. What cannot work fails here, before the first ping."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sparsewire.core.names import listed
from sparsewire.core.settings import Settings
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import loading, structure
from sparsewire.model.inputs import columns_for
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.scoring import Scorer
from sparsewire.model.startup import start_scorer
from sparsewire_serve import handler, replying, stock
from sparsewire_serve.failures import Refusal
from sparsewire_serve.script import REQUEST_HOOKS, Context, Script, import_script
from sparsewire_serve.scripted import ScriptedService
from sparsewire_serve.service import Service


def load_service(settings: Settings, module: str | None) -> Service:
    folder = Path(settings.model_dir)
    if not folder.is_dir():
        raise ModelError(
            f"there is no model folder at {folder}. Mount the model there, "
            "or name its folder in SPARSEWIRE_MODEL_DIR."
        )
    stock.install()
    script = import_script(module)
    _check_settings(settings, script)
    model = _load(settings, script, folder)
    handler.remember(model, settings.model_dir)
    scorer = _scorer(settings, script, model, folder)
    if settings.columns_file:
        _match_columns(folder / settings.columns_file, script, model, scorer)
    if script.hooks:
        return ScriptedService(settings, scorer, script, model)
    return Service(settings, scorer)


def _check_settings(settings: Settings, script: Script) -> None:
    """Refuse settings that the script would silently ignore."""
    own = [name for name in REQUEST_HOOKS if name in script]
    if own and settings.on_error == "mark":
        raise UsageError(
            f"bad rows cannot be marked, as the script's {own[0]} sees only whole requests. "
            "Unset SPARSEWIRE_ON_ERROR (on_error), or remove that hook."
        )
    predicting = [name for name in own if name in ("predict_fn", "transform_fn")]
    if predicting and not script.calls_ours and (settings.method != ("predict",) or settings.top_k):
        raise UsageError(
            f"the script's {predicting[0]} decides what is answered, so SPARSEWIRE_METHOD and "
            "SPARSEWIRE_TOP_K (method, top_k) cannot apply. Unset them, or remove that hook."
        )
    info, _ = read_manifest(Path(settings.model_dir))
    if (
        predicting
        and not script.calls_ours
        and (settings.input_layout or (info and info.input_layout))
    ):
        raise UsageError(
            f"the script's {predicting[0]} decides what the model is given, so input_layout "
            "(SPARSEWIRE_INPUT_LAYOUT) cannot apply. Leave it out, and convert the rows there."
        )
    if settings.default_accept and not {"output_fn", "transform_fn"} & set(own):
        try:
            replying.reply_type(None, settings)
        except Refusal as refusal:
            raise UsageError(f"SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT: {refusal}") from None


def _load(settings: Settings, script: Script, folder: Path) -> Any:
    context, allowed = Context.of(settings), settings.allow_version_mismatch
    if "pre_model_fn" in script:
        script.call("pre_model_fn", context, settings.model_dir)
    if any(name in script for name in ("model_fn", "input_fn", "predict_fn", "transform_fn")):
        loading.check_versions(folder, allow_version_mismatch=allowed)  # no probes will do it
    if "model_fn" not in script:
        return loading.load_model(folder, allow_version_mismatch=allowed)
    with loading.user_code(folder):
        return script.call("model_fn", context, settings.model_dir)


def _scorer(settings: Settings, script: Script, model: Any, folder: Path) -> Scorer | None:
    if "predict_fn" in script or "transform_fn" in script:
        return None
    options = handler.scoring_options(settings)
    if "input_fn" in script:  # the model may take anything, so no trial row can be made up
        return Scorer(model, **options)
    probed = None if "model_fn" in script else folder
    info, _ = read_manifest(folder)
    options["column_dtypes"] = info.column_dtypes if info else None
    # The probes run in a fork. If model_fn has predicted, OpenMP would hang a fork of this
    # thread, but not one of a new thread. Workers score on a new thread for the same reason.
    with ThreadPoolExecutor(1) as fresh:
        started = fresh.submit(
            start_scorer, model, probed, kernel=settings.linear_kernel, **options
        )
        return started.result()


def _match_columns(file: Path, script: Script, model: Any, scorer: Scorer | None) -> None:
    """Order the columns of a job whose client could not read the model's names."""
    wanted = structure.feature_names(model)
    if wanted is None:
        return
    try:
        names = [str(name) for name in json.loads(file.read_bytes())]
    except (OSError, ValueError, TypeError):
        raise UsageError(
            f"SPARSEWIRE_COLUMNS_FILE names {file}, which is not a JSON list of column names."
        ) from None
    if scorer is not None and "input_fn" not in script:
        columns_for(scorer.info, names)  # so that a missing one fails now
        scorer.input_names = names
        return
    shared = set(names) & set(wanted)
    if [name for name in names if name in shared] != [name for name in wanted if name in shared]:
        raise UsageError(
            f"the input's columns are {listed(names)}, but the model was fitted with "
            f"{listed(wanted)}. Its script gets the rows without their names, so state the order "
            "that the script expects with columns= (--columns)."
        )
