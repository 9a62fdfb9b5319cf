"""What a fitted model takes: a matrix, text, a table or dicts, and which columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sparsewire.batch.signature import MISSING_WORDS, Signature
from sparsewire.model import structure
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.tracing import Origin, Tracer, is_numeric
from sparsewire.model.inputs.trials import try_documents
from sparsewire.model.structure import BOOSTERS, branches_of, is_a, is_opaque, library_of

MOST_COLUMNS = 4096  # beyond it, unnamed columns are taken for a matrix, and keys are not listed


@dataclass(frozen=True)
class Usage:
    """`Signature`, and the details that only a loaded model has.

    `columns` are by name, or by position from "0". Text is the column "0".
    """

    signature: Signature
    columns: dict[str, Column]
    opaque: bool = False  # some step runs code that we do not know
    # LightGBM's categories, if it is the first step: it tells them in order, but not whose.
    ordered_categories: Sequence[Sequence[Any]] = ()

    @property
    def text_columns(self) -> tuple[str, ...]:
        return tuple(
            name for name, column in self.columns.items() if column.direct & {"text", "category"}
        )

    @property
    def shows_only_width(self) -> bool:
        """Whether nothing tells that the model takes more than a matrix."""
        told = (c.examples or c.type not in (None, "number") for c in self.columns.values())
        return self.signature.by_position and not any(told)

    @property
    def takes_numbers(self) -> bool:
        """Whether a matrix can stand for the model's input."""
        return self.signature.kind in ("matrix", "table") and not self.text_columns


def usage_of(model: Any) -> Usage:
    try:
        return _find_usage(model)
    except (AttributeError, LookupError, TypeError, ValueError):
        # A step is not fitted, or this version keeps its parts elsewhere: it is all opaque.
        names = structure.feature_names(model)
        if names is None and structure.n_features(model):
            return Usage(Signature(), {})
        columns = {name: Column() for name in names or ()}
        return Usage(Signature("table", names, optional=True), columns, opaque=True)


def _find_usage(model: Any) -> Usage:
    names, width = structure.feature_names(model), structure.n_features(model)
    entries = structure.entry_steps(model)
    if not structure.methods_of(model):
        return Usage(Signature(), {})
    if any(is_a(step, "DictVectorizer", "FeatureHasher") for step in entries):
        return _dict_usage(entries)
    if all(is_a(step, "IsotonicRegression") for step in entries):  # it is fitted on a Series
        return Usage(Signature("table", by_position=True), {"0": Column({"number"})})
    opaque = any(map(is_opaque, entries))
    vectorizers = [step for step in entries if is_a(step, *structure.VECTORIZERS)]
    is_text, any_cell = bool(vectorizers), False
    if any(getattr(step, "takes_text", None) is True for step in entries):  # a chain's function
        is_text = True
    elif any(map(has_own_reader, vectorizers)) or (opaque and not (is_text or names or width)):
        answered = try_documents(model)
        if vectorizers and "text" not in answered:
            return Usage(Signature("table"), {}, opaque=True)
        is_text, any_cell = "text" in answered and "frame" not in answered, "dicts" in answered
    plain = all(is_numeric(part) for part in structure.parts_of(model))
    underscores = any(library_of(step) == "lightgbm" for step in entries)
    if plain and not (names and _may_take_nulls(model)):
        return Usage(Signature("matrix", names, underscores=underscores), {})
    if not names and (width or 0) > MOST_COLUMNS:
        return Usage(Signature(), {})
    keys = ["0"] if is_text else names or list(map(str, range(width or 0)))
    tracer = Tracer()
    tracer.follow(model, [Origin(key) for key in keys] or None)
    columns = {key: tracer.columns[key] for key in keys or list(tracer.columns)}
    if is_text:
        return Usage(Signature("text", any_cell=any_cell), columns, tracer.opaque)
    used = names and _used_names(names, entries)
    columns = {name: columns[name] for name in used} if used else columns
    types = {name: column.type for name, column in columns.items() if column.type}
    needs_types = set(types.values()) - {"number"} or any(c.spelled for c in columns.values())
    may_use_names = any(is_opaque(step) and _holds_names(step) for step in entries)
    if not (names or needs_types or may_use_names or (opaque and not width)):
        return Usage(Signature(), {})
    signature = Signature(
        "table",
        used,
        types,
        underscores=underscores,
        optional=opaque and not tracer.needed.issuperset(used or ()),
        by_position=bool(width and not names),
        missing_words=_missing_words(columns),
    )
    return Usage(
        signature, columns, tracer.opaque, tracer.ordered_categories if underscores else ()
    )


