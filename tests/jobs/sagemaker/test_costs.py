"""Estimates, advice and the bill."""

from datetime import datetime, timedelta

import pytest

import sparsewire as sw
from sparsewire.aws import checks
from sparsewire.aws.instances import Price
from sparsewire.jobs.sagemaker import costs
from sparsewire.worker import cutting
from support.common import random_csr

PRICE = Price(0.25, "USD")


def test_time_cost_and_advice(monkeypatch):
    def describe(tasks, instances, price, seconds=lambda instances: 8 * 3600 / 4 / instances):
        monkeypatch.setattr(costs, "fetch_price", lambda kind, region: price)
        options = {"instance_type": "ml.m5.xlarge", "instance_count": instances, "region": ""}
        return costs.describe_costs(costs.estimate_costs(options, tasks, seconds))

    # Eight hours of one core are one hour on each of two instances with four.
    lines = describe(500, 2, PRICE)
    assert lines == {
        "Time": "about 64 min on 2 x ml.m5.xlarge, of which 4 min to start",
        "Cost": "about 2.07 instance-hours, or 0.52 USD at the list price",
        "Advice": "12 x ml.m5.xlarge, for about 14 min",
    }
    few_files = describe(3, 8, None)
    assert "on 3 x" in few_files["Time"] and few_files["Advice"].startswith("3 x")
    assert few_files["Cost"].startswith("about 2.10 instance-hours (a price needs")
    unmeasured = describe(500, 2, PRICE, seconds=None)
    assert unmeasured == {"Cost": "0.50 USD an hour, for 2 x ml.m5.xlarge"}


def test_the_bill_starts_with_the_instances_and_not_with_the_job():
    start = datetime(2026, 5, 1)
    job = {
        "CreationTime": start - timedelta(minutes=5),
        "TransformResources": {"InstanceCount": 4, "InstanceType": "ml.m5.xlarge"},
        "TransformEndTime": start + timedelta(minutes=9),
    }
    assert costs.billed_seconds(job) is None
    job["TransformStartTime"] = start
    bill = costs.describe_bill(job, costs.billed_seconds(job))
    assert bill == "9 min on 4 x ml.m5.xlarge, 0.60 instance-hours"


def test_a_small_job_on_large_instances(service, case, monkeypatch, capsys, caplog):
    monkeypatch.setattr(costs, "fetch_price", lambda kind, region: Price(5.53, "USD"))
    monkeypatch.setattr(checks, "fetch_quota", lambda kind, region: 2)
    on = service.target(instance_type="ml.m5.24xlarge", instance_count=8)
    case.submit(on, dry_run=True, rehearse=True)
    printed = capsys.readouterr().out
    assert "1.47 USD" in printed or "1.48 USD" in printed  # two minutes each, to start
    assert "Advice:    1 x ml.m5.24xlarge" in printed and "a rough estimate" in printed
    assert [line.split(":")[0] for line in printed.splitlines()[-3:]] == ["Time", "Cost", "Advice"]
    assert "CreateModel" not in printed and "{" not in printed
    assert "before an instance had started" in caplog.text
    assert "'ml.m5.24xlarge for transform job usage' is 2" in caplog.text


@pytest.mark.parametrize("name", ["in.libsvm", "in.libsvm.gz", "in.rec", "in.npy", "in.npz"])
def test_rows_are_estimated_from_the_head(
    service, case, slow_rows, monkeypatch, capsys, caplog, name
):
    monkeypatch.setattr(cutting, "HEAD_BYTES", 100_000)
    slow_rows(4.8)
    X = random_csr(5000, 40)
    sw.write(X.toarray() if name == "in.npy" else X, f"s3://test-bucket/{name}")
    case.submit(service.target(), f"s3://test-bucket/{name}", dry_run=True, rehearse=True)
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Time:")]
    assert int(line.split()[2]) == pytest.approx(104, abs=15)  # 24,000 s over four cores
    assert "before an instance had started" not in caplog.text
