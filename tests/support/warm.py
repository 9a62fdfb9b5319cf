"""Real servers forked from one process that has done the imports, which are most of a start."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def warm_servers():
    """Yields `serving(model_dir, **variables)`, a context manager for one server."""
    from support.server import Server

    command = [sys.executable, "-P", __file__]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as warm:

        @contextmanager
        def serving(model_dir, **variables):
            log = Path(f"{model_dir}.log")
            variables = {"SPARSEWIRE_MODEL_DIR": model_dir, **variables}
            print(json.dumps([str(log), variables], default=str), file=warm.stdin, flush=True)
            port, pid = map(int, warm.stdout.readline().split())
            try:
                server = Server(port, None, log)
                assert server.is_up(), server.log()  # the socket is bound, so this waits
                yield server
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)

        yield serving


def _fork_on_request():
    import gc

    from sklearn.utils import all_estimators

    import sparsewire_serve.app
    import sparsewire_serve.startup  # noqa: F401
    from sparsewire_serve.__main__ import main

    all_estimators()
    gc.freeze()
    lifeline, held = os.pipe()
    for line in sys.stdin:
        log, variables = json.loads(line)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if pid := os.fork():
                port = listener.getsockname()[1]
            else:
                os.setsid()
                os.close(held)
                for stream in (1, 2):
                    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
                variables["SPARSEWIRE_SOCKET_FD"] = listener.detach()
                variables["SPARSEWIRE_PARENT_FD"] = lifeline
                os.environ.update({name: str(value) for name, value in variables.items()})
                sys.argv[1:] = ["serve"]
                return main()
        print(port, pid, flush=True)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    _fork_on_request()
