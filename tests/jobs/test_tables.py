"""Text and tables on the local runner: the workers read them, and run the whole pipeline."""

import json
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import sparsewire as sw
from sparsewire.errors import UsageError
from support.common import run_cli
from support.jobs import (
    ONE_AT_A_TIME,
    WAIT,
    answers,
    assert_answers,
    eventually,
    numbered,
    write_parts,
)
from support.reviews import Reviews

ROLES = {"id_column": "review_id", "keep": ["shop", "date"]}


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return Reviews(tmp_path_factory.mktemp("reviews"))


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.MIN_TASK_BYTES", 200)


def write_csv(path, count, **options):
    pd.DataFrame(numbered(count, **options).toarray(), columns=list("abcdef")).to_csv(
        path, index=False
    )
    return path


def test_partitioned_text_to_one_file(reviews, tmp_path, small_tasks):
    reviews.write(tmp_path / "in")
    found = sw.transform(reviews.model, tmp_path / "in", tmp_path / "out.parquet", **ROLES)
    reviews.check(pd.read_parquet(tmp_path / "out.parquet"))
    reviews.check(found.to_pandas())


@pytest.mark.parametrize(
    "format", ["parquet", *(pytest.param(f, marks=pytest.mark.slow) for f in ("csv", "jsonl"))]
)
def test_finished_parts_are_one_table(reviews, tmp_path, small_tasks, format):
    reviews.write(tmp_path / "in")
    flags = ["--id-column", "review_id", "--keep", "shop,date", "--output-format", format]
    out = tmp_path / "out"

    run_cli("transform", reviews.archive, tmp_path / "in", out, *flags, "--name", "parts")

    parts = sorted(out.iterdir())
    assert {part.suffix for part in parts} == {f".{format}"}
    read = {"csv": pd.read_csv, "jsonl": lambda part: pd.read_json(part, lines=True)}.get(format)
    table = pd.concat(map(read, parts)) if read else pd.read_parquet(out)
    assert table["predicted_label"].tolist() == reviews.expected.tolist()
    assert sw.Job.attach("parts").results().ids.tolist() == reviews.frame.review_id.tolist()


def test_a_tables_folder_holds_one_job_and_nothing_else(toy, tmp_path):
    out = tmp_path / "out"
    sw.transform(toy, write_parts(tmp_path / "in"), out, output_format="parquet")
    with pytest.raises(FileExistsError, match="overwrite"):
        sw.submit(toy, numbered(3), out, output_format="parquet")

    sw.transform(toy, numbered(7), out, output_format="parquet", overwrite=True)

    np.testing.assert_array_equal(pd.read_parquet(out)["score"], answers(7))
    (out / "mine.parquet").write_text("mine")
    with pytest.raises(FileExistsError, match=r"holds mine\.parquet"):
        sw.submit(toy, numbered(3), out, output_format="parquet", overwrite=True)


def test_a_filtered_frame_gets_its_own_index_back(reviews):
    frame = reviews.frame[reviews.frame.review_id % 3 == 0]
    found = sw.transform(reviews.archive, frame, text_column="text", keep=["text", "date"])
    scored = found.to_pandas(index=True)
    pd.testing.assert_frame_equal(scored[["text", "date"]], frame[["text", "date"]])
    assert scored["predicted_label"].tolist() == reviews.model.predict(frame.text).tolist()


def test_a_bad_text_in_memory_is_named_by_its_row(reviews):
    texts = reviews.frame.text.tolist()
    texts[77] = None
    with pytest.raises(sw.DataError, match=r"^row 77: "):
        sw.transform(reviews.archive, texts)


def test_a_type_that_the_model_cannot_take_starts_no_job(reviews, tmp_path):
    reviews.write(tmp_path / "in")
    for data in (reviews.frame, tmp_path / "in"):
        with pytest.raises(sw.DataError, match="column 'review_id' holds int64") as caught:
            sw.submit(reviews.archive, data, text_column="review_id")
        assert caught.value.record is None
    assert not (tmp_path / "state").exists()


def test_only_the_server_loads_the_model_unless_the_job_fails(reviews, tmp_path, monkeypatch):
    from sparsewire.model import examine

    examined, load = [], examine.examine
    monkeypatch.setattr(examine, "examine", lambda *given: examined.append(1) or load(*given))
    reviews.write(tmp_path / "in")
    monkeypatch.chdir(tmp_path)
    reviews.check(sw.transform(reviews.model, "in", **ROLES).to_pandas())
    assert not examined
    with pytest.raises(sw.DataError, match="column 'review_id' holds int64"):
        sw.transform(reviews.model, "in", text_column="review_id")


def test_a_dry_run_says_which_steps_are_native(reviews, capsys):
    sw.submit(reviews.archive, reviews.frame.text, dry_run=True)
    plan = capsys.readouterr().out
    assert "Steps:     tfidfvectorizer (TfidfVectorizer) is native.\n" in plan


