"""A folder is not always its files."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparsewire as sw
from sparsewire import storage


def put(root, files):
    for name, text in files.items():
        storage.write_bytes(f"{root}/{name}", text.encode(), overwrite=True)


def put_table(root, name, values):
    with storage.atomic_write(f"{root}/{name}") as stream:
        pq.write_table(pa.table({"a": np.array(values, float)}), stream)


def column(uri, **options):
    return sw.read(uri, **options).X.toarray()[:, 0].tolist()


@pytest.mark.parametrize(
    ("kind", "log", "folder"),
    [
        ("Iceberg", "metadata/00001-fd678b94.metadata.json", "data/dt=1"),
        ("Hudi", ".hoodie/hoodie.properties", "dt=1"),
    ],
)
def test_other_tables_with_a_log_are_refused(root, kind, log, folder):
    put_table(root, f"t/{folder}/a.parquet", [1])
    put(root, {f"t/{log}": "{}"})
    for name in ("", "t", f"t/{folder}", f"t/{folder}/*.parquet"):
        with pytest.raises(sw.DataError, match=f"{kind}.*name its current files"):
            sw.read(f"{root}/{name}")
    assert column(f"{root}/t/{folder}/a.parquet") == [1]


def test_weights_are_not_rows(tmp_path, caplog):
    put(tmp_path, {"train": "1 0:3 1:1\n0 0:4\n", "train.weight": "0.5\n1.5\n"})
    assert column(tmp_path) == column(tmp_path / "*") == [3, 4]
    assert "train.weight: by its name, it holds no rows" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        *("README.md", "readme.txt", "LICENSE", "SHA256SUMS", "unload_manifest", "manifest.json"),
        *("q.csv.metadata", "q.csv.md5", "q.csv~", "q.csv.bak", "q.csv.out"),
    ],
)
def test_notes_beside_the_data_are_passed_over(tmp_path, caplog, name):
    put(tmp_path, {"q.csv": "a,b\n1,2\n", name: "a,b\n7,8\n"})
    assert column(tmp_path) == [1]
    assert f"passing over {tmp_path}/{name}" in caplog.text
    assert column(tmp_path / name, format="csv") == [7]


def test_data_with_a_name_like_a_note_is_read(tmp_path):
    names = ["license.csv", "manifest.csv", "rows.out", "x.weight"]
    put(tmp_path, dict.fromkeys(names, "a,b\n1,2\n") | {"texts/a.md": "a", "texts/b.md": "b"})
    assert [storage.basename(file.uri) for file in storage.list_inputs(tmp_path)] == names
    assert len(storage.list_inputs(tmp_path / "texts")) == 2


@pytest.mark.parametrize("name", ["notice.txt", "changelog.txt"])
def test_a_doubtful_name_is_data_only_beside_files_with_its_suffix(tmp_path, name):
    put(tmp_path, dict.fromkeys([f"a/{name}", "a/offer.txt", f"b/{name}", "b/rows.csv"], "1\n"))
    assert len(storage.list_inputs(tmp_path / "a")) == 2
    assert [file.uri for file in storage.list_inputs(tmp_path / "b")] == [f"{tmp_path}/b/rows.csv"]


@pytest.mark.parametrize("link", ["latest", "0"])
def test_a_file_with_two_ways_to_it_is_read_once(tmp_path, link):
    put(tmp_path, {"in/2023/a.csv": "a\n1\n", "in/2024/a.csv": "a\n2\n", "far/a.csv": "a\n3\n"})
    (tmp_path / "in" / link).symlink_to("2024")
    (tmp_path / "in/more").symlink_to("../far")
    (tmp_path / "via").symlink_to("in")
    for name in ("in", "via", "in/*/a.csv"):
        assert column(tmp_path / name) == [1, 2, 3]
    assert column(tmp_path / "in" / link) == [2]


def test_a_file_like_its_neighbours_is_not_skipped(root):
    put(root, {"j/orders.json": '{"a":1}', "j/cargo_manifest.json": '{"a":2}'})
    put(root, {"j/manifest.json": '{"a":3}', "j/_SUCCESS": "{}"})
    assert column(f"{root}/j") == [2, 1]
    put(root, {"c/d/north.csv": "a\n1\n", "c/d/_other.csv": "a\n2\n"})
    for name in ("c", "c/d/", "c/*", "c/*/*.csv"):
        with pytest.raises(sw.DataError, match=r"_other\.csv: its name.*\[!_\]\*"):
            sw.read(f"{root}/{name}")
    assert column(f"{root}/c/d/[!_]*") == column(f"{root}/c/d/n*") == [1]
    assert column(f"{root}/c/d/_*") == [2]


def test_only_what_a_spark_stream_has_committed_is_read(root):
    put(root, {f"s/dt=1/part-{n}.csv": f"a\n{n}\n" for n in range(4)})
    for name, parts in {"8": [0], "9.compact": [0, 1], "10": [3], ".11.tmp": [2]}.items():
        entries = [{"path": f"s3a://old/dt=1/part-{n}.csv", "action": "add"} for n in parts]
        put(root, {f"s/_spark_metadata/{name}": "\n".join(["v1", *map(json.dumps, entries)])})
    for name in ("", "s", "s/dt=1", "s/*/*.csv", "s/dt=*"):
        assert column(f"{root}/{name}") == [0, 1, 3]
