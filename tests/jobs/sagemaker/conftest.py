from types import SimpleNamespace

import numpy as np
import pytest

import sparsewire as sw
from support.common import random_csr
from support.service import service  # noqa: F401


class Case:
    """A packaged classifier, with rows, their ids and its answers to them."""

    def __init__(self, archive):
        from sklearn.svm import LinearSVC

        from sparsewire.model.archive import package

        self.X, self.ids = random_csr(400, 40), [f"row {number}" for number in range(400)]
        labels = np.array(["ham", "spam", "eggs"])[np.arange(400) % 3]
        self.model = LinearSVC().fit(self.X, labels)
        self.expected = self.model.predict(self.X)
        self.archive, self.info = archive, package(self.model, archive)

    def submit(self, on, data=None, output=None, **options):
        """One name and no rehearsal, so that most tests share one server."""
        given = {"name": "scores", "rehearse": False, "ids": self.ids if data is None else None}
        data = self.X if data is None else data
        return sw.submit(self.archive, data, output, on=on, **(given | options))

    def upload(self, names):
        """Deal the rows out to files, in order."""
        uris = [f"s3://test-bucket/{name}" for name in names]
        for uri, rows in zip(uris, np.array_split(np.arange(400), len(uris)), strict=True):
            sw.write(self.X[rows], uri, ids=[self.ids[row] for row in rows])
        return uris

    def check(self, predictions):
        np.testing.assert_array_equal(predictions.values, self.expected, strict=True)
        assert predictions.ids.tolist() == self.ids


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    return Case(str(tmp_path_factory.mktemp("model") / "model.tar.gz"))


@pytest.fixture
def uncounted(monkeypatch):
    """Every input counts as too large to read before the launch."""
    monkeypatch.setattr("sparsewire.worker.cutting.AFFORDABLE_BYTES", 0)


@pytest.fixture
def slow_rows(monkeypatch):
    """Call it with the seconds that the rehearsal is to find for a row."""
    from sparsewire.jobs import rehearsal

    def set_rate(seconds):
        monkeypatch.setattr(rehearsal, "_score_sample", lambda *given: (b"", seconds, []))
        monkeypatch.setattr(rehearsal, "_check_answers", lambda *given: None)

    return set_rate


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