@pytest.mark.slow
def test_a_file_of_another_width_is_refused_rather_than_marked(toy, tmp_path):
    np.save(tmp_path / "in.npy", np.ones((3, 4)))
    with pytest.raises(sw.DataError, match=r"in\.npy.*4 columns"):
        sw.transform(toy, tmp_path / "in.npy", on_error="mark")


def test_kept_columns_beside_a_matrix(toy, tmp_path):
    frame = pd.DataFrame(numbered(9).toarray(), columns=list("abcdef")).assign(shop=list("xyz") * 3)
    found = sw.transform(toy, frame, tmp_path / "out", keep="shop")
    assert_answers(found, 9)
    [part] = (tmp_path / "out").iterdir()
    assert [json.loads(line)["shop"] for line in part.read_text().splitlines()] == list("xyz") * 3


def test_out_files_keep_their_names_and_a_job_resumes_by_task(toy, tmp_path, small_tasks):
    path, out = write_csv(tmp_path / "in.csv", 60, orders={59: WAIT}), tmp_path / "out"
    job = sw.submit(toy, path, out, name="night", environment=ONE_AT_A_TIME)
    count = len(job._manifest.tasks)
    eventually(lambda: len(list(Path(job.folder).glob("output-*/receipt-*"))) == count - 1 > 2)
    job.stop()
    with pytest.raises(sw.JobError, match=f"{count - 1} of its {count} tasks are done"):
        job.wait()
    assert not out.exists()
    before = {part: part.stat().st_mtime_ns for part in Path(job.folder).glob("output-*/part-*")}
    (tmp_path / "go").touch()

    assert_answers(job.resume().results(), 60)

    assert before == {part: part.stat().st_mtime_ns for part in before}
    names = [part.name.split("-", 2)[2] for part in sorted(out.glob("[!_]*"))]
    assert names == [f"{n:05d}{'-last' * (n == count - 1)}.rec.out" for n in range(count)]


def test_a_bad_row_in_a_later_task_is_placed_in_its_file(toy, tmp_path, small_tasks):
    path = write_csv(tmp_path / "in.csv", 60, orders={47: np.nan})
    with pytest.raises(sw.DataError, match="NaN") as caught:
        sw.transform(toy, path, missing=np.nan)
    assert (caught.value.source, caught.value.record) == (str(path), 47)
    found = sw.transform(toy, path, missing=np.nan, on_error="mark")
    assert list(found.errors) == [47] and found.errors[47].startswith(f"{path}, record 47: ")


@pytest.mark.parametrize(("suffix", "again"), [(".rec", False), (".csv", False), (".rec", True)])
def test_an_input_that_changes_while_the_job_runs(toy, tmp_path, small_tasks, suffix, again):
    folder = tmp_path / "in"
    folder.mkdir()
    for part in range(2):
        path, orders = folder / f"{part}{suffix}", {39: WAIT}
        if suffix == ".csv":
            write_csv(path, 20, start=20 * part, orders=orders)
        else:
            sw.write(numbered(20, 20 * part, orders), path)
    job = sw.submit(toy, folder, tmp_path / "out", environment=ONE_AT_A_TIME)
    done = "output-*/replies-1/reply-00000"
    eventually(lambda: (tmp_path / "waiting").exists() and list(Path(job.folder).glob(done)))
    changed = folder / f"0{suffix}"
    changed.write_bytes(path.read_bytes())
    (tmp_path / "go").touch()
    if again:  # a change after the end must not hide the first
        job._runner.attempt.ended.wait()
        ended = time.time()
        eventually(lambda: (changed.touch(), changed.stat().st_ctime > ended)[1])

    with pytest.raises(sw.JobError, match=rf"0\{suffix} changed while job"):
        job.results()
    assert not (tmp_path / "out").exists()


def test_a_table_with_an_empty_part_can_be_read(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 20)
    (tmp_path / "in").mkdir()
    for name, rows in (("a", 2), ("c", 3)):
        write_csv(tmp_path / "in" / f"{name}.csv", rows)
    header = (tmp_path / "in" / "a.csv").read_text().splitlines(keepends=True)[0]
    (tmp_path / "in" / "b.csv").write_text(header)
    sw.transform(toy, tmp_path / "in", tmp_path / "out", output_format="jsonl")
    assert {bool(path.stat().st_size) for path in tmp_path.glob("out/part*")} == {True, False}
    assert len(sw.read(tmp_path / "out")) == 5


def test_an_input_may_change_once_the_job_has_ended(toy, tmp_path):
    [path] = write_parts(tmp_path / "in", parts=1)
    job = sw.submit(toy, path)
    job._runner.attempt.ended.wait()
    ended = job._runner.attempt.ending.ended_at
    eventually(lambda: (Path(path).write_bytes(b"new"), Path(path).stat().st_ctime > ended)[1])
    assert_answers(job.results(), 20)


