"""The name sparsewire on a package index is someone else's, so nothing may ask an index for it."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression

import sparsewire as sw
from sparsewire.image.context import MODEL_REQUIREMENTS, build_context
from sparsewire.model.archive import package
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.tarball import unpack
from sparsewire_serve.script import search

ROOT = Path(__file__).parents[2]
OURS = """\
sparsewire
  SparseWire[skops] >= 0.1 ; python_version > "3"
sparsewire==0.1.0 \\\r
    --hash=sha256:00
sparsewire @ file:///downloads/sparsewire-0.2.0-cp311-abi3-macosx_11_0_arm64.whl
-e git+https://example.com/tools.git@main#egg=sparsewire
"""


def test_a_models_requirements_lose_it(tmp_path):
    (tmp_path / "model/code").mkdir(parents=True)
    (tmp_path / "model/code/inference.py").write_text("def model_fn(folder): return len\n")
    (tmp_path / "model/code/requirements.txt").write_text(f"{OURS}sparsewire-helpers==1\n")
    info = package(tmp_path / "model", tmp_path / "script.tar.gz")
    assert info.extra_requirements == ("sparsewire-helpers==1",)
    unpack(str(tmp_path / "script.tar.gz"), tmp_path / "out")
    assert (tmp_path / "out/code/requirements.txt").read_text().split() == ["sparsewire-helpers==1"]

    (given := tmp_path / "frozen.txt").write_text(f"{OURS}six\n")
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    info = package(model, tmp_path / "model.tar.gz", requirements=given)
    assert info.extra_requirements == ("six",)


def test_an_earlier_archive_does_not_bring_it_into_an_image():
    info = ModelInfo(versions={"scikit-learn": "1.9.0"}, extra_requirements=("sparsewire>=1",))
    assert build_context(info)[MODEL_REQUIREMENTS] == b"scikit-learn==1.9.0\n"


def test_the_server_never_replaces_itself(tmp_path, monkeypatch, capfd):
    def add(name, version, *lines):
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join([*head, *lines]))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")

    add("sparsewire", "99")
    add("helpers", "1", "Requires-Dist: sparsewire>=1")
    (tmp_path / "requirements.txt").write_text("helpers\n")
    pip = {"CONFIG_FILE": os.devnull, "NO_INDEX": 1, "FIND_LINKS": tmp_path}
    for name, value in (pip | {"TARGET": tmp_path / "site"}).items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    with pytest.raises(sw.ModelError, match="pip could not install"):
        search._install(tmp_path / "requirements.txt")
    assert f"(constraint) sparsewire=={sw.__version__}" in capfd.readouterr().out
    assert not (tmp_path / "site").exists()


def test_no_message_page_or_script_installs_it_by_name():
    tool = r"\b(pipx? (install|download|run)|uv (add|tool \w+)|uvx)"
    by_name = re.compile(rf"""{tool}( -\S+)* ['"]?sparsewire(?![\w./-]|(\[\S*\])? ?@)""")
    assert by_name.search("Run: pip install -U 'sparsewire[delta]'")
    assert not by_name.search("pip install 'sparsewire[all] @ git+https://example.com/a.git'")
    listing = ["git", "grep", "-I", "-n", "sparsewire", "--", ":!tests"]
    lines = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    assert [line for line in lines if by_name.search(line)] == []
