"""What is known about a model without loading it, and the file in its archive that says so."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import msgspec

from sparsewire.batch.signature import Signature
from sparsewire.common.documents import dump_json, read_stored
from sparsewire.errors import ModelError
from sparsewire.model.package.user_code import strip_credentials, strip_sparsewire
from sparsewire.model.package.versions import PYTHON, find_difference, prefer_cpu_build

MANIFEST = "sparsewire.json"
# Version 1 has the same fields. A server of 0.1 refuses version 2, so it never runs a job whose
# settings it would ignore.
FORMAT_VERSION = 2

Probes = dict[str, Any]
Part = tuple[str, ...]  # a file in the archive, and then the keys, indexes or attributes within it


@dataclass(frozen=True)
class ModelInfo:
    """A model's needs and abilities. What only loading can tell is None if it was not loaded.

    Attributes
    ----------
    python, versions : the Python and the distributions that the model belongs with.
    extra_requirements : further pip lines: the user's, and bounds where no version is known.
    credentials : for each of those lines that had a login, the line as given. Never stored.
    libraries : the top-level modules that the pickle needs, besides scikit-learn's own.
    bytecode : whether the pickle holds compiled functions, which only `python` can run.
    fingerprint : changes whenever the files or the packaging options do.
    model_file : the pickle's path in the archive, if there is one clear choice.
    model_keys : where the model is within that file, if it is a part of it.
    before, class_names : the other parts of a chain.
    also : the names of the further models, each with how many of `before` it shares. The needs and
        the input that are stated here are those of all the models.
    placed : the facts and probes of those that are not yet packaged. Never stored.
    source : how the user would name `model_file`. Never stored.
    hooks : the hooks that code/inference.py defines.
    plain : whether the pickle shows no sign of names, text, code or a layout that matters.
    n_features, feature_names : what the model takes, counted at `from_step`.
    signature : whether that is a matrix, text, a table or dicts, and with which columns.
    text_columns : those of `feature_names` that hold text.
    column_dtypes : the dtypes of the caller's DataFrame, since its rows travel in a single one.
    methods, other_methods : the usual methods that it has, and the others that take rows.
    steps : the names of a pipeline's steps, and `from_step` the one at which rows enter.
    text_step : for a pipeline that takes raw text, the step after its vectorizer.
    input_layout : the layout that all rows are brought to. None leaves them as they come.
    layout_matters : whether the same rows get other answers sparse than dense.
    """

    python: str = PYTHON
    versions: dict[str, str] = field(default_factory=dict)
    extra_requirements: tuple[str, ...] = ()
    credentials: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    libraries: tuple[str, ...] = ()
    bytecode: bool = False
    fingerprint: str = ""
    model_file: str | None = None
    model_keys: tuple[str, ...] = ()
    before: tuple[Part, ...] = ()
    class_names: Part = ()
    also: dict[str, int] = field(default_factory=dict)
    placed: dict[str, tuple[ModelInfo, Probes | None]] = field(default_factory=dict, compare=False)
    source: str | None = field(default=None, compare=False)
    hooks: tuple[str, ...] = ()
    plain: bool = True
    estimator: str | None = None
    n_features: int | None = None
    feature_names: tuple[str, ...] | None = None
    signature: Signature | None = None
    text_columns: tuple[str, ...] = ()
    column_dtypes: dict[str, str] = field(default_factory=dict)
    classes: tuple[Any, ...] | None = None
    methods: tuple[str, ...] | None = None
    other_methods: tuple[str, ...] | None = None
    steps: tuple[str, ...] = ()
    from_step: str | None = None
    text_step: str | None = None
    input_layout: str | None = None
    layout_matters: bool = False

    @property
    def requirements(self) -> tuple[str, ...]:
        """Every pip line that an image for this model needs."""
        pins = (f"{name}=={version}" for name, version in sorted(self.versions.items()))
        return prefer_cpu_build([*pins, *filter(strip_sparsewire, self.extra_requirements)])

    @property
    def is_chain(self) -> bool:
        return bool(self.before or self.class_names)

    @property
    def files(self) -> list[str]:
        """The model's file, and those of a chain's other parts."""
        names = (self.model_file, *(part[0] for part in (*self.before, self.class_names) if part))
        return list(dict.fromkeys(filter(None, names)))

    @property
    def saved_files(self) -> list[str]:
        """Those of `files` that are not source code."""
        return [name for name in self.files if not name.endswith(".py")]

    @property
    def takes_numbers(self) -> bool:
        """Whether a matrix can stand for the model's input."""
        return not (
            self.text_columns or (self.signature and self.signature.kind in ("text", "dicts"))
        )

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
    def loadable(self) -> bool:
        """Whether this Python can load the pickle, and so learn the model's signature."""
        return bool(self.model_file) and not (self.scripted or self.mismatch)

    @property
    def mismatch(self) -> str | None:
        """Why this Python must not run the model, or None if it may."""
        if difference := find_difference(self.versions):
            return f"the model was saved with {difference}"
        if self.bytecode and self.python != PYTHON:
            return f"the model holds code compiled by Python {self.python}, but this is {PYTHON}"
        missing = [name for name in self.libraries if find_spec(name) is None]
        if missing:
            return f"the model needs {' and '.join(missing)}, which this Python does not have"
        return None


