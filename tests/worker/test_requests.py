"""Tasks through real servers, which share nothing but the store."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import sparsewire as sw
from sparsewire import storage
from sparsewire.data.source.source import open_source
from sparsewire.results.replies import JSONLINES, RECORDIO
from sparsewire.worker.cutting import mend_cuts
from sparsewire.worker.engine import Engine
from sparsewire.worker.receipts import check_receipts, find_pending, load_receipts
from sparsewire.worker.settings import TASK_TYPE, Settings
from support.faults import faulty_s3
from support.fronts import FRONTS, serving
from support.server import eventually, failed_start, model_folder, running
from support.stores import names
from support.tasks import list_files, make_list, post_task, proven_answers, store_list

WORDS = ["late", "goal", "cup", "final", "bank", "rates", "rise", "fall"]
TEXTS = [" ".join(random.Random(seed).choices(WORDS, k=6)) for seed in range(600)]


@cache
def classifier():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    return pipeline.fit(TEXTS, ["sport" if "goal" in text else "news" for text in TEXTS])


@cache
def adder():
    return LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 1])


def source_for(model, uri, **reading):
    return open_source(uri, signature=Engine(model, Settings()).signature, **reading)


def write_parquet(uri, **columns):
    with storage.atomic_write(uri, overwrite=True) as out:
        pq.write_table(pa.table(columns), out, row_group_size=50, compression="none")


def numbers_csv(root, spoilt=None):
    lines = [(spoilt or {}).get(n, f"r{n},{n},1,k{n}") for n in range(400)]
    storage.write_bytes(f"{root}/in.csv", "\n".join(["id,a,b,k", *lines, ""]).encode())
    return source_for(adder(), f"{root}/in.csv", id_column="id", columns=["a", "b"], keep=["k"])


def post_all(server, tasks):
    return [post_task(server, number).status for number in range(len(tasks))]


def test_tasks_lost_repeated_reordered_and_dealt_unevenly_over_two_servers(tmp_path, bucket):
    for shop, rows in (("a", slice(0, 450)), ("b", slice(450, 600))):
        uri = f"{bucket}/in/shop={shop}/0.parquet"
        write_parquet(uri, id=np.arange(600)[rows], text=TEXTS[rows])
    source = source_for(classifier(), f"{bucket}/in", id_column="id", keep=["shop"])
    tasks = make_list(source, bucket, size=3000)
    variables, folder = store_list(tasks, bucket), model_folder(tmp_path, classifier())
    lost, *others = random.Random(0).sample(range(len(tasks)), len(tasks))
    assert len(others) >= 4
    with running(folder, **variables) as one, running(folder, **variables) as two:
        deal = [(one, others[0]), (two, others[0]), *((one, n) for n in others), (two, others[1])]
        with ThreadPoolExecutor(2) as pool:
            assert {reply.status for reply in pool.map(lambda d: post_task(*d), deal)} == {200}
        with pytest.raises(sw.JobError, match=f"task {lost}, .* has no receipt"):
            proven_answers(tasks)
        assert find_pending(tasks, load_receipts(tasks)) == [lost]
        done = post_task(two, lost).json()
    assert done == {"task": lost, "rows": load_receipts(tasks)[lost].rows, "marked": 0}
    answers = proven_answers(tasks)
    assert answers.labels.tolist() == classifier().predict(TEXTS).tolist()
    assert answers.ids.tolist() == list(range(600))
    assert answers.kept["shop"].to_pylist() == ["a"] * 450 + ["b"] * 150
    assert len(names(f"{bucket}/out")) == 3 * len(tasks)  # a result, a part and a receipt


@pytest.mark.parametrize("front", FRONTS)
def test_every_front_does_tasks_and_refuses_a_changed_input(tmp_path, front):
    tasks = make_list(numbers_csv(tmp_path), tmp_path, RECORDIO)
    with serving(front, tmp_path / "model", adder(), **store_list(tasks, tmp_path)) as server:
        assert post_all(server, tasks) == [200] * 4
        np.testing.assert_allclose(proven_answers(tasks).scores, np.arange(400) + 1)
        assert post_task(server, 4).status == 400
        assert server.post("2,3\n", "text/csv", JSONLINES).lines() == [{"score": pytest.approx(5)}]
        os.truncate(tmp_path / "in.csv", 3000)
        reply = post_task(server, 0)
    assert reply.status == 409
    assert "in.csv was changed" in reply.json()["error"]


@pytest.mark.parametrize("front", ["server", "hooks"])
def test_without_a_list_a_number_is_refused(tmp_path, front):
    with serving(front, tmp_path, adder()) as server:
        assert server.post(b"0\n", TASK_TYPE).status == 415


@pytest.mark.parametrize("line", ["r333,x,1,k333", "r333,nan,1,k333"], ids=["reader", "model"])
def test_a_bad_row_in_a_later_task_is_named_by_its_place_in_the_file(tmp_path, line):
    tasks = make_list(numbers_csv(tmp_path, {333: line}), tmp_path)
    tasks = replace(tasks, files=[tasks.files[0]._replace(uri="mine.csv")])
    with serving("hooks", tmp_path / "model", adder(), **store_list(tasks, tmp_path)) as server:
        assert post_all(server, tasks) == [200, 200, 200, 400]
    with pytest.raises(sw.DataError) as caught:
        proven_answers(tasks)
    offset = (tmp_path / "in.csv").read_bytes().index(b"r333")
    assert (caught.value.source, caught.value.record) == ("mine.csv", 333)
    assert offset <= caught.value.offset < offset + len(line)
    assert len(list(tmp_path.glob("out/part-*"))) == 3


@pytest.mark.parametrize("part_type", ["parquet", "csv", "jsonl", RECORDIO])
def test_empty_and_wholly_marked_parts_are_like_the_others(tmp_path, part_type):
    source = numbers_csv(tmp_path, {10: "r10,x,1,k10", 200: "r200,1", 201: "r201,nan,1,k201"})
    text = (tmp_path / "in.csv").read_bytes()
    cuts = [text.index(b"r10,"), text.index(b"r11,"), text.index(b"r50,") + 1, text.index(b"r51,")]
    tasks = make_list(source, tmp_path, part_type, cuts=cuts)
    variables = store_list(tasks, tmp_path) | {"SPARSEWIRE_ON_ERROR": "mark"}
    with serving("hooks", tmp_path / "model", adder(), **variables) as server:
        assert post_all(server, tasks) == [200] * 5
    receipts, answers = load_receipts(tasks), proven_answers(tasks)
    assert [receipts[number].rows for number in range(5)] == [10, 1, 40, 0, 349]
    assert [row for row, *_ in receipts[4].statistics["first_errors"]] == [149, 150]
    assert list(answers.errors) == [10, 200, 201]
    good = np.delete(np.arange(400), [10, 200, 201])
    np.testing.assert_allclose(np.asarray(answers.scores)[good], good + 1)
    assert answers.ids[[10, 201, 399]].tolist() == ["r10", "r201", "r399"]
    assert answers.kept["k"].take([10, 201, 399]).to_pylist() == ["k10", "k201", "k399"]
    if part_type == "parquet":
        parts = list_files(tasks, "part")
        assert all(pq.read_schema(uri) == pq.read_schema(parts[0]) for uri in parts)
        assert len(pq.read_table(parts)) == 400


def test_a_cut_inside_a_long_quoted_cell_is_found_and_mended(tmp_path):
    texts = [*TEXTS[:5], "7,late goal\n" * 20_000, *TEXTS[5:10]]
    pd.DataFrame({"id": range(11), "text": texts}).to_csv(tmp_path / "in.csv", index=False)
    source = source_for(classifier(), tmp_path / "in.csv", id_column="id")
    tasks = make_list(source, tmp_path, cuts=[50, 10_000, 20_000])
    launches = 0
    while tasks is not None:
        last, launches = tasks, launches + 1
        variables = store_list(tasks, tmp_path)
        with serving("hooks", tmp_path / "model", classifier(), **variables) as server:
            for number in find_pending(tasks, load_receipts(tasks)):
                post_task(server, number)
        tasks = mend_cuts(tasks, load_receipts(tasks))
    assert launches == 2
    assert proven_answers(last).labels.tolist() == classifier().predict(texts).tolist()


def test_workers_choose_the_columns_for_a_model_that_the_client_could_not_load(tmp_path):
    write_parquet(tmp_path / "in.parquet", n=np.arange(600), text=TEXTS)
    script = "import joblib\ndef model_fn(folder): return joblib.load(folder + '/model.joblib')"
    found = sw.transform(
        model_folder(tmp_path / "m", classifier(), script), tmp_path / "in.parquet"
    )
    assert found.labels.tolist() == classifier().predict(TEXTS).tolist()


def test_a_worker_fetches_only_the_columns_that_it_needs(tmp_path, aws, bucket, monkeypatch):
    blobs = [random.Random(seed).randbytes(5000) for seed in range(600)]
    write_parquet(f"{bucket}/in.parquet", text=TEXTS, blob=blobs)
    source = source_for(classifier(), f"{bucket}/in.parquet", text_column="text")
    tasks = make_list(source, tmp_path, size=2**21)
    variables = store_list(tasks, tmp_path)
    with (
        faulty_s3(aws, monkeypatch) as proxy,
        serving("hooks", tmp_path / "model", classifier(), **variables) as server,
    ):
        assert post_all(server, tasks) == [200, 200]
    spans = [request.headers["Range"][6:].split("-") for request in proxy.requests]
    assert sum(int(stop) - int(start) for start, stop in spans) < source.files[0].size / 10
    assert len(proven_answers(tasks)) == 600


STALLING = """
    import os, time, joblib
    from sparsewire.storage import local
    write = local.Upload.write

    def stall(self, data):
        write(self, data)
        if self._size > 100 and os.path.exists({flag!r}):
            self._file.flush()
            os.remove({flag!r})
            time.sleep(600)

    local.Upload.write = stall
    def model_fn(folder):
        return joblib.load(folder + "/model.joblib")
