"""Names travel in records and libsvm, so that no column reaches a model in another's place."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LinearRegression

import sparsewire as sw
from sparsewire.batch.reading import Reading
from sparsewire.batch.rows import concat_rows
from sparsewire.batch.signature import Signature
from sparsewire.data.read import iter_rows
from sparsewire.data.source.source import open_source
from sparsewire.formats.registry import FORMATS
from sparsewire.worker import decoding
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.reading import refusal
from support.tables import read_in_spans

FRAME = pd.DataFrame({"income: é #": [5e4, 7e4, 1e4], "age": [30.0, 20, 60], "kids": [0.0, 2, 1]})
SWAPPED = ["age", "income: é #"]
each_format = pytest.mark.parametrize("format", ["recordio", "tfrecord", "libsvm"])


def fitted(columns):
    return LinearRegression().fit(FRAME[columns], [1, 2, 4])


def answers(model, body, format):
    engine = Engine(model, Settings())
    batch = engine.decode(body, FORMATS[format].content_types[0])
    return np.concatenate([part.scores.ravel() for part in engine.score(batch)])


@each_format
def test_names_come_back_and_files_are_matched_by_them(tmp_path, format):
    ids = ['a" #sw-columns=0123456789ab', "b", "c"]
    sw.write([FRAME[:2], FRAME[2:]], tmp_path / "1", format=format, ids=ids)
    sw.write(FRAME.iloc[:, ::-1], tmp_path / "2", format=format, ids=ids)
    rows = sw.read(tmp_path)
    assert (rows.feature_names.tolist(), rows.ids.tolist()) == (list(FRAME), ids * 2)
    assert rows.X.toarray().tolist() == FRAME.to_numpy().tolist() * 2
    assert sw.read(tmp_path, columns=["age"]).X.toarray().ravel().tolist() == [30, 20, 60] * 2
    sw.write(np.ones((1, 3)), tmp_path / "3", format=format, ids=["d"])
    assert "no names" in refusal(tmp_path).cause


@each_format
def test_a_job_reads_the_columns_of_its_model(tmp_path, format):
    sw.write(FRAME, path := tmp_path / "a", format=format)
    source = open_source(path, signature=Signature(columns=tuple(SWAPPED)), n_features=2)
    for parts in (list(iter_rows(source)), read_in_spans(source, 40)[0]):
        X = concat_rows(parts).X
        assert np.array_equal(X if isinstance(X, np.ndarray) else X.toarray(), FRAME[SWAPPED])


@each_format
def test_a_request_is_reordered_or_refused(format):
    body = sw.encode(FRAME, format)
    rest = body[FORMATS[format].record_ends(body)[0] :]  # as when SageMaker splits the file
    model = fitted(SWAPPED)
    np.testing.assert_allclose(answers(model, body, format), model.predict(FRAME[SWAPPED]))
    with pytest.raises(sw.DataError, match="in another order"):
        answers(fitted([*SWAPPED, "kids"]), rest, format)
    model = fitted(list(FRAME))
    np.testing.assert_allclose(answers(model, rest, format), model.predict(FRAME[1:]))
    with pytest.raises(sw.DataError, match="other columns than the rest"):
        answers(model, body + sw.encode(FRAME.iloc[:, ::-1], format), format)


def test_a_converted_file_gets_the_answers_of_its_csv(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    sw.convert(tmp_path / "a.csv", tmp_path / "a.rec")
    model = fitted(SWAPPED)
    found = sw.transform(model, tmp_path / "a.rec").scores.ravel()
    np.testing.assert_allclose(found, model.predict(FRAME[SWAPPED]))


def test_scikit_learn_reads_libsvm_with_names():
    X, _ = load_svmlight_file(io.BytesIO(sw.encode(FRAME, "libsvm")), zero_based=True)
    assert np.array_equal(X.toarray(), FRAME)


@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
@pytest.mark.parametrize("odd", [None, ["text"]])
def test_a_record_without_a_sound_label_costs_only_its_own(tmp_path, format, odd):
    labels = [[at] for at in range(4)] + [odd] + [[at] for at in range(6)]
    body = b"".join(sw.encode(np.ones((1, 2)), format, labels=label) for label in labels)
    (tmp_path / "a").write_bytes(body)
    posted = decoding.decode(
        body, FORMATS[format], Reading(), mark=False, any_width=False, labels=True
    )
    (read,) = iter_rows(open_source(tmp_path / "a", signature=Signature()))
    assert posted.labels.tolist() == read.labels.tolist() == [0, 1, 2, 3, None, *range(6)]
