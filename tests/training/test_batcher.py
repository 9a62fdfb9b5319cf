"""What holds for any source and options: splits, shares of ranks and workers, and going on."""

import pickle
from itertools import zip_longest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsewire as sw
from sparsewire.formats.records import reader as files
from sparsewire.training.batcher import Batcher
from sparsewire.training.batches import open_rows
from sparsewire.training.sampling import PERIOD, Share, Split, parse_sampling, plan_steps

ROWS = 61
X = np.arange(float(ROWS))[:, None]
EDGES = [0, 1, 30, 33, ROWS]
SOURCES = ["matrix", "rows.lmdb", "rows.rec", "shards", "stores", "csv", "parquet", "npy"]
quick = settings(deadline=None, max_examples=12, derandomize=True, database=None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name in ("rows.lmdb", "rows.rec"):
        sw.write(X, folder / name)
    for name in ("csv", "parquet", "npy"):
        (folder / name).mkdir()
    for number, part in enumerate(np.split(X, EDGES[1:-1])):
        sw.write(part, folder / "shards" / f"{number}.rec")
        sw.write(part, folder / "stores" / f"{number}.mdb")
        np.save(folder / "npy" / f"{number}.npy", part)
        frame = pd.DataFrame(part, columns=["n"])
        frame.to_csv(folder / "csv" / f"{number}.csv", index=False)
        frame.to_parquet(folder / "parquet" / f"{number}.parquet", row_group_size=7)
    (folder / "csv" / "1b.csv").write_text("n\n")
    return folder


@pytest.fixture(scope="module", params=SOURCES)
def uri(request, folder):
    return X if request.param == "matrix" else folder / request.param


def numbers(batch):
    return (batch.X if isinstance(batch.X, np.ndarray) else batch.X.toarray())[:, 0].tolist()


def members(split):
    """The rule, spelled out. It must give the same rows in every release."""
    places = np.random.RandomState(0).permutation(100_003)[:ROWS]
    return [n for n in range(ROWS) if split[0] <= places[n] / 100_003 < split[1]]


@quick
@given(
    size=st.integers(1, 70),
    cut=st.sampled_from([0.1, 0.5, 0.9]),
    seed=st.integers(0, 9),
    shuffle=st.booleans(),
    workers=st.sampled_from([1, 2, 5]),
    chunk=st.integers(1, 900),
)
def test_a_rows_part_depends_on_nothing_but_its_number(
    uri, size, cut, seed, shuffle, workers, chunk
):
    options = {"shuffle": shuffle, "seed": seed, "workers": workers, "buffer_size": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "CHUNK_BYTES", chunk)
        for split in ((0, cut), (cut, 1)):
            seen = [
                number
                for worker in range(workers)
                for batch in sw.iter_batches(uri, size, split=split, worker=worker, **options)
                for number in numbers(batch)
            ]
            assert (seen if workers == 1 and not shuffle else sorted(seen)) == members(split)


def test_a_split_has_its_share_of_many_rows_and_of_periodic_classes():
    count = 3 * PERIOD + 777
    parts = []
    for bounds in ((0, 0.8), (0.8, 0.9), (0.9, 1)):
        split = Split(bounds)
        parts.append(split.row_numbers(np.arange(split.count_below(count))))
        late = split.find_members(PERIOD - 5, count - PERIOD + 5) + PERIOD - 5
        assert late.tolist() == parts[-1][parts[-1] >= PERIOD - 5].tolist()
        assert len(parts[-1]) / count == pytest.approx(bounds[1] - bounds[0], abs=1e-3)
        assert np.ptp(np.bincount(parts[-1] % 10)) < 6 * np.sqrt(len(parts[-1]) / 10)
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.arange(count))


def load(batcher, seed, epoch, rank, workers, skip=0):
    """A rank's batches, as a DataLoader takes them from its workers in turn."""
    each = (batcher.deal(seed, epoch, rank, Share(n, workers), skip) for n in range(workers))
    return [numbers(batch) for turn in zip_longest(*each) for batch in turn if batch is not None]


@quick
@given(
    size=st.sampled_from([1, 2, 3, 5, 10, 15, 30, 100]),
    ranks=st.integers(1, 4),
    workers=st.integers(1, 4),
    split=st.sampled_from([(0, 1), (0.3, 0.9)]),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    chunk=st.integers(1, 900),
)
def test_ranks_take_every_row_once_in_equal_steps_even_if_their_seeds_and_epochs_differ(
    uri, size, ranks, workers, split, shuffle, drop_last, chunk
):
    options = {"split": split, "shuffle": shuffle, "drop_last": drop_last, "buffer_size": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "CHUNK_BYTES", chunk)
        batcher = Batcher(open_rows(uri), parse_sampling(size, **options)[0])
        rows = batcher.count_rows(by_reading=True)
        batcher = pickle.loads(pickle.dumps(batcher))
        loaded = [load(batcher, n, 2 * n, Share(n, ranks), workers) for n in range(ranks)]
    wanted = members(split)
    assert rows == len(wanted)
    assert set(map(len, loaded)) == {plan_steps(rows, batcher.sampling, Share(0, ranks)).batches}
    batches = [batch for own in loaded for batch in own]
    seen = [number for batch in batches for number in batch]
    assert len(set(seen)) == len(seen) and set(seen) <= set(wanted)
    assert all(size * drop_last <= len(batch) <= size and batch for batch in batches)
    dropped = rows % (ranks * size) if drop_last or size == 1 else 0
    assert len(seen) == rows - dropped
    assert all(sum(len(batch) < size for batch in own) <= 2 for own in loaded)


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_epoch_repeats_differs_from_the_next_and_can_be_taken_up_midway(uri, ranks):
    batcher = Batcher(open_rows(uri), parse_sampling(4, shuffle=True, buffer_size=8)[0])
    rank = Share(0, ranks)
    whole = load(batcher, 7, 1, rank, 1)
    assert whole == load(batcher, 7, 1, rank, 1)
    assert whole != load(batcher, 7, 2, rank, 1) and whole != load(batcher, 8, 1, rank, 1)
    for skip in (1, 5, len(whole)):
        assert load(batcher, 7, 1, rank, 1, skip) == whole[skip:]


def test_an_index_has_one_order_for_any_number_of_workers_and_mixes_the_ranks_rows():
    batcher = Batcher(open_rows(X), parse_sampling(4, shuffle=True)[0])
    alone = list(map(numbers, sw.iter_batches(X, 4, shuffle=True, seed=7, epoch=1)))
    assert load(batcher, 7, 1, Share(), 1) == load(batcher, 7, 1, Share(), 3) == alone
    assert 20 < np.concatenate(load(batcher, 7, 1, Share(0, 2), 1)).mean() < 40


@pytest.mark.parametrize("name", SOURCES[1:])
def test_the_count_is_known_only_if_the_files_state_it(folder, name):
    batcher = Batcher(open_rows(folder / name), parse_sampling(10)[0])
    assert batcher.count_batches() == (None if name in ("rows.rec", "shards", "csv") else 7)


def test_fewer_rows_than_ranks_are_refused():
    with pytest.raises(sw.DataError, match="only 2 rows for 3 ranks"):
        load(Batcher(open_rows(X[:2]), parse_sampling(4)[0]), 0, 0, Share(0, 3), 1)
