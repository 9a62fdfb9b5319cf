"""What is known about a model without loading it, and the file in its archive that says so."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import msgspec

from sparsewire.core.stored import read_stored
from sparsewire.core.takes import Takes
from sparsewire.errors import ModelError
from sparsewire.model.package.versions import PYTHON, installed_version, same_minor

MANIFEST = "sparsewire.json"
FORMAT_VERSION = 1

Probes = dict[str, Any]


@dataclass(frozen=True)
class ModelInfo:
    """A model's needs and abilities. What only loading can tell is None if it was not loaded.

    Attributes
    ----------
    python, versions : the Python and the distributions that the model belongs with.
    extra_requirements : further pip lines: the user's, and bounds where no version is known.
    libraries : the top-level modules that the pickle needs, besides scikit-learn's own.
    bytecode : whether the pickle holds compiled functions, which only `python` can run.
    fingerprint : changes whenever the files or the packaging options do.
    model_file : the pickle's path in the archive, if there is one clear choice.
    hooks : the hooks that code/inference.py defines.
    plain : whether the pickle shows no sign of names, text, code or a layout that matters.
    n_features, feature_names : what the model takes, counted at `from_step`.
    takes : whether that is a matrix, text, a table or dicts, and with which columns.
    text_columns : those of `feature_names` that hold text.
    column_dtypes : the dtypes of the caller's DataFrame, since its rows travel in a single one.
    steps : the names of a pipeline's steps, and `from_step` the one at which rows enter.
    text_step : for a pipeline that takes raw text, the step after its vectorizer.
    input_layout : the layout that all rows are brought to. None leaves them as they come.
    layout_matters : whether the same rows get other answers sparse than dense.
    """

    python: str = PYTHON
    versions: dict[str, str] = field(default_factory=dict)
    extra_requirements: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    bytecode: bool = False
    fingerprint: str = ""
    model_file: str | None = None
    hooks: tuple[str, ...] = ()
    plain: bool = True
    estimator: str | None = None
    n_features: int | None = None
    feature_names: tuple[str, ...] | None = None
    takes: Takes | None = None
    text_columns: tuple[str, ...] = ()
    column_dtypes: dict[str, str] = field(default_factory=dict)
    classes: tuple[Any, ...] | None = None
    methods: tuple[str, ...] | None = None
    steps: tuple[str, ...] = ()
    from_step: str | None = None
    text_step: str | None = None
    input_layout: str | None = None
    layout_matters: bool = False

    @property
    def requirements(self) -> tuple[str, ...]:
        """Every pip line that an image for this model needs."""
        pins = (f"{name}=={version}" for name, version in sorted(self.versions.items()))
        return (*pins, *self.extra_requirements)

    @property
    def takes_numbers(self) -> bool:
        """Whether a matrix can stand for the model's input."""
        return not (self.text_columns or (self.takes and self.takes.kind in ("text", "dicts")))

    @property
    def custom_output(self) -> bool:
        """Whether a user's script shapes the replies, so that we cannot read them."""
        return bool({"output_fn", "transform_fn"} & set(self.hooks))

    @property
    def scripted(self) -> bool:
        """Whether a user's script stands between the rows and the pickle."""
        return "model_fn" in self.hooks or self.custom_input

    @property
    def custom_input(self) -> bool:
        """Whether a user's script decides what the model is given."""
        return bool({"input_fn", "predict_fn", "transform_fn"} & set(self.hooks))

    @property
    def needs_examining(self) -> bool:
        """Whether loading the model would tell something about how to prepare its input."""
        return not self.plain and self.takes is None and not self.scripted

    @property
    def mismatch(self) -> str | None:
        """Why this Python must not run the model, or None if it may."""
        needed, here = self.versions.get("scikit-learn"), installed_version("scikit-learn")
        if needed and here and not same_minor(needed, here):
            return f"the model was saved with scikit-learn {needed}, but this is {here}"
        if self.bytecode and self.python != PYTHON:
            return f"the model holds code compiled by Python {self.python}, but this is {PYTHON}"
        missing = [name for name in self.libraries if find_spec(name) is None]
        if missing:
            return f"the model needs {' and '.join(missing)}, which this Python does not have"
        return None


class _ManifestV1(msgspec.Struct, frozen=True):
    """It must not follow changes to `ModelInfo`.

    The first release passes over keys that it does not know, so those with a default were added
    without a new version, and images that were built with it still open today's archives.
    """

    python: str
    versions: dict[str, str]
    extra_requirements: tuple[str, ...]
    libraries: tuple[str, ...]
    bytecode: bool
    fingerprint: str
    model_file: str | None
    hooks: tuple[str, ...]
    plain: bool
    estimator: str | None
    n_features: int | None
    feature_names: tuple[str, ...] | None
    text_columns: tuple[str, ...]
    column_dtypes: dict[str, str]
    classes: tuple[Any, ...] | None
    methods: tuple[str, ...] | None
    steps: tuple[str, ...]
    from_step: str | None
    text_step: str | None
    input_layout: Literal["sparse", "dense"] | None
    layout_matters: bool
    probes: _ProbesV1 | None
    takes: _TakesV1 | None = None
    table_probes: _TableProbesV1 | None = None


class _TakesV1(TypedDict):
    kind: Literal["matrix", "text", "table", "dicts"]
    columns: tuple[str, ...] | None
    types: dict[str, Literal["text", "category", "bool", "integer", "float", "number", "timestamp"]]
    underscores: bool
    optional: bool
    by_position: bool
    missing_words: dict[str, tuple[str, ...]]
    any_cell: NotRequired[bool]


class _TableProbesV1(TypedDict):
    table: list[_ProbeColumnV1]
    answers: dict[str, _DigestV1]


class _ProbeColumnV1(TypedDict):
    name: str
    type: Literal["string", "bool", "int64", "double", "timestamp[us]"]
    values: list[Any]


class _ProbesV1(TypedDict):
    rows: _ProbeRowsV1
    answers: dict[str, _DigestV1]


class _ProbeRowsV1(TypedDict):
    width: int
    dtype: str
    data: list[float]
    indices: list[int]
    indptr: list[int]


class _DigestV1(TypedDict):
    columns: int
    dtype: str
    values: list[list[Any]]


def write_manifest(folder: Path, info: ModelInfo, probes: Probes | None) -> None:
    document = {"format_version": FORMAT_VERSION, **asdict(info), "probes": None}
    document["table_probes" if probes and "table" in probes else "probes"] = probes
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in document.items())
    (folder / MANIFEST).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_manifest(folder: Path) -> tuple[ModelInfo | None, Probes | None]:
    """The manifest of a model folder, or nothing if it is a plain one."""
    path = folder / MANIFEST
    if not path.is_file():
        return None, None
    stored = read_stored(
        path.read_bytes(),
        {1: _ManifestV1},
        f"the model's {MANIFEST}",
        "Package the model again without it.",
        version_key="format_version",
        error=ModelError,
    )
    facts = msgspec.structs.asdict(stored)
    rows, table, takes = (facts.pop(key) for key in ("probes", "table_probes", "takes"))
    return ModelInfo(**facts, takes=takes and Takes(**takes)), rows or table
