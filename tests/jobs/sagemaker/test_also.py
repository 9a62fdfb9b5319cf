"""A job with a further model and a threshold, here and on SageMaker, posted and read."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire import storage
from sparsewire.errors import UsageError
from sparsewire.model.archive import package

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(200, 4)), columns=list("abcd"))
FRAME["y"] = (FRAME.a + FRAME.c + RANDOM.normal(size=200) > 0).astype(int)
FIRST, NEW = (LogisticRegression().fit(FRAME[list(used)], FRAME.y) for used in ("ca", "dba"))


def check(found):
    ours, theirs = (m.predict_proba(FRAME[m.feature_names_in_])[:, 1] >= 0.3 for m in (FIRST, NEW))
    assert found.to_pandas().to_dict("list") == {
        "predicted_label": ours.tolist(),
        "new_predicted_label": theirs.tolist(),
    }
    assert found.summary["agreement"] == {"new": (ours == theirs).mean()}
    assert found.summary["model"]["type"] == "LogisticRegression"
    return found.summary, (theirs == FRAME.y).mean()


def test_posted_here_and_read_on_sagemaker(service, tmp_path):
    archive = tmp_path / "both.tar.gz"
    digest = package(FIRST, archive, also={"new": NEW}).fingerprint
    with pytest.raises(UsageError, match="from 0 to 1"):
        sw.transform(archive, FRAME, threshold=30)
    mixed = FRAME.drop(columns="y").assign(other=1)
    assert check(sw.transform(archive, mixed, threshold=0.3))[0]["model"]["digest"] == digest

    storage.write_bytes("s3://test-bucket/in.csv", FRAME.to_csv(index=False).encode())
    options = {"on": service.target(), "threshold": 0.3, "label_column": "y", "rehearse": False}
    summary, accuracy = check(sw.transform(archive, "s3://test-bucket/in.csv", **options))
    assert summary["also"]["new"]["metrics"]["accuracy"] == accuracy
    assert summary["model"]["digest"] == digest
