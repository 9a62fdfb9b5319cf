"""Packaging: any model becomes a folder with a manifest, and that folder a model.tar.gz."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sparsewire.core.takes import Takes
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import structure
from sparsewire.model.package import user_code
from sparsewire.model.package.fetching import add_code, fetch, is_path
from sparsewire.model.package.manifest import (
    MANIFEST,
    ModelInfo,
    Probes,
    read_manifest,
    write_manifest,
)
from sparsewire.model.package.pickles import CODE
from sparsewire.model.package.survey import survey, with_libraries
from sparsewire.model.package.tarball import files_in, pack
from sparsewire.model.package.user_code import SCRIPT
from sparsewire.storage import Uri, as_uri
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)

MODEL_FILE = "model.joblib"


def package(model: Any, dest: Uri, *, overwrite: bool = False, **options: Any) -> ModelInfo:
    """Write a model.tar.gz, with the same bytes for the same model. The options are `stage`'s."""
    if isinstance(model, str | os.PathLike):
        refuse_inputs(as_uri(dest), (), [model])
    with TemporaryDirectory(prefix="sparsewire-") as folder:
        info = stage(model, folder, **options)
        pack(Path(folder), dest, overwrite=overwrite)
    return info


def describe(model: Any, **options: Any) -> ModelInfo:
    """What `stage` would record. A pickle of another scikit-learn is never run."""
    with Scratch() as scratch:  # a job calls this, and may be killed
        return stage(model, scratch.path, **options)


def stage(
    model: Any,
    folder: str | Path,
    *,
    code: Uri | Sequence[Uri] | None = None,
    requirements: Uri | None = None,
    from_step: str | int | None = None,
    input_layout: str | None = None,
    column_dtypes: Mapping[str, str] | None = None,
    whole: bool = False,
    load: bool = True,
) -> ModelInfo:
    """Lay a model out in an empty folder, as a server expects it.

    Parameters
    ----------
    model : a fitted estimator, or a joblib or pickle file, a folder or a model.tar.gz.
    code : files, packages or folders with what the model imports, or with an inference.py.
    requirements : a requirements file for the image.
    from_step : the pipeline step at which rows enter.
    input_layout : "sparse" or "dense", what the model was trained on.
    column_dtypes : those of the DataFrame that is scored, to be restored for the model.
    whole : whether the input is raw text, which goes through every step whatever `from_step` says.
    load : whether to load the model, in a process of its own, to describe and probe it.
    """
    if input_layout not in (None, "sparse", "dense"):
        raise UsageError(f'input_layout must be "sparse" or "dense", not {input_layout!r}.')
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    given: Any = [code] if is_path(code) else code or []
    paths = [Path(path).expanduser() for path in given]
    info, probes = _place_files(model, folder, paths)
    if from_step is not None and str(from_step) != info.from_step:
        info, probes = _without_entry_facts(info, str(from_step)), None
    if whole and info.from_step:
        info, probes = _without_entry_facts(info, None), None
    if info.from_step and "model_fn" in info.hooks:
        raise UsageError("from_step cannot apply to what a model_fn loads. Return model[n:] there.")
    if column_dtypes is not None:
        info = replace(info, column_dtypes=dict(column_dtypes))
    if load and info.methods is None:
        info, probes = _try_examine(folder, info) or (info, probes)
    elif info.methods is not None and info.takes is None:
        info, probes = _complete_released(folder, info, probes, load)
    info = replace(
        info,
        input_layout=input_layout or info.input_layout,
        extra_requirements=_extra_requirements(info, folder, requirements),
    )
    info = replace(info, fingerprint=fingerprint_model(folder, info))
    write_manifest(folder, info, probes)
    return info


