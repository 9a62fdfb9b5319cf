"""What a saved model is, as far as its files tell. Nothing in it is unpickled or imported."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sparsewire import storage
from sparsewire.model.package.fetching import fetch
from sparsewire.model.package.manifest import MANIFEST, read_manifest
from sparsewire.model.package.pickles import (
    CODE,
    SUFFIXES,
    choose_pickle,
    find_pickles,
    read_traces,
)
from sparsewire.model.package.tarball import files_in, is_archive
from sparsewire.model.package.user_code import hooks_in

_RECORDED = (
    *("model_file", "estimator", "steps", "from_step", "n_features", "feature_names", "classes"),
    *("methods", "input_layout", "hooks", "python", "requirements"),
)


def inspect_model(uri: str, *, pickled: bool) -> dict[str, Any] | None:
    """A report, or None if this is no model. `pickled`: whether its content looks like a pickle."""
    archive, file = is_archive(uri), storage.stat(uri)
    files = [file] if file else storage.list_files(uri)
    names = [Path(storage.basename(file.uri)) for file in files]
    telling = (name.name in (MANIFEST, "model.tar.gz") or name.suffix in SUFFIXES for name in names)
    if not (files and (archive or pickled or any(telling))):
        return None
    with TemporaryDirectory(prefix="sparsewire-") as scratch:
        folder = Path(scratch)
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
    pickles = find_pickles(folder)
    chosen = choose_pickle(pickles)
    found = [read_traces(path) for path in pickles]
    pins = {f"scikit-learn=={each.sklearn}" for each in found if each.sklearn}
    libraries = {name for each in found for name in each.libraries}
    note = "It has no manifest, and was not loaded. `sparsewire package` records the rest."
    return {
        "model_file": chosen and chosen.relative_to(folder).as_posix(),
        "hooks": hooks_in(folder / CODE),
        # A pickled DataFrame needs pandas too, and is no model.
        "requirements": sorted(pins | libraries) if pins or libraries - {"pandas"} else [],
        "notes": [note if pickles else "It holds no joblib or pickle file."],
    }