class Examined(NamedTuple):
    """What loading a model has shown."""

    info: ModelInfo
    probes: Probes | None
    warnings: list[str]
    refusal: str | None = None  # why it is no model, unless a script makes one of it


class _Manifest(msgspec.Struct, frozen=True):
    """What is stored. The earliest archives lack the fields that have a default."""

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
    probes: _Probes | None
    takes: _Signature | None = None  # the signature
    table_probes: _TableProbes | None = None
    other_methods: tuple[str, ...] | None = None
    model_keys: tuple[str, ...] = ()
    before: tuple[Part, ...] = ()
    class_names: Part = ()
    also: dict[str, int] = {}


class _Signature(TypedDict):
    kind: Literal["matrix", "text", "table", "dicts"]
    columns: tuple[str, ...] | None
    types: dict[str, Literal["text", "category", "bool", "integer", "float", "number", "timestamp"]]
    underscores: bool
    optional: bool
    by_position: bool
    missing_words: dict[str, tuple[str, ...]]
    any_cell: NotRequired[bool]


class _TableProbes(TypedDict):
    table: list[_ProbeColumn]
    answers: dict[str, _Digest]


class _ProbeColumn(TypedDict):
    name: str
    type: Literal["string", "bool", "int64", "double", "timestamp[us]"]
    values: list[Any]


class _Probes(TypedDict):
    rows: _ProbeRows
    answers: dict[str, _Digest]


class _ProbeRows(TypedDict):
    width: int
    dtype: str
    data: list[float]
    indices: list[int]
    indptr: list[int]


class _Digest(TypedDict):
    columns: int
    dtype: str
    values: list[list[Any]]


def write_manifest(folder: Path, info: ModelInfo, probes: Probes | None) -> None:
    document = {"format_version": FORMAT_VERSION, **asdict(info), "probes": None}
    del document["credentials"], document["source"], document["placed"]
    document["takes"] = document.pop("signature")
    document["table_probes" if probes and "table" in probes else "probes"] = probes
    lines = (b" %s: %s" % (dump_json(name), dump_json(value)) for name, value in document.items())
    (folder / MANIFEST).write_bytes(b"{\n%s\n}\n" % b",\n".join(lines))  # a line for each key


def read_manifest(folder: Path) -> tuple[ModelInfo | None, Probes | None]:
    """The manifest of a model folder, or nothing if it is a plain one."""
    path = folder / MANIFEST
    if not path.is_file():
        return None, None
    stored = read_stored(
        path.read_bytes(),
        {1: _Manifest, 2: _Manifest},
        f"the model's {MANIFEST}",
        "Package the model again without it.",
        version_key="format_version",
        error=ModelError,
    )
    facts = msgspec.structs.asdict(stored)
    rows, table, signature = (facts.pop(key) for key in ("probes", "table_probes", "takes"))
    facts["extra_requirements"] = tuple(map(strip_credentials, stored.extra_requirements))
    return ModelInfo(**facts, signature=signature and Signature(**signature)), rows or table