"""


def test_a_worker_killed_in_mid_write_leaves_nothing_that_looks_whole(tmp_path):
    tasks, flag = make_list(numbers_csv(tmp_path), tmp_path, "csv"), tmp_path / "stall"
    folder = model_folder(tmp_path / "model", adder(), STALLING.format(flag=str(flag)))
    with running(folder, **store_list(tasks, tmp_path)) as server, ThreadPoolExecutor(1) as pool:
        flag.touch()
        reply = pool.submit(post_task, server, 1)
        eventually(lambda: not flag.exists() or reply.done())
        server.workers()[0].send_signal(signal.SIGKILL)
        assert isinstance(reply.exception(), ConnectionError)
        drafts = list((tmp_path / "out").iterdir())
        assert all(draft.name.startswith(("_", ".")) for draft in drafts)
        assert max(draft.stat().st_size for draft in drafts) > 100
        assert load_receipts(tasks) == {}
        assert post_all(server, tasks) == [200] * 4
    check_receipts(tasks, load_receipts(tasks))
    assert len(list((tmp_path / "out").iterdir())) == 3 * len(tasks)


@pytest.mark.parametrize(
    ("method", "path", "needed"),
    [
        ("GET", "in.csv", "s3:GetObject on s3://test-bucket/in.csv"),
        ("POST", "/out/", "s3:PutObject on s3://test-bucket/out/"),
    ],
)
def test_a_role_without_access_fails_at_start(
    tmp_path, aws, bucket, monkeypatch, method, path, needed
):
    variables = store_list(make_list(numbers_csv(bucket), bucket), bucket)
    with faulty_s3(aws, monkeypatch) as proxy:
        proxy.inject(403, method, path, times=None)
        assert f"role needs {needed}" in failed_start(model_folder(tmp_path, adder()), **variables)
    assert names(bucket) == ["in.csv", "tasks.json"]


def test_a_script_with_request_hooks_cannot_have_tasks(tmp_path):
    folder = model_folder(tmp_path / "model", adder(), "def predict_fn(data, model): ...")
    log = failed_start(folder, **store_list(make_list(numbers_csv(tmp_path), tmp_path), tmp_path))
    assert "cannot pass through the script's predict_fn" in log
