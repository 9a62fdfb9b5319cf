"""What goes into an image, and its tag."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from dataclasses import replace
from pathlib import Path

import joblib
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from sklearn.svm import LinearSVC

from sparsewire.errors import ModelError
from sparsewire.image import context
from sparsewire.image.context import image_tag
from sparsewire.model.archive import describe
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import versions_here
from support.common import random_csr

ROOT = Path(__file__).parents[2]
INFO = ModelInfo(python="3.12", versions={"scikit-learn": "1.5.2", "numpy": "2.0.1"})


def test_the_context_has_sources_and_the_models_requirements():
    files = context.build_context(replace(INFO, extra_requirements=("xgboost==2.1.0",)))
    wanted = b"numpy==2.0.1\nscikit-learn==1.5.2\nxgboost==2.1.0\n"
    assert files["container/model-requirements.txt"] == wanted
    assert not [name for name in files if name.endswith((".so", ".pyc"))]
    for line in re.findall(r"^COPY (?!--from)(.*) \S+$", files["Dockerfile"].decode(), re.M):
        for source in line.split():
            assert any(name == source or name.startswith(f"{source}/") for name in files)
    native = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".pyx", ".pxd", ".h")]
    assert {path.relative_to(ROOT).as_posix() for path in native} <= set(files)


@pytest.mark.parametrize(
    ("numpy", "bounds", "bounded"),
    [({"numpy": "1.26.4"}, (), True), ({}, ("numpy<2",), True), ({"numpy": "2.0.0"}, (), False)],
)
def test_numpy_1_gets_a_pyarrow_that_loads_beside_it(numpy, bounds, bounded):
    info = replace(INFO, versions={"scikit-learn": "1.4.2", **numpy}, extra_requirements=bounds)
    assert (b"pyarrow<26\n" in context.build_context(info)[context.MODEL_REQUIREMENTS]) == bounded


def test_the_pins_cover_and_satisfy_what_we_declare():
    lines = [
        line for path in ROOT.glob("container/*.txt") for line in path.read_text().splitlines()
    ]
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
    assert not {"sparsewire", "sagemaker"} & set(pins)


def test_the_tag_follows_the_needs_and_nothing_else():
    assert re.fullmatch(r"py3\.12-sklearn1\.5\.2-[0-9a-f]{16}", image_tag(INFO))
    assert image_tag(replace(INFO, n_features=7, fingerprint="other")) == image_tag(INFO)
    others = [
        replace(INFO, python="3.11"),
        replace(INFO, versions={**INFO.versions, "numpy": "2.0.2"}),
        replace(INFO, extra_requirements=("lightgbm",)),
        replace(INFO, versions={"scikit-learn": "1.10.dev0+g12"}),
    ]
    tags = {image_tag(info) for info in (INFO, *others)}
    assert len(tags) == 5
    assert all(re.fullmatch(r"[\w.-]{1,128}", tag) for tag in tags)


def test_an_object_and_its_file_share_the_image_of_this_environment(tmp_path):
    model = LinearSVC().fit(random_csr(), [0, 1] * 25)
    joblib.dump(model, tmp_path / "model.joblib")
    here = image_tag(ModelInfo(versions=versions_here()))
    assert image_tag(describe(model, load=False)) == here
    assert image_tag(describe(tmp_path / "model.joblib")) == here


def test_a_scikit_learn_too_old_for_the_server_is_refused():
    with pytest.raises(ModelError, match=r"0\.23\.1, and the oldest .* is 1\.2"):
        image_tag(replace(INFO, versions={"scikit-learn": "0.23.1"}))


TAG = """
from sparsewire.image import context
from sparsewire.model.package.manifest import ModelInfo
print(context.__file__, context.image_tag(ModelInfo(versions={"scikit-learn": "1.5.2"})))
"""


def tag_from(*folders):
    path = os.pathsep.join(map(str, folders))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    file, tag = (
        subprocess.check_output([sys.executable, "-c", TAG], env=environment).decode().split()
    )
    assert Path(file).is_relative_to(folders[0])
    return tag


def add_native_modules(package):
    """Reuse the checkout's, rather than compile them again."""
    for module in (ROOT / "src" / "sparsewire").rglob("*.so"):
        shutil.copy(module, package / module.relative_to(ROOT / "src" / "sparsewire"))


@pytest.mark.slow
def test_a_package_built_from_the_sdist_carries_the_same_context(tmp_path):
    tree = tmp_path / "tree"
    left_out = shutil.ignore_patterns(".git", ".venvs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tree, ignore=left_out)
    setup = [ROOT / ".venvs" / "tools" / "bin" / "python", "setup.py", "--quiet"]
    subprocess.run([*setup, "sdist"], cwd=tree, check=True)
    with tarfile.open(next(tree.glob("dist/*.tar.gz"))) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".so")]
        sdist.extractall(tmp_path / "sdist", filter="data")
    unpacked, site = next((tmp_path / "sdist").iterdir()), tmp_path / "site"
    subprocess.run([*setup, "build_py", "--build-lib", site], cwd=unpacked, check=True)
    add_native_modules(site / "sparsewire")

    tag = tag_from(tree / "src", tree / "serve")
    assert tag_from(site) == tag
    (tree / "README.md").write_text("Other words.")
    assert tag_from(tree / "src", tree / "serve") == tag
    with (tree / "serve" / "sparsewire_serve" / "app.py").open("a") as source:
        source.write("# changed\n")
    assert tag_from(tree / "src", tree / "serve") != tag
