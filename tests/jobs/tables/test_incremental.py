"""What a night scores, what it refuses, and what it leaves in the output."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import Ridge

import sparsewire as sw
from sparsewire.errors import UsageError
from sparsewire.jobs.job import Job
from support import lakes
from support.cli import invoke
from support.lakes import as_answers, ticket_model, tickets

KINDS = ["folder", "delta", "iceberg"]


def scored(predictions):
    return sorted(predictions.ids.tolist()) if len(predictions) else []


def filled(site, kind, name="tickets"):
    data = site.make(kind, name)
    for ids, day in [([1, 2], "a"), ([3], "a"), ([4, 5], "b")]:
        data.add(tickets(ids, day))
    return data


def test_a_mirror_scores_only_what_has_changed(site):
    data, output = filled(site, "folder"), site.make("folder", "scores")
    assert scored(site.score(data, output)) == [1, 2, 3, 4, 5]
    untouched = [(uri, os.stat(uri)) for uri in output.list_files() if "dt=b" in uri]
    data.change(3)
    data.add(tickets([6], "a"))
    assert scored(site.score(data, output, name="nightly")) == [3, 6]
    assert [(uri, os.stat(uri).st_ino) for uri, _ in untouched] == [
        (u, s.st_ino) for u, s in untouched
    ]
    assert scored(site.score(data, output, name="nightly")) == []
    assert Job.attach("nightly").summary()["rows"] == 2
    data.remove("a")
    assert scored(site.score(data, output, name="nightly")) == []
    site.check(output, data.rows.values())
    assert sorted(os.listdir(output.uri)) == ["_sparsewire", "dt=b"]
    assert len(os.listdir(f"{output.uri}_sparsewire")) == 3 + 1  # the commits, and one record
    os.remove(output.list_files()[0])
    assert scored(site.score(data, output)) == [4, 5]
    site.check(output, data.rows.values())


def test_append_keeps_what_has_gone_and_refuses_a_change(site):
    data, output = filled(site, "folder"), site.make("folder", "scores")
    site.score(data, output, "append")
    everything = dict(data.rows)
    data.remove("a")
    data.remove("b")
    assert scored(site.score(data, output, "append")) == []
    data.add(tickets([6], "c"))
    day = lakes.Folder(f"{data.uri}dt=c")  # as a scheduler would name it
    assert scored(site.score(day, output, "append")) == [6]
    site.check(output, [*everything.values(), *data.rows.values()])
    with pytest.raises(UsageError, match="keeps the answers of files that have gone"):
        site.score(data, output, "mirror")
    with pytest.raises(FileNotFoundError):
        site.score(lakes.Folder(f"{data.uri}dt=d"), output, "append")
    data.change(6)
    with pytest.raises(UsageError, match=r"dt=c/.* has changed since it was scored"):
        site.score(data, output, "append")


@pytest.mark.parametrize("kind", ["folder", "delta"])
def test_append_refuses_plain_files_that_were_compacted(site, kind):
    data, output = filled(site, "folder"), site.make(kind, "scores")
    site.score(data, output, "append")
    data.compact()
    with pytest.raises(UsageError, match="would answer them twice"):
        site.score(data, output, "append")
    site.check(output, data.rows.values())


@pytest.mark.parametrize("kind", KINDS)
def test_another_model_is_refused_until_it_backfills(site, kind, tmp_path):
    data, output, other = filled(site, "folder"), site.make(kind, "scores"), ticket_model(9.0)
    site.score(data, output, None, name=f"before-{kind}")
    with pytest.raises(UsageError, match=r"another model.*overwrite=True"):
        site.score(data, output, model=other)
    options = {"model": other, "overwrite": True, "keep": "text", "name": f"after-{kind}"}
    summary = site.score(data, output, **options).summary
    site.check(output, data.rows.values(), other)
    assert sorted(output.read()["text"]) == sorted(row["text"] for row in data.rows.values())
    Job.attach(f"before-{kind}").results()  # it has committed once, and so does not again
    site.check(output, data.rows.values(), other)
    page = tmp_path / "shift.html"
    assert (
        invoke("job", "report", f"after-{kind}", page, "--compare", f"before-{kind}").exit_code == 0
    )
    assert summary["model"]["digest"][:12] in page.read_text()
    stated = {name: summary[name] for name in ("model", "settings", "input")}
    assert stated["settings"]["keep"] == ["text"] and stated["input"]["files"] == 3
    for uri in output.list_files():
        assert json.loads(pq.read_schema(uri).metadata[b"sparsewire"]) == stated
    if kind == "folder":
        commit = json.loads((tmp_path / "scores/_sparsewire/commit-000002.json").read_text())[
            "provenance"
        ]
    elif kind == "delta":
        commit = json.loads(next(output.table.history())["sparsewire"])
    else:
        commit = json.loads(output.table.current_snapshot().summary["sparsewire"])
    assert commit == {"job": f"after-{kind}", **stated}


def test_other_settings_inputs_and_rows_are_refused(site, tmp_path):
    data, output = filled(site, "folder"), site.make("folder", "scores")
    site.score(data, output, None, partition_by=None)
    with pytest.raises(FileExistsError, match="does not say which files"):
        site.score(data, output, partition_by=None)
    site.score(data, output, overwrite=True)
    site.check(output, data.rows.values())
    for given, options, fault in [
        (data, {"top_k": 2}, "top_k was not given, and is now 2"),
        (data, {"partition_by": None}, r"partition_by was \['dt'\]"),
        (data, {"incremental": None}, "holds rows.*give incremental="),
        (filled(site, "folder", "other"), {}, "the answers to another input"),
    ]:
        with pytest.raises(sw.SparsewireError, match=fault):
            site.score(given, output, **options)
    shutil.move(tmp_path / "tickets", tmp_path / "moved")
    assert scored(site.score(lakes.Folder(tmp_path / "moved"), output)) == []
    site.check(output, data.rows.values())


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"incremental": True}, "'mirror' or 'append'"),
        ({"incremental": "mirror", "output": "out.csv"}, "Give a folder"),
        ({"incremental": "mirror", "batch_size": "all"}, "rows beside it"),
        ({"incremental": "mirror", "data": ["some text"]}, "keeps track of files"),
        ({"partition_by": "dt", "data": ["some text"]}, "a stream has none"),
        ({"partition_by": ["dt", "DT"]}, "different names"),
        ({"partition_by": "text"}, r"not a partition of .* It has 'dt'.*keep="),
        ({"output_format": "iceberg"}, "through its catalog"),
        ({"output": "iceberg://lake/db.t", "output_format": "csv"}, "through its catalog"),
        ({"output": "iceberg://lake/none.t"}, "no database 'none'"),
        ({"output": "tickets/out/", "output_format": "delta"}, "inside the input"),
    ],
)
def test_what_cannot_work_is_refused_before_any_scoring(site, monkeypatch, options, fault):
    monkeypatch.chdir(site.root)
    filled(site, "folder"), site.catalog
    with pytest.raises(UsageError, match=fault):
        sw.transform(site.archive, **({"data": "tickets/", "output": "out/"} | options))
    assert not os.path.exists("out")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_compacting_the_input_changes_no_row_and_scores_none_again(site, kind, monkeypatch):
    data, output = filled(site, kind), site.make(kind, "scores")
    monkeypatch.chdir(site.root)
    data.uri, output.uri = (each.uri.removeprefix(f"{site.root}/") for each in (data, output))
    site.score(data, output, "append")
    data.compact()
    assert scored(site.score(data, output, "append")) == []
    everything = dict(data.rows)
    data.add(tickets([6], "b"))
    data.compact()  # now one file has rows with an answer, and one without
    data.remove("a")
    assert scored(site.score(data, output, "append")) == [4, 5, 6]
    site.check(output, (everything | data.rows).values())
    data.change(6)
    with pytest.raises(UsageError, match="updated, deleted or overwritten"):
        site.score(data, output, "append")
    data.expire()
    with pytest.raises(UsageError, match="might be scored twice"):
        site.score(data, output, "append")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_an_output_may_be_compacted_and_lose_its_history(site, kind):
    data, output = filled(site, "folder"), site.make(kind, "scores")
    site.score(data, output)
    data.add(tickets([6], "c"))
    job = site.submit(data, output).wait()
    output.compact()
    assert scored(job.results()) == [6]
    output.expire()
    data.change(3)
    assert scored(site.score(data, output)) == [1, 2, 3]
    site.check(output, data.rows.values())
    output.table.delete("id = 4")
    with pytest.raises(FileExistsError, match="changed by something else"):
        site.score(data, output)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first_night", [True, False])
def test_a_rival_that_commits_at_the_last_moment(site, kind, first_night, monkeypatch):
    from sparsewire.jobs.tables import commit

    data, output = filled(site, "folder"), site.make(kind, "scores")
    if not first_night:
        site.score(data, output)
    data.add(tickets([6], "c"))
    slow = site.submit(data, output).wait()
    data.add(tickets([7], "c"))
    rivals, save_record = [site.submit(data, output).wait()], commit.save_record

    def save_late(*arguments):
        if rivals:
            rivals.pop().results()
        save_record(*arguments)

    monkeypatch.setattr(commit, "save_record", save_late)
    with pytest.raises(sw.JobError, match="changed by another run"):
        slow.results()
    site.check(output, data.rows.values())
    assert len(list(site.root.rglob("part-*.*-*"))) == len(output.list_files()) == 5
    assert len(list(site.root.rglob("record"))) == 1


def test_a_later_file_is_fitted_to_the_tables_columns(site):
    data, output = site.make("folder", "tickets"), site.make("folder", "scores")

    def night(ticket, age):
        data.add(tickets([ticket], str(ticket)).append_column("age", pa.array([age])))
        site.score(data, output, keep=["age", "dt"], on_error="mark", max_errors=9)

    night(1, 30)
    night(2, 41.0)
    night(3, None)
    assert pq.read_table(output.uri)["age"].to_pylist() == [30, 41, None]
    assert len({str(pq.read_schema(uri).remove_metadata()) for uri in output.list_files()}) == 1
    with pytest.raises(sw.DataError, match=r"'age' is int64.*overwrite=True"):
        night(4, 0.5)
    assert len(pq.read_table(output.uri)) == 3


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_kept_columns_of_any_type_and_odd_partitions(site, kind):
    days = ["a b/é%:", None]
    more = {
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "count": pa.array([1, 2], pa.uint16()),
        "at": pa.array([0, 10**9], pa.timestamp("ns", "Europe/Paris")),
        "local": pa.array([0, 1], pa.timestamp("s")),
        "tags": pa.array([["a"], []], pa.large_list(pa.large_string())),
    }
    rows = pa.table({"ticket_id": [1, 2], "text": ["refund", "crash"], "dt": days, **more})
    pq.write_to_dataset(rows, site.root / "tickets", ["dt"])
    data, output = site.make("folder", "tickets"), site.make(kind, "scores")
    site.score(data, output, keep=list(more), explain=2)
    found = sorted(output.read_arrow().to_pylist(), key=lambda row: row["id"])
    for name in ("dt", *more):
        assert [row[name] for row in found] == rows[name].to_pylist()
    assert found[0]["reasons"][0]["feature"] == "refund"
    shutil.rmtree(next((site.root / "tickets").glob("dt=a*")))
    site.score(data, output, keep=list(more), explain=2)
    assert output.read_arrow()["id"].to_pylist() == [2]


def test_table_objects_need_no_configured_catalog(site, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("own", uri=f"sqlite:///{tmp_path}/own.db", warehouse=str(tmp_path))
    catalog.create_namespace("db")
    data, output = lakes.Iceberg(catalog, "tickets"), lakes.Iceberg(catalog, "scores")
    columns = [
        ("note", pa.string()),
        ("id", pa.int64()),
        ("dt", pa.string()),
        ("predicted_label", pa.string()),
    ]
    table = catalog.create_table(output.name, pa.schema(columns))
    for ticket in (1, 2):
        data.add(tickets([ticket], "a"))
        options = {"id_column": "ticket_id", "text_column": "text", "partition_by": "dt"}
        sw.transform(site.archive, data.table, table, incremental="append", **options)
    assert output.read_arrow().sort_by("id").to_pydict() == {
        "note": [None, None],
        "id": [1, 2],
        "dt": ["a", "a"],
        "predicted_label": ticket_model()
        .predict([row["text"] for row in data.rows.values()])
        .tolist(),
    }


@pytest.mark.parametrize(
    ("suffix", "format", "options"),
    [
        ("csv", "csv", {}),
        ("rec", "jsonl", {}),
        ("rec", "parquet", {"environment": {"SPARSEWIRE_N_FEATURES": "2"}}),
    ],
)
def test_many_small_files_without_ids_keep_their_order(tmp_path, suffix, format, options):
    X = np.arange(160.0).reshape(80, 2)
    model, output = Ridge().fit(X, X[:, 0]), tmp_path / "out"

    def night(numbers):
        for number in numbers:
            path = tmp_path / f"in/{number // 20}/{number:02d}.{suffix}"
            sw.write(
                X[2 * number : 2 * number + 2], path, overwrite=True
            ) if suffix == "rec" else write_csv(path, number)
        return sw.transform(
            model,
            tmp_path / "in",
            f"{output}/",
            output_format=format,
            incremental="mirror",
            **options,
        )

    def write_csv(path, number):
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(X[2 * number : 2 * number + 2], columns=["a", "b"]).to_csv(path, index=False)

    night([n for n in range(40) if n != 17])
    X[6] += 0.5
    assert len(night([17, 3])) == 4
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": lambda p: pd.read_json(p, lines=True),
    }[format]
    found = pd.concat(map(read, sorted(output.glob("part-*"))))
    np.testing.assert_allclose(found.iloc[:, 0], model.predict(X))


def test_data_in_memory_goes_into_a_table_once(site):
    frame, output = tickets(range(4), "a").to_pandas(), site.make("delta", "scores")
    options = lakes.OPTIONS | {"output_format": "delta", "keep": "dt"}
    sw.transform(site.archive, frame, output.uri, **options)
    with pytest.raises(FileExistsError, match="holds rows"):
        sw.transform(site.archive, frame, output.uri, **options)
    sw.transform(site.archive, frame[:2], output.uri, overwrite=True, **options)
    assert [row[0] for row in as_answers(output.read())] == [0, 1]
    sw.transform(site.archive, frame[:0], output.uri, overwrite=True, **options)
    assert output.read_arrow().num_rows == 0


def test_no_file_but_its_own_parts_is_ever_removed_or_joined(site):
    data, output = filled(site, "folder"), site.make("folder", "scores")
    site.score(data, output)
    for place, format in [("", None), ("", "delta"), ("v2/", "parquet"), ("more.parquet", None)]:
        with pytest.raises(FileExistsError, match="a table that runs add to"):
            sw.transform(
                site.archive, ["text"], output.uri + place, output_format=format, overwrite=True
            )
    for folder, options in [("backup", {"overwrite": True}), ("dt=copy", {})]:
        shutil.copytree(f"{output.uri}dt=b", copy := site.root / "scores" / folder)
        with pytest.raises(FileExistsError, match=folder):
            site.score(data, output, **options)
        assert len(os.listdir(copy)) == 1
        shutil.rmtree(copy)
    site.score(data, inner := site.make("delta", "lake/v=1"))
    with pytest.raises(FileExistsError, match="would be read as part of the table"):
        site.score(data, site.make("folder", "lake"), overwrite=True)
    with pytest.raises(FileExistsError, match="is no Delta table"):
        site.score(data, site.make("delta", "lake"), overwrite=True)
    site.check(inner, data.rows.values())


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_is_never_its_own_output(site, kind):
    data = filled(site, kind)
    with pytest.raises(UsageError, match="input"):
        site.score(data, data, overwrite=True)


def test_append_refuses_a_day_that_is_loaded_again_until_its_answers_are_deleted(site):
    data, output = filled(site, "delta"), site.make("folder", "scores")
    site.score(data, output, "append")
    data.remove("b")
    site.score(data, output, "append")
    data.add(tickets([5, 4], "b", edition=1))
    with pytest.raises(UsageError, match="would answer them twice"):
        site.score(data, output, "append")
    shutil.rmtree(f"{output.uri}dt=b")
    assert scored(site.score(data, output, "append")) == [4, 5]
    site.check(output, data.rows.values())


def test_append_refuses_an_overwrite_that_the_metadata_log_has_forgotten(site):
    data, output = filled(site, "iceberg"), site.make("folder", "scores")
    site.score(data, output, "append", id_column=None)
    data.table.transaction().set_properties(
        {"write.metadata.previous-versions-max": "1"}
    ).commit_transaction()
    data.table.overwrite(data.read_arrow())
    for ticket in (7, 8):
        data.add(tickets([ticket], "c"))
    with pytest.raises(UsageError, match="updated, deleted or overwritten"):
        site.score(data, output, "append", id_column=None)


def test_a_mirror_of_one_day_does_not_drop_the_others(site):
    data, output = filled(site, "folder"), site.make("folder", "scores")
    site.score(data, output)
    with pytest.raises(UsageError, match=r"dt=a/.* still exists"):
        site.score(lakes.Folder(f"{data.uri}dt=b"), output)


@pytest.mark.parametrize("kind", KINDS)
def test_partitions_that_looked_like_numbers_and_a_night_of_bad_rows(site, kind):
    data, output = site.make("folder", "tickets"), site.make(kind, "scores")
    for ticket, month in enumerate(["12", "01", "11"]):
        rows = tickets([ticket], month)
        data.add(rows.set_column(1, "text", pa.nulls(1, pa.string())) if ticket == 2 else rows)
        found = site.score(data, output, on_error="mark")
    assert found.summary["marked"] == 1
    frame = lakes.read_with_duckdb(output.list_files(), site.root, hive=kind != "iceberg")
    assert frame.sort_values("id")["dt"].tolist() == ["12", "01", "11"]
    assert frame["predicted_label"].isna().sum() == frame["error"].notna().sum() == 1


def test_a_partition_has_the_type_that_all_paths_give_it(site):
    data, output = site.make("folder", "tickets"), site.make("folder", "scores")
    for ticket, store in enumerate(["1", "A", "2"]):
        data.add(tickets([ticket], store))
        found = site.score(data, output, keep="dt", partition_by=None, overwrite=ticket == 1)
    assert found.kept["dt"].to_pylist() == ["2"]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_an_empty_table_of_the_users_keeps_its_columns(site, kind):
    data, output = filled(site, "folder"), site.make(kind, "scores")
    schema = pa.schema([("id", pa.int32()), ("reviewed_by", pa.string()), ("dt", pa.string())])
    if kind == "delta":
        lakes.deltalake.DeltaTable.create(output.uri, schema, partition_by="dt")
    else:
        site.catalog.create_table(output.name, schema)
    site.score(data, output)
    site.check(output, data.rows.values())
    found = output.read_arrow()
    assert found["id"].type == pa.int32() and found["reviewed_by"].null_count == 5
