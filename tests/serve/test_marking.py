"""SPARSEWIRE_ON_ERROR=mark: every record has its own line, whatever is wrong with the others."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.formats.records import framing
from sparsewire.formats.registry import FORMATS, Format
from sparsewire.worker import decoding
from support.common import random_csr
from support.fronts import FRONTS, serving
from support.server import JSONLINES, RECORDIO, TFRECORD

X = random_csr(dtype=np.float64)
MODEL = LogisticRegression().fit(X, np.arange(50) % 3)
LABELS, SCORES = MODEL.predict(X), MODEL.predict_proba(X)
SPLITS = {RECORDIO: "RecordIO", TFRECORD: "TFRecord"}


@pytest.fixture(scope="module", params=FRONTS)
def front(request, tmp_path_factory):
    with serving(
        request.param,
        tmp_path_factory.mktemp("model"),
        MODEL,
        SPARSEWIRE_ON_ERROR="mark",
        SPARSEWIRE_METHOD="predict,predict_proba",
        SPARSEWIRE_INDEX_BASE=0,
    ) as front:
        yield front


def record(kind, state, n, row_id):
    row = X[n % 50].copy()
    if state == "garbage":
        return framing.frame([b"\xff\xff\xff"], SPLITS[kind])
    if state == "nan":
        row.data[0] = np.nan
    return sw.encode(row[:, :39] if state == "narrow" else row, kind, ids=[row_id])


def assert_in_place(lines, states, ids):
    assert len(lines) == len(states)
    for n, (line, state) in enumerate(zip(lines, states, strict=True)):
        assert line.get("id") == (None if state == "garbage" else ids[n])
        if state == "good":
            assert (line["predicted_label"], line.get("error")) == (LABELS[n % 50], None)
            np.testing.assert_allclose(line["score"], SCORES[n % 50])
        else:
            assert {"nan": "NaN", "narrow": "39", "garbage": "protobuf"}[state] in line["error"]
            assert line.keys() <= {"id", "error"}


@settings(max_examples=40, deadline=None)
@given(
    st.sampled_from(list(SPLITS)),
    st.lists(st.sampled_from(["good", "nan", "narrow", "garbage"]), min_size=1, max_size=12),
    st.sampled_from([int, str]),
)
def test_any_mixture_of_good_and_bad_records(front, kind, states, id_type):
    ids = [id_type(100 + n) for n in range(len(states))]
    body = b"".join(record(kind, state, n, ids[n]) for n, state in enumerate(states))
    assert_in_place(front.post(body, kind).lines(), states, ids)
    predictions = front.post(body, kind, RECORDIO).predictions()
    assert list(predictions.errors) == [n for n, state in enumerate(states) if state != "good"]


def test_bad_records_around_the_edges_of_slices(front):
    states = ["good"] * 17_000
    for n in (0, 8191, 8192, 8193, 8194, 8195, 16_390, 16_999):
        states[n] = ("narrow", "nan")[n % 2]
    whole = sw.encode(X[np.arange(len(states)) % 50], ids=np.arange(len(states)))
    ends = [0, *framing.record_ends(whole, "RecordIO").tolist()]
    body = b"".join(
        whole[ends[n] : ends[n + 1]] if state == "good" else record(RECORDIO, state, n, n)
        for n, state in enumerate(states)
    )
    assert_in_place(front.post(body).lines(), states, range(len(states)))


def json_line(n, **changes):
    tensor = {"keys": X[n].indices.tolist(), "values": X[n].data.tolist(), **changes}
    return json.dumps({"id": n, "data": {"features": tensor}})


def libsvm_line(n):
    return "0 " + " ".join(f"{k}:{v}" for k, v in zip(X[n].indices, X[n].data, strict=True))


def csv_line(n):
    return ",".join(map(str, X[n].toarray()[0]))


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        (JSONLINES, [json_line(0), "", json_line(1, keys=[]), "{", json_line(3)]),
        ("text/libsvm", [libsvm_line(0), "# no row", "0 40:1", "0 1:x", "", libsvm_line(3)]),
        ("text/csv", [csv_line(0), "1,2", "", f"x{csv_line(2)}", csv_line(3)]),
    ],
)
def test_lines(front, kind, lines):
    answers = front.post("\n".join(lines), kind).lines()
    assert [answer.get("predicted_label") for answer in answers] == [
        LABELS[0],
        None,
        None,
        LABELS[3],
    ]
    assert ["error" in answer for answer in answers] == [False, True, True, False]
    if kind == JSONLINES:
        assert [answer.get("id") for answer in answers] == [0, 1, None, 3]


@pytest.mark.parametrize("kind", SPLITS)
def test_a_bare_bad_record_is_marked(front, kind):
    [body] = framing.payloads(record(kind, "narrow", 0, "only"), SPLITS[kind])
    assert_in_place(front.post(body, kind).lines(), ["narrow"], ["only"])


@pytest.mark.parametrize("kind", SPLITS)
def test_broken_framing_fails_the_request(front, kind):
    body = record(kind, "narrow", 0, 0) + sw.encode(X[:3], kind, ids=[1, 2, 3])
    broken = [body[:-1], body + b"junk", *(body[:n] + b"\x55" + body[n + 1 :] for n in range(4))]
    if kind == TFRECORD:
        broken.append(body[:-9] + b"\x55" + body[-8:])
    assert [front.post(bad, kind).status for bad in broken] == [400] * len(broken)


def test_what_no_single_row_is_to_blame_for_fails_the_request(front):
    mixed = record(RECORDIO, "narrow", 0, 0) + sw.encode(X[:2], ids=[1, 2]) + sw.encode(X[:1])
    error = front.post(mixed).json()
    assert (error["record"], "id" in error["cause"]) == (3, True)
    header = ",".join(f"f{n}" for n in range(40))
    assert "header" in front.post(f"{header}\n{csv_line(0)}", "text/csv").json()["error"]


@pytest.mark.parametrize("accept", ["application/json", "application/x-npy"])
def test_replies_with_no_place_for_an_error_are_refused(front, accept):
    answer = front.post(sw.encode(X), accept=accept)
    assert answer.status == 406
    assert "SPARSEWIRE_ON_ERROR" in answer.json()["error"]


@pytest.mark.parametrize("every", [1, 2, 7, 500])
def test_the_work_is_linear_however_many_records_are_bad(monkeypatch, every):
    good, bad = sw.encode(X[0]), sw.encode(X[0, :39])
    body = b"".join(good if n % every else bad for n in range(2000))
    sizes = []
    decode = Format.decode

    def counted(format, window, *rest, **options):
        sizes.append(len(window))
        return decode(format, window, *rest, **options)

    monkeypatch.setattr(Format, "decode", counted)
    reading = Reading(n_features=40)
    batch = decoding.decode(body, FORMATS["recordio"], reading, mark=True, any_width=False)
    assert list(batch.errors) == list(range(0, 2000, every))
    assert sum(sizes) < 10 * len(body)
