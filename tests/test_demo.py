import runpy
from pathlib import Path

import pytest

from sparsewire.workload import bag_of_words
from support.common import assert_same_matrix, run_cli


def test_the_demo_scores_both_formats():
    said = run_cli("demo", "--rows", 500).stdout
    assert said.count("All 500 predictions equal model.predict(X).") == 2
    assert "--sagemaker" in said
    report = Path(said.splitlines()[-1].partition("file://")[2])
    assert "Against the labels of 499 rows" in report.read_text()
    report.unlink()
    report.parent.rmdir()


def test_the_demo_matrix_is_the_reference_workload(samples):
    reference = samples.parent / "workload.py"
    if not reference.exists():
        pytest.skip("the reference workload is not here")
    assert_same_matrix(bag_of_words(300, seed=3), runpy.run_path(reference)["matrix"](300, seed=3))
