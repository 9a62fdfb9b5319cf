"""Any method that answers for each row, DataFrames of answers, and the best columns."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import EllipticEnvelope
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

import sparsewire as sw
from sparsewire.batch.frames import as_table
from sparsewire.batch.rows import as_rows
from sparsewire.errors import UsageError
from sparsewire.model.facts import facts_of
from sparsewire.model.scoring.comparison import agree
from sparsewire.model.scoring.methods import check_request
from sparsewire.model.scoring.reasons import Explainer
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import start_scorer
from sparsewire.results.replies import CSV, JSON, JSONLINES, NPY, RECORDIO
from sparsewire.results.table import from_arrow, to_arrow
from sparsewire.results.writers import write_part
from support.answers import read_back
from support.models import CLASSES, NAMES, X, score, texts

DENSE = X.toarray()
DOCUMENTS = texts(90)[0]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (KernelDensity(), "score_samples"),
        (make_pipeline(MaxAbsScaler(), GaussianMixture(2, random_state=0)), "score_samples"),
        (PCA(2), "score_samples"),
        (LogisticRegression(), "predict_log_proba"),
        (RandomForestClassifier(4, random_state=0), "apply"),
    ],
)
def test_any_method_that_answers_for_each_row(model, method):
    model.fit(DENSE, CLASSES)
    scorer = start_scorer(model, method=method, counts=True, in_child=False)
    found = scorer.score(as_rows(DENSE))
    assert_allclose(found.values, getattr(model, method)(DENSE))
    assert (found.classes is not None) == (method == "predict_log_proba")


def test_a_pipeline_has_the_methods_of_its_last_step():
    model = make_pipeline(MaxAbsScaler(), EllipticEnvelope(random_state=0)).fit(DENSE)
    found = score(model, DENSE, method="predict,mahalanobis", counts=True)
    assert_allclose(found.scores, model[-1].mahalanobis(model[0].transform(DENSE)))
    assert_array_equal(found.labels, model.predict(DENSE))


@pytest.mark.parametrize(
    "method", ["fit", "fit_predict", "partial_fit", "set_params", "_estimate_log_prob", "absent"]
)
def test_other_names_are_refused_from_the_models_facts(method):
    with pytest.raises((UsageError, sw.ModelError), match=method):
        check_request(facts_of(GaussianMixture().fit(DENSE)), method, None)


@pytest.mark.parametrize("method", ["score", "bic"])
def test_one_answer_for_all_rows_is_refused_at_the_start(method):
    with pytest.raises(sw.ModelError, match="exactly one answer for each row"):
        start_scorer(GaussianMixture().fit(DENSE), method=method, in_child=False)


class Advice:
    n_features_in_ = 12

    def predict(self, rows):
        first = np.asarray(rows)[:, 0]
        if np.isnan(first).any():
            raise ValueError("contains NaN")
        return pd.DataFrame(
            {
                "band": pd.Categorical(np.where(first > 0, "high", "low")),
                "score": first.astype(np.float32),
                "count": (first * 100).astype(np.int16),
                "reasons": [None if value <= 0.5 else "large" for value in first],
                "sure": first > 0.2,
                "due": pd.to_datetime((first * 10).astype(int), unit="D"),
            },
            index=np.arange(len(first))[::-1],
        )


def as_lists(frame):
    return list(frame.astype(object).where(frame.notna(), None).to_dict("list").items())


def test_a_dataframe_keeps_its_names_and_types_in_every_output():
    expected = Advice().predict(DENSE).reset_index(drop=True)
    scorer = Scorer(Advice(), input_layout="dense")
    tables = [to_arrow(scorer.score(as_rows(rows))) for rows in (DENSE[:1], DENSE[1:])]

    def written(kind):
        write_part(out := io.BytesIO(), tables, kind, marking=False)
        return io.BytesIO(out.getvalue())

    answers = from_arrow(tables)
    for found in (answers.values, answers.to_pandas(), pd.read_parquet(written("parquet"))):
        assert as_lists(found) == as_lists(expected)
        assert [dtype.kind for dtype in found.dtypes] == list("OfiObM")
        assert list(found.dtypes[:3]) == ["category", np.float32, np.int16]
    in_csv = pd.read_csv(written("csv"), dtype={"score": np.float32}, parse_dates=["due"])
    assert as_lists(in_csv) == as_lists(expected)
    tables = [to_arrow(answers)]  # each table is a reply of its own
    replies = [
        pd.read_json(written(JSONLINES), lines=True),
        pd.DataFrame(json.load(written(JSON))["predictions"]),
        pd.read_csv(written(CSV), names=list(expected)),
    ]
    for found in replies:
        assert list(found) == list(expected)
        assert as_lists(found[["band", "count"]]) == as_lists(expected[["band", "count"]])
    tables = [tables[0].drop_columns("reasons")]  # npy has no null
    records = read_back(written(RECORDIO).getvalue(), RECORDIO).to_pandas()
    assert as_lists(records[list(expected)[:3]]) == as_lists(expected.iloc[:, :3])
    assert as_lists(pd.DataFrame(np.load(written(NPY)))) == as_lists(
        expected.drop(columns="reasons")
    )


def test_a_job_writes_a_dataframe_with_its_marked_rows(tmp_path):
    rows = DENSE.copy()
    rows[3, 0] = np.nan
    sw.transform(Advice(), rows, tmp_path / "out.parquet", on_error="mark")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert "NaN" in found.pop("error")[3] and found.loc[3].isna().all()
    assert as_lists(found.drop(3)) == as_lists(Advice().predict(np.delete(rows, 3, 0)))


def test_a_transform_that_gives_a_dataframe():
    model = PCA(2).set_output(transform="pandas").fit(DENSE)
    found = score(model, DENSE, method="transform")
    pd.testing.assert_frame_equal(found.values, model.transform(DENSE))


def test_fractions_beside_text_may_differ_by_rounding():
    one = pd.DataFrame({"label": ["a", "a", "a"], "p": [0.3, 0.3, 0.3]})
    other = pd.DataFrame({"label": ["a", "b", "a"], "p": [0.1 + 0.2, 0.3, 0.31]})
    assert agree(one, other).tolist() == [True, False, False]


def rank_texts(model, **options):
    scorer = start_scorer(model, top_k=3, in_child=False, **options)
    return scorer.score(as_table([*DOCUMENTS, "w1", ""], scorer.info.signature))


def assert_ranked(found, scores, names):
    order = np.argsort(-scores, axis=1, kind="stable")[:, :3]
    assert found.labels.tolist() == np.asarray(names)[order].tolist()
    assert_allclose(found.scores, np.take_along_axis(scores, order, axis=1))


@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
def test_top_k_ranks_topics_and_words():
    model = make_pipeline(TfidfVectorizer(), NMF(4, random_state=0)).fit(DOCUMENTS)
    words = model[0].transform([*DOCUMENTS, "w1", ""])
    assert_ranked(rank_texts(model[0]), words.toarray(), model[0].get_feature_names_out())
    found = rank_texts(model, method="transform", one_call=True)
    assert_ranked(found, model[1].transform(words), ["nmf0", "nmf1", "nmf2", "nmf3"])
    named = sw.load(model[1], before=model[0], class_names=list("abcd")).__wrapped__
    assert_ranked(rank_texts(named, one_call=True), model[1].transform(words), list("abcd"))
    with pytest.raises(sw.ModelError, match="gives 4 columns"):
        rank_texts(sw.load(model, class_names=["a", "b"]).__wrapped__)


@pytest.mark.peers
def test_explain_passes_over_a_sampler():
    from imblearn.pipeline import make_pipeline as with_samplers
    from imblearn.under_sampling import RandomUnderSampler

    steps = MaxAbsScaler(), RandomUnderSampler(random_state=0), LogisticRegression()
    model = with_samplers(*steps).fit(X, NAMES)
    found = score(model, explainer=Explainer(model, 12))
    best = model.decision_function(X).argmax(axis=1)
    sums = [sum(each["weight"] for each in row) for row in found.reasons.tolist()]
    assert_allclose(sums + model[-1].intercept_[best], model.decision_function(X).max(axis=1))
