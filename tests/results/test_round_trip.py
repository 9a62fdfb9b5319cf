"""What the server writes, the client reads back exactly, or refuses as damaged."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.results import replies
from sparsewire.results.layout import layout_of
from sparsewire.results.predictions import Predictions, concat_predictions, with_failures
from sparsewire.results.replies import JSONLINES, RECORDIO, encode_reply
from sparsewire.stored.replies import read_answers
from support.answers import IDS, KINDS, answers, assert_same_predictions, marked, read_back

readable = pytest.mark.parametrize("accept", [RECORDIO, JSONLINES])


def stored_layout(predictions, accept):
    return None if accept == RECORDIO else json.loads(json.dumps(layout_of(predictions)))


@readable
@pytest.mark.parametrize("kind", KINDS)
def test_every_output_comes_back_with_its_type(kind, accept):
    for sent in [make(kind, ids) for make in (answers, marked) for ids in IDS]:
        body = encode_reply(sent, accept)
        assert_same_predictions(read_back(body, accept, stored_layout(sent, accept)), sent)


@readable
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chunk_bytes", [1, 300])
def test_replies_concatenate_and_stream(kind, accept, chunk_bytes, monkeypatch):
    monkeypatch.setattr("sparsewire.results.recordio.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("sparsewire.stored.replies.LINES_BYTES", chunk_bytes)
    good = answers(kind, "text ids")
    lost = with_failures(None, {0: "first", 1: "second"})
    parts = [lost, good[:1], good[1:1], good[1:], lost]
    stream = io.BytesIO(b"".join(encode_reply(part, accept) for part in parts))
    batches = list(read_answers(stream, accept, stored_layout(good, accept)))
    assert len(batches) > 1
    assert_same_predictions(concat_predictions(batches), concat_predictions(parts))


@pytest.mark.parametrize(
    "kind", ["int64", "bool", "objects", "odd floats", "odd rows", "sparse matrix", "top-k"]
)
def test_json_lines_of_common_types_need_no_layout(kind):
    sent = marked(kind, "integer ids")
    assert_same_predictions(read_back(encode_reply(sent, JSONLINES), JSONLINES), sent)


def test_a_layout_from_shorter_labels_cuts_nothing():
    body = encode_reply(Predictions(np.array(["longer"])), JSONLINES)
    layout = layout_of(Predictions(np.array(["a"])))
    assert read_back(body, JSONLINES, layout).labels.tolist() == ["longer"]


def test_integers_may_need_another_tensor_in_each_reply():
    parts = [Predictions(np.array([value])) for value in (1, 2**40, 2**60 + 1, -1)]
    body = b"".join(encode_reply(part, RECORDIO) for part in parts)
    assert read_back(body, RECORDIO).labels.tolist() == [1, 2**40, 2**60 + 1, -1]


@readable
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_bit_patterns_survive(accept, dtype):
    values = np.frombuffer(np.random.default_rng(1).bytes(160_000), dtype)
    # The shortest text of this float32 gives its neighbour when it is read through a float64.
    values = np.append(values[np.isfinite(values)], dtype(7.038531e-26))
    sent = Predictions(scores=values)
    received = read_back(encode_reply(sent, accept), accept, stored_layout(sent, accept))
    assert received.values.tobytes() == values.tobytes()


def test_blank_lines_spaces_and_other_fields_are_passed_over():
    body = b'\n{ "score" : [1.5, 2] , "x": {"id": "}"}, "id": 3}\r\n \n\n{"id":4,"score":[3.0,4.0]}'
    found = read_back(body, JSONLINES)
    assert (found.ids.tolist(), found.scores.tolist()) == ([3, 4], [[1.5, 2], [3, 4]])


@readable
def test_an_empty_reply_has_no_rows(accept):
    assert encode_reply(answers("top-k", "text ids")[:0], accept) == b""
    assert len(read_back(b"", accept)) == 0


@pytest.mark.parametrize(
    "lines",
    [
        '{"score":[1.0,2.0]}\n{"score":[1.0]}\n{"score":[1.0,2.0,3.0]}',
        '{"score":1.0}\n{"score":null}',
        '{"score":1.0}\n{"score":"2"}',
        '{"predicted_label":1}\n{"predicted_label":1.5}',
        '{"predicted_label":"a"}\n{"predicted_label":["a","b"]}',
        '{"predicted_label":"a"}\n{"predicted_label":["a"]}',
        '{"score":1.0}\n{"score":1 2}',
        '{"score":1.0}\n{"other":1}',
        '{"score":1.0}\n{}',
        '{"score":1.0}{"score":1.0}',
        '{"score":1.0}\n{"score":1.',
        '{"id":1,"score":1.0}\n{"score":1.0}',
        '{"id":"a","score":1.0}\n{"id":1,"score":1.0}',
        '{"score":{"keys":[9],"shape":[3],"values":[1.0]}}',
        '{"score":{"keys":[0,1],"shape":[3],"values":[1.0]}}',
        "<html>Bad Gateway</html>",
    ],
)
def test_damaged_lines_are_refused(lines):
    with pytest.raises(DataError, match="damaged"):
        read_back(lines.encode(), JSONLINES)


@readable
@pytest.mark.parametrize("kind", ["two methods", "sparse counts"])
def test_cut_or_changed_bytes_never_crash_or_shift_rows(kind, accept):
    sent = marked(kind, "integer ids")[:3]
    body = encode_reply(sent, accept)
    for position in range(len(body)):
        changed = bytearray(body)
        changed[position] ^= 1 << position % 8
        for damaged in (body[:position], bytes(changed)):
            try:
                found = read_back(damaged, accept)
            except DataError:
                continue
            assert len(found) == 3 or len(damaged) < len(body)
            if len(damaged) < len(body) and len(found) > 1:
                assert found.ids.tolist() == sent.ids[: len(found)].tolist()


@pytest.mark.parametrize("dtype", [b'"(i8"', b'"0,8"', b'"<x8"', b"12345"])
def test_a_damaged_layout_is_refused(dtype):
    body = encode_reply(answers("int64"), RECORDIO).replace(b'"<i8"', dtype)
    with pytest.raises(DataError, match="damaged"):
        read_back(body, RECORDIO)


def test_the_stored_reply_of_version_1_still_reads():
    body = (Path(__file__).parents[1] / "stored" / "reply-v1.rec.out").read_bytes()
    found = read_back(body, RECORDIO)
    assert (found.ids.tolist(), found.errors) == ([7, 8], {1: "it holds NaN"})
    assert (found.labels.tolist(), found.classes.tolist()) == (["spam", None], ["ham", "spam"])
    assert (found.scores.dtype, found.scores[0].tolist()) == (np.float32, [0.25, 0.75])


def test_a_newer_version_is_refused_by_name():
    body = encode_reply(answers("int64"), RECORDIO).replace(b'"version":3', b'"version":4')
    with pytest.raises(DataError, match=r"version 4, .* Upgrade"):
        read_back(body, RECORDIO)


@pytest.mark.parametrize("accept", list(replies.REPLY_TYPES))
@pytest.mark.parametrize("values", [np.array([1j]), np.array([{"a": 1}])])
def test_values_that_no_reply_can_hold_are_named(accept, values):
    with pytest.raises(ModelError, match=r"complex128|dict"):
        encode_reply(Predictions(scores=values), accept)


@pytest.mark.parametrize("accept", [replies.JSON, replies.NPY])
def test_bare_arrays_have_no_place_for_an_error(accept):
    with pytest.raises(UsageError, match="no place for a marked row"):
        encode_reply(marked("int64"), accept)


@pytest.mark.parametrize("dtype", ["<,8", "<U500000000"])
def test_a_damaged_dtype_is_refused_without_allocating_it(dtype):
    labels = Predictions(np.array(["a", "b"]))
    layout = layout_of(labels)
    (described,) = [part for part in layout.values() if isinstance(part, dict) and "dtype" in part]
    described["dtype"] = dtype
    body = encode_reply(labels, JSONLINES)
    with pytest.raises(DataError, match="damaged"):
        read_back(body, JSONLINES, layout)
