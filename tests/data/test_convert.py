import gzip
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import storage
from sparsewire.errors import UsageError
from sparsewire.jobs.convert import run_conversion as convert
from sparsewire.worker import converting
from support.common import assert_same_matrix, random_csr, run_cli
from support.stores import names

TEXTS = ["007", 'a,"b"', "line\nbreak", "=1+1", "naïve 日本 🙂", " padded "]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch, tmp_path):
    monkeypatch.setattr("sparsewire.formats.records.reader.CHUNK_BYTES", 2000)
    monkeypatch.setattr("sparsewire.data.write.writer.SHARD_BYTES", 5000)
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 5000)
    monkeypatch.setattr("sparsewire.jobs.convert.TASKS_PER_SHARD", 1)
    monkeypatch.chdir(tmp_path)


def write_text(name, text):
    with open(name, "w", encoding="utf-8", newline="") as file:
        file.write(text)


def test_csv_files_become_an_lmdb_in_natural_order_with_columns_matched_by_name():
    os.mkdir("data")
    write_text("data/part-10.csv", "b,y,a\n6,1,5\n")
    write_text("data/part-2.csv", "y,a,b\n0,1,2\n1,3,4\n")
    write_text("data/part-3.csv", "y,a,b\n")
    done = run_cli("convert", "data/*.csv", "train.lmdb", "--label-column", "y")
    assert done.stdout == "Wrote 3 rows of 2 columns to train.lmdb as lmdb.\n"
    rows = sw.read("train.lmdb")
    assert rows.X.toarray().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert (rows.labels.tolist(), rows.feature_names.tolist()) == ([0, 1, 1], ["a", "b"])
    assert (rows.layout, sorted(os.listdir())) == ("dense", ["data", "train.lmdb"])


@pytest.mark.parametrize(
    ("dest", "options", "files"),
    [
        ("out.rec", {}, 1),
        ("out.tfrecord.gz", {}, 1),
        ("out.rec.zlib", {}, 1),
        ("out.libsvm", {}, 1),
        ("out.npz", {}, 1),
        ("out.lmdb", {}, 1),
        ("out/", {}, None),
        ("out/", {"format": "lmdb"}, None),
        ("out/", {"compression": "zlib"}, None),
        ("out/", {"format": "tfrecord", "shards": 4, "compression": "gzip"}, 4),
        ("out@3.tfrecord", {}, 3),
    ],
)
def test_every_destination_holds_the_same_rows(tmp_path, dest, options, files):
    X, ids, labels = random_csr(300, dtype=float), TEXTS * 50, np.arange(300.0)
    sw.write(X, "in/", ids=ids, labels=labels, shards=2)
    assert convert("in", f"to/{dest}", workers=4, **options)[:2] == (300, 40)
    rows = sw.read(f"to/{dest}", **({"index_base": 0} if "libsvm" in dest else {}))
    assert_same_matrix(rows.X, X)
    assert (rows.ids.tolist(), rows.labels.tolist()) == (ids, labels.tolist())
    found = [path for path in (tmp_path / "to").rglob("*") if path.is_file()]
    assert len(found) == files if files else len(found) > 3


def test_other_libraries_read_the_output():
    from sklearn.datasets import load_svmlight_file

    X = random_csr(300, dtype=float)
    sw.write(X, "in.rec", labels=np.arange(300))
    for dest in ("out.libsvm.gz", "out.npz", "out.rec.gz"):
        convert("in.rec", dest)
    theirs, labels = load_svmlight_file("out.libsvm.gz", n_features=40, zero_based=True)
    assert ((theirs != X).nnz, labels.tolist()) == (0, list(range(300)))
    assert_same_matrix(sp.load_npz("out.npz"), X)
    with gzip.open("out.rec.gz") as packed, open("in.rec", "rb") as plain:
        assert packed.read() == plain.read()


