import glob
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.jobs.convert import run_conversion as convert
from sparsewire.worker import converting, work
from support.common import random_csr, run_cli
from support.faults import faulty_s3, full_disk, kill_when

ROWS = 60_000


@pytest.fixture(autouse=True)
def in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def big_csv(tmp_path_factory):
    """One file of about eight tasks. Its first column numbers the rows."""
    path = tmp_path_factory.mktemp("csv") / "big.csv"
    header, tail = "n" + "".join(f",c{at}" for at in range(50)), ",0.12345678" * 50
    path.write_text("\n".join([header, *(f"{n}{tail}" for n in range(ROWS))]))
    return path


def assert_whole(dest):
    firsts = [batch.X[:, 0] for batch in sw.iter_batches(dest, 10_000, dense=True)]
    np.testing.assert_array_equal(np.concatenate(firsts), np.arange(ROWS))
    assert not list(Path().glob(".*"))


def slowly(*arguments, pause=0.1):
    """The command in small tasks, pausing after each, to be caught midway."""
    script = (
        "import time; from sparsewire.cli import main\n"
        "from sparsewire.worker import cutting, work\n"
        "from sparsewire.jobs import convert; convert.TASKS_PER_SHARD = 1\n"
        "cutting.MAX_TASK_BYTES, save = 2**22, work.save_receipt\n"
        f"work.save_receipt = lambda *given: time.sleep({pause}) or save(*given); main()"
    )
    return [sys.executable, "-c", script, "convert", "--workers=1", *map(str, arguments)]


def saved(dest):
    """The receipts of a conversion to one file."""
    return glob.glob(f".{dest}.staging/*/receipt-*")


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 2**22)
    monkeypatch.setattr("sparsewire.jobs.convert.TASKS_PER_SHARD", 1)


@pytest.fixture
def task_per_file(monkeypatch, small_tasks):
    monkeypatch.setattr("sparsewire.worker.cutting.MAX_TASK_BYTES", 100)


@pytest.fixture
def parsed(monkeypatch):
    """The file and the first byte of each small chunk that conversions parse."""
    monkeypatch.setattr("sparsewire.formats.records.reader.CHUNK_BYTES", 2000)
    seen, parse = [], converting.read_batch

    def noting(chunk, *rest, **options):
        seen.append((chunk.uri, chunk.offset))
        return parse(chunk, *rest, **options)

    monkeypatch.setattr(converting, "read_batch", noting)
    return seen


