import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparsewire.errors import DataError
from sparsewire.formats.parquet.writer import write_parquet


def test_the_same_rows_give_the_same_small_groups_however_they_were_batched(tmp_path):
    lengths = np.random.default_rng(0).integers(0, 2000, 6000).tolist()
    texts = [None if n % 7 == 0 else "x" * n for n in lengths]
    table = pa.table(
        {
            "text": texts,
            "nested": [{"words": [text, "a"]} if text else None for text in texts],
            "kind": pa.array([text and text[:3] for text in texts]).dictionary_encode(),
            "pairs": pa.array([[("a", n)] for n in lengths], pa.map_(pa.string(), pa.int64())),
        }
    )
    paths = {rows: tmp_path / f"{rows}.parquet" for rows in (97, 1000, 6000)}
    for rows, path in paths.items():
        assert write_parquet(table.to_batches(rows), table.schema, str(path)) == 6000
    assert len({path.read_bytes() for path in paths.values()}) == 1
    stored = pq.ParquetFile(paths[97])
    assert stored.read().to_pylist() == table.to_pylist()
    assert stored.num_row_groups == 3


def test_a_long_list_of_categories_is_not_repeated_in_each_group(tmp_path):
    table = pa.table({"key": pa.array([f"{n:0200d}" for n in range(60_000)]).dictionary_encode()})
    write_parquet([table], table.schema, str(tmp_path / "a.parquet"))
    stored = pq.ParquetFile(tmp_path / "a.parquet")
    assert len(stored.read_row_group(0)["key"].chunk(0).dictionary) < 30_000
    assert stored.read().to_pylist() == table.to_pylist()


def test_a_batch_of_another_type_is_refused_and_not_cast(tmp_path):
    first, second = pa.table({"a": [1]}), pa.table({"a": ["007"]})
    with pytest.raises(DataError, match="other columns or types"):
        write_parquet([first, second], first.schema, str(tmp_path / "a.parquet"))


def test_a_column_that_parquet_cannot_hold_is_named(tmp_path):
    schema = pa.schema({"a": pa.int64(), "age": pa.month_day_nano_interval()})
    with pytest.raises(DataError, match="column 'age' holds month_day_nano_interval"):
        write_parquet([], schema, str(tmp_path / "a.parquet"))
