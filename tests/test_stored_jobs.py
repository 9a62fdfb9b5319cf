"""Jobs of versions 1 and 2, as 0.1.0 left them. Never make these files again.

Every model here scores the rows a, b, c as a - 2b + c/2, plus 0.25 in the finished jobs.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.formats.records import framing
from sparsewire.jobs.job import await_outcome
from sparsewire.jobs.manifest import load_manifest
from support.cli import invoke
from support.service import service  # noqa: F401
from support.stored import STORED, restore_jobs

IDS = ["007", "é", "c", "d"]
KEPT = {"shop": ["x", "y,z", "x", "w"], "n": [1, 2, 3, 2**40]}
CAUSE = "the model rejects this row: it holds NaN."
TABLES = ["pieces", "staged", "staged-table", "table-csv", "table-jsonl", "table-parquet"]
FINISHED = [*TABLES, "records", "records-out"]
UNFINISHED = {"unfinished-pieces": "lines", "unfinished-records": "records"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", restore_jobs(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "home"


def attach(home, name):
    return sw.Job.attach(home / "state" / "sparsewire" / "jobs" / name)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def answers(marked):
    return {
        "predicted_label": ["no", "yes", None if marked else "yes", "no"],
        "score": [-2.75, 3.75, None if marked else 2.25, -2.75],
    }


def check_predictions(found, marked):
    assert found.ids.tolist() == IDS
    assert found.labels.tolist() == answers(marked)["predicted_label"]
    assert found.scores.tolist() == answers(marked)["score"]
    assert list(found.errors) == ([2] if marked else [])
    if marked:
        assert found.errors[2].endswith(CAUSE)
        assert found.kept.to_pydict() == KEPT


def check_frame(frame, marked):
    expected = {"id": IDS, **(KEPT if marked else {}), **answers(marked)}
    cells = frame.astype(object).where(frame.notna(), None)
    assert {name: cells[name].tolist() for name in expected} == expected
    if marked:
        assert frame["error"].notna().tolist() == [False, False, True, False]


def check_summary(summary, marked):
    assert (summary["rows"], summary["marked"]) == (4, int(marked))
    assert summary["labels"] == {"no": 2, "yes": 1 if marked else 2}
    assert (summary["scores"]["min"], summary["scores"]["max"]) == (-2.75, 3.75)
    if marked:
        assert summary["marked_by_cause"] == {CAUSE: 1}
        assert summary["first_marked"] == [{"row": 2, "id": "c", "cause": CAUSE}]


def read_table(path):
    """A file, or a folder of parts in any of the three formats."""
    readers = {
        ".parquet": pd.read_parquet,
        ".csv": lambda file: pd.read_csv(file, dtype={"id": str}),
        ".jsonl": lambda file: pd.read_json(file, lines=True, dtype={"id": str}),
    }
    files = sorted(path.glob("[!_.]*")) if path.is_dir() else [path]
    parts = [readers.get(file.suffix, readers[".jsonl"])(file) for file in files]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_job_gives_its_answers_and_summary(home, name):
    job, marked = attach(home, name), name in TABLES
    assert job.status() == "Completed"
    check_predictions(job.results(), marked)
    check_summary(job.summary(), marked)
    if job.output:
        check_frame(read_table(Path(job.output)), marked)


def test_reasons(home):
    assert attach(home, "pieces").results().reasons.tolist() == [
        [{"feature": "b", "weight": 3.0}],
        [{"feature": "a", "weight": 2.0}, {"feature": "c", "weight": 1.5}],
        [],
        [{"feature": "b", "weight": 8.0}, {"feature": "a", "weight": -5.0}],
    ]


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_job_is_collected_to_a_new_file(home, name):
    for file in ("new.parquet", "new.csv"):
        check_predictions(attach(home, name).results(file), name in TABLES)
        check_frame(read_table(home / file), name in TABLES)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_job_is_collected_to_a_new_folder(home, name):
    check_predictions(attach(home, name).results("new/"), name in TABLES)
    if "table" in name or name == "records-out":
        check_frame(read_table(home / "new"), name in TABLES)
    else:  # the job had no folder of its own, so nothing says in which format
        assert [path.stat().st_size > 0 for path in (home / "new").glob("[!_.]*")] in (
            [True],
            [True, True],
        )


def test_jobs_are_listed_and_deleted(home, aws):
    listed = json.loads(invoke("job", "list", "--json").stdout)
    assert {job["name"]: job["status"] for job in listed} == {
        **dict.fromkeys(FINISHED, "Completed"),
        **dict.fromkeys(UNFINISHED, "Stopped"),
    }
    assert {job["rows"] for job in listed if job["name"] in FINISHED} == {4}
    table = [line.split() for line in invoke("job", "list").stdout.splitlines()[1:]]
    assert [(row[0], row[1][:2], row[3]) for row in table] == [
        (job["name"], "20", job["status"]) for job in listed
    ]
    assert {row[-1] for row in table} == {"model", "-"}  # most were given an estimator
    users = files_in(home).items() - files_in(home / "state").items()
    for job in listed:
        assert invoke("job", "delete", job["name"]).exit_code == 0
    assert files_in(home) == dict(users)


@pytest.mark.parametrize("name", UNFINISHED)
def test_the_same_call_finishes_an_unfinished_job(home, name):
    assert attach(home, name).status() == "Stopped"
    options = {"id_column": "id"} if name == "unfinished-pieces" else {}
    method = ["predict", "decision_function"]

    found = sw.transform(
        "model", f"{UNFINISHED[name]}/", f"{name}.csv", name=name, method=method, **options
    )

    assert (found.ids.tolist(), found.labels.tolist()) == (IDS, ["no", "yes", "yes", "no"])
    assert found.scores.tolist() == read_table(home / f"{name}.csv")["score"].tolist()
    assert found.scores.tolist() == [-3, 3.5, 2, -3]


def edit_job(home, name, change):
    path = home / "state" / "sparsewire" / "jobs" / name / "job.json"
    job = json.loads(path.read_text())
    change(job)
    path.write_text(json.dumps(job))
    return path.parent


def test_an_unfinished_job_is_not_resumed(home):
    with pytest.raises(sw.JobError, match="Run its original command again"):
        attach(home, "unfinished-records").resume()
    assert attach(home, "records").resume().status() == "Completed"


def test_partial_answers_in_the_users_folder_give_way(home):
    name, out = "unfinished-records", home / "out"
    folder = edit_job(home, name, lambda job: job.update(output=f"{out}/", destination=f"{out}/"))
    shutil.move(folder / "output-a001a8c1", out)
    (out / "_UNFINISHED").write_text(json.dumps({"name": name, "run": "a001a8c1"}))

    sw.transform("model", "records/", "out/", name=name, method=["predict", "decision_function"])

    assert sorted(os.listdir(out)) == ["a.rec.out", "b.rec.out"]
    assert read_table(out)["score"].tolist() == [-3, 3.5, 2, -3]
    assert json.loads((folder / "job.json").read_text())["version"] == 3
    assert not list(folder.glob("*a001a8c1*"))


def test_a_job_that_ended_unwatched_is_verified_and_unmarks_its_folder(home):
    def unwatch(job):
        job.update(verified=False, ended_at=None)
        job["collecting"]["written"] = {}

    edit_job(home, "table-csv", unwatch)
    (home / "table-csv" / "_UNFINISHED").write_text('{"run": "b14cdab9"}')
    check_predictions(attach(home, "table-csv").results(), marked=True)
    assert not (home / "table-csv" / "_UNFINISHED").exists()


@pytest.mark.parametrize("name", FINISHED)
def test_collecting_changes_nothing_and_loses_no_count(home, name):
    before, job = files_in(home), attach(home, name)
    job.results()
    stored = json.loads(next(Path(job.folder).glob("summary-*")).read_text())["counts"]
    assert json.loads(json.dumps(await_outcome(job).statistics.to_json())) == stored
    assert files_in(home) == before


@pytest.mark.parametrize(
    ("name", "pattern", "old", "new", "message"),
    [
        ("table-csv", "table-csv/*00000.csv", b"3.75", b"3.76", "not the file that this job wrote"),
        ("records-out", "records-out/*", b"3.75", b"3.76", "not the file that this job wrote"),
        ("records", "state/*/*/records/output-*/*", b"007", b"008", "does not have the ids"),
        ("records", "state/*/*/records/job.json", b'"rows": 4', b'"rows": 5', "4 answers for 5"),
    ],
)
def test_changed_answers_are_refused(home, name, pattern, old, new, message):
    (path,) = home.glob(pattern)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(sw.JobError, match=message):
        attach(home, name).results()


def test_the_same_call_collects_a_finished_job_without_scoring(home):
    """The stored answers are 0.25 above this model's, so they show that nothing was scored."""
    jobs = home / "state" / "sparsewire" / "jobs"
    same = json.loads((jobs / "unfinished-records" / "job.json").read_text())["fingerprint"]
    edit_job(home, "records", lambda job: job.update(fingerprint=same))
    before = files_in(jobs)
    options = {"name": "records", "method": ["predict", "decision_function"]}

    for _ in range(2):
        check_predictions(sw.transform("model", "records/", "new.csv", **options), marked=False)
    check_frame(read_table(home / "new.csv"), marked=False)
    with pytest.raises(sw.JobError, match=r"settings are not the same.*job results records"):
        sw.transform("model", "records/", name="records")
    assert files_in(jobs) == before