@pytest.mark.parametrize("dest", ["out.lmdb", "out.rec", "out.tfrecord", "out.npz", "out@2.rec"])
def test_text_survives_from_csv(dest):
    import csv

    with open("in.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "y", "x"), *((text, text, 1) for text in TEXTS)])
    convert("in.csv", dest, id_column="id", label_column="y")
    rows = sw.read(dest)
    assert rows.ids.tolist() == rows.labels.tolist() == TEXTS


@pytest.mark.parametrize("dest", ["out.lmdb", "out.rec", "out.tfrecord", "out.npz", "out@2.rec"])
def test_a_later_file_may_need_wider_types(dest):
    sw.write(sp.csr_array(np.array([[1, 2]], np.int32)), "in/1.rec", labels=[3])
    sw.write(sp.csr_array([[0.1, 0]]), "in/2.rec", labels=[0.7])
    convert("in", dest)
    rows = sw.read(dest)
    assert (rows.X.toarray().tolist(), rows.labels.tolist()) == ([[1, 2], [0.1, 0]], [3, 0.7])


def test_npy_takes_plain_dense_rows_and_refuses_others_at_once():
    write_text("in.csv", "a,b\n1,0\n3,4\n")
    with pytest.raises(sw.DataError, match="without ids or labels"):
        convert("in.csv", "out.npy", label_column="a", columns=["b"])
    with pytest.raises(ValueError, match=r"names.*columns=.*'a', 'b'"):
        convert("in.csv", "out.npy")
    assert os.listdir() == ["in.csv"]
    convert("in.csv", "out.npy", columns=["a", "b"])
    assert np.load("out.npy").tolist() == [[1, 0], [3, 4]]


def test_dtype_converts_the_values():
    sw.write(np.array([[0.1, 2]]), "in.npy")
    convert("in.npy", "out.lmdb", dtype="float32")
    assert_same_matrix(sw.read("out.lmdb").X, np.array([[0.1, 2]], np.float32))


def test_one_input_is_parsed_on_several_threads_and_keeps_its_order(monkeypatch):
    sw.write(random_csr(300), "in.rec", ids=np.arange(300))
    work, third_is_done, started = converting.read_batch, threading.Event(), []

    def first_chunk_last(chunk, *rest, **options):
        started.append(chunk)
        if chunk.record == 0:
            assert third_is_done.wait(60)
        batch = work(chunk, *rest, **options)
        if len(started) >= 3:
            third_is_done.set()
        return batch

    monkeypatch.setattr(converting, "read_batch", first_chunk_last)
    convert("in.rec", "out.rec", workers=3)
    assert sw.read("out.rec").ids.tolist() == list(range(300))


@pytest.mark.parametrize("dest", ["out.rec", "out.lmdb", "out.npz", "out/", "out@2.rec"])
def test_a_destination_is_replaced_only_when_asked(dest):
    sw.write(np.ones((4, 2)), "in.rec")
    sw.write(np.ones((9, 2)), dest)
    with pytest.raises(FileExistsError, match="--overwrite"):
        convert("in.rec", dest)
    assert len(sw.read(dest)) == 9
    convert("in.rec", dest, overwrite=True)
    assert len(sw.read(dest)) == 4
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_the_input_is_never_the_destination():
    sw.write(np.ones((4, 2)), "in/a.rec")
    for dest in ("in/a.rec", "./in/"):
        with pytest.raises(UsageError, match="both read and written"):
            convert("in", dest, overwrite=True)


def test_a_bad_row_is_located_in_its_own_file_and_nothing_is_left(monkeypatch):
    monkeypatch.setattr("sparsewire.formats.csv.reader.CHUNK_BYTES", 100)
    monkeypatch.setattr("sparsewire.formats.csv.reader.BYTES_PER_COLUMN", 1)
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 2**20)
    write_text("in.csv", "a,b\n" + "1,2\n" * 50_000 + "3,\n" + "1,x\n" * 100)
    with pytest.raises(sw.DataError, match="line 50,002, column 'b': the cell is empty") as caught:
        convert("in.csv", "out.lmdb")
    assert (caught.value.source, caught.value.record) == ("in.csv", 50_000)
    assert os.listdir() == ["in.csv"]


def test_rows_that_do_not_belong_together_are_refused():
    sw.write(np.ones((4, 2)), "in/1.rec")
    sw.write(np.ones((4, 3)), "in/2.rec")
    with pytest.raises(sw.DataError, match=r"in/2\.rec: it has rows of 3 columns"):
        convert("in", "out.rec")
    assert not os.path.exists("out.rec")


