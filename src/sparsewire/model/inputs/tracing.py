"""Following each of the input's columns through a model's fitted steps, to those that read it.

A step of the user's own is opaque: we see what the steps behind it were fitted on, but not how it
made that. Where that matters, `trials` shows whether it only passes a column on.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from sparsewire.batch.series import null_name
from sparsewire.batch.signature import MISSING_WORDS, ColumnType
from sparsewire.model import structure
from sparsewire.model.inputs.column import Column
from sparsewire.model.inputs.libraries import read_booster_categories, read_encoder_categories
from sparsewire.model.inputs.trials import NumberTrials, Passage
from sparsewire.model.structure import BOOSTERS, branches_of, is_a, is_opaque, library_of

EXAMPLES = 400  # of a column's words or categories
# For each type: what `str` makes of its values, and the way back.
_SPELLINGS: dict[ColumnType, tuple[str, Callable[[str], Any]]] = {
    "bool": ("True|False", "True".__eq__),
    "integer": (r"0|-?[1-9]\d{0,17}", int),
    "float": (r"-?(0|[1-9]\d*)\.\d+(e[-+]\d+)?", float),
}


class Origin(NamedTuple):
    """The input's column that a step's column comes from."""

    name: str
    through: tuple[Passage, ...] = ()  # the opaque steps on its way
    filling: tuple[Any, ...] = ()  # what an imputer put in for its nulls


class _OpaqueOutput(NamedTuple):
    """An opaque step's output, which only the next step can name."""

    step: Any
    given: Sequence[Origin | None] | None  # None if its own columns are unknown

    def guess_origins(self, names: Iterable[Any]) -> list[Origin]:
        """The input may have the columns that the next step reads, under the same names."""
        own = list(map(str, names))
        return [Origin(name, (Passage(self.step, own, at),)) for at, name in enumerate(own)]


# A step's input: the origin of each column, where it has one. None if even its width is unknown.
_Flow = Sequence[Origin | None] | _OpaqueOutput | None


def is_numeric(step: Any) -> bool:
    """Whether a step, apart from those that it holds, surely reads nothing but numbers."""
    others = ("ColumnTransformer", "_BaseEncoder", "SimpleImputer", *structure.VECTORIZERS)
    categorical = getattr(step, "is_categorical_", None) is not None
    if library_of(step) in BOOSTERS:
        categorical = bool(read_booster_categories(step)[0])
    return not (is_opaque(step) or is_a(step, *others) or categorical)


def _find_selected_names(step: Any, count: int) -> Sequence[str] | None:
    """The columns that a selector picks, if just one of its attributes could be their names."""
    held = ([each] if isinstance(each, str) else each for each in vars(step).values())
    lists = [each for each in held if isinstance(each, list | tuple) and len(each) == count]
    found = [each for each in lists if all(isinstance(name, str) for name in each)]
    return found[0] if len(found) == 1 else None