@pytest.mark.parametrize("input_is_gone", [False, True])
def test_records_that_were_never_counted(home, input_is_gone):
    def uncount(job):
        job.update(verified=False, sources=[{**job["shards"][0], "rows": None}])
        job["shards"][0].update(rows=None, ids_digest=None)

    name = "records" if input_is_gone else "records-out"  # only RecordIO replies say their count
    folder = edit_job(home, name, uncount)
    if input_is_gone:
        shutil.rmtree(folder / "input-cbaaac90")
        (path,) = folder.glob("output-*/*")
        first, *rest = framing.payloads(path.read_bytes(), "RecordIO")
        note = sw.compat.Record(configuration="192 4").SerializeToString()  # bytes and records
        path.write_bytes(framing.frame([first + note, *rest], "RecordIO"))
    check_predictions(attach(home, name).results(), marked=False)


def test_report_logs_and_stop(home):
    job = attach(home, "pieces")
    Path(job.folder, "server.log").write_text("ready\n")
    assert list(job.logs()) == ["ready"]
    job.stop()
    assert job.status() == "Completed"
    assert invoke("job", "report", "pieces", "report.html").exit_code == 0
    assert "it holds NaN" in (home / "report.html").read_text()


def test_a_pickled_job_is_attached_to_again(home):
    stored = pickle.dumps(attach(home, "records"))
    assert b"sparsewire." not in stored
    check_predictions(pickle.loads(stored).results(), marked=False)