@pytest.mark.parametrize(
    ("dest", "options"),
    [
        *((f"out.{end}", {}) for end in ("rec", "tfrecord.gz", "libsvm", "lmdb", "npz")),
        ("out.npy", {"columns": ["a", "b"]}),
        ("out@2.rec", {}),
        ("out/", {}),
        ("out/", {"shards": 3}),
        ("out/", {"format": "lmdb"}),
    ],
)
def test_input_without_rows_gives_an_empty_output_and_a_notice(dest, options, caplog):
    for text in ("a,b\n", ""):
        write_text("in.csv", text)
        caplog.clear()
        files = sw.convert("in.csv", dest, overwrite=not text, **options)
        assert caplog.messages == ["The input holds no rows, so the output is empty."]
        if dest.endswith(("rec", "libsvm")):
            assert {os.path.getsize(file) for file in files} == {0}
        else:
            assert len(sw.read(dest)) == 0
    assert not [name for name in os.listdir() if name.startswith(".")]
    with pytest.raises(FileExistsError):
        sw.convert("in.csv", dest, **options)


def test_an_empty_output_replaces_a_remote_set(bucket):
    write_text("in.csv", "a,b\n")
    sw.write(np.ones((2, 2)), f"{bucket}/out/")
    [file] = sw.convert("in.csv", f"{bucket}/out/", overwrite=True)
    assert (names(f"{bucket}/out"), len(sw.read(f"{bucket}/out"))) == ([storage.basename(file)], 0)


@pytest.mark.parametrize("way", ["command", "convert", "write"])
def test_a_slash_or_shards_make_a_set_of_lmdbs(way):
    import lmdb

    source = write_numbers(".")
    for dest, shards in {"one": None, "named.lmdb/": None, "slash/": None, "set/": 3}.items():
        if way == "command":
            more = [f"--shards={shards}"] if shards else []
            run_cli("convert", source, dest, "--format=lmdb", "--id-column=id", *more)
        elif way == "convert":
            sw.convert(source, dest, format="lmdb", id_column="id", shards=shards)
        else:
            sw.write(sw.read(source, id_column="id"), dest, format="lmdb", shards=shards)
        assert sw.read(dest).ids.tolist() == [f"r{n}" for n in range(1500)]
    assert os.listdir("one") == os.listdir("named.lmdb") == ["data.mdb"]
    assert names("slash")[-1].endswith("-last.mdb")
    with lmdb.open("one", readonly=True) as opened:
        assert opened.stat()["entries"]
    shards = [sw.read(f"set/{name}") for name in names("set")]
    assert [(len(rows), list(rows.feature_names)) for rows in shards] == [(500, ["n", "x"])] * 3


@pytest.mark.parametrize("dest", ["out.lmdb", "out.rec", "out/"])
@pytest.mark.parametrize("store", ["bucket", "gcs_bucket"])
def test_remote_sources_and_destinations(request, store, dest):
    root, X = request.getfixturevalue(store), random_csr(100)
    sw.write(X, f"{root}/in.rec")
    convert(f"{root}/in.rec", f"{root}/{dest}")
    assert_same_matrix(sw.read(f"{root}/{dest}").X, X)
    with pytest.raises(FileExistsError):
        convert(f"{root}/in.rec", f"{root}/{dest}")


def write_numbers(root, spoilt=None):
    """Three CSV files of 1,500 rows in all. The second has none, and the others several tasks."""
    for name, numbers in (("a", range(1000)), ("b", ()), ("c", range(1000, 1500))):
        lines = [(spoilt or {}).get(n, f"r{n},{n},0.12345") for n in numbers]
        storage.write_bytes(f"{root}/in/{name}.csv", "\n".join(["id,n,x", *lines, ""]).encode())
    return f"{root}/in"


@pytest.mark.parametrize(
    "options",
    [{}, {"format": "tfrecord", "compression": "zstd"}, {"format": "lmdb"}],
    ids=lambda options: options.get("format"),
)
def test_the_tasks_of_csv_files_become_one_set_of_shards(root, options):
    files = sw.convert(write_numbers(root), f"{root}/out/", id_column="id", **options)
    assert len(files) > 1
    assert names(f"{root}/out") == [storage.basename(file) for file in files]
    assert sw.read(f"{root}/out").ids.tolist() == [f"r{n}" for n in range(1500)]
    batches = sw.iter_batches(f"{root}/out", 400, shuffle=True, seed=0, dense=True)
    assert sorted(n for batch in batches for n in batch.X[:, 0]) == list(range(1500))


def test_many_tiny_files_make_one_shard(root):
    for number in range(12):
        storage.write_bytes(f"{root}/in/{number}.csv", b"n,x\n%d,1\n" % number)
    assert len(sw.convert(f"{root}/in", f"{root}/out/")) == 1
    assert sw.read(f"{root}/out").X.toarray()[:, 0].tolist() == list(range(12))


