from functools import cached_property

import pytest

import sparsewire as sw
from support.service import service  # noqa: F401


class Site:
    """Makes tables in one folder, and scores one into another."""

    def __init__(self, root, archive, monkeypatch):
        from support import lakes

        self.root, self.archive, self._lakes, self._patch = root, archive, lakes, monkeypatch

    @cached_property
    def catalog(self):
        return self._lakes.sql_catalog(self._patch, self.root)

    def make(self, kind, name):
        return self._lakes.make_lake(kind, self.root, name, kind == "iceberg" and self.catalog)

    def submit(self, data, output, incremental="mirror", call=sw.submit, model=None, **options):
        given = {"output_format": output.output_format, "partition_by": ["dt"]}
        options = self._lakes.OPTIONS | given | options
        return call(model or self.archive, data.uri, output.uri, incremental=incremental, **options)

    def score(self, *arguments, **options):
        return self.submit(*arguments, call=sw.transform, **options)

    def check(self, output, rows, model=None):
        assert self._lakes.as_answers(output.read()) == self._lakes.expected_answers(rows, model)


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    from sparsewire.model.archive import package
    from support.lakes import ticket_model

    package(ticket_model(), path := str(tmp_path_factory.mktemp("model") / "model.tar.gz"))
    return path


@pytest.fixture
def site(tmp_path, archive, monkeypatch):
    return Site(tmp_path, archive, monkeypatch)
