"""Runs the recipes in the docs: each Python block that follows `<!-- run -->`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPE = re.compile(r"<!-- run(?:: (\w+))? -->\s*```python\n(.*?)```", re.DOTALL)


def scripts():
    """A page's blocks share one namespace, so those that need peers run with the plain ones."""
    for page in PAGES:
        blocks = RECIPE.findall(page.read_text())
        for needs in sorted({needs for needs, _ in blocks}):
            script = "\n".join(code for wanted, code in blocks if wanted in ("", needs))
            mark = getattr(pytest.mark, needs or "slow")
            yield pytest.param(script, id=f"{page.name} {needs}".strip(), marks=mark)


@pytest.mark.parametrize("script", list(scripts()))
def test_the_recipes_run(script, bucket, tmp_path):
    (tmp_path / "recipe.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "recipe.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
