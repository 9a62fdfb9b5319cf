"""Hive partitions: folders named `column=value`, whose values are columns of the files in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from sparsewire.batch.names import has_column
from sparsewire.batch.signature import ColumnType

NULL = "__HIVE_DEFAULT_PARTITION__"
_FORMS: dict[ColumnType, re.Pattern[str]] = {
    "integer": re.compile(r"0|-?[1-9][0-9]{0,17}"),  # so 007 stays text
    "bool": re.compile("[Tt]rue|[Ff]alse"),
}


def parse_partition(uri: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in uri.split("/")[:-1])
    return {
        unquote(name): None if value == NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _find_kind(value: str) -> str:
    return next((kind for kind, form in _FORMS.items() if form.fullmatch(value)), "text")


def select_examples(uris: Iterable[str]) -> set[str]:
    """A few of the files, from which `infer_partitions` gives the same types as from all."""
    first: dict[tuple[str, str], str] = {}
    for uri in uris:
        for name, value in parse_partition(uri).items():
            first.setdefault((name, "" if value is None else _find_kind(value)), uri)
    return set(first.values())


def infer_partitions(
    uris: Iterable[str], named: Sequence[str], root: str | None
) -> tuple[dict[str, str], dict[str, dict[str, str | None]]]:
    """The type of each column, from all its values; and each file's values.

    Those count that are named. With a `root`, so do all that are below it.
    """
    found = {uri: parse_partition(uri) for uri in uris}
    above = {} if root is None else parse_partition(f"{root}/")
    names = [
        name
        for name in dict.fromkeys(name for values in found.values() for name in values)
        if has_column(name, named) or (root is not None and name not in above)
    ]
    types: dict[str, str] = {}
    for name in names:
        present = {value for values in found.values() if (value := values.get(name)) is not None}
        kinds = set(map(_find_kind, present))
        types[name] = kinds.pop() if len(kinds) == 1 else "text"
    values = {uri: {name: each.get(name) for name in names} for uri, each in found.items()}
    return types, values if names else {}
