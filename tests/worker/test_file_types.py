"""Columns whose type CSV and JSON cannot state, against the model's answers for the frame."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sparsewire.data.read import iter_file
from sparsewire.data.source.source import open_source
from sparsewire.errors import DataError
from sparsewire.worker.engine import Engine
from sparsewire.worker.settings import Settings
from support.pipelines import FILES, spelled

TIMES = pd.to_datetime(["2024-03-01 23:00", "2024-07-02 05:30", "2024-01-03 00:00"])
COLUMNS = {
    "zoned": TIMES.tz_localize("Europe/Berlin"),
    "dates": list(TIMES.date),
    "decimals": [Decimal("1.10"), Decimal("2"), Decimal("3.3")],
    "unsigned": np.array([2**64 - 1, 2**64 - 2, 5], np.uint64),
}


def fit(cells, *steps):
    frame = pd.DataFrame({"c": cells, "other": "x"})
    model = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"), Ridge())
    return frame, model.fit(frame, [1, 50, 7])


def score(model, path, **options):
    engine = Engine(model, Settings())
    engine.prove()
    source = open_source(path, signature=engine.signature, **options)
    (table,) = iter_file(source, source.files[0])
    return next(engine.score(table)).scores


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("name", COLUMNS)
def test_an_encoder_finds_its_categories(tmp_path, caplog, name, format):
    frame, model = fit(COLUMNS[name])
    FILES[format](frame, path := tmp_path / f"x.{format}")
    np.testing.assert_allclose(score(model, path), model.predict(frame))
    assert "synthetic" not in caplog.text


@pytest.mark.parametrize("first", [1234567890123456789, 2**64 - 2])
@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_long_integers_are_not_rounded(tmp_path, format, first):
    frame, model = fit([first, first + 1, 5], FunctionTransformer(spelled))
    FILES[format](frame, path := tmp_path / f"x.{format}")
    np.testing.assert_allclose(score(model, path), model.predict(frame))


@pytest.mark.parametrize("cells", [TIMES, COLUMNS["zoned"], COLUMNS["dates"]])
def test_dates_in_other_spellings_are_refused(tmp_path, cells):
    model = fit(cells)[1]
    (tmp_path / "x.csv").write_text("c,other\n01/03/2024,x\n")
    with pytest.raises(DataError, match=r"column 'c' is not a .* like 2024-05-31"):
        score(model, tmp_path / "x.csv")
    (tmp_path / "x.jsonl").write_text('{"c": 1709334000000, "other": "x"}\n')
    with pytest.raises(DataError, match='date_format="iso"'):
        score(model, tmp_path / "x.jsonl")
