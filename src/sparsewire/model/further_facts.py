"""What a model and its further models (also=) need and take together. Nothing here loads them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparsewire.batch.names import with_spaces
from sparsewire.batch.signature import ColumnType, Signature
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.user_code import CODE
from sparsewire.model.package.versions import same_minor
from sparsewire.model.scoring.methods import check_request, has_two_classes

FURTHER = "further-models"  # in the archive, with a packaged model in a folder for each name
PREFIX = "further model {}: "
_TAKES = {"matrix": "columns", "table": "columns", "text": "text", "dicts": "dicts"}
_APART = "Score it in a job of its own."


@contextmanager
def naming_model(name: str) -> Iterator[None]:
    """Say which further model an error is about."""
    try:
        yield
    except DataError as error:
        raise DataError(PREFIX.format(name) + error.cause, *error.args[1:]) from None
    except (ModelError, UsageError) as error:
        raise type(error)(PREFIX.format(name) + str(error)) from None


def check_names(also: Any, taken: Mapping[str, int]) -> None:
    if not isinstance(also, Mapping):
        raise UsageError('also must give each further model a name, as in {"new": model}.')
    names = [str(name).lower() for name in (*taken, *also)]
    for name in also:
        is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)
        if not is_word or names.count(name.lower()) > 1:
            raise UsageError(
                f"{name!r} cannot name a further model's columns. Give each model a name of its "
                "own, of letters, digits, _ and -, that starts with a letter."
            )


def check_versions(ours: ModelInfo, theirs: ModelInfo) -> None:
    for library, version in theirs.versions.items():
        if not same_minor(first := ours.versions.get(library, version), version):
            raise ModelError(
                f"it belongs with {library} {version}, and another model with {first}, so no one "
                f"version can run both. {_APART}"
            )


def check_modules(folder: Path) -> None:
    """The models share one process, in which a module's name can mean only one file."""
    contents: dict[Path, bytes] = {}
    for code in (folder / CODE, *folder.glob(f"{FURTHER}/*/{CODE}")):
        for file in code.rglob("*.py"):
            name, content = file.relative_to(code), file.read_bytes()
            if contents.setdefault(name, content) != content:
                raise ModelError(f"two of the models have different code in {name}. {_APART}")


def choose_answers(
    first: ModelInfo, own: ModelInfo, method: Any, top_k: int | None, threshold: float | None
) -> dict[str, Any]:
    """As much of what the first model is asked for as applies to a further one."""
    threshold = threshold if has_two_classes(own) else None
    by_probability = {"predict_proba" in (each.methods or ()) for each in (first, own)}
    if threshold is not None and len(by_probability) > 1:
        raise ModelError(
            "only one of it and the first model has predict_proba, so one threshold cannot apply "
            "to both. Score it in a job of its own."
        )
    if threshold is not None and [*(own.classes or ())] == [*(first.classes or ())][::-1]:
        raise ModelError(
            "it has the first model's classes in the other order, so threshold would apply to "
            f"the other class. {_APART}"
        )
    has = (*(own.methods or ()), *(own.other_methods or ()))
    answers: dict[str, Any] = {
        "method": [name for name in method if name in has] or method,
        "top_k": top_k if own.classes or not first.classes else None,
        "threshold": threshold,
    }
    check_request(own, **answers)
    return answers


def join_needs(ours: ModelInfo, theirs: ModelInfo) -> ModelInfo:
    """`ours`, with the libraries and the Python of a further model too."""
    return replace(
        ours,
        python=theirs.python if theirs.bytecode and not ours.bytecode else ours.python,
        bytecode=ours.bytecode or theirs.bytecode,
        versions=theirs.versions | ours.versions,
        extra_requirements=_unite(ours.extra_requirements, theirs.extra_requirements),
        libraries=tuple(sorted({*ours.libraries, *theirs.libraries})),
        plain=ours.plain and theirs.plain,
    )


def join_inputs(ours: ModelInfo, theirs: ModelInfo) -> ModelInfo:
    """`ours`, for an input from which each of the two models can take its own columns."""
    first, second = ours.signature or Signature(), theirs.signature or Signature()
    if _TAKES[first.kind] != _TAKES[second.kind]:
        raise ModelError(
            f"it takes {_TAKES[second.kind]}, and the first model {_TAKES[first.kind]}. {_APART}"
        )
    if (ours.feature_names is None) != (theirs.feature_names is None):
        raise ModelError(
            "only one of it and the first model was fitted with column names, so their columns "
            f"cannot be matched. {_APART}"
        )
    names, width = None, ours.n_features or theirs.n_features
    if ours.feature_names and theirs.feature_names:
        names = _unite_columns(ours.feature_names, theirs.feature_names, first, second)
        width = len(names)
    elif theirs.n_features not in (None, width):
        raise ModelError(
            f"it takes {theirs.n_features:,} features, and the first model {width:,}. {_APART}"
        )
    needs_layout = theirs.layout_matters and theirs.input_layout is None
    if needs_layout and ours.input_layout:
        raise UsageError("say which layout it was trained on, with input_layout (--input-layout).")
    return replace(
        ours,
        signature=_join_signatures(first, second),
        feature_names=names,
        n_features=width,
        text_columns=_unite(ours.text_columns, theirs.text_columns),
        layout_matters=ours.layout_matters or needs_layout,
    )


def _join_signatures(first: Signature, second: Signature) -> Signature:
    if first == second:
        return first
    columns = None
    if first.columns and second.columns:
        columns = _unite_columns(first.columns, second.columns, first, second)
    kind = "table" if first.kind != second.kind else first.kind
    ours, theirs = ({} if kind == "matrix" else _list_types(each) for each in (first, second))
    for name in {*(first.columns or ours)} & {*(second.columns or theirs)}:
        types = {each[name] for each in (ours, theirs) if name in each}
        if types & {"bool", "integer", "float"}:
            types.discard("number")  # which is any of those
        if len(types) > 1 or first.missing_words.get(name) != second.missing_words.get(name):
            raise ModelError(
                f"it and the first model read column {name!r} differently: as another type, or "
                f"with other words for a missing value. {_APART}"
            )
        ours |= dict.fromkeys([name] if types else [], *types)
    return Signature(
        kind,
        columns,
        theirs | ours,
        underscores=first.underscores or second.underscores,
        optional=first.optional or second.optional,
        by_position=first.by_position or second.by_position,
        missing_words=second.missing_words | first.missing_words,
        any_cell=first.any_cell and second.any_cell,
    )


def _list_types(signature: Signature) -> dict[str, ColumnType]:
    if signature.kind == "matrix":
        return dict.fromkeys(signature.columns or (), "number")
    return dict(signature.types)


def _unite_columns(
    ours: Sequence[str], theirs: Sequence[str], first: Signature, second: Signature
) -> tuple[str, ...]:
    ours = with_spaces(ours, theirs) if first.underscores else ours
    return _unite(ours, with_spaces(theirs, ours) if second.underscores else theirs)


def _unite(ours: Sequence[str], theirs: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*ours, *theirs]))
