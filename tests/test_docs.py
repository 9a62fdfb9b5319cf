"""Runs the recipes in the docs: each Python block that follows `<!-- run -->`."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.isolation import local_clusters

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
    environment = os.environ | local_clusters(tmp_path / "home")
    done = subprocess.run(
        [sys.executable, "recipe.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_names_are_defined_in_the_files_that_they_link_to():
    link = re.compile(r"\[`(?:\w+\.)?(\w+)`\]\(([^)]*\.py)\)")
    found = [(n, page.parent / f) for page in PAGES for n, f in link.findall(page.read_text())]
    assert found
    for name, file in found:
        assert re.search(rf"\b(def|class) {name}\b", file.read_text()), f"{name} in {file}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_pages_that_the_code_names_exist():
    folders = [ROOT / name for name in ("src", "serve", "tests", "benchmarks")]
    files = [file for folder in folders for file in folder.rglob("*.py")]
    files += [ROOT / "Dockerfile", *filter(Path.is_file, (ROOT / "scripts").iterdir())]
    named = [(file, re.findall(r"docs/[\w-]+\.md", file.read_text())) for file in files]
    assert any(pages for _, pages in named)
    assert [(f, page) for f, pages in named for page in pages if not (ROOT / page).exists()] == []


def test_the_chart_shows_every_row_of_the_table():
    draw_chart = runpy.run_path(str(ROOT / "benchmarks" / "chart.py"))["draw_chart"]
    page = (ROOT / "docs" / "performance.md").read_text()
    chart = (ROOT / "docs" / "performance.svg").read_text()
    assert chart == draw_chart(page), "run `python -m benchmarks.chart`"
    assert chart.count("</g>") == page.count("\n| ") - page.count("\n|--")