@pytest.mark.parametrize(
    "arguments",
    [
        ["out.lmdb"],
        ["out.rec.gz"],
        ["shards/"],
        pytest.param(["out.npz"], marks=pytest.mark.slow),
        pytest.param(["out@3.rec"], marks=pytest.mark.slow),
        pytest.param(["out.lmdb", "overwrite"], marks=pytest.mark.slow),
        pytest.param(["shards/", "overwrite"], marks=pytest.mark.slow),
        pytest.param(["out@3.rec", "overwrite"], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_killed_before_every_file_operation(tmp_path, arguments):
    script = Path(__file__).with_name("kill_sweep.py")
    done = subprocess.run(
        [sys.executable, script, tmp_path, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 6


@pytest.mark.slow
@pytest.mark.parametrize("dest", ["out.lmdb", "out.tfrecord"])
def test_killed_at_random_points_again_and_again(big_csv, dest):
    kills = 0
    while not os.path.exists(dest):
        before = saved(dest)

        def moved_on(before=before):
            return len(saved(dest)) > len(before)

        kills += kill_when(slowly(big_csv, dest), moved_on, within=0.25, seed=kills)
    if Path(f".{dest}.staging").exists():
        run_cli("convert", big_csv, dest, check=False)
    assert kills >= 2
    assert_whole(dest)


def test_a_second_run_is_refused_and_the_first_has_no_children_to_orphan(big_csv, caplog):
    import psutil

    caplog.set_level("INFO", "sparsewire")
    with subprocess.Popen(slowly(big_csv, "out.lmdb")) as first:
        try:
            while first.poll() is None and not saved("out.lmdb"):
                time.sleep(0.01)
            first.send_signal(signal.SIGSTOP)
            assert psutil.Process(first.pid).children() == []
            with pytest.raises(FileExistsError, match="another process is writing"):
                convert(big_csv, "out.lmdb", overwrite=True)
            with pytest.raises(FileNotFoundError):
                sw.read("out.lmdb")
        finally:
            first.kill()
    convert(big_csv, "out.lmdb")
    assert "Carrying on after" in caplog.text
    assert_whole("out.lmdb")


def test_ctrl_c_says_how_to_carry_on(big_csv):
    with subprocess.Popen(slowly(big_csv, "out.rec"), stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not saved("out.rec"):
            time.sleep(0.01)
        run.send_signal(signal.SIGINT)
        said = run.communicate()[1]
    assert (run.returncode, "Traceback" in said) == (1, False), said
    assert "Run the same command to carry on" in said
    convert(big_csv, "out.rec")
    assert_whole("out.rec")


@pytest.mark.parametrize("dest", ["out.lmdb", "out.rec", "out.npz"])
def test_a_full_disk_is_a_clear_failure_and_the_rerun_carries_on(big_csv, dest, caplog):
    caplog.set_level("INFO", "sparsewire")
    command = slowly(big_csv, dest, pause=0)
    done = subprocess.run(command, capture_output=True, text=True, **full_disk(12_000_000))
    assert (done.returncode, os.path.exists(dest)) == (1, False)
    assert f"cannot write {dest}" in done.stderr
    convert(big_csv, dest)
    assert "Carrying on after" in caplog.text
    assert_whole(dest)


def test_a_full_disk_leaves_nothing_of_an_lmdb_that_write_began():
    script = "import numpy, sparsewire; sparsewire.write(numpy.ones((999, 999)), 'out.lmdb')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **full_disk(10**6))
    assert b"StorageError: cannot write out.lmdb" in done.stderr
    assert os.listdir() == []


def write_parts(*first_ids):
    for number, first in enumerate(first_ids):
        ids = np.arange(first, first + 100)
        sw.write(random_csr(100), f"in/{number}.rec", ids=ids, overwrite=True)


def fail_in_the_last_file(dest):
    write_parts(0, 100, 900)
    os.truncate("in/2.rec", os.path.getsize("in/2.rec") - 3)
    with pytest.raises(sw.DataError, match=r"in/2\.rec, record 99"):
        convert("in", dest)


@pytest.mark.parametrize("dest", ["out.lmdb", "out.rec", "out/", "out.npz", "out@2.rec"])
def test_after_a_bad_file_is_mended_only_that_file_is_read_again(task_per_file, parsed, dest):
    fail_in_the_last_file(dest)
    sw.write(random_csr(50), "in/2.rec", ids=np.arange(200, 250), overwrite=True)
    parsed.clear()
    convert("in", dest)
    assert {uri for uri, _ in parsed} == {"in/2.rec"}
    assert sw.read(dest).ids.tolist() == list(range(250))


def test_a_part_whose_bytes_a_power_cut_lost_is_made_again(task_per_file):
    fail_in_the_last_file("out.rec")
    [part] = Path(".out.rec.staging").glob("*/part-0-00000")
    before = part.stat()
    part.write_bytes(bytes(before.st_size))
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.remove("in/2.rec")
    convert("in", "out.rec")
    assert sw.read("out.rec").ids.tolist() == list(range(200))


def test_work_is_thrown_away_if_a_finished_file_or_an_option_has_changed(task_per_file, caplog):
    fail_in_the_last_file("out.lmdb")
    write_parts(500, 600, 700)
    convert("in", "out.lmdb")
    assert sw.read("out.lmdb").ids.tolist() == list(range(500, 800))
    fail_in_the_last_file("other.lmdb")
    os.remove("in/2.rec")
    convert("in", "other.lmdb", dtype="float64")
    assert {batch.X.dtype.name for batch in sw.iter_batches("other.lmdb", 50)} == {"float64"}
    assert caplog.text.count("starts again") == 1


@pytest.mark.parametrize("dest", ["out.rec", "out/"])
def test_a_rerun_parses_only_the_rest_of_one_big_file(big_csv, parsed, monkeypatch, dest):
    monkeypatch.setattr("sparsewire.data.write.writer.SHARD_BYTES", 3_000_000)
    noting = converting.read_batch

    def interrupted(chunk, *rest, **options):
        if chunk.offset > 20_000_000:
            raise KeyboardInterrupt
        return noting(chunk, *rest, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(converting, "read_batch", interrupted)
        convert(big_csv, dest)
    parsed.clear()
    convert(big_csv, dest)
    assert min(offset for _, offset in parsed) > 15_000_000
    assert_whole(dest)


@pytest.mark.parametrize("dest", ["out.lmdb", "out/", "out@2.rec"])
def test_a_file_that_is_cut_while_it_is_read_is_an_error(monkeypatch, dest):
    monkeypatch.setattr("sparsewire.formats.records.reader.CHUNK_BYTES", 2000)
    sw.write(np.ones((5000, 9)), "in.rec")
    half, make = os.path.getsize("in.rec") // 2, converting._Encoded

    def cutting(*fields):
        os.truncate("in.rec", half)  # between two records
        return make(*fields)

    monkeypatch.setattr(converting, "_Encoded", cutting)
    with pytest.raises(OSError, match=r"in\.rec was changed"):
        convert("in.rec", dest, workers=1)
    assert os.listdir() == ["in.rec"]


@pytest.mark.parametrize("dest", ["out.lmdb", "out/", "out@2.rec", "out.npz"])
def test_a_file_that_changes_after_it_was_read_is_an_error(task_per_file, monkeypatch, dest):
    write_parts(0, 100)
    save = work.save_receipt

    def changing(tasks, number, receipt):
        if number:
            sw.write(random_csr(7), "in/0.rec", ids=np.arange(7), overwrite=True)
        save(tasks, number, receipt)

    monkeypatch.setattr(work, "save_receipt", changing)
    with pytest.raises(OSError, match=r"in/0\.rec was changed"):
        convert("in", dest, workers=1)
    with pytest.raises(FileNotFoundError):
        sw.read(dest)


@pytest.mark.parametrize("dest", ["out.rec", "out/", "out@2.rec"])
def test_what_the_first_release_left_unfinished_is_started_again(dest, caplog):
    write_parts(0, 100)
    staging = Path(f".{dest.rstrip('/')}.staging")
    sw.write(random_csr(30), staging / "rows-00000", ids=np.arange(30))
    mark = {"files": 0, "pieces": 1, "file_rows": 30, "rows": 30, "position": [0, 999]}
    state = {"latest": mark, "run": "a0000000", "staged": ["rows-00000"]}
    (staging / "state.json").write_text(json.dumps({"digests": ["", ""], "state": state}))
    first = {"out/": "out/part-a0000000-00000.rec", "out@2.rec": "out-00000-of-00002.rec"}
    if dest in first:  # it was killed while it put its shards in place
        Path(first[dest]).parent.mkdir(exist_ok=True)
        os.link(staging / "rows-00000", first[dest])
    with pytest.raises(sw.SparsewireError):
        sw.read(dest)
    convert("in", dest)
    assert sw.read(dest).ids.tolist() == list(range(200))
    assert "starts again" in caplog.text and not staging.exists()


def test_a_dead_run_gives_no_right_to_replace_a_whole_set():
    write_parts(0)
    storage.write_bytes(".out@8.rec.staging/begun", b"")
    sw.write(np.ones((9, 2)), "out@4.rec")
    with pytest.raises(FileExistsError, match="--overwrite"):
        convert("in", "out@8.rec")
    assert len(sw.read("out@4.rec")) == 9


def test_a_file_that_appears_during_the_run_is_not_overwritten(monkeypatch):
    write_parts(0)
    save = work.save_receipt

    def late(*arguments):
        Path("out.rec").write_text("mine")
        save(*arguments)

    monkeypatch.setattr(work, "save_receipt", late)
    for _ in range(2):
        with pytest.raises(FileExistsError):
            convert("in", "out.rec")
    assert Path("out.rec").read_text() == "mine"


def test_an_upload_that_fails_midway_carries_on_from_that_shard(
    task_per_file, parsed, aws, bucket, monkeypatch
):
    monkeypatch.setattr("sparsewire.jobs.conversion.commit.SMALL_PART_BYTES", 0)
    write_parts(0, 100, 200)
    for path, again in (("part-0-00002", {"in/2.rec"}), ("-last", set())):
        with faulty_s3(aws, monkeypatch, attempts=1) as proxy:
            proxy.inject(503, "PUT", path, times=None)
            with pytest.raises(OSError, match="00002"):
                convert("in", f"{bucket}/out/", overwrite=True)
        with pytest.raises(FileNotFoundError):
            sw.read(f"{bucket}/out/")
        assert not list(Path(os.environ["XDG_STATE_HOME"]).glob("sparsewire/staging/*/*/*"))
        parsed.clear()
        files = convert("in", f"{bucket}/out/").files
        assert {uri for uri, _ in parsed} == again
        assert sw.read(f"{bucket}/out/").ids.tolist() == list(range(300))
        for file in files:
            storage.remove(file)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_times_the_rows_take_no_more_memory_into_or_out_of_an_lmdb():
    def peak(*arguments):
        # ru_maxrss would start from this process's own peak, which the child inherits.
        script = (
            "import atexit; from sparsewire.cli import main\n"
            "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
        )
        status = subprocess.check_output([sys.executable, "-c", script, "convert", *arguments])
        return int(status.split(b"VmHWM:")[1].split()[0])

    sw.write(np.ones((25_000, 100)), "in.rec")
    into, out_of = [], []
    for copies in (4, 40):  # enough for the writer and the tasks to be at work together
        into.append(peak(*["in.rec"] * copies, "out.lmdb", "--overwrite", "--workers=2"))
        out_of.append(peak("out.lmdb", "out.rec", "--overwrite", "--workers=2"))
    os.remove("out.rec")
    os.remove("out.lmdb/data.mdb")
    assert into[1] <= 1.2 * into[0]
    assert out_of[1] <= 1.2 * out_of[0]
