"""Files of skops: a zip of arrays, and of a schema.json that names every class."""

from __future__ import annotations

import re
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparsewire.errors import ModelError
from sparsewire.model.forms.form import Traces, read_head
from sparsewire.model.forms.pickles import find_xgboost_version

SCHEMA = "schema.json"
_SKLEARN_VERSION = re.compile(r'"_sklearn_version":\s*\{[^{}]*"content":\s*"\\"([^\\]+)')
_LIBRARIES = {"catboost", "lightgbm", "pandas", "xgboost"}


def is_skops(path: Path) -> bool:
    if not (read_head(path).startswith(b"PK\x03\x04") and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return SCHEMA in archive.namelist()


def read_traces(path: Path) -> Traces:
    with zipfile.ZipFile(path) as archive:
        schema = archive.read(SCHEMA).decode()
        modules = set(re.findall(r'"__module__":\s*"(\w+)', schema))
        blobs = [name for name in archive.namelist() if name.endswith(".bin")]
        found = map(find_xgboost_version, map(archive.read, blobs if "xgboost" in modules else ()))
        xgboost = next(filter(None, found), None)
    sklearn = _SKLEARN_VERSION.search(schema)
    versions = {"scikit-learn": sklearn and sklearn[1], "xgboost": xgboost}
    libraries = (modules & _LIBRARIES) | {"skops"}
    if "feature_names_in_" in schema or "preprocessing._encoders" in schema:
        libraries.add("pandas")
    first = re.search(r'"__class__":\s*"(\w+)",\s*"__module__":\s*"(\w+)', schema)
    return Traces(
        versions={name: version for name, version in versions.items() if version},
        libraries=frozenset(libraries),
        kind=first[1] if first and first[2] not in ("builtins", "numpy") else None,
    )


def load(path: Path) -> Any:
    """Every type that the file names is trusted, as it would be in a pickle."""
    if find_spec("skops") is None:
        raise ModelError(f"{path.name} was saved by skops. Run: pip install skops")
    import skops.io

    named = skops.io.get_untrusted_types(file=path)
    for module, _, name in (each.rpartition(".") for each in named):
        sys.audit(
            "pickle.find_class", module, name
        )  # packaging pins the libraries that it hears of
    return skops.io.load(path, trusted=named)
