import json
import os
import pickle
import re
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import sparsewire as sw
from support.cli import invoke
from support.common import random_csr, run_cli


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def text_of(*arguments):
    return invoke("inspect", *arguments, color=True)


def report_of(*arguments):
    """The JSON report. The text form must print too, and both exit with 1 on a problem."""
    done = text_of(*arguments, "--json")
    report = json.JSONDecoder(parse_constant=pytest.fail).raw_decode(done.stdout)[0]
    assert done.exit_code == text_of(*arguments).exit_code == bool(report["problems"])
    return report


def test_a_set_of_shards():
    X = sp.csr_array(np.float32([[0, 0, 0, 0, 0], [0.1, 0, 0, 0, 0], [1, 2, 3, 4, np.inf]]))
    files = sw.write(X, "set/", ids=list("abc"), labels=[1, 2, 3], shards=2, compression="gzip")
    report = json.loads(run_cli("inspect", "set", "--json").stdout)
    expected = {"format": "recordio", "compression": "gzip", "files": 2, "rows": 3, "width": 5}
    expected |= {"nonzeros": 6, "dtype": "float32", "ids": "text", "labels": "int64"}
    assert report.items() >= {**expected, "bytes": sum(map(os.path.getsize, files))}.items()
    buckets = [tuple(bucket.values()) for bucket in report["row_lengths"]["histogram"]]
    assert buckets == [(0, 0, 1), (1, 1, 1), (2, 3, 0), (4, 7, 1)]
    assert [row["values"] for row in report["first_rows"]] == [[], [0.1], [1, 2, 3, 4, "inf"]]
    assert "id='b' label=2 0:0.1\n" in text_of("set").output
    os.remove(files[-1])
    assert "last shard is missing" in report_of("set")["problems"][0]["message"]


@pytest.mark.parametrize("name", ["a.lmdb", "a.tfrecord", "a.npz", "a.npy"])
def test_dense_rows_in_each_format(name):
    sw.write(np.array([[0, 1.5], [2, 3]]), name)
    report = report_of(name)
    facts = [report[key] for key in ("format", "rows", "width", "nonzeros", "layout")]
    assert facts == [name[2:], 2, 2, 3, "dense"]


@pytest.mark.parametrize("format", ["recordio", "tfrecord"])
def test_damage_is_located_and_the_other_files_are_still_read(format):
    X = random_csr(30)
    files = sw.write(X, "set/", format=format, shards=3)
    start = len(sw.encode(X[:4], format))
    os.truncate(files[0], start + 9)
    report = report_of("set")
    (problem,) = report["problems"]
    assert (problem["source"], problem["record"], problem["offset"]) == (files[0], 4, start)
    assert report["rows"] == 24


def test_a_wrong_checksum_is_located():
    X = random_csr(30)
    body, start = bytearray(sw.encode(X, "tfrecord")), len(sw.encode(X[:7], "tfrecord"))
    body[start + 20] ^= 1
    with open("a.tfrecord", "wb") as file:
        file.write(body)
    (problem,) = report_of("a.tfrecord")["problems"]
    assert (problem["source"], problem["record"], problem["offset"]) == ("a.tfrecord", 7, start)


def test_damage_that_would_crash_the_lmdb_library_is_reported(tmp_path):
    pytest.importorskip("lmdb.verify")
    sw.write(np.ones((2000, 10)), "a.mdb")
    data = bytearray((tmp_path / "a.mdb").read_bytes())
    for node in re.finditer(rb"\x09\0b\0{8}", bytes(data)):
        data[node.start() - 3] = 0x40  # the first block now claims 1 GB
    (tmp_path / "a.mdb").write_bytes(data)
    done = run_cli("inspect", "a.mdb", check=False)
    assert (done.returncode, "a.mdb: this LMDB is damaged" in done.stdout) == (1, True)


