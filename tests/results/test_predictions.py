import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from sparsewire.errors import UsageError
from sparsewire.results.predictions import (
    Predictions,
    concat_predictions,
    deferred_predictions,
    with_failures,
)
from support.answers import KINDS, answers, assert_same_predictions, marked


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"big-endian"}))
def test_slices_join_to_the_whole(kind):
    whole = marked(kind, "text ids")
    parts = [whole[:1], whole[1:6], whole[6:6], whole[6:-1], whole[-1:]]
    assert parts[1].errors == {4: whole.errors[5]}
    assert_same_predictions(concat_predictions(parts), whole)


def test_values_is_the_one_output():
    assert KINDS["int64"].values is KINDS["int64"].labels
    assert KINDS["probabilities"].values is KINDS["probabilities"].scores
    with pytest.raises(UsageError, match=r"\.labels and \.scores"):
        _ = KINDS["top-k"].values


@pytest.mark.parametrize(
    ("good", "beneath"),
    [(np.int8([0]), "-128"), (np.uint8([0]), "255"), (np.ones(1), "nan"), (np.array(["a"]), "")],
)
def test_a_marked_row_is_masked_and_no_answer_lies_beneath(good, beneath):
    labels = with_failures(Predictions(good), {0: "why"}).labels
    assert (labels.tolist(), labels.dtype) == ([None, *good.tolist()], good.dtype)
    assert str(np.asarray(labels)[0]) == beneath


def test_a_marked_sparse_row_is_not_a_row_of_zeros():
    good = sp.csr_matrix([[0.0, 0.0], [0.0, 2.0]])
    scores = with_failures(Predictions(scores=good), {1: "a", 3: "b"}).scores
    np.testing.assert_array_equal(scores.toarray(), [[0, 0], [np.nan, 0], [0, 2], [np.nan, 0]])


def test_when_every_row_failed():
    lost = concat_predictions([with_failures(None, {0: "a"}), with_failures(None, {0: "b"})])
    assert (len(lost), lost.values.tolist(), lost.errors) == (2, [None, None], {0: "a", 1: "b"})
    assert lost.to_pandas().to_dict("list") == {"error": ["a", "b"]}


def test_to_pandas():
    sent = answers("two methods", "text ids")
    frame = sent.to_pandas()
    assert list(frame) == ["id", "predicted_label", "score_no", "score_yes, sir", "score_é"]
    assert frame["id"].tolist() == sent.ids.tolist()
    assert frame["predicted_label"].tolist() == sent.labels.tolist()
    np.testing.assert_array_equal(frame.iloc[:, 2:], sent.scores)


@pytest.mark.parametrize("kind", KINDS)
def test_to_pandas_shows_marked_rows_as_missing(kind):
    sent = marked(kind, "integer ids")
    frame = sent.to_pandas()
    assert frame["error"].dropna().to_dict() == sent.errors
    assert frame["id"].dropna().tolist() == sent.ids.compressed().tolist()
    if "sparse" not in kind:
        assert frame.iloc[list(sent.errors), 1:-1].isna().all(axis=None)


def test_to_pandas_keeps_large_integers_and_sparse_zeros():
    sent = marked("beyond float64")
    assert (
        sent.to_pandas()["predicted_label"].dropna().tolist() == sent.labels.compressed().tolist()
    )
    frame = KINDS["sparse matrix"].to_pandas()
    assert frame.sparse.density < 0.5
    np.testing.assert_array_equal(frame, KINDS["sparse matrix"].scores.toarray())


def test_deferred_predictions_load_once_and_only_when_used():
    loads = []
    whole = marked("two methods", "text ids")
    deferred = deferred_predictions(lambda: loads.append(1) or whole, len(whole))
    assert isinstance(deferred, Predictions)
    assert (len(deferred), "12 rows" in repr(deferred), loads) == (12, True, [])
    assert_same_predictions(deferred, whole)
    assert_same_predictions(pickle.loads(pickle.dumps(deferred)), whole)
    assert loads == [1]
