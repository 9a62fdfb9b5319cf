"""The server of a local job: who can reach it."""

import stat
import tempfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from sparsewire.jobs.local.batch import ServerGone, post_records
from sparsewire.jobs.manifest import Transport
from sparsewire.jobs.server.connection import UNIX
from sparsewire.jobs.server.process import serving
from support.jobs import toy_model

CSV = Transport("text/csv", "Line", "text/csv")


@pytest.mark.parametrize("name", ["a %é", "deep/" * 30], ids=["odd", "deep"])
def test_the_server_listens_only_in_a_private_folder(tmp_path, monkeypatch, name):
    psutil = pytest.importorskip("psutil")
    model, row = str(toy_model(tmp_path)), memoryview(b"3,0,0,0,0,0\n")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        Path(short, name).mkdir(parents=True)
        monkeypatch.setattr(tempfile, "tempdir", f"{short}/{name}")
        with serving(model, {}) as server:
            address = Path(unquote(server.url.removeprefix(UNIX)))
            assert address.is_socket()
            assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
            assert psutil.Process(server.process.pid).net_connections("inet") == []
            assert float(post_records(server.url, row, CSV)) == 6
        assert not address.parent.exists()
        with pytest.raises(ServerGone):
            post_records(server.url, row, CSV)
