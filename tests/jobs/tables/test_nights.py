"""Random nights against the model's own predict: no row is skipped, and none is there twice."""

import itertools
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import sparsewire as sw
from support import lakes
from support.lakes import as_answers, expected_answers, killed_at, tickets

DAYS = [f"2026-01-0{day}" for day in range(1, 5)]
KINDS = ["folder", "delta", "iceberg"]
SEEDS = int(os.environ.get("NIGHTS_SEEDS", 1))


def change_input(data, rng, ids, appending):
    """Returns the ids that were added."""
    added = set()
    for _ in range(rng.randint(0, 3)):
        what = rng.choice(["add", "add", "change", "remove", "compact"])
        days = sorted({row["dt"] for row in data.rows.values()})
        if what == "add" or not days:
            new = [next(ids) for _ in range(rng.randint(1, 6))]
            data.add(tickets(new, rng.choice(DAYS)))
            added |= set(new)
        elif what == "remove" and len(days) > 1:
            data.remove(rng.choice(days))
        elif what == "change" and not appending:
            data.change(rng.choice(sorted(data.rows)))
        elif what == "compact" and not (appending and isinstance(data, lakes.Folder)):
            data.compact()
    return added


def assert_no_row_twice(output):
    found = [answer[0] for answer in as_answers(output.read())]
    assert len(found) == len(set(found))


def collect_side_by_side(jobs):
    def collect(job):
        try:
            return job.results()
        except sw.JobError as error:
            assert "another run" in str(error)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(collect, jobs))


def run_nights(site, source, target, mode, seed, nights):
    rng, ids = random.Random(f"{source} {target} {mode} {seed}"), itertools.count(100)
    data, output = site.make(source, "tickets"), site.make(target, "scores")
    data.add(tickets(range(5), DAYS[0]))
    certain, possible = {}, {}  # the rows that an appended output must hold, and those that it may
    for night in range(nights):
        change_input(data, rng, ids, mode == "append")
        mishap = rng.choice(["none", "kill", "kill", "rival", "optimize"])
        if mishap == "kill":
            job, before = site.submit(data, output, mode).wait(), as_answers(output.read())
            with killed_at(rng.randrange(8), site.root):
                job.results()
            assert_no_row_twice(output)
            if target != "folder" and mode == "mirror":
                assert as_answers(output.read()) in (before, expected_answers(data.rows.values()))
        elif mishap == "rival":
            jobs, possible = [site.submit(data, output, mode).wait()], possible | data.rows
            change_input(data, rng, ids, mode == "append")
            assert any(
                each is not None
                for each in collect_side_by_side([*jobs, site.submit(data, output, mode).wait()])
            )
            assert_no_row_twice(output)
        elif mishap == "optimize" and target != "folder" and output.exists():
            output.compact()
        possible |= data.rows
        if mishap == "kill" and night < nights - 1 and rng.random() < 0.5:
            continue  # the input moves on before anyone clears up
        site.score(data, output, mode)
        found = as_answers(output.read())
        if mode == "mirror":
            assert found == expected_answers(data.rows.values())
            continue
        certain |= data.rows
        assert_no_row_twice(output)
        assert set(expected_answers(certain.values())) <= set(found)
        assert set(found) <= set(expected_answers(possible.values()))
    by_duckdb = lakes.read_with_duckdb(output.list_files(), site.root, hive=target != "iceberg")
    assert as_answers(by_duckdb) == found


@pytest.mark.parametrize("kind", KINDS)
def test_random_nights(site, kind):
    run_nights(site, kind, kind, "mirror", 0, nights=3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, SEEDS + 1))
@pytest.mark.parametrize("mode", ["mirror", "append"])
@pytest.mark.parametrize("source", KINDS)
def test_many_random_nights(site, source, mode, seed):
    run_nights(site, source, KINDS[(KINDS.index(source) + seed) % 3], mode, seed, nights=6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_every_step_of_a_commit(site, tmp_path_factory, kind):
    data, output = site.make("folder", "tickets"), site.make(kind, "scores")
    for number, day in enumerate(DAYS[:3]):
        data.add(tickets(range(10 * number, 10 * number + 3), day))
    site.score(data, output)
    before = as_answers(output.read())
    data.change(0)
    data.remove(DAYS[1])
    data.add(tickets(range(40, 44), DAYS[3]))
    after, job = expected_answers(data.rows.values()), site.submit(data, output).wait()
    shutil.copytree(site.root, saved := tmp_path_factory.mktemp("saved") / "site")
    for step in itertools.count():
        with killed_at(step, site.root) as made:
            job.results()
        seen = as_answers(output.read())
        if kind == "folder":  # it changes one file at a time
            assert set(seen) <= set(before) or set(seen) <= set(after)
            assert_no_row_twice(output)
        else:
            assert seen in (before, after)
        job.results()
        assert as_answers(output.read()) == after
        if "killed" not in made:
            break
        shutil.rmtree(site.root / ("warehouse" if kind == "iceberg" else "scores"))
        shutil.copytree(saved, site.root, dirs_exist_ok=True)
        if kind == "iceberg":
            site.catalog.engine.dispose()  # SQLite would go on with the pages that it has read
    assert step >= 5
