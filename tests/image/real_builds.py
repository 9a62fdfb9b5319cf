"""The real Dockerfile, built and run. Only scripts/test-image collects this file."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import joblib
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from sklearn.svm import LinearSVC

import sparsewire as sw
from sparsewire.formats.registry import FORMATS
from sparsewire.jobs.local.batch import run_batch
from sparsewire.jobs.manifest import Transport
from sparsewire.model.archive import package
from sparsewire.model.package.tarball import unpack
from sparsewire.results.predictions import concat_predictions
from sparsewire.results.replies import RECORDIO
from sparsewire.workload import bag_of_words
from support.answers import read_back
from support.codebuild import Builder
from support.pipelines import BODIES, NEW, TEXT, fitted

ENGINE = os.environ["TEST_ENGINE"]
BASE = ["--base-image", os.environ["TEST_BASE_IMAGE"]] if ENGINE == "buildah" else []
# Behind a proxy that inspects TLS, pip needs the host's certificates.
BUILD_OPTIONS = ["--network=host", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"] if BASE else []
PEERS = str(Path(__file__).parents[2] / ".venvs" / "peers" / "bin" / "python")


def output_of(*command):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.strip()


def build(model, python=sys.executable):
    command = [python, "-m", "sparsewire", "image", "build", model, "--engine", ENGINE, *BASE]
    with TemporaryDirectory() as copy:  # so that the cache gets nothing from another compiler
        options = list(BUILD_OPTIONS)
        if BASE and (cache := os.environ["NATIVE_CACHE"]):
            shutil.copytree(cache, copy, dirs_exist_ok=True)
            options.append(f"--volume={copy}:/native-cache")
        return output_of(*command, "--", *options)


class Image:
    """Runs commands in an image as `docker run` would, with either engine."""

    def __init__(self, name):
        self.name = name
        found = json.loads(output_of(ENGINE, "inspect", "--type=image", name))
        if ENGINE == "docker":
            self.config, self.architecture = found[0]["Config"], found[0]["Architecture"]
            self.manifest = found[0].get("Descriptor", {}).get("mediaType", "vnd.docker.")
        else:
            self.config, self.architecture = (
                found["Docker"]["config"],
                found["Docker"]["architecture"],
            )
            self.manifest = json.loads(found["Manifest"])["mediaType"]
            self.container = output_of("buildah", "from", "--pull-never", name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if ENGINE == "buildah":
            output_of("buildah", "rm", self.container)
        output_of(ENGINE, "rmi", self.name)

    def shell(self, script):
        if ENGINE == "docker":
            return output_of("docker", "run", "--rm", "--entrypoint=sh", self.name, "-c", script)
        return output_of("buildah", "run", self.container, "--", "sh", "-c", script)

    def serve(self, folder, port=None, batch="true"):
        """The command that starts the server. With no port, it has no network at all."""
        options = [f"--volume={folder}:/opt/ml/model:ro", f"--env=SAGEMAKER_BATCH={batch}"]
        if ENGINE == "docker":
            network = f"--publish=127.0.0.1:{port}:8080" if port else "--network=none"
            return ["docker", "run", "--rm", *options, network, self.name, "serve"]
        if port:  # a chroot shares this machine's network
            options += ["--env=SPARSEWIRE_HOST=127.0.0.1", f"--env=SAGEMAKER_BIND_TO_PORT={port}"]
        run = [
            "buildah",
            "run",
            *options,
            self.container,
            "--",
            *self.config["Entrypoint"],
            "serve",
        ]
        return run if port else ["unshare", "--net", *run]


@contextmanager
def started(command):
    """The engine's process, with the log in `stdout`. SIGTERM must end the server cleanly."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **streams) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                signal_taker(process).terminate()
            print(process.communicate(timeout=120)[0])
        assert process.returncode == 0


def signal_taker(process):
    """Docker passes a signal on to the server. buildah would kill it instead."""
    inside = psutil.Process(process.pid).children(recursive=True)
    return next((child for child in inside if child.cmdline()[0].startswith("/opt/venv")), process)


