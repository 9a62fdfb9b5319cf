"""Which of the files that came with a model go into its archive."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from sparsewire.formats.encoding import decode_text
from sparsewire.model.forms.mlflow import MLMODEL, REQUIREMENTS
from sparsewire.model.forms.registry import is_model_file
from sparsewire.model.package.manifest import MANIFEST
from sparsewire.model.package.tarball import files_in
from sparsewire.model.package.user_code import CODE, strip_credentials, strip_sparsewire

logger = logging.getLogger(__name__)

_DATA_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".feather", ".arrow", ".orc"}
_DATA_SUFFIXES |= {".xls", ".xlsx", ".db", ".sqlite", ".rec", ".tfrecord", ".libsvm", ".ipynb"}
_DATA_SUFFIXES |= {".log", ".pem", ".key"}
_MOST_LISTED = 20


def remove_unneeded(
    folder: Path, *, spared: Collection[str], named: Sequence[str], other_script: bool
) -> None:
    """Remove the files that the model cannot need, and list those and the ones that it may.

    Only code can open a file. It may open any, but is taken to open data only if it names it.

    Parameters
    ----------
    spared : files that stay in any case.
    named : further text that may name a file.
    other_script : whether a script that is not in the folder will be run.
    """
    files = dict(files_in(folder))
    sources = [path for path in files.values() if path.suffix == ".py"]
    text = "\n".join([*named, *(path.read_text("utf-8", "replace") for path in sources)])
    has_code = any(name.startswith(f"{CODE}/") or name == "inference.py" for name in files)
    if MLMODEL in files:
        spared = {*spared, MLMODEL, REQUIREMENTS}
    kept, removed = [], []
    for name, path in files.items():
        is_code = has_code and (path.suffix == ".py" or name == f"{CODE}/requirements.txt")
        if name in spared or name == MANIFEST or is_code:
            continue
        is_data = not _DATA_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
        if not is_data and not name.startswith(f"{CODE}/") and is_model_file(path):
            continue
        if has_code:
            needed = other_script or not is_data or _is_named(path, text)
        else:
            needed = other_script or any(path.name in value for value in named)
            needed = needed or _lists_names(path)
        if needed:
            kept.append(name)
        else:
            removed.append(name)
            path.unlink()
    if kept:
        logger.info("Packaged too, as the model may need them: %s.", _list(kept))
    if removed:
        logger.info("Left out, as the model has no code that names them: %s.", _list(removed))


def _is_named(path: Path, text: str) -> bool:
    """By its name, by its stem in quotes, or by a pattern such as *.csv or {name}.csv."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    return bool(re.search(rf"""{name}|["'/]{stem}["']|[*}}"']{suffix}""", text))


def _lists_names(path: Path) -> bool:
    """Whether SPARSEWIRE_COLUMNS_FILE could name it, wherever the archive is served."""
    with suppress(msgspec.DecodeError):
        return path.suffix == ".json" and bool(
            msgspec.json.decode(path.read_bytes(), type=list[str])
        )
    return False


def _list(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def clean_requirements(folder: Path) -> None:
    """Rewrite the requirements files that hold a login, or name sparsewire."""
    for name, path in files_in(folder):
        if re.search(r"(requirements|constraints).*\.(txt|in)$", name):
            text = decode_text(path.read_bytes())
            if (stripped := strip_credentials(strip_sparsewire(text))) != text:
                path.write_text(stripped, "utf-8")