def _place_files(model: Any, folder: Path, code: list[Path]) -> tuple[ModelInfo, Probes | None]:
    """Put the files in place, and tell what they say of themselves."""
    if is_path(model):
        model_file = fetch(model, folder)
        add_code(code, folder)
        if (folder / SCRIPT).is_file() and not (folder / CODE / SCRIPT).is_file():
            logger.warning(
                "The model's inference.py is not in its code/ folder, so the server will not use "
                "it unless SAGEMAKER_SUBMIT_DIRECTORY says so. Move it to code/inference.py."
            )
        stored, probes = read_manifest(folder)
        if stored is None:
            return survey(folder, model_file), None
        info = replace(stored, hooks=user_code.hooks_in(folder / CODE))
        if code or info.hooks != stored.hooks:
            if info.hooks and not info.mismatch:
                info = with_libraries(
                    info, folder, [], (folder / CODE).rglob("*.py"), logger.warning
                )
            return _without_entry_facts(info, info.from_step), None
        return info, probes
    from sparsewire.model.package.dumping import dump

    model = getattr(model, "__wrapped__", model)  # what sw.load was given
    add_code(code, folder)
    if isinstance(model, type) or not (
        structure.methods_of(model) or user_code.hooks_in(folder / CODE)
    ):
        raise _not_a_model(type(model).__name__)
    modules, bytecode = dump(model, folder / MODEL_FILE, code)
    info = with_libraries(survey(folder, MODEL_FILE), folder, modules, [], logger.warning)
    return replace(info, bytecode=bytecode), None


def _not_a_model(kind: str | None) -> ModelError:
    return ModelError(
        f"the model is a {kind}, which has none of {', '.join(structure.METHODS)}. "
        "Give a fitted estimator, or load it in a model_fn in code/inference.py."
    )


def _without_entry_facts(info: ModelInfo, from_step: str | None) -> ModelInfo:
    """`info` without what holds only for another entry into the model, or for other code."""
    unknown: dict[str, Any] = dict.fromkeys(
        ("n_features", "feature_names", "takes", "methods", "text_step")
    )
    return replace(info, from_step=from_step, text_columns=(), **unknown)


def _try_examine(folder: Path, info: ModelInfo) -> tuple[ModelInfo, Probes | None] | None:
    """What loading the model shows, or None where it must not or need not be loaded."""
    if info.scripted or not info.model_file:
        return None
    if info.mismatch:
        logger.warning("No probes are recorded, as %s.", info.mismatch)
        return None
    from sparsewire.model.package.examine import examine

    examined, probes = examine(folder, info)
    if examined.methods:
        return examined, probes
    # SAGEMAKER_PROGRAM may name a script that knows what to make of this pickle.
    if any("model_fn" in user_code.defined_in(file) for file in (folder / CODE).glob("*.py")):
        return None
    raise _not_a_model(examined.estimator)


def _complete_released(
    folder: Path, info: ModelInfo, probes: Probes | None, load: bool
) -> tuple[ModelInfo, Probes | None]:
    """The first release did not record what a model takes. Its own probes stay, if it made any."""
    info = replace(info, plain=survey(folder, info.model_file).plain)
    if info.plain:
        return replace(info, takes=Takes()), probes
    if info.mismatch or info.scripted:
        if info.text_step and not info.from_step and not info.feature_names:
            return replace(info, takes=Takes("text")), probes
        return info, probes
    found = _try_examine(folder, replace(info, methods=None)) if load else None
    if found is None:
        return info, probes
    # The versions stay those that the model was packaged with.
    facts = {name: getattr(found[0], name) for name in ("takes", "text_columns", "feature_names")}
    return replace(info, **facts), probes


def _extra_requirements(info: ModelInfo, folder: Path, file: Uri | None) -> tuple[str, ...]:
    given = [] if file is None else list(user_code.requirement_lines(Path(file).expanduser()))
    if local := next(filter(user_code.names_a_file, given), None):
        raise UsageError(
            f"{file}: an image build cannot reach {local!r}. List packages by name or URL, "
            "and supply your own modules with --code (code=)."
        )
    beside = folder / CODE / "requirements.txt"
    if beside.is_file():  # its own files travel with it, and the server installs those
        given += [
            line for line in user_code.requirement_lines(beside) if not user_code.names_a_file(line)
        ]
    return tuple(dict.fromkeys([*info.extra_requirements, *given]))


def fingerprint_model(folder: Path, info: ModelInfo) -> str:
    """Of what the user gave. Probe answers stay out: their last digits vary with the CPU."""
    parts: list[Any] = [info.from_step, info.input_layout, info.extra_requirements]
    parts.append(sorted(info.column_dtypes.items()))
    for name, path in files_in(folder):
        if name != MANIFEST:
            with path.open("rb") as file:
                parts.append([name, hashlib.file_digest(file, "sha256").hexdigest()])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
