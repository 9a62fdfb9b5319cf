"""A job that release 0.1 launched on its default image, and whose last shard failed."""

import json
from pathlib import Path

import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from sparsewire import storage
from support.service import ROLE, push_image

STORED = Path(__file__).parents[2] / "stored" / "job-v1-sagemaker"


def submit_again(service):
    X = sp.csr_matrix([[0, 1.5, 0], [2, 0, 3], [0, 0, 4], [5, 0, 0]])
    on = sw.SageMaker(ROLE, workspace=service.workspace)
    return sw.submit("s3://test-bucket/model.tar.gz", X, ids=list("abcd"), name="nightly", on=on)


@pytest.mark.parametrize("resume", [submit_again, lambda _: sw.Job.attach("nightly").resume()])
def test_it_is_followed_resumed_and_collected(service, bucket, resume):
    requests = json.loads((STORED / "requests.json").read_text())
    image = push_image(requests["Model"]["PrimaryContainer"]["Image"].rpartition(":")[2])
    for file in filter(Path.is_file, (STORED / "bucket").rglob("*")):
        storage.copy(str(file), f"{bucket}/{file.relative_to(STORED / 'bucket')}")
    service.fail = lambda uri: '{"error": "out of memory"}'  # so the stored outputs stay
    sagemaker = storage.aws.client("sagemaker")
    sagemaker.create_model(**requests["Model"])
    sagemaker.create_transform_job(**requests["Transform"])
    with pytest.raises(sw.JobError, match=r"(?s)00003-last.*out of memory"):
        sw.Job.attach("nightly").wait()

    service.fail = lambda uri: None
    found = resume(service).results()

    assert found.labels.tolist() == ["no", "yes", "yes", "yes"]
    assert found.ids.tolist() == ["a", "b", "c", "d"]
    assert service.scored[1] == service.scored[0][3:]
    assert service.models[1]["PrimaryContainer"]["Image"] == image
    assert sagemaker.list_models()["Models"] == []


def test_text_for_its_image_is_compared_with_it_and_not_refused(service):
    """The release vectorised text itself, so such a job's shards suit the release's image."""
    manifest = "nightly/job.json"
    storage.copy(str(STORED / "bucket" / "work" / manifest), f"{service.workspace}/{manifest}")
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(["good", "bad"], [1, 0])
    on = service.target(image=push_image("py3.11-sklearn1.9.1-3fbc2dda4fa0"))
    with pytest.raises(sw.JobError, match=r"already a job named nightly.*not the same"):
        sw.submit(model, ["good"], name="nightly", on=on)
