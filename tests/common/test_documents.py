import dataclasses
import json
import math

import msgspec
import numpy as np
import pytest

from sparsewire.common.documents import dump_json, dump_stored, load_json, read_stored
from sparsewire.errors import DataError


@dataclasses.dataclass
class Part:
    name: str
    rows: dict[int, str]


class Document(msgspec.Struct):
    parts: tuple[Part, ...]
    labels: list[float | int | str]
    counts: dict[str, int]
    digest: bytes


def test_what_json_lacks_survives():
    name = b"caf\xe9.csv".decode(errors="surrogateescape")
    labels = [math.nan, -math.inf, 2**70, 1.0, name, "é"]
    document = Document((Part(name, {3: "bad"}),), labels, {name: 1}, b"\0\xff")
    stored = dump_stored(document, 2)
    assert stored.startswith(b'{"version":2,') and stored.isascii()
    assert json.loads(stored)["parts"] == [{"name": name, "rows": {"3": "bad"}}]
    assert repr(read_stored(stored, {2: Document}, "it", "")) == repr(document)
    assert repr(load_json(dump_json(document), Document)) == repr(document)


@pytest.mark.parametrize(
    "text", [b"", b"[]", b'{"version":1}', b"\xff", b"[" * 100_000], ids=lambda text: repr(text[:9])
)
def test_damage_is_named(text):
    with pytest.raises(DataError, match=r"the list is damaged .* Write it again"):
        read_stored(text, {1: Part}, "the list", "Write it again.")
    with pytest.raises(ValueError):
        load_json(text, Part)


def test_numpys_scalars_and_subclasses_of_str_are_plain_values():
    class Name(str):
        pass

    values = {np.str_("k"): [np.str_("a"), Name("b"), np.float64(0.5), np.int32(2), np.True_]}
    assert dump_json(values) == b'{"k":["a","b",0.5,2,true]}'


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(DataError, match=r"version 3.*Upgrade"):
        read_stored(dump_stored({}, 3, version_key="v"), {1: Part}, "it", "", version_key="v")
