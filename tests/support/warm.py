"""Real processes that start fast, as forks of one that has already imported the libraries.

After `install()`, a `python -m sparsewire...` that `subprocess` starts is such a fork, whether a
test or the product starts it. It is still the caller's own child, with the streams, descriptors,
folder and variables that it was given, and it imports all of sparsewire afresh.

A new interpreter starts instead where a fork might differ: off Linux, for any other command, with
a `preexec_fn`, with a changed variable of `READ_EARLY`, on a terminal, and in tests marked `cold`.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import inspect
import json
import os
import runpy
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

LIBRARIES = """
    boto3 click cloudpickle flask gunicorn.app.base gunicorn.workers.gthread joblib msgspec
    numpy.random pandas pyarrow.parquet rich.progress scipy.io sklearn.cluster sklearn.compose
    sklearn.ensemble sklearn.feature_extraction.text sklearn.naive_bayes sklearn.pipeline
""".split()  # noqa: SIM905
# How the names begin of variables that count before a fork could set them: Python, the C library
# and the thread pools read them as they start, and `support.jobs.survivors` reads them from /proc.
READ_EARLY = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "MALLOC", "OMP_", "OPENBLAS_", "TEST_TAG")
PR_SET_CHILD_SUBREAPER = 36

enabled = True
_python = sys.executable
_execute_child = subprocess.Popen._execute_child
_lock = threading.Lock()
_template = {}  # the process that forks: its address, owner, session and variables


def install():
    """Call it once the environment is as most tests have it."""
    if sys.platform == "linux":
        _template.update(owner=os.getpid(), session=os.getsid(0), variables=dict(os.environ))
        subprocess.Popen._execute_child = _execute


def _read_early(variables):
    return {name: value for name, value in variables.items() if name.startswith(READ_EARLY)}


def _execute(process, *arguments):
    """Popen's own last step, once it has made the pipes."""
    asked = inspect.signature(_execute_child).bind(process, *arguments).arguments
    request = _request(asked)
    streams = [asked[name] for name in ("p2cread", "c2pwrite", "errwrite")]
    descriptors = [number if fd == -1 else fd for number, fd in enumerate(streams)]
    if request is None or any(map(os.isatty, descriptors[1:])):
        return _execute_child(process, *arguments)
    with _lock, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(_template.get("address") or _start_template())
        with _adopting_orphans():
            message = json.dumps(request).encode()
            socket.send_fds(connection, [message], [*descriptors, *asked["pass_fds"]])
            process.pid = int(connection.recv(32))
            connection.recv(1)  # it closes once the process in between has ended
    # This raises for another's child, which Popen would report as having exited with 0.
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    process._child_created = True
    pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
    process._close_pipe_fds(*(asked[name] for name in pipes))


def _request(asked):
    """What a fork needs to know, or None where it would not do."""
    words = list(map(str, asked["args"])) if isinstance(asked["args"], list | tuple) else []
    safe_path = words[1:2] == ["-P"]
    command = words[1 + safe_path :]
    given = os.environ if asked["env"] is None else asked["env"]
    variables = {name: str(value) for name, value in given.items()}
    if not (
        enabled
        and os.getpid() == _template["owner"]
        and words[:1] == [_python]
        and " ".join(command).startswith("-m sparsewire")
        and _read_early(variables) == _read_early(_template["variables"])
        and asked["preexec_fn"] is None
        and (asked["start_new_session"] or os.getsid(0) == _template["session"])
    ):
        return None
    group = os.getpgrp() if asked["process_group"] == -1 else asked["process_group"]
    return {
        "argv": command[1:],
        "safe_path": safe_path,
        "variables": variables,
        "folder": os.path.abspath(asked["cwd"] or "."),
        "descriptors": [0, 1, 2, *asked["pass_fds"]],
        "group": None if asked["start_new_session"] else group,
    }


@contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _listen(folder):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"{folder}/{os.urandom(8).hex()}")
    listener.listen()
    return listener


def _start_template():
    folder = tempfile.mkdtemp(prefix="warm-", dir="/tmp")  # a socket's path must be short
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with _listen(folder) as listener:
        address = _template["address"] = listener.getsockname()
        _template["process"] = subprocess.Popen(
            [_python, "-P", __file__, str(listener.fileno())],
            env=_template["variables"],
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,  # it ends when this closes
            # Pipes, since Python asks only once whether a stream can seek.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    return address


def _fork_on_request(listener):
    """The template's loop. It returns only in a fork, with the request and its descriptors."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            message, descriptors, _, _ = socket.recv_fds(connection, 2**20, 64)
            if not message:
                continue
            if between := os.fork():
                os.waitpid(between, 0)
                for descriptor in descriptors:
                    os.close(descriptor)
                continue
            between = os.getpid()
            if os.fork():
                os._exit(0)  # so that the caller adopts the fork
            while os.getppid() == between:
                time.sleep(0.001)
            request = json.loads(message)
            if request["group"] is None:
                os.setsid()
            else:
                os.setpgid(0, request["group"])
            connection.send(b"%d" % os.getpid())
            return request, descriptors
    os._exit(0)


def _place(descriptors, numbers):
    """Give each descriptor the number that it has in the caller."""
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD, max(*descriptors, *numbers) + 1) for fd in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(spare, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _main():
    variables = dict(os.environ)
    for name in LIBRARIES:
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()
    listener = socket.socket(fileno=int(sys.argv[1]))
    while True:
        with listener:
            folder = os.path.dirname(listener.getsockname())
            request, descriptors = _fork_on_request(listener)
        if request["argv"][0] != "sparsewire":
            break
        # The command starts processes too, and can adopt only those of a template below it.
        listener, (lifeline, held) = _listen(folder), os.pipe()
        if os.fork():
            install()
            _template.update(address=listener.getsockname(), variables=variables)
            listener.close()
            os.close(lifeline)
            fcntl.fcntl(held, fcntl.F_DUPFD_CLOEXEC, 900)  # clear of the numbers in the request
            os.close(held)
            break
        os.dup2(lifeline, 0)
        for descriptor in (*descriptors, lifeline, held):
            os.close(descriptor)
    _place(descriptors, request["descriptors"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    tempfile.tempdir = None
    sys.modules["numpy.random"].seed()
    if not request["safe_path"]:
        sys.path.insert(0, request["folder"])
    sys.argv[:] = request["argv"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
