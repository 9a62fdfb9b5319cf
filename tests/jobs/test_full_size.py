"""The main job: 252,772 x 185,128, from other tools' files, in bounded memory."""

import subprocess
import time
from contextlib import suppress

import joblib
import numpy as np
import psutil
import pytest

import sparsewire as sw
from sparsewire.workload import bag_of_words
from support.common import command

pytestmark = pytest.mark.cold  # memory is measured

MEMORY_LIMIT = 500e6


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    from sklearn.svm import LinearSVC

    X = bag_of_words()
    model = LinearSVC().fit(X[:3_000], np.arange(3_000) % 3)
    path = tmp_path_factory.mktemp("model") / "model.joblib"
    joblib.dump(model, path)
    return X, path, model.predict(X)


def peak_memory(process):
    """Linux keeps each process's peak. Elsewhere, frequent samples stand in for it."""
    if not psutil.LINUX:
        return process.memory_info().rss
    with open(f"/proc/{process.pid}/status") as status:
        return max((int(line.split()[1]) * 1024 for line in status if "VmHWM" in line), default=0)


def transform(model, source, output):
    """The labels that the command writes, and the peak memory of its hungriest process."""
    peaks = {}
    with subprocess.Popen(command("transform", model, source, output)) as client:
        while client.poll() is None:
            with suppress(psutil.Error, OSError):
                root = psutil.Process(client.pid)
                for process in [root, *root.children(recursive=True)]:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), peak_memory(process))
            time.sleep(0.02)
    assert client.returncode == 0
    assert len(peaks) >= 3, "the client, the server and a worker must all have been seen"
    return np.loadtxt(output, np.int64, skiprows=1), max(peaks.values())


def write_with_sdk(X, path):
    from sagemaker.amazon.common import write_spmatrix_to_sparse_tensor

    with open(path, "wb") as file:
        write_spmatrix_to_sparse_tensor(file, X)


def write_with_tensorflow(X, path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for start, end in zip(X.indptr, X.indptr[1:], strict=False):
            example = tf.train.Example()
            features = example.features.feature
            features["indices"].int64_list.value.extend(X.indices[start:end].tolist())
            features["values"].float_list.value.extend(X.data[start:end].tolist())
            writer.write(example.SerializeToString())


@pytest.mark.full
@pytest.mark.peers
@pytest.mark.parametrize("write", [write_with_sdk, write_with_tensorflow])
def test_files_of_other_tools(workload, tmp_path, write):
    X, model, expected = workload
    write(X, tmp_path / "input")

    labels, peak = transform(model, tmp_path / "input", tmp_path / "out.csv")

    np.testing.assert_array_equal(labels, expected, strict=True)
    assert peak < MEMORY_LIMIT


@pytest.mark.slow
def test_memory_does_not_follow_the_number_of_rows(workload, tmp_path):
    X, model, expected = workload
    sw.write(X, tmp_path / "once.rec")
    (tmp_path / "many").mkdir()
    for copy in range(10):
        (tmp_path / "many" / f"{copy}.rec").hardlink_to(tmp_path / "once.rec")

    _, once = transform(model, tmp_path / "once.rec", tmp_path / "once.csv")
    labels, many = transform(model, tmp_path / "many", tmp_path / "many.csv")

    np.testing.assert_array_equal(labels, np.tile(expected, 10))
    assert many <= 1.2 * once < MEMORY_LIMIT
