"""The help pages: their options are in groups, and their examples run as they are printed."""

import io
import json
import re
import shlex
import subprocess
from urllib.request import Request, urlopen

import click
import joblib
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.cli import main
from sparsewire.image import registry
from sparsewire.model.archive import describe
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import versions_here
from support.cli import invoke
from support.codebuild import Builder, put_image
from support.common import assert_same_matrix, command, random_csr
from support.service import service  # noqa: F401

TEAMS = {"billing": "invoice refund", "network": "router outage", "sales": "quote discount"}


def pages(path=(), group=main):
    for name in group.list_commands(None):
        found = group.get_command(None, name)
        is_group = isinstance(found, click.Group)
        yield from pages((*path, name), found) if is_group else [(*path, name)]


def examples(*path):
    """The command lines, as a shell would split what the page shows."""
    page = invoke(*path, "--help").stdout.replace("\\\n", "")
    return [shlex.split(line)[1:] for line in re.findall(r"^  sparsewire .*", page, re.MULTILINE)]


def run_examples(*path):
    done = [invoke(*words) for words in examples(*path)]
    assert [each.exit_code for each in done] == [0] * len(done), [each.stderr for each in done]
    return [each.stdout for each in done]


@pytest.mark.parametrize("path", [*pages()], ids=" ".join)
def test_many_options_come_in_groups_and_with_examples(path):
    page = invoke(*path, "--help", terminal_width=78).stdout
    sizes = [len(re.findall(r"^  -", part, re.MULTILINE)) for part in page.split("\n\n")]
    assert max(sizes) <= 20 and max(map(len, page.splitlines())) <= 80
    assert bool(examples(*path)) == (sum(sizes) > 5)
    assert not examples(*path) or f"test_the_examples_of_{path[0]}" in globals()


@pytest.fixture
def tickets(tmp_path, monkeypatch, aws):
    """What the examples name: the files in the working folder, a bucket and a role."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import LabelEncoder

    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {"ticket_id": [f"T{n}" for n in range(30)], "text": [*TEAMS.values()] * 10}
    )
    teams, names = [*TEAMS] * 10, LabelEncoder().fit([*TEAMS])
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(frame.text, teams)
    classifier = LogisticRegression().fit(model[0].transform(frame.text), names.transform(teams))
    saved = {"model.joblib": model, "vectorizer.pkl": model[0], "labels.pkl": names}
    for name, part in (saved | {"classifier.pkl": classifier}).items():
        joblib.dump(part, name)
    frame.to_csv("tickets.csv", index=False)
    storage.aws.client("s3").create_bucket(Bucket="lake")
    storage.write_bytes("s3://lake/tickets/dt=2026-01-05/0.parquet", frame.to_parquet())
    storage.aws.client("iam").create_role(RoleName="MyRole", AssumeRolePolicyDocument="{}")
    return frame.assign(team=teams)


def push_image_for(info):
    image = registry.image_uri(info)
    registry.needs_pushing(image, overwrite=False)  # which makes the repository
    put_image(image)


def test_the_examples_of_transform(tickets, service, tmp_path):  # noqa: F811
    push_image_for(describe("model.joblib"))
    printed = run_examples("transform")
    assert (
        pd.read_csv("answers.csv").values.tolist() == tickets[["ticket_id", "team"]].values.tolist()
    )
    assert pd.read_csv("teams.csv").predicted_label.tolist() == tickets.team.tolist()
    assert len(pd.read_parquet("top3.parquet")) == 30 and b"<svg" in storage.read_bytes(
        "report.html"
    )
    [part] = storage.list_files("s3://lake/scores/dt=2026-01-05/")
    scores = pd.read_parquet(io.BytesIO(storage.read_bytes(part)))
    assert scores.predicted_label.tolist() == tickets.team.tolist()
    made = storage.read_bytes("report.html").decode().partition("What made this")[2]
    facts = ("model.joblib (Pipeline)", "top_k=3", "tickets.csv (1 file)", "listing ")
    assert all(fact in made for fact in facts) and str(tmp_path) not in made
    assert "ml.m5.xlarge" in printed[-1] and not service.jobs


def test_the_examples_of_convert(tickets, service, tmp_path):  # noqa: F811
    X, lines = random_csr(), b"a,b,y\n1,2,0\n3,4,1\n"
    sw.write(X, "tfidf.npz")
    for uri in ("data/0.csv", "data/1.csv", "s3://lake/csv/0.csv"):
        storage.write_bytes(uri, lines)
    push_image_for(ModelInfo(versions=versions_here()))
    run_examples("convert")
    assert sw.read("train.lmdb").labels.tolist() == [0, 1, 0, 1]
    assert_same_matrix(sw.read("s3://lake/tfidf/").X, X)
    assert sw.read("s3://lake/records/").X.toarray().tolist() == [[1, 2, 0], [3, 4, 1]]


def test_the_examples_of_inspect(tickets):
    table, model, folder = run_examples("inspect")
    assert "ticket_id" in table and "scikit-learn" in model and json.loads(folder)["rows"] == 30


def test_the_examples_of_package(tickets):
    run_examples("package")
    for archive in ("model.tar.gz", "s3://lake/models/tickets.tar.gz"):
        assert sw.load(archive).predict(["a router outage"]).tolist() == ["network"]


def test_the_examples_of_serve(tickets):
    [words] = examples("serve")
    with subprocess.Popen(command(*words), stderr=subprocess.STDOUT, stdout=subprocess.PIPE) as run:
        try:
            url = next(filter(None, (re.search(rb"http://[\d.:]+", line) for line in run.stdout)))
            headers = {"Content-Type": "text/plain", "Accept": "application/json"}
            with urlopen(Request(f"{url[0].decode()}/invocations", b"refund", headers)) as reply:
                assert b'["billing",' in reply.read()
        finally:
            run.terminate()


def test_the_examples_of_image(tickets, tmp_path, monkeypatch):
    """CodeBuild is played on moto, and a script that does nothing stands in for Docker."""
    (engine := tmp_path / "docker").write_text("#!/bin/sh\n")
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    Builder(monkeypatch)
    here, on_aws = run_examples("image", "build")
    assert run_examples("image", "push") == [on_aws] and on_aws.endswith(here)
