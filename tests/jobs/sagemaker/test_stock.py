"""Choosing the stock image. tests/image/stock_jobs.py runs jobs on its stack."""

import pytest

import sparsewire as sw
from sparsewire.image import bundle, native, stock
from sparsewire.image.context import image_tag
from sparsewire.worker.settings import Settings
from support.cli import invoke
from support.common import assert_same_matrix
from support.service import keys, push_image


@pytest.fixture(autouse=True)
def _no_wheels(monkeypatch):
    monkeypatch.setattr(bundle, "gather_wheels", lambda lines, preferred: [])
    monkeypatch.setattr(bundle, "fetch_wheels", lambda wanted: {})
    monkeypatch.setattr(native, "_find_obstacle", lambda modules: None)  # these tests run anywhere


def container(service, case, **options):
    on = service.target(image=options.pop("image", None))
    job = sw.prepare(case.archive, case.X, on=on, rehearse=False, **options)
    return job.requests["Model"]["PrimaryContainer"]


def test_a_pushed_image_comes_before_the_stock_one(service, case, caplog):
    assert container(service, case)["Image"] == stock.image_uri("us-east-1")
    assert "runs on AWS's stock" in caplog.text
    caplog.clear()
    image = push_image(image_tag(case.info), repository="sagemaker-sparsewire")
    assert container(service, case)["Image"] == image
    assert container(service, case, image="stock")["Image"] == stock.image_uri("us-east-1")
    assert "runs on AWS's stock" not in caplog.text


def test_the_users_variables_are_kept_for_our_server(service, case):
    own = {"SAGEMAKER_MODEL_SERVER_WORKERS": "3", "TZ": "UTC"}
    variables = container(service, case, image="stock", environment=own)["Environment"]
    assert variables["SAGEMAKER_MODEL_SERVER_WORKERS"] == "1" and variables["TZ"] == "UTC"
    assert Settings.from_environ(variables) == Settings(workers=3, statistics=True)


def test_a_refusal_comes_before_anything_is_written(service, case, monkeypatch):
    def no_wheel(lines, preferred):
        raise stock.Unsuited("there is no wheel.")

    monkeypatch.setattr(bundle, "gather_wheels", no_wheel)
    with pytest.raises(sw.JobError, match=r"(?s)there is no wheel.*sparsewire image push"):
        case.submit(service.target(image=None))
    assert keys("s3://test-bucket/") == service.models == []


def test_a_dry_run_fetches_no_wheel_but_refuses_what_cannot_be_one(
    service, case, tmp_path, monkeypatch, capsys
):
    for name in ("gather_wheels", "fetch_wheels"):
        monkeypatch.setattr(bundle, name, lambda *given: pytest.fail("pip was asked"))
    case.submit(service.target(image="stock"), dry_run=True)
    assert "Image:     AWS's stock image" in capsys.readouterr().out
    (needs := tmp_path / "needs.txt").write_text("ours @ git+https://example.com/ours.git\n")
    with pytest.raises(sw.JobError, match="by name and version only"):
        case.submit(service.target(image="stock"), dry_run=True, requirements=needs)


def test_an_archive_without_the_bundle_is_not_resumed_on_it(service, case):
    sw.prepare(
        case.archive, case.X, ids=case.ids, on=service.target(), name="scores", rehearse=False
    )
    with pytest.raises(sw.JobError, match="not made for the stock image"):
        case.submit(service.target(image="stock"))


def test_a_conversion_runs_on_it_and_is_deleted_whole(service, case, tmp_path):
    sw.write(case.X, tmp_path / "in.libsvm")
    on = service.target(image="stock")
    files = sw.convert(tmp_path / "in.libsvm", "s3://test-bucket/out/", on=on, name="once")
    assert_same_matrix(sw.read(files).X.astype("float32"), case.X)
    invoke("job", "delete", "once")
    assert keys("s3://test-bucket/") == files