def dense_width(model: Any) -> int:
    """The most columns that the model's steps may make dense. An opaque one is taken to."""
    widths = [1]
    for part in structure.parts_of(model):
        if is_a(part, "ColumnTransformer") and not getattr(part, "sparse_output_", True):
            widths += [place.stop for place in part.output_indices_.values()]
        elif is_a(part, "OneHotEncoder") and not part.sparse_output:
            widths.append(sum(map(len, getattr(part, "categories_", ()))))
        elif is_a(part, "DictVectorizer") and not part.sparse:
            widths.append(len(getattr(part, "feature_names_", ())))
        for (_, step), (_, after) in pairwise(structure.steps_of(part)):
            if is_opaque(step):
                widths.append(getattr(after, "n_features_in_", 1))
    return int(max(widths))


def _holds_names(step: Any) -> bool:
    """Whether it holds a model that was fitted with names, or a method of one.

    Otherwise a class that states its width and no names is taken to want a matrix.
    """
    held = (getattr(each, "__self__", each) for each in getattr(step, "__dict__", {}).values())
    return any(hasattr(type(each), "fit") and structure.feature_names(each) for each in held)


def _may_take_nulls(model: Any) -> bool:
    """An empty cell is NaN to pandas and in a Table, but an error in a matrix."""
    lenient = ("_BaseImputer", "BaseHistGradientBoosting", "BaseDecisionTree", "BaseForest")
    return any(is_a(p, *lenient) or library_of(p) in BOOSTERS for p in structure.parts_of(model))


def _used_names(names: Sequence[str], entries: Sequence[Any]) -> tuple[str, ...]:
    """A ColumnTransformer that finds its columns by name does not miss those that it drops."""
    if not all(is_a(s, "ColumnTransformer") and hasattr(s, "feature_names_in_") for s in entries):
        return tuple(names)
    used = {place for step in entries for *_, places in branches_of(step) for place in places}
    return tuple(name for place, name in enumerate(names) if place in used)


def _missing_words(columns: dict[str, Column]) -> dict[str, tuple[str, ...]]:
    found = {name: MISSING_WORDS.intersection(each.known or ()) for name, each in columns.items()}
    return {name: tuple(sorted(words)) for name, words in found.items() if words}


def has_own_reader(vectorizer: Any) -> bool:
    """Whether a function of the user's own gets each document first, which need not be text."""
    return callable(vectorizer.analyzer) or callable(vectorizer.preprocessor)


def _dict_usage(entries: Sequence[Any]) -> Usage:
    columns: dict[str, Column] = defaultdict(Column)
    named = all(is_a(step, "DictVectorizer") for step in entries)
    for step in entries:
        for feature in getattr(step, "feature_names_", ()):
            key, separator, value = str(feature).partition(step.separator)
            if not separator and len(columns) >= MOST_COLUMNS:  # a bag of words, say
                named = False
                continue
            columns[key].types.add("category" if separator else "number")
            if separator:
                columns[key].examples.append(value)
    # A null among strings leaves a feature of the bare key, which `Column.type` passes over.
    types = {name: column.type for name, column in columns.items() if column.type}
    for column in columns.values():
        column.known = column.examples
    words = _missing_words(columns)
    signature = Signature("dicts", tuple(columns) if named else None, types, missing_words=words)
    return Usage(signature, dict(columns), any(map(is_opaque, entries)))
