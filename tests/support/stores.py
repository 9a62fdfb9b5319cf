"""One test, three stores: a test that takes `root` runs on a local folder, S3 and GCS."""

import pytest

from sparsewire import storage


@pytest.fixture(params=["local", "s3", "gcs"])
def root(request, tmp_path):
    """An empty folder, as text."""
    if request.param == "local":
        return str(tmp_path)
    return request.getfixturevalue({"s3": "bucket", "gcs": "gcs_bucket"}[request.param])


def names(folder):
    """Every file below the folder, relative to it."""
    return [file.uri.removeprefix(f"{folder}/") for file in storage.list_files(folder)]