def test_one_file_that_cannot_be_cut_becomes_many_shards(root):
    sw.write(random_csr(300), f"{root}/in.rec", ids=np.arange(300))
    files = sw.convert(f"{root}/in.rec", f"{root}/out/", format="lmdb")
    assert len(files) > 2
    assert sw.read(f"{root}/out").ids.tolist() == list(range(300))


def test_a_conversion_here_does_not_import_scikit_learn():
    script = "import sys, sparsewire as sw; sw.convert('in', 'out.lmdb', id_column='id')\n"
    write_numbers(".")
    subprocess.run(
        [sys.executable, "-c", f"{script}assert 'sklearn' not in sys.modules"], check=True
    )


def test_column_names_and_sparse_labels_survive_being_read_again():
    write_text("in.csv", "a,b\n1,0\n3,4\n")
    files = sw.convert("in.csv", "set/", format="lmdb", shards=2)
    assert [sw.read(file).feature_names.tolist() for file in files] == [["a", "b"]] * 2
    labels = sp.csr_array(np.eye(3, 5, dtype=np.float32))
    sw.write(random_csr(3), "in.rec", labels=labels)
    sw.convert("in.rec", "out@2.rec")
    assert_same_matrix(sw.read("out@2.rec").labels, sw.read("in.rec").labels)


def test_counted_shards_share_their_types():
    sw.write(sp.csr_array(np.array([[1, 2]], np.int32)), "in/1.rec", labels=[3])
    sw.write(sp.csr_array([[0.1, 0]]), "in/2.rec", labels=[0.7])
    shards = map(sw.read, sw.convert("in", "out@2.rec"))
    assert {(rows.X.dtype.name, rows.labels.dtype.name) for rows in shards} == {("float64",) * 2}


def test_a_written_set_of_lmdbs_has_the_dtype_asked_for_and_needs_rows():
    sw.write(np.ones((2, 2)), "out/", format="lmdb", dtype="float32")
    assert sw.read("out").X.dtype == np.float32
    with pytest.raises(sw.DataError, match="no rows"):
        sw.write(np.ones((0, 2)), "none/", format="lmdb")


def test_a_folder_that_is_one_lmdb_stays_one():
    source = write_numbers(".")
    sw.write(np.ones((2, 2)), "out", format="lmdb")
    sw.convert(source, "out/", format="lmdb", id_column="id", overwrite=True)
    assert (os.listdir("out"), len(sw.read("out"))) == (["data.mdb"], 1500)


@pytest.mark.parametrize("dest", ["out/", "out.rec", "out.npz"])
def test_a_bad_row_in_a_later_task_is_named_and_the_old_data_stays(dest):
    sw.write(np.ones((2, 2)), dest)
    source = write_numbers(".", {1400: "r1400,1400,x"})
    with pytest.raises(sw.DataError, match=r"in/c\.csv, record 400 .*column 'x'"):
        sw.convert(source, dest, id_column="id", overwrite=True)
    assert len(sw.read(dest)) == 2


@pytest.mark.parametrize("dest", ["out/", "out.rec", "out.lmdb"])
def test_a_cut_inside_a_long_quoted_cell_costs_no_row(monkeypatch, dest):
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 50_000)
    ids = [*(f"r{n}" for n in range(20_000)), "r,7\n" * 60_000, "last"]
    write_text("in.csv", "id,n\n" + "".join(f'"{id}",{n}\n' for n, id in enumerate(ids)))
    sw.convert("in.csv", dest, id_column="id")
    assert sw.read(dest).ids.tolist() == ids


@pytest.mark.parametrize(
    ("source", "dest", "message"),
    [
        ("q@4.rec", "q@8.rec", "both read and written"),
        ("c", "c/all.rec", "inside the input"),
        ("link", "c/more/", "inside the input"),
    ],
)
def test_a_destination_may_neither_replace_nor_join_its_input(root, source, dest, message):
    sw.write(np.ones((8, 2)), f"{root}/q@4.rec")
    sw.write(np.ones((8, 2)), f"{root}/c/a.rec")
    if source == "link" and storage.is_remote(root):
        source = "c/"
    elif source == "link":
        os.symlink("c", f"{root}/link")
    before = names(root)
    with pytest.raises(UsageError, match=message):
        sw.convert(f"{root}/{source}", f"{root}/{dest}", overwrite=True)
    assert names(root) == before