def test_bad_cells_are_listed_up_to_a_limit(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n3,\n" * 50)
    report = report_of("a.csv")
    assert [problem["record"] for problem in report["problems"]] == list(range(1, 20, 2))
    assert report_of("a.csv", "--missing", "0")["feature_names"] == ["a", "b"]


@pytest.mark.parametrize("content", [b"", b"\0\1\2junk"])
def test_a_file_that_is_nothing_we_know(tmp_path, content):
    (tmp_path / "thing").write_bytes(content)
    report = report_of("thing")
    assert (report["kind"], len(report["problems"])) == ("unknown", 1)


def test_a_files_text_is_neither_markup_nor_control_codes():
    nasty = "[bold red]\x1b[2J\x9b\r\u202e\n:smile:"
    column = np.array([nasty], object)
    sw.write(sw.Rows(np.ones((1, 1)), column, column, column), "a\x1b[2J.lmdb")
    output = text_of("a\x1b[2J.lmdb").output
    assert output.replace("\n", "").isprintable()
    assert output.count(r"[bold red]\x1b[2J\x9b\r\u202e\n:smile:") == 3
    assert report_of("a\x1b[2J.lmdb")["first_rows"][0]["id"] == nasty


SAMPLES = {
    "lmdb": {"format": "lmdb", "kind": "entries", "entries": 10},
    "libsvm/agaricus.txt.train": {"rows": 6513, "width": 127, "nonzeros": 143_286},
    "mtx/nist_ex1.mtx": {"rows": 5, "width": 5, "nonzeros": 8},
    "recordio/matrix_0.pbr": {"rows": 100, "width": 784, "layout": "dense", "dtype": "float32"},
    "tfrecord/penguin": {"records": 100, "message": "tf.Example", "compression": "gzip"},
    "tfrecord/taxi/data_tfrecord@12.gz": {"records": 2459, "files": 12},
    "tfrecord/test_features.gff.tfrecord": {"records": 2, "message": "unknown"},
}


def test_the_samples_are_what_their_readme_says(samples):
    for name, facts in SAMPLES.items():
        assert report_of(samples / name).items() >= facts.items(), name
    for path in samples.glob("*/**/*.*"):
        report = report_of(path, *["--labelled"] * (path.suffix == ".weights"))
        assert report["format"] == path.relative_to(samples).parts[0], path
        assert bool(report["problems"]) == ("invalid" in path.name), path
    assert "may count from 0 or from 1" in report_of(samples / "libsvm/unsorted.txt")["notes"][0]
    named = report_of(samples / "tfrecord/penguin", "--columns", "body_mass_g,species")
    assert (named["rows"], named["width"]) == (100, 2)


def test_a_ragged_file_shows_its_features():
    from sparsewire import ragged

    ragged.write("a.tfrecord", {"words": ragged.Ragged.from_lists([[1, 2, 3], []])})
    features = report_of("a.tfrecord")["features"].values()
    assert {"types": ["int64"], "records": 2, "min": 0, "max": 3} in features


@pytest.fixture(scope="module")
def model():
    from sklearn.svm import LinearSVC

    return LinearSVC().fit(random_csr(), ["ham", "spam"] * 25)


def test_a_packaged_model(model):
    from sparsewire.model.archive import package

    package(model, "model.tar.gz")
    report = report_of("model.tar.gz")
    facts = [report[key] for key in ("format", "estimator", "n_features", "classes")]
    assert facts == ["model archive", "LinearSVC", 40, ["ham", "spam"]]
    os.truncate("model.tar.gz", os.path.getsize("model.tar.gz") - 20)
    assert "model.tar.gz" in report_of("model.tar.gz")["problems"][0]["message"]


class Alarm:
    def __reduce__(self):
        return os.mkdir, ("it-ran",)


def test_a_plain_model_is_described_without_being_run(model, tmp_path):
    import sklearn

    (tmp_path / "model" / "code").mkdir(parents=True)
    (tmp_path / "model" / "model.pkl").write_bytes(pickle.dumps([Alarm(), model]))
    script = "import os; os.mkdir('it-ran')\ndef input_fn(body, kind): ..."
    (tmp_path / "model" / "code" / "inference.py").write_text(script)
    with tarfile.open("model.tar.gz", "w:gz") as archive:
        archive.add("model", ".")
    for path in ("model/model.pkl", "model", "model.tar.gz"):
        report = report_of(path)
        assert report["requirements"] == [f"scikit-learn=={sklearn.__version__}"]
    assert (report["hooks"], report["model_file"]) == (["input_fn"], "model.pkl")
    (tmp_path / "other.pkl").write_bytes(pickle.dumps(Alarm()))
    assert "mkdir" in report_of("other.pkl")["problems"][0]["message"]
    assert not os.path.exists("it-ran")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_a_table(name):
    frame = pd.DataFrame({"t": ["goal " * 50, None], "x": [np.inf, 0.5], "k": ["a", "b"]})
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv", index=False)
    with open("a.jsonl", "w") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in frame.to_dict("records"))
    report = report_of(name, "--id-column", "k")
    assert (report["kind"], report["rows"], report["ids"]) == ("table", 2, "text")
    assert report["columns"] == {
        "t": {"type": "text", "nulls": 1},
        "x": {"type": "float64", "nulls": 0},
    }
    assert report["first_cells"] == [{"t": "goal " * 12 + "...", "x": "inf"}, {"t": None, "x": 0.5}]
    assert "t: text, 1 null" in text_of(name).stdout


def test_a_bad_line_of_text_is_placed():
    with open("a.txt", "wb") as lines:
        lines.write(b"goal\n\xff\nrates\n")
    report = report_of("a.txt")
    assert (report["kind"], report["rows"]) == ("table", 2)
    assert "record 1 (byte 5): line 2: the text is not UTF-8" in report["problems"][0]["message"]


@pytest.mark.parametrize("name", ["p.parquet", "p.csv", "p.jsonl"])
def test_our_own_predictions(name):
    from sklearn.naive_bayes import MultinomialNB

    model = MultinomialNB().fit(np.eye(2), ["ham", "spam"])
    sw.transform(model, np.eye(2), name, ids=["a", "b"], method="predict,predict_proba")
    report = report_of(name)
    assert (report["kind"], report["rows"], report["problems"]) == ("table", 2, [])


def test_a_second_id_column_is_refused():
    done = text_of("a.csv", "--id-column", "a", "--id-column", "b")
    assert done.exit_code == 2 and "--keep" in done.output


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (["a.csv", "b.csv"], "zip archive.*Unpack"),
        (["[Content_Types].xml", "xl/book.xml"], "workbook.*CSV"),
    ],
)
def test_what_is_not_read_is_named(members, words):
    with zipfile.ZipFile("a.csv.zip", "w") as archive:
        for name in members:
            archive.writestr(name, "a,b\n1,2\n")
    assert re.search(words, report_of("a.csv.zip")["problems"][0]["message"])
