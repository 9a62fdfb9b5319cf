"""Checks the docs, and runs their recipes: each Python or shell block after `<!-- run -->`."""

import ast
import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import boto3
import numpy as np
import pytest

from sparsewire import storage
from support.isolation import local_clusters
from support.runtime import runtime
from support.service import push_image, service  # noqa: F401

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPE = re.compile(r"<!-- run(?:: (\w+))? -->\s*```(python|sh)\n(.*?)```", re.DOTALL)
SHELL = "__import__('subprocess').run(['bash', '-ec', {!r}], check=True)"


def script_of(page, needs):
    """A page's blocks share one namespace, so those that need peers run with the plain ones."""
    return "\n".join(
        code if language == "python" else SHELL.format(code)
        for wanted, language, code in RECIPE.findall(page.read_text())
        if wanted in ("", needs)
    )


def scripts():
    for page in PAGES:
        for needs in sorted({needs for needs, _, _ in RECIPE.findall(page.read_text())}):
            mark = getattr(pytest.mark, needs or "slow")
            yield pytest.param(page, needs, id=f"{page.name} {needs}".strip(), marks=mark)


def run(script, folder):
    (folder / "recipe.py").write_text(script)
    runner = ["-m", "pytest"] if "\ndef test_" in script else []
    command = [sys.executable, *runner, "recipe.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def push_plain_image(folder):
    """As `image push` would, so that no job fetches wheels. The model is for the SDK's recipe."""
    from sklearn.linear_model import LogisticRegression

    from sparsewire.image.context import image_tag
    from sparsewire.model.archive import package

    archive = str(folder / "plain.tar.gz")
    info = package(LogisticRegression().fit(np.eye(2, 5000), [0, 1]), archive)
    storage.copy(archive, "s3://my-bucket/model.tar.gz")
    return push_image(image_tag(info), repository="sagemaker-sparsewire")


@pytest.mark.usefixtures("service")
@pytest.mark.parametrize(("page", "needs"), list(scripts()))
def test_the_recipes_run(page, needs, tmp_path, monkeypatch):
    """In an account with the bucket and role that the pages name, whose jobs are really scored."""
    script, session = script_of(page, needs), boto3.Session()
    session.client("s3").create_bucket(Bucket="my-bucket")
    session.client("iam").create_role(RoleName="sparsewire-job", AssumeRolePolicyDocument="{}")
    if re.search(r"SageMaker\(|--sagemaker|ModelDataUrl", script):
        monkeypatch.setenv("IMAGE", push_plain_image(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name, value in local_clusters(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    with ExitStack() as stack:
        if page.name in ("endpoint.md", "nightly.md"):  # they go on from another recipe
            run(script_of(page.with_name("inherited.md"), "").split("import pandas")[0], tmp_path)
        if page.name == "endpoint.md":
            storage.copy(str(tmp_path / "model.tar.gz"), "s3://my-bucket/work/model.tar.gz")
            monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", stack.enter_context(runtime()))
        run(script, tmp_path)


def test_each_common_error_is_a_message_of_the_product():
    texts = set()
    for file in [*(ROOT / "src").rglob("*.py"), *(ROOT / "serve").rglob("*.py")]:
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                parts = [p.value if isinstance(p, ast.Constant) else "…" for p in node.values]
                texts.add("".join(parts))
            elif isinstance(node, ast.Constant) and node not in docstrings:
                texts.add(str(node.value))
    page = (ROOT / "docs" / "errors.md").read_text()
    quotes = re.findall(r"^### (.*)", page, re.MULTILINE)
    assert quotes
    assert [quote for quote in quotes if not any(quote in text for text in texts)] == []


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
        if anchor and not anchor.startswith("sparsewire"):  # scripts/docs checks generated ones
            assert anchor in anchors(target), f"{name}#{anchor}"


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
