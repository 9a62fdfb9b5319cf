"""From records to columns, by the description that they carry if `write` wrote them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sparsewire.errors import DataError
from sparsewire.formats.records.messages import PARSE_ERRORS, SequenceExample
from sparsewire.ragged import layout
from sparsewire.ragged.features import Gatherer

_MIXED = "its columns are not those of the first record. Were two data sets mixed?"


class Parser:
    """Gathers messages, which must all have the description that the first one has."""

    def __init__(self, gatherer: Gatherer) -> None:
        self.gatherer = gatherer
        self.fields: list[layout.Field] | None = None  # until the first record
        self._schema: bytes | None = None

    def restart(self, *, settle: bool = False) -> Parser:
        """A parser for further records of the same data. See `Gatherer.restart`."""
        parser = Parser(self.gatherer.restart(settle=settle))
        parser.fields, parser._schema = self.fields, self._schema
        return parser

    def add(self, message: Any) -> None:
        schema = take_schema(message)
        if self.fields is None:
            self._schema, self.fields = schema, [] if schema is None else layout.read_schema(schema)
        elif schema != self._schema:
            raise DataError(_MIXED)
        self.gatherer.add(message)

    def columns(self, locate: Callable[[int], tuple[str, int]]) -> dict[str, layout.Column]:
        """All that was added. `locate` gives a row's file and record number, for an error."""
        features = self.gatherer.columns()
        try:
            own = {field.name: layout.take_column(field, features) for field in self.fields or ()}
        except DataError as error:
            raise DataError(error.cause, *locate(error.record or 0)) from None
        return own | features

    def parse(self, records: Sequence[tuple[bytes, str, int]]) -> dict[str, layout.Column]:
        """The columns of these payloads, each of which comes with its file and number."""
        for payload, uri, number in records:
            try:
                self.add(SequenceExample.FromString(payload))
            except DataError as error:
                raise DataError(error.cause, uri, number) from None
            except PARSE_ERRORS as error:
                cause = f"the record is neither a tf.Example nor a SequenceExample ({error})."
                raise DataError(cause, uri, number) from None
        return self.columns(lambda row: records[row][1:])


def take_schema(message: Any) -> bytes | None:
    features = message.context.feature
    if layout.SCHEMA_KEY not in features:
        return None
    text = b"".join(features[layout.SCHEMA_KEY].bytes_list.value)
    del features[layout.SCHEMA_KEY]
    return text
