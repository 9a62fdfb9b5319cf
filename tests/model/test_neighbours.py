import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder

import sparsewire as sw
from sparsewire.batch.rows import as_rows
from sparsewire.batch.table import Table
from sparsewire.model import probes
from sparsewire.model.scoring.calling import Caller
from sparsewire.model.startup import start_scorer
from support.neighbours import by_full_sort, random_rows

NAMES = ["Acme Ltd", "Bolt & Nut", "Acme Ltd", "Zenith Oy", "Acme Limited", "Nutmeg Inc"]
QUERIES = ["acme ltd", "zenit", "", "nut and bolt"]


@pytest.fixture(scope="module")
def matcher():
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    return make_pipeline(letters, NearestNeighbors(metric="cosine", n_neighbors=3)).fit(NAMES)


def expected_of(matcher, k):
    return [part[:, :k] for part in by_full_sort(matcher[1], matcher[0].transform(QUERIES))]


def test_a_loaded_pipeline_has_kneighbors(matcher):
    loaded = pickle.loads(pickle.dumps(sw.load(matcher)))
    np.testing.assert_equal(list(loaded.kneighbors(QUERIES)), expected_of(matcher, 3))
    numbers = loaded.kneighbors(QUERIES, n_neighbors=2, return_distance=False)
    assert numbers[[0, 2]].tolist() == [[0, 2], [0, 1]]
    distances, numbers = loaded.kneighbors(n_neighbors=1)
    np.testing.assert_allclose(distances, matcher[1].kneighbors(n_neighbors=1)[0], atol=1e-12)
    assert numbers[[0, 2, 4], 0].tolist() == [2, 0, 0]


def test_names_go_by_position_and_may_repeat(matcher):
    names = pd.Series(NAMES, index=range(6, 0, -1))
    loaded = sw.load(matcher[1], before=matcher[0], class_names=names)
    expected = np.array(NAMES)[expected_of(matcher, 3)[1]]
    assert loaded.kneighbors(QUERIES)[1].tolist() == expected.tolist()
    for wrong in (NAMES[1:], LabelEncoder().fit(list("fedcba"))):
        with pytest.raises(sw.ModelError, match="each of the 6 reference rows"):
            sw.load(matcher, class_names=wrong)


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize(("top_k", "k"), [(None, 3), (1, 1), (50, 6)])
def test_labels_are_references_and_scores_distances(matcher, kernel, top_k, k):
    scorer = start_scorer(matcher, method="kneighbors", top_k=top_k, kernel=kernel, in_child=False)
    answers = scorer.score(Table(pa.table({"name": QUERIES})))
    np.testing.assert_equal([answers.scores, answers.labels], expected_of(matcher, k))


@pytest.mark.parametrize(
    ("options", "dense"),
    [({"metric": "manhattan"}, False), ({"algorithm": "kd_tree"}, True), ({"p": 1}, True)],
)
def test_ties_go_to_the_earlier_without_a_kernel_too(options, dense):
    references, X = random_rows(0, 400, "i8"), random_rows(1, 30, "i8")
    step = NearestNeighbors(**options).fit(references.toarray() if dense else references)
    expected = [part[:, :5] for part in by_full_sort(step, X.toarray() if dense else X)]
    answers = start_scorer(step, method="kneighbors", in_child=False).score(as_rows(X))
    np.testing.assert_equal([answers.scores, answers.labels], expected)


def test_a_bad_row_is_marked():
    X = random_rows(0, 30, "f8")
    step = NearestNeighbors().fit(X)
    X.data[-1] = np.nan
    scorer = start_scorer(step, method="kneighbors", on_error="mark", in_child=False)
    assert list(scorer.score(as_rows(X)).errors) == [X.tocoo().row[-1]]


def test_probes_rest_on_distances_and_not_on_ties():
    X = random_rows(0, 60, "f8")
    one, turned, other = (NearestNeighbors().fit(rows) for rows in (X, X[::-1], X * 2))
    recorded = probes.record(Caller(one), ("kneighbors",), random_rows(1, 9, "f8"))
    assert probes.replay(Caller(turned), recorded) is None
    assert "kneighbors differs" in probes.replay(Caller(other), recorded)


def test_what_cannot_be_answered_is_refused(matcher):
    with pytest.raises(sw.ModelError, match="It has: kneighbors"):
        start_scorer(matcher, in_child=False)
    with pytest.raises(sw.ModelError, match="not fitted"):
        start_scorer(NearestNeighbors(), method="kneighbors", in_child=False)


def test_a_job_matches_names_and_sums_up_the_nearest_distances(matcher, tmp_path):
    report = tmp_path / "report.html"
    answers = sw.transform(
        matcher, QUERIES, method="kneighbors", top_k=2, class_names=NAMES, report=report
    )
    distances, numbers = expected_of(matcher, 2)
    assert answers.labels.tolist() == np.array(NAMES)[numbers].tolist()
    np.testing.assert_equal(answers.scores, distances)
    summary = answers.summary
    assert (summary["labels"], summary["warnings"], summary["empty_rows"]) == ({}, [], 1)
    assert (summary["scores"]["kind"], summary["scores"]["max"]) == ("distance", 1)
    assert "nearest reference" in report.read_text()
