"""Replies as the json and csv modules, NumPy and the protobuf library read them."""

import csv
import io
import json
import struct

import numpy as np
import pytest
import scipy.sparse as sp

from sparsewire.errors import UsageError
from sparsewire.formats.records.messages import Record
from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.replies import CSV, JSON, JSONLINES, NPY, RECORDIO, encode_reply
from support.answers import IDS, KINDS, ROWS, answers, assert_same_output, marked


def plain(output, row):
    """One row of an output as Python values."""
    if isinstance(output, list):
        return [plain(part, row) for part in output]
    if sp.issparse(output):
        line = sp.csr_matrix(output)[row]
        keys, values = line.indices.tolist(), line.data.tolist()
        return {"keys": keys, "shape": [line.shape[1]], "values": values}
    value = np.asarray(output)[row : row + 1].tolist()[0]
    if isinstance(value, bytes):
        return value.decode()
    return str(value) if output.dtype.kind == "M" else value


def flat(value):
    if isinstance(value, dict):
        kind = type(value["values"][0]) if value["values"] else int
        entries = dict(zip(value["keys"], value["values"], strict=True))
        return [entries.get(column, kind(0)) for column in range(value["shape"][0])]
    return [item for part in value for item in flat(part)] if isinstance(value, list) else [value]


def expected_rows(sent):
    for row in range(len(sent)):
        fields = {}
        if sent.ids is not None and sent.ids[row] is not np.ma.masked:
            fields["id"] = plain(sent.ids, row)
        if row in sent.errors:
            yield {**fields, "error": sent.errors[row]}
            continue
        for name, output in (("predicted_label", sent.labels), ("score", sent.scores)):
            if output is not None:
                fields[name] = plain(output, row)
        yield fields


def cases(kind):
    return [make(kind, ids) for make in (answers, marked) for ids in IDS]


@pytest.mark.parametrize("kind", KINDS)
def test_json_lines(kind):
    for sent in cases(kind):
        text = encode_reply(sent, JSONLINES).decode()
        assert text.endswith("}\n")
        assert repr(list(map(json.loads, text.splitlines()))) == repr(list(expected_rows(sent)))


@pytest.mark.parametrize("kind", KINDS)
def test_csv(kind):
    for sent in cases(kind):
        text = encode_reply(sent, CSV).decode()
        assert text.endswith("\n")
        lines = list(csv.reader(io.StringIO(text, newline="")))
        width = len(lines[1])
        for line, fields in zip(lines, expected_rows(sent), strict=True):
            if "error" in fields:
                assert line == [str(fields.get("id", "")), *[""] * (width - 1), fields["error"]]
                continue
            for cell, value in zip(line, flat(list(fields.values())), strict=True):
                is_number = type(value) is float or (value == 0 and cell == "0.0")
                assert repr(float(cell)) == repr(float(value)) if is_number else cell == str(value)


def test_csv_has_no_line_that_a_reader_would_skip():
    assert encode_reply(Predictions(np.array(["", " ", "a b"])), CSV) == b'""\n" "\na b\n'
    assert encode_reply(with_failures(None, {0: "why"}, np.array([7])), CSV) == b"7,,why\n"


@pytest.mark.parametrize("kind", KINDS)
def test_json(kind):
    sent = answers(kind, "text ids")
    found = json.loads(encode_reply(sent, JSON))
    if sent.labels is not None and sent.scores is not None:
        expected = {"predictions": list(expected_rows(sent))}
    elif isinstance(sent.values, list):
        expected = [part.tolist() for part in sent.values]
    else:
        expected = [plain(sent.values, row) for row in range(ROWS)]
    assert repr(found) == repr(expected)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"mixed objects", "ragged list"}))
def test_npy(kind):
    sent = answers(kind, "integer ids")
    found = np.load(io.BytesIO(encode_reply(sent, NPY)), allow_pickle=False)
    pairs = [(found, sent.labels if sent.scores is None else sent.scores)]
    if found.dtype.names:
        pairs = [(found["predicted_label"], sent.labels), (found["score"], sent.scores)]
    for array, output in pairs:
        expected = output.toarray() if sp.issparse(output) else np.array(output)
        assert_same_output(array, expected.astype(str) if expected.dtype == object else expected)


@pytest.mark.parametrize(
    "sent", [KINDS["mixed objects"], KINDS["ragged list"], Predictions(np.array(["a\0"], object))]
)
def test_npy_refuses_what_it_would_change(sent):
    with pytest.raises(UsageError, match="Use CSV or JSON Lines"):
        encode_reply(sent, NPY)


@pytest.mark.parametrize("accept", [CSV, NPY])
def test_wide_sparse_answers_are_never_made_dense(accept):
    wide = Predictions(scores=sp.csr_matrix(([1.0], [10**9 - 1], [0, 1]), (1, 10**9)))
    with pytest.raises(UsageError, match="1,000,000,000 columns wide"):
        encode_reply(wide, accept)
    assert len(encode_reply(wide, JSONLINES)) < 100
    assert len(encode_reply(wide, RECORDIO)) < 250


def records(body, message=Record):
    stream = io.BytesIO(body)
    while header := stream.read(8):
        magic, size = struct.unpack("<II", header)
        assert magic == 0xCED7230A
        yield message.FromString(stream.read(size))
        assert stream.read(-size % 4) == bytes(-size % 4)


def check_records(kind, message):
    for sent in cases(kind):
        found = records(encode_reply(sent, RECORDIO), message)
        for record, fields in zip(found, expected_rows(sent), strict=True):
            assert record.HasField("uid") == ("id" in fields)
            assert record.uid == str(fields.pop("id", ""))
            assert (set(record.label), len(record.features)) == (set(fields), 0)
            for name, expected in fields.items():
                value = record.label[name]
                held = getattr(value, value.WhichOneof("value"))
                if isinstance(expected, dict):
                    assert {key: list(getattr(held, key)) for key in expected} == expected
                elif value.HasField("bytes"):
                    items = flat(expected)
                    texts = all(isinstance(item, str) for item in items)
                    assert list(map(bytes.decode if texts else json.loads, held.value)) == items
                else:
                    np.testing.assert_array_equal(held.values, flat(expected))


@pytest.mark.parametrize("kind", KINDS)
def test_recordio(kind):
    check_records(kind, Record)


@pytest.mark.peers
def test_recordio_with_the_sdks_own_message_class():
    from sagemaker.amazon.record_pb2 import Record as SdkRecord

    for kind in KINDS:
        check_records(kind, SdkRecord)


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        ("float32", "float32_tensor"),
        ("float labels", "float64_tensor"),
        ("int64", "int32_tensor"),
        ("bool", "int32_tensor"),
        ("beyond int32", "float64_tensor"),
        ("beyond float64", "bytes"),
        ("unicode", "bytes"),
    ],
)
def test_recordio_uses_a_tensor_where_one_is_exact(kind, field):
    (value,) = next(records(encode_reply(answers(kind), RECORDIO))).label.values()
    assert value.WhichOneof("value") == field
