"""Bringing a saved model and its code, from wherever they are, into one local folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import ModelError, UsageError
from sparsewire.model.package.pickles import CODE, SUFFIXES
from sparsewire.model.package.tarball import COPY_BYTES, files_in, is_archive, is_litter, unpack
from sparsewire.storage import Uri


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _copy(uri: Uri, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.open_raw(uri) as stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file, COPY_BYTES)


def fetch(model: Uri, folder: Path) -> str | None:
    """Copy or unpack a model into `folder`. Returns its name there if it is a single pickle."""
    uri = storage.as_uri(model)
    if is_archive(uri):
        unpack(uri, folder)
        return None
    if storage.stat(uri) is not None:
        name = storage.basename(uri)
        _copy(uri, folder / name)
        return name
    files: list[tuple[str, Uri]] = []
    if storage.is_remote(uri):
        start = len(storage.join(uri, ""))
        listed = ((file.uri[start:], file.uri) for file in storage.list_files(uri))
        files = [(name, file) for name, file in listed if not is_litter(name)]
    elif Path(uri).is_dir():
        files = list(files_in(Path(uri)))
    if not files:
        raise ModelError(
            f"there is no model at {uri}. Give a joblib or pickle file, a folder or a model.tar.gz."
        )
    named = dict(files)
    # It is either a training job's output, or what an earlier packaging of this folder left.
    archive = named.pop("model.tar.gz", None)
    if archive and not any(Path(n).suffix in SUFFIXES or n.startswith(f"{CODE}/") for n in named):
        return fetch(archive, folder)
    for name, file in named.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ModelError(f"{file} has a name that points outside the model's folder.")
        _copy(file, folder / name)
    return None


def add_code(paths: Sequence[Path], folder: Path) -> None:
    """Put files and packages into code/ under their names, and other folders' contents."""
    for path in paths:
        if not path.exists():
            raise UsageError(f"code: {path} does not exist. Give a Python file or a folder.")
        if path.suffix == ".ipynb":
            raise UsageError(
                f"code: {path} is a notebook. Pass the fitted estimator itself from inside it, "
                "or move its definitions into a .py file."
            )
        if not path.is_dir():
            _copy(path, folder / CODE / path.name)
            continue
        is_package = (path / "__init__.py").exists() and not (path / "inference.py").exists()
        home = folder / CODE / (path.resolve().name if is_package else "")
        for name, file in list(files_in(path)):
            _copy(file, home / name)
