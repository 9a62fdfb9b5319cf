"""The check that stands between a tag and a release."""

import shutil
import subprocess
from pathlib import Path

import sparsewire as sw

ROOT = Path(__file__).parents[1]


def notes(root, tag):
    return subprocess.run([root / "scripts/release-notes", tag], capture_output=True, text=True)


def test_only_the_packages_version_is_released():
    assert notes(ROOT, f"v{sw.__version__}").returncode == 0
    for tag in (sw.__version__, f"v{sw.__version__}1", "v0.0.1"):
        refused = notes(ROOT, tag)
        assert refused.returncode == 1 and f"the package is {sw.__version__}" in refused.stderr


def test_the_notes_are_that_versions_section(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "src/sparsewire").mkdir(parents=True)
    (tmp_path / "src/sparsewire/__init__.py").write_text('__version__ = "1.1"\n')
    (tmp_path / "CHANGELOG.md").write_text("## 1.10\nlater\n## 1.1\n### New\nthis\n## 1.0\nold\n")
    assert notes(tmp_path, "v1.1").stdout == "### New\nthis\n"
    (tmp_path / "CHANGELOG.md").write_text("## 1.0\nold\n")
    refused = notes(tmp_path, "v1.1")
    assert refused.returncode == 1 and "CHANGELOG.md has nothing" in refused.stderr
