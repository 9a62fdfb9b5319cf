"""JSON bodies of strings or of objects keyed by column.

A body in which any row has one of a matrix's forms is a matrix, whatever the model's columns are
called. That is told without pyarrow, and mostly without parsing.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from typing import Any

from sparsewire.batch.names import folded, with_spaces
from sparsewire.batch.reading import Reading
from sparsewire.batch.signature import Signature
from sparsewire.batch.table import Table
from sparsewire.formats.columns.schema import plan_request
from sparsewire.formats.json import objects
from sparsewire.formats.json.tensors import is_tensor, parse_json

_STARTS_WITH_TENSOR = re.compile(
    rb'\s*+(?:\{\s*+"instances"\s*+:\s*+)?(?:\[\s*+)?(?:\{\s*+"(?:data|features)"\s*+:\s*+){0,2}'
    rb'(?:\{\s*+"(?:keys|shape|values)"\s*+:\s*+)?\[\s*+[-\d]'
)


def decode_table(
    body: bytes, content_type: str, reading: Reading, signature: Signature
) -> Table | None:
    """A list of rows, that list under "instances", or a single row."""
    if _is_matrix_at_sight(body, signature):
        return None
    items = parse_json(body) if body else []
    if isinstance(items, dict) and isinstance(items.get("instances"), list):
        items = items["instances"]
    return _decode_items(items if isinstance(items, list) else [items], reading, signature)


def decode_table_lines(
    body: bytes, content_type: str, reading: Reading, signature: Signature
) -> Table | None:
    if _is_matrix_at_sight(body, signature):
        return None
    return _decode_items(
        objects.parse_lines(body.removeprefix(codecs.BOM_UTF8)), reading, signature
    )


def _is_matrix_at_sight(body: bytes, signature: Signature) -> bool:
    if signature.kind == "matrix" and not signature.columns:  # keys would have no order
        return True
    return signature.kind in ("matrix", "table") and bool(_STARTS_WITH_TENSOR.match(body))


def _decode_items(items: list[Any], reading: Reading, signature: Signature) -> Table | None:
    if signature.kind in ("matrix", "table") and (
        any(map(is_tensor, items)) or not _names_a_column(items, signature)
    ):
        return None
    head = objects.survey_objects(items, "", reading, signature)
    plan = plan_request(objects.choose_objects(reading, signature), signature, head)
    return objects.build_objects(items, objects.with_stored_types(plan, head), {})


def _names_a_column(items: Sequence[Any], signature: Signature) -> bool:
    """Whether some row names a column. If none does, they are taken for a matrix's bad rows."""
    keys = list(set().union(*(item for item in items if isinstance(item, dict))))
    has_text = signature.kind == "table" and any(isinstance(item, str) for item in items)
    if signature.columns is None:
        return bool(keys) or has_text
    wanted = with_spaces(signature.columns, keys) if signature.underscores else signature.columns
    if len(wanted) == 1 and has_text:
        return True
    names = set(map(folded, wanted))
    return not (names - {"id"} or names).isdisjoint(map(folded, keys))