def test_a_job_of_version_1():
    job = sw.Job.attach(STORED / "job-v1")
    assert (job.name, job.status()) == ("job-v1", "Completed")
    found = job.results()
    assert found.values.dtype == np.int32
    assert (found.values.tolist(), found.ids.tolist()) == ([0, None, 4], ["a", "b", "c"])
    assert list(found.errors) == [1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4', "format version 4.*Upgrade"),
        ('"shards"', '"', "job.json is damaged"),
        ('"output": "part', '"output": "../part', "job.json is damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, old, new, message):
    text = (STORED / "job-v1" / "job.json").read_text()
    (tmp_path / "job.json").write_text(text.replace(old, new, 1))
    with pytest.raises(sw.JobError, match=message):
        sw.Job.attach(tmp_path / "job.json")


def test_the_fields_of_version_2_are_carried_over(tmp_path):
    job = json.loads((STORED / "job-v2" / "job.json").read_text())
    name = os.fsdecode(b"/data/caf\xe9.rec")
    job |= {"pieces": None, "sources": [{"uri": name, "rows": 3}]}
    (tmp_path / "job.json").write_text(json.dumps(job))

    found = load_manifest(str(tmp_path))

    plan, state = found.plan, found.state
    assert (found.tasks.files[0].uri, found.rows, state.attempt) == (name, 3, 2)
    assert (plan.prepared_at, state.launched_as, state.ended_at) == (1.5, "nightly", 3.5)
    assert (plan.converts_to, state.output.uri) == (job["converts_to"], job["destination"])
    for field in vars(state.output).keys() - {"uri"}:
        assert getattr(state.output, field) == job["collecting"][field]


def test_a_finished_job_on_sagemaker(service, bucket, tmp_path):  # noqa: F811
    stored = STORED / "job-v2-sagemaker"
    requests = json.loads((stored / "requests.json").read_text())
    for file in filter(Path.is_file, (stored / "bucket").rglob("*")):
        storage.copy(str(file), f"{bucket}/{file.relative_to(stored / 'bucket')}")
    service.start = lambda record, request: None  # moto's own record says Completed
    sagemaker = storage.aws.client("sagemaker")
    sagemaker.create_model(**requests["Model"])
    sagemaker.create_transform_job(**requests["Transform"])

    job = sw.Job.attach("weekly")

    assert (job.status(), job.folder) == ("Completed", f"{bucket}/work/weekly")
    check_predictions(job.results(), marked=True)
    check_summary(job.summary(), marked=True)
    job.results(tmp_path / "new.csv")
    check_frame(read_table(tmp_path / "new.csv"), marked=True)
    assert invoke("job", "delete", "weekly").exit_code == 0
    assert not storage.list_files(job.folder)
    assert len(storage.list_files(f"{bucket}/scores")) == 2
