import pytest

from support.jobs import toy_model


@pytest.fixture(autouse=True)
def _own_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def toy(tmp_path):
    yield toy_model(tmp_path)
    (tmp_path / "go").touch()  # a job that a failed test left waiting would keep pytest from ending