@contextmanager
def serving(image, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with started(image.serve(folder, port)) as process:
        while True:
            assert process.poll() is None, "the container ended before its first ping"
            try:
                urlopen(f"{url}/ping", timeout=5).close()
                break
            except OSError:
                time.sleep(0.2)
        yield url


def check_jobs(image, archive, X, expected, tmp_path):
    unpack(str(archive), tmp_path / "model")
    ids = [f"row-{row}" for row in range(X.shape[0])]
    with serving(image, tmp_path / "model") as url:
        for name in ("recordio", "tfrecord"):
            shards = sw.write(X, tmp_path / name, format=name, ids=ids, shards=2)
            transport = Transport(
                FORMATS[name].content_types[0], FORMATS[name].split_type, RECORDIO
            )
            assert run_batch(url, [(shard, f"{shard}.out") for shard in shards], transport) == {}
            bodies = [Path(f"{shard}.out").read_bytes() for shard in shards]
            found = concat_predictions(read_back(body, RECORDIO) for body in bodies)
            assert found.ids.tolist() == ids
            np.testing.assert_array_equal(found.values, expected, strict=True)


def test_current_model(tmp_path):
    X = bag_of_words(20_000)
    model = LinearSVC().fit(X[:600], np.array(["ham", "spam", "eggs"] * 200))
    joblib.dump(model, tmp_path / "model.joblib")
    info = package(tmp_path / "model.joblib", tmp_path / "model.tar.gz")
    with Image(build(tmp_path / "model.joblib")) as image:
        assert "vnd.docker." in image.manifest
        assert image.architecture == "amd64"
        assert "8080/tcp" in image.config["ExposedPorts"]
        installed = image.shell("pip list --format=freeze").lower().split()
        assert set(info.requirements) <= set(installed)
        assert not [line for line in installed if line.startswith(("sagemaker==", "cython"))]
        assert not [line for line in installed if line.startswith("pandas==")]
        assert image.shell("for tool in cc gcc java; do command -v $tool; done; true") == ""
        image.shell("python -c \"import ctypes; ctypes.CDLL('libgomp.so.1')\"")
        loading = image.shell("python -v -c 'import sklearn.svm, sparsewire_serve.app' 2>&1")
        origins = [line for line in loading.splitlines() if line.startswith("# code object from")]
        assert origins and [line for line in origins if ".pyc" not in line] == []

        check_jobs(image, tmp_path / "model.tar.gz", X, model.predict(X), tmp_path)
        check_pipeline(image, "tfidf", tmp_path)

        with started(image.serve(tmp_path / "model")) as offline:
            assert any("0.0.0.0:8080" in line for line in offline.stdout)
        (tmp_path / "empty").mkdir()
        endpoint = image.serve(tmp_path / "empty", batch="")
        failed = subprocess.run(endpoint, capture_output=True, text=True)
        assert failed.returncode != 0
        assert "/opt/ml/model" in failed.stderr


def check_pipeline(image, name, folder):
    model, expected = fitted(name)
    info = package(model, folder / f"{name}.tar.gz")
    unpack(str(folder / f"{name}.tar.gz"), folder / name)
    assert set(info.requirements) <= set(image.shell("pip list --format=freeze").lower().split())
    frame = NEW[["body"]] if name in TEXT else NEW
    with serving(image, folder / name) as url:
        for kind, encode in BODIES.items():
            headers = {"Content-Type": kind, "Accept": RECORDIO}
            with urlopen(Request(f"{url}/invocations", encode(frame), headers)) as reply:
                found = read_back(reply.read(), RECORDIO).values
            assert found.tolist() == model.classes_[expected.argmax(axis=1)].tolist()


def test_a_model_of_tables_gets_pandas(tmp_path):
    package(fitted("mixed")[0], tmp_path / "model.tar.gz")
    with Image(build(tmp_path / "model.tar.gz")) as image:
        assert "pandas==" in image.shell("pip list --format=freeze")
        check_pipeline(image, "mixed", tmp_path)


TRAIN = """
import sys, joblib, numpy as np, scipy.sparse as sp
{imports}
X = sp.random(3000, 60, 0.2, "csr", random_state=0)
y = np.asarray(X[:, :30].sum(axis=1) > X[:, 30:].sum(axis=1)).ravel().astype(np.int64)
model = {model}.fit(X, y)
joblib.dump(model, sys.argv[1] + "/model.joblib")
sp.save_npz(sys.argv[1] + "/X.npz", X)
np.save(sys.argv[1] + "/expected.npy", model.predict(X))
"""


def train(python, folder, imports, model):
    output_of(python, "-c", TRAIN.format(imports=imports, model=model), folder)
    return sp.load_npz(folder / "X.npz"), np.load(folder / "expected.npy")


@pytest.fixture
def old_base(old_python, tmp_path):
    """Options for a base with the old model's Python. Debian's 3.11 is too old, so it gets ours."""
    if not BASE:
        yield []
        return
    home, copy = Path(old_python).resolve().parents[1], tmp_path / "python"
    if home == Path("/usr"):
        pytest.skip("the system's own Python cannot be copied into an image")
    shutil.copytree(home, copy, True, shutil.ignore_patterns("site-packages", "test"))
    container, name = output_of("buildah", "from", "--pull-never", BASE[1]), f"{BASE[1]}-old"
    output_of("buildah", "add", container, copy, home)
    path = f"--env=PATH={home}/bin:/usr/sbin:/usr/bin"
    certificates = "--env=PIP_CERT=/etc/ssl/certs/ca-certificates.crt"  # its pip has its own
    output_of("buildah", "config", path, certificates, container)
    output_of("buildah", "commit", "--rm", "--format=docker", container, name)
    yield ["--base-image", name]
    output_of("buildah", "rmi", name)


def test_old_artifact_from_the_context_uploaded_for_codebuild(
    old_python, old_base, bucket, monkeypatch, tmp_path
):
    imports = "from sklearn import pipeline, svm; from sklearn.feature_extraction import text"
    model = "pipeline.make_pipeline(text.TfidfTransformer(), svm.LinearSVC())"
    X, expected = train(old_python, tmp_path, imports, model)
    archive = tmp_path / "model.tar.gz"
    output_of("tar", "-czf", archive, "-C", tmp_path, "model.joblib")

    builder = Builder(monkeypatch)
    result = builder.run(archive, "--workspace", bucket, *old_base)
    assert result.exit_code == 0, result.output
    zipfile.ZipFile(io.BytesIO(builder.source)).extractall(tmp_path / "context")
    options = builder.commands[1][2:-1]
    if ENGINE == "buildah":
        options = [word for word in options if not word.startswith(("--provenance", "--output"))]
        options += ["--format=docker", *BUILD_OPTIONS]
    output_of(ENGINE, "build", *options, tmp_path / "context")
    with Image(result.stdout.strip()) as image:
        installed = image.shell("pip list --format=freeze")
        assert "scikit-learn==1.2." in installed
        assert "numpy==1." in installed
        check_jobs(image, archive, X, expected, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the boosters' packages differ by platform")
def test_boosters(tmp_path):
    imports = "import lightgbm, xgboost; from sklearn.ensemble import VotingClassifier"
    both = "[('x', xgboost.XGBClassifier()), ('l', lightgbm.LGBMClassifier(verbose=-1))]"
    X, expected = train(PEERS, tmp_path, imports, f"VotingClassifier({both}, voting='soft')")
    archive = tmp_path / "model.tar.gz"
    output_of(PEERS, "-m", "sparsewire", "package", tmp_path / "model.joblib", "-o", archive)
    # This Python has neither library: the archive's manifest alone says what is needed.
    with Image(build(archive)) as image:
        check_jobs(image, archive, X, expected, tmp_path)
