"""A container of the stock image, played on loopback by the stack that scripts/test-stock installs.

It gets an archive, the request's variables and the role's credentials, and sees neither this
checkout nor a package index. Whatever it installs goes into a scratch environment.
"""

import os
import shutil
import signal
import socket
import subprocess
import tarfile
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.image import context, native

STACK = Path(__file__).parents[2] / ".venvs" / "stock"
SITE = "lib/python3.12/site-packages"


class Containers:
    def __init__(self, cleanup):
        self._cleanup = cleanup
        self.started = []
        # pip's index is this socket, which never answers. A connection to it is a failure.
        self._index = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._index.setblocking(False)

    def start(self, archive, variables, instance=0):
        base = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stock-")))
        base.chmod(0o755)  # nginx's workers are nobody
        with storage.open_read(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            tar.extractall(base / "model", filter="data")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        environment = {
            **{name: text.replace("/opt/ml", str(base)) for name, text in variables.items()},
            **{name: text for name, text in os.environ.items() if name.startswith("AWS_")},
            "PATH": f"{base}/venv/bin:/usr/bin:/bin",
            "HOME": str(base),
            "TMPDIR": str(base),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"http://127.0.0.1:{self._index.getsockname()[1]}/",
            "PIP_DEFAULT_TIMEOUT": "1",
            "SAGEMAKER_BASE_DIR": str(base),
            "SAGEMAKER_BIND_TO_PORT": str(port),
            "SAGEMAKER_SERVING_MODULE": "stock_entry:main",
        }
        log = base / "log"
        with log.open("ab") as out:
            process = subprocess.Popen(
                [make_environment(base / "venv"), "-m", "stock_entry"],
                env=environment,
                cwd=base,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        self._cleanup.callback(kill, process)
        container = SimpleNamespace(url=f"http://127.0.0.1:{port}", log=log, process=process)
        self.started.append(container)
        while process.poll() is None:
            with suppress(OSError), urlopen(f"{container.url}/ping", timeout=30):
                return container
            time.sleep(0.5)
        raise sw.ModelError(log.read_text())

    def reached_for_an_index(self):
        with suppress(BlockingIOError), self._index.accept()[0]:
            return True
        return False


def make_environment(venv):
    """An empty environment that sees the stack's packages. Returns its Python."""
    subprocess.run([STACK / "bin/python", "-m", "venv", "--without-pip", venv], check=True)
    (venv / SITE / "stack.pth").write_text(f"import site; site.addsitedir({str(STACK / SITE)!r})")
    shutil.copy(Path(__file__).with_name("stock_entry.py"), venv / SITE)
    python = venv / "bin/python"
    for name, command in {
        "gunicorn": f"{python} -m gunicorn",
        "nginx": f"{STACK}/bin/nginx",
    }.items():
        (venv / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (venv / "bin" / name).chmod(0o755)
    return python


def kill(process):
    """As when a container ends."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture
def as_on_a_mac(tmp_path, monkeypatch):
    """To a job that is submitted in this process, the installed modules look like a Mac's."""
    (module := tmp_path / "mach-o.so").write_bytes(b"\xcf\xfa\xed\xfe" + bytes(40))

    def package_files(suffixes):
        for name, path in context.package_files(suffixes):
            yield name, module if name.endswith(".so") else path

    monkeypatch.setattr(native, "package_files", package_files)


@pytest.fixture
def containers(service):
    """Jobs of the `service` run on the stock stack."""
    with ExitStack() as cleanup:
        played = Containers(cleanup)
        service.start_container = played.start
        yield played
        service.close()
        assert not played.reached_for_an_index()
