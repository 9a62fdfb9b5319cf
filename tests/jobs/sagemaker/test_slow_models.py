"""Tasks and requests are sized by the rehearsal's rate, and the estimate follows from the tasks."""

import re

import pytest

import sparsewire as sw
from sparsewire import storage
from sparsewire.jobs.verify import verify_job
from support.cli import plan_as_json
from support.reviews import Reviews

ABOUT_FIVE_MINUTES = 360


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    return Reviews(tmp_path_factory.mktemp("reviews"))


def upload(reviews, name, folder):
    """One file that cannot be entered in the middle."""
    frame = reviews.frame[["review_id", "text"]]
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(folder / name, index=False)
    storage.copy(str(folder / name), uri := f"s3://test-bucket/{name}")
    return uri


def count_rows_by_task(job):
    finished = verify_job(job._manifest)
    return [finished.count_rows(number) for number in sorted(finished.receipts)]


def read_time(printed):
    """A dry run's minutes of scoring, and the instances that they are for."""
    line = r"Time: +about (\d+) min on (\d+) x \S+, of which 4 min to start"
    minutes, instances = map(int, re.search(line, printed).groups())
    return minutes - 4, instances


@pytest.mark.parametrize("name", ["in.parquet", "in.csv.gz"])
def test_one_file_is_cut_into_ranges_of_minutes(service, reviews, slow_rows, tmp_path, name):
    slow_rows(20)
    on = service.target(instance_type="ml.m5.large")
    job = sw.submit(reviews.archive, upload(reviews, name, tmp_path), id_column="review_id", on=on)
    found = job.results()
    assert found.values.tolist() == reviews.expected.tolist()
    assert found.ids.astype(int).tolist() == reviews.frame.review_id.tolist()
    rows = count_rows_by_task(job)
    assert 20 * max(rows) <= ABOUT_FIVE_MINUTES and len(rows) == len(service.scored[0]) < 25


@pytest.mark.parametrize("name", ["in.parquet", "in.csv.gz"])
def test_instances_share_the_ranges(service, reviews, slow_rows, tmp_path, capsys, name):
    slow_rows(64)  # 320 minutes in all
    uri = upload(reviews, name, tmp_path)
    for count in (1, 4):
        on = service.target(instance_count=count)
        sw.submit(reviews.archive, uri, id_column="review_id", on=on, dry_run=True)
        assert read_time(capsys.readouterr().out) == (pytest.approx(320 / 4 / count, abs=5), count)


def test_instances_cannot_share_one_task(service, reviews, slow_rows, capsys):
    slow_rows(1800)
    sw.submit(reviews.archive, ["good"], on=service.target(instance_count=4), dry_run=True)
    assert read_time(capsys.readouterr().out) == (30, 1)


def test_the_payload_of_records_is_lowered(service, case, slow_rows, uncounted):
    storage.write_bytes("s3://test-bucket/in.rec", body := sw.encode(case.X) * 200)
    slow_rows(seconds := 300 / (2.5e6 / len(body) * 80_000))  # five minutes for 2.5 MB
    found = plan_as_json(case.archive, "s3://test-bucket/in.rec", *service.flags, "--instances", 4)
    job, estimate = found["requests"]["CreateTransformJob"], found["estimate"]
    assert (job["MaxPayloadInMB"], job["TransformInput"]["SplitType"]) == (2, "RecordIO")
    assert read_time(found["text"]) == (pytest.approx(80_000 * seconds / 4 / 60, abs=1), 1)
    assert estimate["seconds"] == pytest.approx(240 + 80_000 * seconds / 4, rel=0.02)
    assert (estimate["instances"], estimate["rows"]) == (1, pytest.approx(80_000, rel=0.02))


@pytest.mark.parametrize("given", ["in memory", "small file", "large file"])
def test_records_that_are_too_slow_for_the_least_payload(service, case, slow_rows, request, given):
    if given == "large file":
        request.getfixturevalue("uncounted")
    slow_rows(6)
    data = None if given == "in memory" else case.upload(["in.rec"])
    job = case.submit(service.target(instance_type="ml.m5.large"), data, rehearse=True)
    case.check(job.results())
    assert 6 * max(count_rows_by_task(job)) <= ABOUT_FIVE_MINUTES
