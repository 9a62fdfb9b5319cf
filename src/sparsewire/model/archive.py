"""Packaging: any model becomes a folder with a manifest, and that folder a model.tar.gz."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsewire.batch.signature import Signature
from sparsewire.errors import ModelError, UsageError
from sparsewire.model.further_facts import FURTHER, join_inputs, join_needs, naming_model
from sparsewire.model.package import user_code
from sparsewire.model.package.contents import clean_requirements
from sparsewire.model.package.manifest import (
    MANIFEST,
    Examined,
    ModelInfo,
    Probes,
    read_manifest,
    write_manifest,
)
from sparsewire.model.package.pins import join_pins
from sparsewire.model.package.survey import survey
from sparsewire.model.package.tarball import files_in, pack
from sparsewire.model.package.user_code import CODE
from sparsewire.model.placing import (
    has_model_fn,
    list_sources,
    place,
    with_layout,
    without_entry_facts,
)
from sparsewire.storage import Uri, as_uri
from sparsewire.storage.replacement import refuse_inputs
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)

Examiner = Callable[[Path, ModelInfo], Examined | None]


def package(model: Any, dest: Uri, *, overwrite: bool = False, **options: Any) -> ModelInfo:
    """Write a model.tar.gz, the same bytes for the same model. Options are as for `lay_out`."""
    sources = list_sources(model, *map(options.get, ("before", "class_names", "also")))
    refuse_inputs(as_uri(dest), (), sources)
    with Scratch() as scratch:
        info = lay_out(model, scratch.path, **options)
        pack(scratch.path, dest, overwrite=overwrite)
    return info


def describe(model: Any, **options: Any) -> ModelInfo:
    """What `lay_out` would record. A pickle from other versions is never run."""
    with Scratch() as scratch:
        return lay_out(model, scratch.path, **options)


def lay_out(
    model: Any,
    folder: str | Path,
    *,
    requirements: Uri | None = None,
    input_layout: str | None = None,
    load: bool = True,
    **parts: Any,
) -> ModelInfo:
    """Lay a model out in an empty folder, as a server expects it. `place` takes the `parts`.

    Parameters
    ----------
    model : a fitted estimator, or a saved file, a folder, a model.tar.gz or a reference.
    before : the fitted steps and functions that rows pass before the model, in their order.
    class_names : a LabelEncoder, a MultiLabelBinarizer or a list, which names the model's classes.
        Like the model, these are objects, files or FILE:NAME parts of files.
    also : further models by name, which score the same rows.
    code : files, packages or folders with what the model imports, or with an inference.py.
    requirements : a requirements file for the image.
    from_step : the pipeline step at which rows enter.
    input_layout : "sparse" or "dense", what the model was trained on, behind any `before`.
    environment : the server's, which may name a script or one of the model's files.
    load : whether to load the model, in a process of its own, to describe and probe it.
    """
    return complete(
        Path(folder),
        *place(model, Path(folder), **parts),
        requirements=requirements,
        input_layout=input_layout,
        examine=examine_apart if load else None,
    )


def complete(
    folder: Path,
    info: ModelInfo,
    probes: Probes | None,
    *,
    requirements: Uri | None,
    input_layout: str | None,
    examine: Examiner | None,
    column_dtypes: Mapping[str, str] | None = None,
    whole: bool = False,
) -> ModelInfo:
    """After `place`: learn what only the loaded model can tell, and write the manifest.

    Parameters
    ----------
    examine : loads and probes the model. Without it, only what the files tell is recorded.
    column_dtypes : those of the DataFrame that is scored, to be restored for the model.
    whole : whether the input is raw text, which goes through every step whatever `from_step` says.
    """
    info, probes = with_layout(info, probes, input_layout)
    if whole and info.from_step:
        info, probes = without_entry_facts(info, None), None
    if info.from_step and "model_fn" in info.hooks:
        raise UsageError("from_step cannot apply to what a model_fn loads. Return model[n:] there.")
    if column_dtypes is not None:
        info = replace(info, column_dtypes=dict(column_dtypes))
    if info.methods is None:
        info, probes = _try_examine(folder, info, examine) or (info, probes)
    elif info.signature is None:
        info, probes = _complete_earliest(folder, info, probes, examine)
    given = _read_requirements(folder, requirements)
    info, pins = (info, []) if (folder / MANIFEST).exists() else join_pins(folder, info, given)
    lines = {user_code.strip_credentials(line): line for line in [*pins, *given]}
    clean_requirements(folder)
    info = replace(
        info,
        extra_requirements=tuple(dict.fromkeys([*info.extra_requirements, *lines])),
        credentials={bare: line for bare, line in lines.items() if bare != line},
    )
    for name, shared in info.also.items():
        with naming_model(name):
            own, own_probes = info.placed.get(name) or read_manifest(folder / FURTHER / name)
            own = complete(
                folder / FURTHER / name,
                own or ModelInfo(),
                own_probes,
                requirements=requirements,
                input_layout=input_layout,
                examine=examine and examine_apart,
                column_dtypes=column_dtypes,
                whole=whole and not shared,
            )
            info = join_needs(info, own)
            if own.signature is None or info.signature is None:  # only the server can tell
                info = without_entry_facts(info, info.from_step)
            elif not shared:
                info = join_inputs(info, own)
    info = replace(info, fingerprint=fingerprint_model(folder, info))
    write_manifest(folder, info, probes)
    return info


def examine_apart(folder: Path, info: ModelInfo) -> Examined:
    from sparsewire.model.examine import examine  # slow to import

    return examine(folder, info)


def _try_examine(
    folder: Path, info: ModelInfo, examine: Examiner | None
) -> tuple[ModelInfo, Probes | None] | None:
    """What loading the model shows, or None where it must not or need not be loaded."""
    if examine is None or info.scripted or not info.model_file:
        return None
    if info.mismatch:
        logger.warning("No probes are recorded, as %s.", info.mismatch)
        return None
    if (found := examine(folder, info)) is None:
        return None
    examined, probes, warnings, refusal = found
    for warning in warnings:
        logger.warning("%s", warning)
    if examined.methods:
        return examined, probes
    if has_model_fn(folder):
        return None
    raise ModelError(refusal)


def _complete_earliest(
    folder: Path, info: ModelInfo, probes: Probes | None, examine: Examiner | None
) -> tuple[ModelInfo, Probes | None]:
    """The earliest archives have no signature. Find it, and keep their probes."""
    info = replace(info, plain=survey(folder, info.model_file).plain)
    if info.plain:
        return replace(info, signature=Signature()), probes
    if info.mismatch or info.scripted:
        if info.text_step and not info.from_step and not info.feature_names:
            return replace(info, signature=Signature("text")), probes
        return info, probes
    found = _try_examine(folder, replace(info, methods=None), examine)
    if found is None:
        return info, probes
    # The versions stay those that the model was packaged with.
    facts = {
        name: getattr(found[0], name) for name in ("signature", "text_columns", "feature_names")
    }
    return replace(info, **facts), probes


def _read_requirements(folder: Path, file: Uri | None) -> list[str]:
    given = [] if file is None else list(user_code.requirement_lines(Path(file).expanduser()))
    if local := next(filter(user_code.names_a_file, given), None):
        raise UsageError(
            f"{file}: an image build cannot reach {user_code.strip_credentials(local)!r}. "
            "List packages by name or URL, and supply your own modules with --code (code=)."
        )
    beside = folder / CODE / "requirements.txt"
    if beside.is_file():  # its own files travel with it, and the server installs those
        given += [
            line for line in user_code.requirement_lines(beside) if not user_code.names_a_file(line)
        ]
    return given


def fingerprint_model(folder: Path, info: ModelInfo) -> str:
    """Of what the user gave. Probe answers stay out: their last digits vary with the CPU."""
    parts: list[Any] = [info.from_step, info.input_layout, info.extra_requirements]
    parts.append(sorted(info.column_dtypes.items()))
    if info.is_chain or info.model_keys:
        parts.append([info.model_file, info.model_keys, info.before, info.class_names])
    for name, shared in info.also.items():
        own = read_manifest(folder / FURTHER / name)[0] or ModelInfo()
        parts.append(
            [
                name,
                shared,
                fingerprint_model(folder / FURTHER / name, replace(own, column_dtypes={})),
            ]
        )
    for name, path in files_in(folder):
        if name != MANIFEST and not (info.also and name.startswith(f"{FURTHER}/")):
            with path.open("rb") as file:
                parts.append([name, hashlib.file_digest(file, "sha256").hexdigest()])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
