"""Bringing a saved model and its code, from wherever they are, into one local folder."""

from __future__ import annotations

import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparsewire import storage
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import references
from sparsewire.model.forms.pickles import SUFFIXES
from sparsewire.model.forms.registry import is_model_file
from sparsewire.model.package.tarball import (
    COPY_BYTES,
    files_in,
    is_archive,
    is_hidden,
    leads_outside,
    unpack,
)
from sparsewire.model.package.user_code import CODE, SCRIPT
from sparsewire.storage import Uri
from sparsewire.storage.scratch import Scratch

logger = logging.getLogger(__name__)


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def split_reference(reference: Uri) -> tuple[str, tuple[str, ...]]:
    """FILE:NAME as the file and the names after it. A file's own name may hold a colon too."""
    uri = storage.as_uri(reference)
    ends = [found.start() for found in re.finditer(":(?!/)", uri)]
    for end in (len(uri), *reversed(ends)) if ends and not references.is_reference(uri) else ():
        with suppress(storage.Denied):  # S3's answer for an absent key, to those who may not list
            if storage.stat(uri[:end]) is not None:
                return uri[:end], tuple(uri[end:].split(":")[1:])
    return uri, ()


def copy_file(uri: Uri, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.open_raw(uri) as stream, path.open("wb") as file:
        shutil.copyfileobj(stream, file, COPY_BYTES)


def _list_own_files(folder: Path) -> list[tuple[str, Path]]:
    """The files of a user's folder, without what its links reach outside it."""
    own = []
    for name, path in files_in(folder):
        if not leads_outside(path, folder):
            own.append((name, path))
        elif path.suffix in {*SUFFIXES, ".py"} or name == CODE:
            raise ModelError(
                f"{path} is a link that leads outside {folder}, and nothing outside is packaged. "
                "Put a copy in its place, or give that file itself."
            )
        else:
            logger.info("Left out %s, a link that leads outside its folder.", path)
    return own


def fetch(model: Uri, folder: Path) -> str | None:
    """Copy or unpack a model into `folder`. Returns its name there if it is a single file."""
    uri = storage.as_uri(model)
    if references.is_reference(uri):
        with Scratch() as scratch:
            location, variables = references.locate(references.resolve(uri), scratch.path)
            model_file = fetch(location, folder)
        _add_program(variables, folder)
        return model_file
    if is_archive(uri):
        unpack(uri, folder)
        return None
    if storage.stat(uri) is not None:
        name = storage.basename(uri)
        copy_file(uri, folder / name)
        return name
    files: list[tuple[str, Uri]] = []
    if storage.is_remote(uri):
        start = len(storage.join(uri, ""))
        listed = ((file.uri[start:], file.uri) for file in storage.list_files(uri))
        files = [(name, file) for name, file in listed if not is_hidden(name)]
    elif Path(uri).is_dir():
        files = list(_list_own_files(Path(uri)))
    if not files:
        raise ModelError(
            f"there is no model at {uri}. Give a joblib or pickle file, a folder or a model.tar.gz."
        )
    named = dict(files)
    # It is either a training job's output, or what an earlier packaging of this folder left.
    archive = named.pop("model.tar.gz", None)
    if archive and not any(_is_part_of_model(name, file) for name, file in named.items()):
        return fetch(archive, folder)
    for name, file in named.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ModelError(f"{file} has a name that points outside the model's folder.")
        copy_file(file, folder / name)
    return None


def _is_part_of_model(name: str, file: Uri) -> bool:
    if Path(name).suffix in SUFFIXES or name.startswith(f"{CODE}/"):
        return True
    if "/" in name or name.endswith(".tar.gz"):  # a training job's other output
        return False
    if not storage.is_remote(file):
        return is_model_file(Path(file))
    with Scratch() as scratch:
        copy_file(file, scratch.path / name)
        return is_model_file(scratch.path / name)


def _add_program(variables: Mapping[str, str], folder: Path) -> None:
    """Make the script that a model package's container runs the model's own."""
    if not (program := variables.get("SAGEMAKER_PROGRAM")):
        return
    if storage.is_remote(source := variables.get("SAGEMAKER_SUBMIT_DIRECTORY", "")):
        unpack(source, folder / CODE)
    names = {path.name for path in (folder / CODE).glob("*.py")}
    if program not in names or (program != SCRIPT and SCRIPT in names):
        problem = f"has an {SCRIPT} beside it" if program in names else "is not in its code folder"
        raise ModelError(
            f"the model package runs {program}, which {problem}. Give the s3:// URI of its model, "
            f"and the script as an {SCRIPT} in code= (--code)."
        )
    if program != SCRIPT:
        copy_file(folder / CODE / program, folder / CODE / SCRIPT)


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
            copy_file(path, folder / CODE / path.name)
            continue
        is_package = (path / "__init__.py").exists() and not (path / "inference.py").exists()
        home = folder / CODE / (path.resolve().name if is_package else "")
        for name, file in _list_own_files(path):
            copy_file(file, home / name)