def _is_numeral(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|True|False", text))


class Tracer:
    """Gathers a `Column` for each of the input's columns, as `follow` passes the steps."""

    def __init__(self) -> None:
        self.columns: dict[str, Column] = defaultdict(Column)
        self.opaque = False  # whether some step was
        self.needed: set[str] = set()  # the columns that some step surely reads
        self.ordered_categories: list[Any] = []  # as in `Usage`
        self._trials = NumberTrials()

    def follow(self, step: Any, flow: _Flow) -> _Flow:
        """Note what the step reads. Returns those of its columns that are still the input's."""
        if not structure.is_estimator(step):
            return [] if step == "drop" else flow
        if steps := structure.steps_of(step):
            for _, part in steps:
                flow = self.follow(part, flow)
            return flow
        if inner := structure.wrapped_by(step):
            # What a union passes through goes to a place that we do not know.
            for output in [self.follow(part, flow) for part in inner]:
                self._note_type(output, None)
            return []
        if is_a(step, "FunctionTransformer") and step.func is None:
            return flow
        origins = self._find_origins(step, flow)
        if is_a(step, *structure.VECTORIZERS):
            self._read_text(step, origins or ())
        elif is_a(step, "DictVectorizer"):
            self._read_dicts(step, flow, origins)
        elif is_opaque(step):
            self.opaque = True
            self._read_opaque(step, origins or ())
            return _OpaqueOutput(step, origins)
        elif origins is not None and any(origins):
            return self._read_columns(step, origins)
        return []

    def _find_origins(self, step: Any, flow: _Flow) -> Sequence[Origin | None] | None:
        """Behind an opaque step, columns are matched by their names, or else by their number."""
        if not isinstance(flow, _OpaqueOutput):
            return flow
        names: Sequence[str] | None = structure.stated_names(step)
        width = getattr(step, "n_features_in_", 0)
        if flow.given is None:
            names = _find_selected_names(flow.step, width or 1) if names is None else names
            return None if names is None else flow.guess_origins(names)
        own: list[str | int] = [*(structure.stated_names(flow.step) or range(len(flow.given)))]
        behind = [
            origin and Origin(origin.name, (*origin.through, Passage(flow.step, own, place)))
            for place, origin in enumerate(flow.given)
        ]
        by_name = dict(zip(own, behind, strict=False))
        if names is not None and any(name in by_name for name in names):
            return [by_name.get(name) for name in names]
        return behind if (width or len(behind)) == len(behind) else []

    def _note_type(self, flow: _Flow, kind: ColumnType | None) -> None:
        if flow is None or isinstance(flow, _OpaqueOutput):
            return
        for origin in filter(None, flow):
            if kind:
                self.needed.add(origin.name)
            self.columns[origin.name].types.add(None if origin.through else kind)
            if kind and not origin.through:
                self.columns[origin.name].direct.add(kind)

    def _read_opaque(self, step: Any, origins: Sequence[Origin | None]) -> None:
        """Some libraries tell which of their columns held text."""
        self._note_type(origins, None)
        if "catboost" in structure.libraries_of(step) and origins:
            self.needed.update(origin.name for origin in origins if origin)
            for place in step.get_text_feature_indices():
                self._read_text(step, origins[place : place + 1])
        by_name = dict(zip(structure.stated_names(step) or (), origins, strict=False))
        for name, known in read_encoder_categories(step).items():
            if _type_of([value for value in known if not null_name(value)]) == "category":
                self._read_categories(by_name.get(name), known)

    def _read_text(self, step: Any, origins: Sequence[Origin | None], surely: bool = True) -> None:
        vocabulary = getattr(step, "vocabulary_", ())
        words = list(map(str, islice(vocabulary, 0, None, len(vocabulary) // EXAMPLES + 1)))
        for origin in filter(None, origins):
            self.columns[origin.name].examples += words
            if surely and len(origins) == 1:
                self.columns[origin.name].types.add("text")
                self._note_type(origins, "text")

    def _read_dicts(self, step: Any, flow: _Flow, origins: Sequence[Origin | None] | None) -> None:
        """Dicts that an opaque step made: a frame's records, or such as a text's words."""
        values = defaultdict(list)
        for feature in getattr(step, "feature_names_", ()):
            key, separator, value = str(feature).partition(step.separator)
            if separator:
                values[key].append(value)
        if origins is None:
            origins = flow.guess_origins(values) if isinstance(flow, _OpaqueOutput) else []
        keyed = [origin for origin in origins if origin and origin.name in values]
        for origin in keyed:
            self._read_categories(origin, values[origin.name])
        if len(origins) == 1 and not keyed:
            self._read_text(step, origins, surely=False)

    def _read_columns(self, step: Any, origins: Sequence[Origin | None]) -> _Flow:
        if len(origins) != getattr(step, "n_features_in_", len(origins)):
            self._note_type(origins, None)
        elif is_a(step, "ColumnTransformer"):
            return self._follow_branches(step, origins)
        elif is_a(step, "SimpleImputer") and step.strategy in ("most_frequent", "constant"):
            return self._follow_imputer(step, origins)
        elif hasattr(step, "categories_"):
            for origin, known in zip(origins, step.categories_, strict=True):
                dates = known.dtype.kind == "M"  # whose nanoseconds would be listed as integers
                self._read_categories(origin, (known.astype("M8[us]") if dates else known).tolist())
                if origin and not origin.through:
                    self.columns[origin.name].objects |= known.dtype == object
                    self.columns[origin.name].float32 |= known.dtype == np.float32
        elif getattr(step, "_preprocessor", None) is not None:  # HistGradientBoosting's encoder
            pairs = list(zip(origins, step.is_categorical_, strict=True))
            encoder = step._preprocessor.named_transformers_["encoder"]
            self.follow(encoder, [origin for origin, encoded in pairs if encoded])
            self._note_type([origin for origin, encoded in pairs if not encoded], "number")
        elif library_of(step) in BOOSTERS:
            self._read_booster(step, origins)
        elif any(not is_numeric(part) for part in structure.parts_of(step)[1:]):
            self._note_type(origins, None)
        else:
            self._read_numbers(step, origins)
        return []

    def _follow_branches(self, step: Any, origins: Sequence[Origin | None]) -> _Flow:
        output: list[Origin | None] = []
        for name, branch, places in branches_of(step):
            width = step.output_indices_[name].stop - step.output_indices_[name].start
            passed = self.follow(branch, [origins[place] for place in places])
            passed = self._find_origins(None, passed) or ()
            output += passed if len(passed) == width else [None] * width
        return output

    def _follow_imputer(self, step: Any, origins: Sequence[Origin | None]) -> _Flow:
        """It keeps each column's dtype, so the next step has the say."""
        output = []
        for origin, filling in zip(origins, step.statistics_.tolist(), strict=True):
            if origin and not origin.through:
                self.columns[origin.name].imputed = True
                self.columns[origin.name].null = null_name(step.missing_values) or "nan"
                self.columns[origin.name].placeholder = step.missing_values
            if null_name(filling) is None or getattr(step, "keep_empty_features", False):
                output.append(origin and origin._replace(filling=(filling,)))
        flags = getattr(step.indicator_, "features_", ())
        return [*output, *[None] * len(flags)]

    def _read_numbers(self, step: Any, origins: Sequence[Origin | None]) -> None:
        self._note_type(origins, "number")
        fitted = vars(step)
        centers = fitted.get("mean_", fitted.get("center_", fitted.get("statistics_")))
        for place, origin in enumerate(origins):
            if origin and not origin.through:
                column = self.columns[origin.name]
                column.imputed |= is_a(step, "_BaseImputer")
                column.center = _number_at(centers, place, column.center)
                column.spread = _number_at(fitted.get("var_"), place, column.spread**2) ** 0.5

    def _read_categories(self, origin: Origin | None, known: Sequence[Any]) -> None:
        if origin is None:
            return
        column = self.columns[origin.name]
        nulls = {null_name(value) for value in known} - {None}
        values = [value for value in known if null_name(value) is None]
        # What an imputer filled in says nothing of the type: "missing" may stand among numbers.
        values = [value for value in values if value not in origin.filling] or values
        kind = _type_of(values)
        if not origin.through:
            column.known = known
        elif kind == "category":
            nulls |= {"nan", "None", "<NA>"}.intersection(values)
            values = self._read_opaque_text(origin, [v for v in values if v not in nulls], known)
        column.imputed |= bool(nulls)
        if nulls and "nan" not in nulls:
            column.null = min(map(str, nulls))
        column.examples += values[:: len(values) // EXAMPLES + 1]
        self._note_type([origin], kind)

    def _read_opaque_text(
        self, origin: Origin, values: list[str], known: Sequence[Any]
    ) -> list[Any]:
        """An encoder's strings behind opaque steps, as the input may have had them.

        The steps may have made words of anything, and a file's words are text without our say. So
        only numerals tell a type, and only if the steps are not seen to change numbers.
        """
        column = self.columns[origin.name]
        numerals = list(filter(_is_numeral, values))
        if not numerals and MISSING_WORDS.isdisjoint(values):
            return values
        effect = self._trials.find_effect(origin.through)
        spelled = None if effect == "keeps" else _spelled_type(numerals)
        if len(numerals) < len(values) and spelled != "float":  # "1.0" beside a word for nulls
            spelled = None
        column.spelled = spelled or column.spelled
        if spelled:
            if effect == "spells" and len(numerals) == len(values):
                column.types.add(spelled)
            _, parse = _SPELLINGS[spelled]
            return list(map(parse, numerals))
        if numerals and effect != "changes":
            column.types.add("category")
        if effect in ("keeps", "spells"):
            column.known = known
        return values

    def _read_booster(self, step: Any, origins: Sequence[Origin | None]) -> None:
        lists, places = read_booster_categories(step)
        if library_of(step) == "lightgbm":
            self.ordered_categories = lists
        if lists and len(lists) != len(places):  # ordered categories are not among the places
            self._note_type(origins, None)
            return
        categories = dict(zip(places, lists, strict=False))
        self._note_type([each for at, each in enumerate(origins) if at not in categories], "number")
        for place, known in categories.items():
            if origin := origins[place]:
                self._read_categories(origin, known or ())
                if not origin.through:
                    self.columns[origin.name].categories = known or ()


def _number_at(values: Any, place: int, default: float) -> float:
    fits = isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim == 1
    fits = fits and place < len(values) and np.isfinite(values[place])
    return float(values[place]) if fits else default


def _type_of(values: Sequence[Any]) -> ColumnType | None:
    """The type of an encoder's categories, if they have one."""
    if not values:
        return None
    if all(isinstance(value, str) for value in values):
        return "category"
    if all(isinstance(value, datetime) and not value.tzinfo for value in values):
        return "timestamp"
    if all(isinstance(value, bool | np.bool_) for value in values):
        return "bool"
    if all(isinstance(value, int | np.integer) for value in values):
        return "integer" if max(map(abs, values)) > 2**53 else "number"
    return "number" if all(isinstance(v, int | float | np.number) for v in values) else None


def _spelled_type(values: Sequence[str]) -> ColumnType | None:
    """The type that `str` makes all of these from."""
    matching = (
        kind
        for kind, (pattern, _) in _SPELLINGS.items()
        if values and all(re.fullmatch(pattern, value) for value in values)
    )
    return next(matching, None)