@pytest.mark.parametrize("content", ["", "review_id,shop,date,text\n"])
def test_files_without_rows_give_an_empty_output(reviews, tmp_path, caplog, content):
    (tmp_path / "in.csv").write_text(content)
    options = ROLES | {"text_column": "text"}
    found = sw.transform(reviews.archive, tmp_path / "in.csv", tmp_path / "out.parquet", **options)
    assert len(found) == len(found.values) == len(pd.read_parquet(tmp_path / "out.parquet")) == 0
    assert caplog.text.count("holds no rows") == 1
    with pytest.raises(FileNotFoundError):
        sw.transform(reviews.archive, f"{tmp_path}/*.parq")


def test_an_input_with_the_longest_name(toy, tmp_path):
    path = tmp_path / f"{'é' * 124}.rec"
    path.write_bytes(sw.encode(numbered(3)))
    assert_answers(sw.transform(toy, path, tmp_path / "out"), 3)


def test_settings_for_requests_stage_the_job(toy, tmp_path, caplog):
    path, out = write_csv(tmp_path / "in.csv", 5), tmp_path / "out"
    sw.transform(toy, path, out, output_format="csv", environment={"SPARSEWIRE_MISSING": "0"})
    assert "staged by this machine" in caplog.text and "SPARSEWIRE_MISSING" in caplog.text
    [part] = out.iterdir()
    assert pd.read_csv(part)["score"].tolist() == answers(5).tolist()


@pytest.mark.slow
def test_text_enters_at_the_start_whatever_from_step_says(reviews, tmp_path):
    joblib.dump(reviews.model, tmp_path / "model.joblib")
    step = reviews.model.steps[-1][0]
    found = sw.transform(tmp_path / "model.joblib", reviews.frame.text, from_step=step)
    assert found.values.tolist() == reviews.expected.tolist()


@pytest.mark.slow
def test_a_cut_inside_a_quoted_cell_is_mended(reviews, tmp_path, small_tasks):
    frame = reviews.frame[["review_id", "text"]][:5].copy()
    frame.loc[2, "text"] = "".join(f"{n},good\n" for n in range(60_000))
    frame.to_csv(tmp_path / "in.csv", index=False)
    job = sw.submit(reviews.archive, tmp_path / "in.csv", id_column="review_id")
    found = job.results()
    assert found.ids.tolist() == frame.review_id.astype(str).tolist()
    assert found.values.tolist() == reviews.model.predict(frame.text).tolist()
    assert job._manifest.state.attempt == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out/", "output_format": "npy"}, "one of: parquet"),
        ({"output": "out.parquet", "output_format": "parquet"}, "give a folder"),
        ({"output": "out/", "output_format": "csv", "accept": "text/csv"}, "Give only one"),
        ({"output": "out.npy", "keep": "a"}, "no place for kept"),
        ({"keep": "a"}, "has none by name"),
    ],
)
def test_bad_arguments(toy, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        sw.transform(toy, numbered(3), **options)


def test_small_files_share_a_task_and_a_bad_row_is_placed_in_its_own(toy, tmp_path):
    for number in range(30):
        write_csv(tmp_path / f"{number}.csv", 2, start=2 * number, orders={47: np.nan})
    files = f"{tmp_path}/*.csv"
    with pytest.raises(sw.DataError, match="NaN") as caught:
        sw.transform(toy, files, missing=np.nan)
    assert (caught.value.source, caught.value.record) == (f"{tmp_path}/23.csv", 1)
    job = sw.submit(toy, files, missing=np.nan, on_error="mark")
    found = job.results()
    assert len(job._manifest.tasks) == 1
    assert list(found.errors) == [47]
    assert found.errors[47].startswith(f"{tmp_path}/23.csv, record 1: ")
    assert found.values.compressed().tolist() == np.delete(answers(60), 47).tolist()


@pytest.mark.parametrize("name", ["in.parquet", "in.csv.gz"])
def test_a_file_without_cuts_is_shared_by_rows(toy, tmp_path, small_tasks, monkeypatch, name):
    monkeypatch.setattr("sparsewire.jobs.local.runner.count_cores", lambda: 3)
    frame = pd.DataFrame(numbered(900, orders={700: np.nan}).toarray(), columns=list("abcdef"))
    (frame.to_csv if "csv" in name else frame.to_parquet)(tmp_path / name, index=False)
    job = sw.submit(toy, tmp_path / name, missing=np.nan, on_error="mark")
    found = job.results()
    assert len(job._manifest.tasks) == 3
    assert found.errors[700].startswith(f"{tmp_path / name}, record 700: ")
    assert found.values.compressed().tolist() == np.delete(answers(900), 700).tolist()
    with pytest.raises(sw.DataError, match="record 700"):
        sw.transform(toy, tmp_path / name, missing=np.nan)
