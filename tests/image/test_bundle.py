"""The stock image's bundle, with pip fetching made-up wheels from a folder."""

import os
import shutil
import zipfile
from dataclasses import replace

import packaging.markers
import pytest

from sparsewire.image import bundle, stock, wheels
from sparsewire.model.package.manifest import ModelInfo


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Adds a wheel to the only place that pip may look in."""
    folder = tmp_path / "index"
    folder.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))

    def add(name, version, *requires, tag="py3-none-any"):
        head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
            lines = [*head, *(f"Requires-Dist: {line}" for line in requires)]
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")

    add.folder = folder
    return add


def test_only_what_the_image_lacks_is_fetched_and_only_once(index):
    markers = ['now; python_version == "3.12"', 'old; python_version < "3.12"']
    extras = ['fast; extra == "fast"', 'plots; extra == "plots"']
    index("boost", "2.0", "numpy<2", "joblib>=1", *markers, *extras)
    index("numpy", "1.26.4", tag="cp312-cp312-manylinux_2_17_x86_64")
    index("scipy", "1.17.0", tag="cp312-cp312-manylinux_2_28_x86_64")
    index("scipy", "1.17.1", tag="cp312-cp312-manylinux_2_39_x86_64")  # too new a glibc
    for name, version in [("now", "1"), ("fast", "1"), ("fast", "2"), ("fast", "3")]:
        index(name, version)

    def gather():
        found = wheels.gather_wheels(["Boost[fast]", "scikit-learn==1.9.0"], {"fast": "2"})
        return ["-".join(path.name.split("-")[:2]) for path in found]

    expected = ["boost-2.0", "fast-2", "now-1", "numpy-1.26.4", "scipy-1.17.0"]
    assert gather() == expected
    shutil.rmtree(index.folder)
    assert gather() == expected


def test_markers_are_judged_for_the_image_on_a_mac(index, monkeypatch):
    mac = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"}
    here = packaging.markers.default_environment()
    monkeypatch.setattr(packaging.markers, "default_environment", lambda: here | mac)
    assert packaging.markers.Marker('sys_platform == "darwin"').evaluate()
    there = (
        'sys_platform == "linux" and platform_system == "Linux" and platform_machine == "x86_64"'
    )
    index("boost", "1", f"penguin; {there}", 'apple; sys_platform == "darwin"')
    index("penguin", "1")
    found = wheels.gather_wheels(["boost"], {})
    assert [wheel.name.split("-")[0] for wheel in found] == ["boost", "penguin"]


def test_our_name_is_not_fetched_for_a_library_that_needs_it(index):
    index("sparsewire", "99")
    index("helpers", "1", "SparseWire[lmdb]>=0.2")
    assert [wheel.name.split("-")[0] for wheel in wheels.gather_wheels(["helpers"], {})] == [
        "helpers"
    ]


@pytest.mark.parametrize(("version", "name"), [("3.2.0", "xgboost_cpu"), ("2.1.0", "xgboost")])
def test_xgboost_comes_without_nvidias_libraries(index, version, name):
    index("xgboost", version, "numpy", 'nvidia-nccl-cu12; platform_system == "Linux"')
    index("xgboost_cpu", "3.2.0", "numpy")
    index("nvidia_nccl_cu12", "2.0")
    found = wheels.gather_wheels([f"xgboost=={version}"], {})
    assert [wheel.name for wheel in found] == [f"{name}-{version}-py3-none-any.whl"]


def test_a_library_without_a_wheel(index):
    index("boost", "1.0", tag="cp311-cp311-manylinux_2_17_x86_64")
    with pytest.raises(stock.Unsuited, match=r"(?s)Python 3.12.*boost==1.0.*image push"):
        wheels.gather_wheels(["boost==1.0"], {})


def test_models_that_cannot_run_there(index, tmp_path):
    info = ModelInfo()
    for changes, message in [
        ({"bytecode": True, "python": "3.11"}, "compiled by Python 3.11"),
        ({"extra_requirements": ("git+https://example.com/a.git",)}, "by name and version only"),
        ({"extra_requirements": ("a @ https://example.com/a.zip",)}, "by name and version only"),
    ]:
        with pytest.raises(stock.Unsuited, match=f"(?s){message}.*image build.*--codebuild"):
            bundle.add_bundle(tmp_path, replace(info, **changes), {})
    (tmp_path / "code").mkdir()
    (tmp_path / "code/requirements.txt").write_text("./vendored\n")
    with pytest.raises(stock.Unsuited, match="vendored"):
        bundle.add_bundle(tmp_path, info, {})


def test_the_image_in_each_partition():
    assert stock.image_uri("cn-north-1").startswith(
        "450853457545.dkr.ecr.cn-north-1.amazonaws.com.cn/"
    )
    assert ".us-iso-east-1.c2s.ic.gov/" in stock.image_uri("us-iso-east-1")
    with pytest.raises(stock.Unsuited, match="not known to be in mx-central-1"):
        stock.image_uri("mx-central-1")
