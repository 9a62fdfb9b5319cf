"""Every kind of pipeline, on every form of input, gives the pipeline's own answers."""

import io
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparsewire.batch.frames import as_table, is_tabular
from sparsewire.batch.reading import Reading
from sparsewire.data.source.source import open_source
from sparsewire.model.inputs.checks import check_table
from sparsewire.results.predictions import concat_predictions
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.models import assert_same_answers
from support.pipelines import BODIES, BOOSTERS, FILES, NEW, TABLES, TEXT, columns_for, fitted
from support.tables import iter_marked

CASES = TEXT | TABLES | BOOSTERS
NAMES = [*TEXT, *TABLES, *(pytest.param(name, marks=pytest.mark.peers) for name in BOOSTERS)]


@cache
def engine_for(name):
    engine = Engine(fitted(name)[0], Settings(method=("predict_proba",), model_dir="absent"))
    engine.prove()
    return engine


def score(engine, tables):
    return concat_predictions(part for each in tables for part in engine.score(each))


def through_parquet(table):
    """As a job carries data that was in memory."""
    buffer = io.BytesIO()
    pq.write_table(table.features, buffer, row_group_size=7)
    return type(table)(pq.read_table(buffer), table.ids, kept=table.kept)


IN_MEMORY = {
    "frame": lambda frame: frame.set_axis(frame.index[::-1]),
    "arrow": pa.Table.from_pandas,
    "dicts": lambda frame: frame.to_dict("records"),
}


@pytest.mark.parametrize("name", NAMES)
def test_what_the_user_would_give_the_model(name):
    engine, data = engine_for(name), CASES[name][1](NEW)
    assert is_tabular(data, engine.signature)
    for signature in (engine.signature, None):  # None: the client cannot load the model
        table = through_parquet(as_table(data, signature))
        check_table(engine.scorer.info, table)
        assert_same_answers(score(engine, [table]).values, fitted(name)[1])
    alone = score(engine, [table[row] for row in (4, 5, 0)])
    assert_same_answers(alone.values, fitted(name)[1][[4, 5, 0]])


@pytest.mark.parametrize("form", IN_MEMORY)
@pytest.mark.parametrize("name", NAMES)
def test_tables_in_memory(name, form):
    engine, data = engine_for(name), IN_MEMORY[form](columns_for(name))
    table = as_table(data, engine.signature, Reading(id_column="key", keep=["key"]))
    found = score(engine, [through_parquet(table)])
    assert_same_answers(found.values, fitted(name)[1])
    assert found.ids.tolist() == found.kept["key"].to_pylist() == NEW.key.tolist()


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize("name", NAMES)
def test_files(name, suffix, tmp_path):
    engine, frame = engine_for(name), columns_for(name)
    for part, rows in enumerate((slice(4), slice(4, None))):  # the first has no null
        FILES[suffix](frame[rows], tmp_path / f"{part}.{suffix}")
    source = open_source(tmp_path, None, signature=engine.signature, id_column="key")
    found = score(engine, (each for file in source.files for each in iter_marked(source, file)))
    assert_same_answers(found.values, fitted(name)[1])
    np.testing.assert_array_equal(found.ids.astype(int), NEW.key)


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("name", NAMES)
def test_requests(name, kind):
    engine, frame = engine_for(name), columns_for(name).rename(columns={"key": "id"})
    for rows in (slice(None), slice(5, 6)):  # in row 5 the plan is null
        batch = engine.decode(BODIES[kind](frame[rows]), kind)
        found = concat_predictions(engine.score(batch))
        assert_same_answers(found.values, fitted(name)[1][rows])
        np.testing.assert_array_equal(found.ids.astype(int), NEW.key[rows])


@pytest.mark.parametrize("name", ["own-selectors", "mixed"])
def test_a_parquet_column_of_nothing_but_nulls(name):
    engine, kind = engine_for(name), "application/x-parquet"
    body = BODIES[kind](columns_for(name)[5:6].astype({"plan": object}))
    assert pq.read_schema(io.BytesIO(body)).field("plan").type == pa.null()
    found = concat_predictions(engine.score(engine.decode(body, kind)))
    assert_same_answers(found.values, fitted(name)[1][5:6])
