"""What a saved model is, as far as its files tell. Nothing in it is unpickled or imported."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import SparsewireError
from sparsewire.model.forms.boosters import starts_as_booster
from sparsewire.model.forms.mlflow import MLMODEL
from sparsewire.model.forms.pickles import SUFFIXES
from sparsewire.model.forms.registry import read_traces
from sparsewire.model.package.fetching import fetch
from sparsewire.model.package.manifest import MANIFEST, read_manifest
from sparsewire.model.package.survey import choose_model_file, find_model_files
from sparsewire.model.package.tarball import files_in, is_archive
from sparsewire.model.package.user_code import CODE, hooks_in
from sparsewire.storage.scratch import Scratch

_MODEL_NAMES = {MANIFEST, MLMODEL, "model.tar.gz"}
_MODEL_SUFFIXES = {*SUFFIXES, ".skops", ".ubj", ".cbm"}
_RECORDED = (
    *("model_file", "estimator", "steps", "from_step", "n_features", "feature_names", "classes"),
    *("methods", "input_layout", "hooks", "python", "requirements"),
)


def is_booster_file(uri: str) -> bool:
    """Some are JSON or text, which would also pass for data."""
    with suppress(SparsewireError, OSError):  # reading it as data will say what is wrong
        if file := storage.stat(uri):
            with storage.open_raw(file) as stream:
                return starts_as_booster(stream.read(512))
    return False


def inspect_model(uri: str, *, pickled: bool) -> dict[str, Any] | None:
    """A report, or None if this is no model. `pickled`: whether its content looks like a pickle."""
    archive, file = is_archive(uri), storage.stat(uri)
    files = [file] if file else storage.list_files(uri)
    names = [Path(storage.basename(file.uri)) for file in files]
    telling = (name.name in _MODEL_NAMES or name.suffix in _MODEL_SUFFIXES for name in names)
    if not (files and (archive or pickled or any(telling))):
        return None
    with Scratch() as scratch:
        folder = scratch.path
        fetch(uri, folder)
        facts = _report_manifest(folder) or _report_pickles(folder)
        contents = [name for name, _ in files_in(folder)]
    if not (archive or facts["requirements"] or facts["hooks"]):
        return None
    return {
        "path": uri,
        "kind": "model",
        "format": "model archive" if archive else "model file" if file else "model folder",
        "compression": storage.compression_of(uri) if file else None,
        "bytes": sum(file.size for file in files),
        "contents": sorted(contents),
        **facts,
        "problems": [],
    }


def _report_manifest(folder: Path) -> dict[str, Any] | None:
    info, _ = read_manifest(folder)
    if info is None:
        return None
    notes = [] if info.mismatch is None else [f"It cannot run here: {info.mismatch}."]
    return {**{name: getattr(info, name) for name in _RECORDED}, "notes": notes}


def _report_pickles(folder: Path) -> dict[str, Any]:
    pickles = find_model_files(folder)
    chosen = choose_model_file(pickles)
    found = [read_traces(path) for path in pickles]
    pins = {f"{name}=={version}" for each in found for name, version in each.versions.items()}
    libraries = {name for each in found for name in each.libraries - each.versions.keys()}
    note = "It has no manifest, and was not loaded. `sparsewire package` records the rest."
    return {
        "model_file": chosen and chosen.relative_to(folder).as_posix(),
        "hooks": hooks_in(folder / CODE),
        # A pickled DataFrame needs pandas too, and is no model.
        "requirements": sorted(pins | libraries) if pins or libraries - {"pandas"} else [],
        "notes": [note if pickles else "It holds no joblib or pickle file."],
    }
