import pickle

import boto3
import pytest

from sparsewire import DataError, storage

RUN = ["part-a0000000-00000.rec", "part-a0000000-00001.rec", "part-a0000000-00002-last.rec"]


def put(root, *names, data=b"x"):
    for name in names:
        storage.write_bytes(f"{root}/{name}", data, overwrite=True)


def listed(root, name):
    return [f.uri.removeprefix(f"{root}/") for f in storage.list_inputs(f"{root}/{name}")]


def test_folders_and_globs(root):
    data = ["in/dt=2/part-2.csv", "in/dt=2/part-10.csv", "in/dt=10/a.rec", "in/top.csv"]
    put(root, *reversed(data), "in2/other.csv", "in/_tmp/a.csv", "in/.a.csv", "in/dt=2/_SUCCESS")
    put(root, "in/empty.csv", "in/dt=2_$folder$", data=b"")
    assert listed(root, "in") == listed(root, "in/") == listed(root, "in/*") == data
    assert listed(root, "in/*.csv") == data[3:]
    assert listed(root, "in/dt=*") == listed(root, "in/dt=*/") == data[:3]
    assert listed(root, "in/**/*.csv") == [*data[:2], data[3]]
    assert listed(root, "in/dt=?/part-[0-9].csv") == data[:1]
    assert listed(root, "in/_tmp") == listed(root, "in/_*/*") == ["in/_tmp/a.csv"]
    for name in ("in/top", "out", "in/*.npz", "name@2"):
        with pytest.raises(storage.NotFound):
            listed(root, name)
    assert listed(root, "in/empty.csv") == ["in/empty.csv"]


def test_relative_paths_and_lists_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(".", "a.csv", "b.csv")
    assert [f.uri for f in storage.list_inputs("*.csv")] == ["a.csv", "b.csv"]
    assert [f.uri for f in storage.list_inputs(".")] == ["./a.csv", "./b.csv"]
    assert [f.uri for f in storage.list_inputs(["b.csv", "a*"])] == ["b.csv", "a.csv"]


def test_a_link_to_lost_data_is_not_passed_over(tmp_path):
    put(tmp_path, "a.csv")
    (tmp_path / "b.csv").symlink_to("gone")
    with pytest.raises(storage.NotFound, match=r"b\.csv"):
        storage.list_inputs(tmp_path / "*.csv")
    with pytest.raises(storage.NotFound, match=r"b\.csv"):
        [storage.read_bytes(file.uri) for file in storage.list_inputs(tmp_path)]


def test_hidden_folders_are_not_entered(tmp_path):
    put(tmp_path, "a.csv")
    (tmp_path / ".snapshot").symlink_to(".snapshot")
    assert listed(tmp_path, "") == ["a.csv"]


def test_s3_pages_and_markers(bucket):
    from moto.s3.models import s3_backends

    backend = s3_backends["123456789012"]["aws"]
    for number in range(1100):
        backend.put_object("test-bucket", f"in/part-{number}", b"x")
    for marker in ("in", "in/", "in/sub/"):
        boto3.client("s3").put_object(Bucket="test-bucket", Key=marker)
    assert listed(bucket, "in") == [f"in/part-{number}" for number in range(1100)]


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        (RUN[1:], "shard 0 is missing"),
        (RUN[::2], "shard 1 is missing"),
        (RUN[:2], "last shard is missing"),
        ([*RUN, "part-b0000000-00000-last.rec"], "2 runs"),
        ([*RUN, "part-a0000000-00003.rec"], "after the last"),
        ([*RUN, "part-a0000000-00001.rec.gz"], "shard 1 is there twice"),
    ],
)
def test_a_set_that_is_not_whole(tmp_path, files, fault):
    folder = tmp_path / "in" / "dt=1"
    put(folder, *files)
    for uri in (folder, tmp_path, folder / "*.rec*", [folder / name for name in files]):
        with pytest.raises(DataError, match=fault):
            storage.list_inputs(uri)


def test_an_emptied_shard_is_a_gap(root):
    put(root, *RUN)
    assert listed(root, "") == RUN
    put(root, RUN[1], data=b"")
    with pytest.raises(DataError, match="shard 1 is missing or empty"):
        listed(root, "")


def test_choosing_among_the_shards_of_a_whole_set(tmp_path):
    put(tmp_path, *RUN, "part-b0000000-00000.rec")
    assert listed(tmp_path, "part-a*") == RUN
    assert listed(tmp_path, "part-a*-0000[01].rec") == RUN[:2]
    assert listed(tmp_path, "part-b0000000-00000.rec") == ["part-b0000000-00000.rec"]


def test_other_files_beside_a_set(tmp_path, caplog):
    put(tmp_path, *RUN, "notes.txt", "results/out.csv")
    assert listed(tmp_path, "") == RUN
    assert "notes.txt and 1 more" in caplog.text
    put(tmp_path, "more.rec")
    with pytest.raises(DataError, match=r"more\.rec, which is not one of them"):
        listed(tmp_path, "")
    assert listed(tmp_path, "*.rec") == ["more.rec", *RUN]


def test_other_tools_folders_are_read_as_listed(tmp_path):
    files = ["part-00001-5f3a9c1e-c000.parquet", "part-00007", "part-20240131-00003.csv"]
    put(tmp_path, *files)
    assert listed(tmp_path, "") == files


def test_specs(root):
    files = [f"a@2/name-0000{number}-of-00003.gz" for number in range(3)]
    put(root, *files)
    assert listed(root, "a@2/name@3.gz") == listed(root, "a@2") == files
    put(root, "a@2/name-00000-of-00001.gz")
    with pytest.raises(DataError, match="mixed with"):
        listed(root, "a@2")
    storage.remove(f"{root}/{files[1]}")
    with pytest.raises(DataError, match="only 2 of its 3 shards"):
        listed(root, "a@2/*3.gz")
    with pytest.raises(FileNotFoundError, match=r"name-00001-of-00003\.gz is missing") as caught:
        listed(root, "a@2/name@3.gz")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, DataError) and str(copy) == str(caught.value)


def test_both_numbers_of_a_spec_have_at_least_five_digits():
    assert storage.shards.parse_spec("a@2").uris()[1] == "a-00001-of-00002"
    assert storage.shards.parse_spec("a@100000.x.gz").uris()[1] == "a-000001-of-100000.x.gz"
    with pytest.raises(ValueError, match="asks for 0 shards"):
        storage.shards.parse_spec("a@0")
