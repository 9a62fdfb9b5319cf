"""Calling the user's own steps on made-up cells, to learn what their attributes cannot tell."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple, get_args

from sparsewire.common.threads import on_new_thread
from sparsewire.model import structure
from sparsewire.model.neighbours import method_of
from sparsewire.model.structure import is_a

MOST_TRIED_ALONE = 100  # columns of a step, as each trial makes a frame of them all

# What a step does to a column's numbers; "spells" is what `str` does. The effect of several steps
# is the first of theirs in this order.
Effect = Literal["changes", "unknown", "spells", "keeps"]


class Passage(NamedTuple):
    """A column's way through an opaque step."""

    step: Any
    names: Sequence[str | int]  # of all the step's columns, or their positions if they have none
    place: int


def try_quietly(call: Callable[[], Any]) -> Any:
    """The call's result, or None if it fails."""
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return call()
    return None


class NumberTrials:
    """Finds what steps do to numbers, and remembers it."""

    def __init__(self) -> None:
        self._effects: dict[tuple[int, str | int, int], Effect] = {}  # by step, name and place

    def find_effect(self, passages: Iterable[Passage]) -> Effect:
        return min(map(self._try_passage, passages), key=get_args(Effect).index)

    def _try_passage(self, passage: Passage) -> Effect:
        """One call tells of all columns, unless the step wants text or dates in some of them."""
        step, names, place = passage
        key = (id(step), names[place], place)
        if key not in self._effects:
            everywhere = range(len(names))
            found = try_quietly(partial(_try_numbers, step, names, everywhere))
            for other in ("20", datetime(2020, 1, 1)) if len(names) <= MOST_TRIED_ALONE else ():
                found = found or try_quietly(partial(_try_numbers, step, names, [place], other))
            if not found:
                found = dict.fromkeys(everywhere if len(names) > MOST_TRIED_ALONE else [place])
            self._effects |= {(id(step), names[at], at): found[at] or "unknown" for at in found}
        return self._effects[key]


def _try_numbers(
    step: Any, names: Sequence[str | int], places: Sequence[int], other: Any = None
) -> dict[int, Effect]:
    """What a step does to numbers in these columns, with `other` in the rest."""
    import pandas as pd

    cells = {names[place]: [place + 0.5, *map(float, range(-1, 13))] for place in places}
    given = pd.DataFrame({name: cells.get(name, other) for name in names})
    output = pd.DataFrame(step.transform(given if isinstance(names[0], str) else given.to_numpy()))

    def compare(place: int) -> Effect:
        name = names[place]
        if name not in output and place >= output.shape[1]:
            return "unknown"
        found = (output[name] if name in output else output.iloc[:, place]).tolist()
        if found == cells[name]:
            return "keeps"
        return "spells" if found == list(map(str, cells[name])) else "changes"

    return {place: compare(place) for place in places}


def try_documents(model: Any) -> set[str]:
    """Which of "text", "dicts" and "frame" a model with a vectorizer answers, row for row."""
    readers = (*structure.VECTORIZERS, "DictVectorizer", "FeatureHasher")
    if not any(is_a(part, *readers) for part in structure.parts_of(model)):
        return set()
    method = method_of(model, structure.methods_of(model)[0])
    texts = ["A few plain words.", "And some more of them", "Three"]
    dicts = [{"one": text, "other": text} for text in texts]
    trials: list[tuple[str, Callable[[], Any]]] = [
        ("text", lambda: texts),
        ("text", lambda: import_module("pandas").Series(texts)),
        ("dicts", lambda: dicts),
        ("dicts", lambda: import_module("pandas").Series(dicts)),
        ("frame", lambda: import_module("pandas").DataFrame(dicts)),
    ]

    def answers(make: Callable[[], Any]) -> bool:
        output = method(make())
        return len(texts) == (output.shape[0] if hasattr(output, "shape") else len(output))

    return {kind for kind, make in trials if on_new_thread(try_quietly, partial(answers, make))}
