"""What a job may replace at its destination, and when."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.errors import UsageError
from support.answers import write_predictions
from support.common import run_cli
from support.jobs import WAIT, answers, csv_answers, eventually, numbered, toy_model, write_parts


def contents(folder):
    return {file.uri: storage.read_bytes(file) for file in storage.list_files(folder)}


def labels(folder):
    files = [file for file in storage.list_files(folder) if file.uri.endswith(".rec.out")]
    lines = b"".join(map(storage.read_bytes, files)).splitlines()
    return [json.loads(line)["score"] for line in lines]


def test_only_answers_are_replaced(toy, tmp_path):
    out = tmp_path / "a"
    sw.write(numbered(5), out / "rows.out")
    sw.write(numbered(2), out / "other-rows.out", labels=[1, 2])
    (out / "nohup.out").write_text('{"level": "info", "error": "none"}\n')
    (out / "notes.csv.out").write_text("1,2\n")
    mine = contents(out)
    # As the release left them, for inputs with and without a suffix.
    (out / "monday.out").write_text('{"predicted_label": 1}\n{"error": "bad"}\n')
    (out / "x.rec.out").write_text("1\n2\n")
    shutil.copy(Path(__file__).parents[1] / "stored/reply-v1.rec.out", out / "sunday.out")

    run_cli("transform", toy, out / "rows.out", f"{out}/", "--overwrite")

    after = contents(out)
    assert len(after.pop(f"{out}/rows.out.out").splitlines()) == 5
    assert after == mine
    with pytest.raises(FileExistsError, match=r"notes\.csv\.out may be an earlier job's answers"):
        sw.submit(toy, out / "rows.out", out, accept="text/csv", overwrite=True)


def test_an_input_is_never_the_output(toy, tmp_path):
    np.save(tmp_path / "x.npy", numbered(3).toarray())
    np.save(toy / "weights.npy", np.ones(3))
    (tmp_path / "link.npy").symlink_to("x.npy")
    for name in ("in/x", "in/x.out"):
        sw.write(numbered(3), tmp_path / name)
    before = contents(tmp_path)
    for data, output in [
        ("x.npy", "link.npy"),
        ("link.npy", "x.npy"),
        ("x*.npy", "in/../x.npy"),
        ("x.npy", "toy0/weights.npy"),
        ("in", "in/new/"),
    ]:
        with pytest.raises(UsageError, match="both read and written"):
            sw.submit(toy, tmp_path / data, f"{tmp_path}/{output}", overwrite=True)
    with pytest.raises(UsageError, match=r"x\.out is an input"):
        sw.submit(toy, sorted(tmp_path.glob("in/*")), tmp_path / "in", overwrite=True)
    assert contents(tmp_path) == before
    job = sw.submit(toy, tmp_path / "x.npy")
    with pytest.raises(UsageError, match="is an input"):
        job.results(tmp_path / "link.npy", overwrite=True)


@pytest.mark.parametrize(("output", "format"), [("e/", None), ("e/", "csv"), ("e/a.csv", None)])
def test_a_failed_job_leaves_the_old_answers(toy, tmp_path, output, format):
    options = {"output": f"{tmp_path}/{output}", "output_format": format}
    sw.transform(toy, write_parts(tmp_path / "in"), **options)
    before = contents(tmp_path / "e")
    with pytest.raises(sw.JobError):
        sw.transform(
            toy, write_parts(tmp_path / "in", orders={45: np.nan}), overwrite=True, **options
        )
    assert contents(tmp_path / "e") == before


def test_following_an_old_job_leaves_newer_results(toy, tmp_path):
    latest, other = tmp_path / "latest.csv", toy_model(tmp_path, offset=1)
    sw.submit(toy, numbered(3), latest, name="sun", overwrite=True).wait()  # never collected
    sw.transform(toy, numbered(4), latest, name="mon", overwrite=True)
    sw.transform(other, numbered(5), latest, name="tue", overwrite=True)
    for name in ("sun", "mon"):
        done = run_cli("job", "wait", name, check=False)
        assert done.returncode == 1
        assert f"job results {name} --overwrite" in " ".join(done.stderr.split())
        assert csv_answers(latest).tolist() == answers(5, 1).tolist()
    run_cli("job", "results", "mon", "--overwrite")
    assert csv_answers(latest).tolist() == answers(4).tolist()


@pytest.mark.parametrize("suffix", [".rec", ".npz"])
def test_resuming_an_old_job_leaves_a_newer_folder(toy, tmp_path, suffix):
    data, out = write_parts(tmp_path / "in", suffix=suffix), tmp_path / "out"
    sw.transform(toy, data, out, name="mon", overwrite=True)
    sw.transform(toy_model(tmp_path, offset=1), data, out, name="tue", overwrite=True)
    with pytest.raises(sw.SparsewireError):
        sw.Job.attach("mon").resume().results()
    assert labels(out) == answers(60, 1).tolist()
    sw.transform(toy, data, out, name="mon", overwrite=True)
    assert labels(out) == answers(60).tolist()
    assert all(path.suffix == ".out" for path in out.iterdir())


def test_one_job_asked_for_two_outputs_writes_both(toy, tmp_path):
    X = numbered(20, orders={7: WAIT})
    first = sw.submit(toy, X, tmp_path / "n1.csv", name="two")
    eventually((tmp_path / "waiting").exists)
    second = sw.submit(toy, X, tmp_path / "n2.csv", name="two")
    (tmp_path / "go").touch()
    for job, name in ((first, "n1.csv"), (second, "n2.csv")):
        job.results()
        assert job.output == str(tmp_path / name)
        assert csv_answers(job.output).tolist() == answers(20).tolist()


def test_too_many_classes_for_parquet_are_refused_before_the_work(tmp_path, monkeypatch):
    from sklearn.linear_model import LogisticRegression

    monkeypatch.setattr("sparsewire.results.parquet.MAX_COLUMNS", 3)
    model, out = LogisticRegression().fit(np.eye(4), range(4)), tmp_path / "p.parquet"
    with pytest.raises(UsageError, match=r"4 columns.*top_k"):
        sw.submit(model, np.eye(4), out, method="predict_proba")
    with pytest.raises(UsageError, match=r"4 columns.*top_k"):
        write_predictions([sw.Predictions(scores=np.eye(4))], out)


def test_a_folder_with_notes_and_an_empty_label(toy, tmp_path, caplog):
    (tmp_path / "in").mkdir()
    header = "a,b,c,d,e,f,y\n"
    text = f"{header}1,0,0,0,0,0,spam\n{header}4,0,0,0,0,0,\n"
    (tmp_path / "in" / "a.csv").write_text(text)
    (tmp_path / "in/README.md").write_text("# Rows")
    assert sw.transform(toy, tmp_path / "in", label_column="y").values.tolist() == [2, 8]
    assert caplog.text.count("README.md") == caplog.text.count("repeats the header") == 1


def test_a_file_without_rows_gives_the_columns_of_any_other_day(toy, tmp_path):
    (tmp_path / "in.csv").write_text("id,a,b,c,d,e,f\n")
    sw.transform(toy, tmp_path / "in.csv", tmp_path / "out.csv", id_column="id")
    assert (tmp_path / "out.csv").read_text().startswith("id,")
