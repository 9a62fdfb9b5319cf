"""What is found on this machine costs nothing on SageMaker."""

import numpy as np
import pytest

import sparsewire as sw
from support.common import random_csr
from support.jobs import WIDTH, numbered, toy_model, write_parts
from support.service import keys, service  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def refusal(service):  # noqa: F811
    def refused(kind, *arguments, **options):
        with pytest.raises(kind) as caught:
            sw.submit(*arguments, on=service.target(), **options)
        assert (service.models, service.jobs, keys(service.workspace)) == ([], [], [])
        return caught.value

    return refused


def test_a_later_file_of_another_width(refusal, toy, bucket):
    write_parts(f"{bucket}/in")
    sw.write(random_csr(columns=40), f"{bucket}/in/rows-3.rec")
    error = refusal(sw.DataError, toy, f"{bucket}/in", n_features=WIDTH)
    assert (error.source, error.record) == (f"{bucket}/in/rows-3.rec", 0)


def test_a_row_that_the_model_rejects(refusal, toy):
    assert refusal(sw.DataError, toy, numbered(500, orders={99: np.nan})).record == 99


def test_input_that_would_be_marked_from_its_first_row_on(refusal, toy):
    error = refusal(sw.DataError, toy, random_csr(rows=200, columns=40), on_error="mark")
    assert "All of the first 100 rows would be marked" in str(error)


def test_answers_that_the_output_cannot_hold(refusal, tmp_path):
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier().fit(numbered(4), [[0, 0], [0, 1], [1, 2], [1, 2]])
    error = refusal(ValueError, model, numbered(4), tmp_path / "out.npy", method="predict_proba")
    assert "npy cannot hold them" in str(error)


def test_a_model_that_does_not_start(refusal, tmp_path):
    model = toy_model(tmp_path, extra="import only_in_the_image")
    error = refusal(sw.ModelError, model, numbered(4))
    assert "only_in_the_image" in str(error)
    assert "rehearse=False" in str(error)
