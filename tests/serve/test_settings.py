"""The variables, and what follows from them and from the container's limits."""

import os
import re
from dataclasses import fields
from pathlib import Path

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sparsewire.errors import UsageError
from sparsewire.worker.settings import MB, Settings
from sparsewire_serve import resources


def test_settings_survive_the_environment():
    settings = Settings(
        method=("predict", "predict_proba"), index_base=0, linear_kernel=False, max_payload_mb=0
    )
    assert Settings.from_environ(settings.to_environ()) == settings
    assert Settings().to_environ() == {}


def test_other_spellings():
    settings = Settings.from_environ(
        {
            "SAGEMAKER_BATCH": "True",
            "SAGEMAKER_BATCH_STRATEGY": "SingleRecord",
            "SAGEMAKER_MODEL_SERVER_TIMEOUT_SECONDS": "5",
            "SAGEMAKER_BASE_DIR": "/base",
            "SPARSEWIRE_TOP_K": "",
        }
    )
    assert settings == Settings(
        batch=True, batch_strategy="SINGLE_RECORD", timeout=5, model_dir="/base/model"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SPARSEWIRE_TOP_K", "0"),
        ("SPARSEWIRE_INDEX_BASE", "2"),
        ("SPARSEWIRE_ON_ERROR", "skip"),
        ("SPARSEWIRE_METHOD", "predict,"),
        ("SPARSEWIRE_MISSING", "none"),
        ("SAGEMAKER_BATCH", "maybe"),
        ("SAGEMAKER_BIND_TO_PORT", "http"),
    ],
)
def test_a_bad_value_names_its_variable(name, value):
    with pytest.raises(UsageError, match=f"{name} is {value!r}, but must be"):
        Settings.from_environ({name: value})


def test_every_variable_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "server.md").read_text()
    documented = set(re.findall(r"`([A-Z_]+)`", page))
    assert {Settings.variable(setting.name) for setting in fields(Settings)} <= documented


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2**20}),
        ("0::/a/b", {"a/memory.max": 2**20, "a/b/memory.max": "max"}),
        ("4:memory:/docker/1\n2:cpu,cpuacct:/docker/1", {"memory/memory.limit_in_bytes": 2**20}),
    ],
)
def test_cgroup_memory_limits(tmp_path, membership, files):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert resources.memory_bytes(tmp_path) == 2**20


@pytest.mark.parametrize(("workers", "threads"), [(None, 1), (2, 3)])
def test_workers_share_the_cpus_that_joblib_counts(monkeypatch, workers, threads):
    monkeypatch.setattr(os, "environ", {"MKL_NUM_THREADS": "5"})
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    with threadpool_limits(2, "blas"):
        assert resources.share_cpus(Settings(workers=workers)) == 6
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    assert all(pool["num_threads"] == threads for pool in pools)
    assert os.environ["OMP_NUM_THREADS"] == os.environ["LOKY_MAX_CPU_COUNT"] == str(threads)
    assert os.environ["MKL_NUM_THREADS"] == "5"


@pytest.mark.parametrize(
    ("settings", "free_mb", "workers"),
    [
        (Settings(), 64_000, 8),
        (Settings(), 1000, 3),
        (Settings(), -5, 1),
        (Settings(max_payload_mb=100), 3000, 2),
        (Settings(max_concurrent_transforms=2), 64_000, 2),
        (Settings(workers=20), 1000, 20),
    ],
)
def test_workers_follow_cpus_and_memory(settings, free_mb, workers):
    assert resources.worker_count(settings, 8, free_mb * MB) == workers


@pytest.mark.parametrize(("cpus", "workers"), [(2, 3), (16, 20), (96, 100)])
def test_more_tasks_than_cores_are_in_flight(cpus, workers):
    settings = Settings(batch=True, tasks="s3://bucket/tasks.json", max_payload_mb=1)
    assert resources.worker_count(settings, cpus, 4096 * MB * cpus) == workers
    assert resources.execution_parameters(settings, workers)["MaxConcurrentTransforms"] == workers


@pytest.mark.parametrize(("cpus", "workers"), [(16, 16), (96, 96), (192, 100)])
def test_a_job_has_a_request_in_flight_for_each_worker(cpus, workers):
    settings = Settings(batch=True)
    assert resources.worker_count(settings, cpus, 4096 * MB * cpus) == workers
    assert resources.execution_parameters(settings, workers)["MaxConcurrentTransforms"] == workers


@pytest.mark.parametrize("payload", [None, 1, 6, 33, 100])
@pytest.mark.parametrize("workers", [1, 2, 16, 17, 96, 192])
def test_advertised_load_is_within_sagemakers_cap(payload, workers):
    told = resources.execution_parameters(Settings(max_payload_mb=payload), workers)
    assert 1 <= told["MaxConcurrentTransforms"] * told["MaxPayloadInMB"] <= 100
    assert told["MaxConcurrentTransforms"] <= workers
    assert payload in (None, told["MaxPayloadInMB"])
