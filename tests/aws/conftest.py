from types import SimpleNamespace

import numpy as np
import pytest

from support.common import random_csr
from support.service import service  # noqa: F401


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    """A packaged classifier, with rows, their ids and its answers to them."""
    from sklearn.svm import LinearSVC
    from sparsewire.model.archive import package

    X = random_csr(400, 40)
    model = LinearSVC().fit(X, np.array(["ham", "spam", "eggs"])[np.arange(400) % 3])
    archive = str(tmp_path_factory.mktemp("model") / "model.tar.gz")
    info = package(model, archive)
    ids = [f"row {number}" for number in range(400)]
    return SimpleNamespace(
        X=X, ids=ids, model=model, archive=archive, info=info, expected=model.predict(X)
    )


@pytest.fixture
def calls(monkeypatch):
    """The client's calls to AWS in `made`. `refuse[operation]` lists errors for the next ones."""
    import threading

    from botocore.client import BaseClient
    from botocore.exceptions import ClientError

    from support.service import THREAD_NAME

    spy = SimpleNamespace(made=[], refuse={})
    make_call = BaseClient._make_api_call

    def spied(self, operation, request):
        if threading.current_thread().name != THREAD_NAME:
            spy.made.append((self.meta.service_model.service_name, operation, request))
            if spy.refuse.get(operation):
                code = spy.refuse[operation].pop(0)
                raise ClientError({"Error": {"Code": code, "Message": "Not now"}}, operation)
        return make_call(self, operation, request)

    monkeypatch.setattr(BaseClient, "_make_api_call", spied)
    return spy
