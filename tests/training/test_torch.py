"""Through PyTorch's own loaders. test_batcher.py holds the same promises for many more options."""

import copy
import io
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import sparsewire as sw
from sparsewire import ragged
from sparsewire.errors import UsageError
from sparsewire.torch import dataset, map_dataset, ragged_dataset
from support.common import random_csr

if find_spec("torch"):
    import torch
    from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler
    from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore:.*(set_vital|This DataLoader will create|in beta state)"),
]

ROWS = 101
X = sp.csr_array(random_csr(ROWS, 12, density=0.3).astype(np.float32))
ALL = list(range(ROWS))
SHUFFLED = {"shuffle": True, "seed": 3, "buffer_size": 30}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each row's label is its number."""
    folder, labels = tmp_path_factory.mktemp("sources"), np.arange(ROWS, dtype=np.int32)
    sw.write(X, folder / "rows.lmdb", labels=labels)
    sw.write(X, folder / "shards", labels=labels, format="tfrecord", shards=3)
    for number, part in enumerate((slice(40), slice(40, 41), slice(41, None))):
        sw.write(X[part], folder / "stores" / f"{number}.mdb", labels=labels[part])
    ragged.write(folder / "ragged", {"tokens": [[n] * (n % 3) for n in ALL], "n": labels})
    return folder


@pytest.fixture(params=["rows.lmdb", "shards", "stores"])
def uri(request, folder):
    return folder / request.param


def check_rows(batch):
    """The rows' numbers, once the features have proved to be theirs."""
    *features, labels = batch
    if len(features) == 3:
        indices, offsets, weights = features
        bag = torch.nn.EmbeddingBag.from_pretrained(torch.eye(12), mode="sum")
        features = [bag(indices, offsets, weights)]
    np.testing.assert_array_equal(features[0].to_dense(), X[labels.numpy()].toarray(), strict=True)
    assert labels.dtype == torch.int64
    return labels.tolist()


def run(loader):
    return [check_rows(batch) for batch in loader]


def joined(batches):
    return [number for batch in batches for number in batch]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("form", [{}, {"dense": True}, {"bags": True}])
def test_each_form_holds_the_rows_in_order(folder, form, workers):
    loader = DataLoader(dataset(folder / "rows.lmdb", 25, **form), None, num_workers=workers)
    batches = list(loader)
    assert joined(run(batches)) == ALL and len(loader) == len(batches) == 5
    assert isinstance(batches[0], tuple)
    assert batches[0][0].layout == (torch.strided if form else torch.sparse_csr)


def test_types_layouts_and_labels():
    dense = np.asfortranarray(X.toarray().astype(">f8"))
    (features,) = dataset(dense, ROWS)
    assert (features.layout, features.dtype) == (torch.strided, torch.float32)
    assert features.tolist() == dense.tolist()
    unsorted = sp.csr_array(([1, 2, 3], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    for dtype, expected in ((torch.bfloat16, torch.bfloat16), ("float64", torch.float64)):
        rows = dataset(unsorted, 2, labels=["é", "b"], dtype=dtype)
        ((features, labels),) = DataLoader(rows, None, num_workers=1)
        assert (features.dtype, labels) == (expected, ["é", "b"])
        assert (features.col_indices().tolist(), features.values().tolist()) == ([0, 2], [2, 4])
    ((_, labels),) = dataset(unsorted, 2, labels=[[0.1, 1], [2, 3]])
    assert labels.tolist() == [[0.1, 1], [2, 3]]
    for options in ({"dense": True, "bags": True}, {"dtype": "text"}):
        with pytest.raises(UsageError, match=next(iter(options))):
            dataset(X, 2, **options)


def test_a_loader_that_would_batch_the_batches_is_told_so(folder):
    with pytest.raises(UsageError, match="batch_size=None"):
        next(iter(DataLoader(dataset(folder / "rows.lmdb", 8, dense=True))))


def test_forks_share_the_copies_of_remote_stores(bucket, monkeypatch):
    for name in "ab":
        sw.write(X, f"{bucket}/{name}.lmdb", labels=ALL)
    both = [dataset(f"{bucket}/{name}.lmdb", 50) for name in "ab"]
    monkeypatch.delattr("sparsewire.data.lmdb.store._download")
    assert [joined(run(DataLoader(rows, None, num_workers=1))) for rows in both] == [ALL, ALL]


def test_large_batches_cross_from_a_worker_too():
    wide = sp.csr_array(np.arange(1, 400_001, dtype=np.float32).reshape(2, -1))
    ((features, _),) = DataLoader(dataset(wide, 2, labels=[0, 1]), None, num_workers=1)
    np.testing.assert_array_equal(features.to_dense(), wide.toarray())


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (4, True)])
def test_every_pass_is_the_next_epoch_unless_one_is_set(uri, workers, persistent):
    rows = dataset(uri, 8, **SHUFFLED)
    loader = DataLoader(rows, None, num_workers=workers, persistent_workers=persistent)
    epochs = []
    for _ in range(3):
        torch.manual_seed(0)  # so the loader's own seed tells nothing
        epochs.append(run(loader))
        assert sorted(joined(epochs[-1])) == ALL
    assert len({tuple(epoch[0]) for epoch in epochs}) == 3
    next(iter(loader))  # a pass that is given up
    rows.set_epoch(1)
    assert [run(loader), run(loader)] == epochs[1:]
    later = dataset(uri, 8, epoch=2, **SHUFFLED)
    assert run(DataLoader(later, None, num_workers=workers)) == epochs[2]
    if uri.name == "shards":
        assert not hasattr(rows, "__len__")
    else:
        assert len(rows) == len(epochs[0]) == 13


def test_workers_agree_without_a_seed_and_when_their_number_changes(uri):
    rows = dataset(uri, 8, shuffle=True)
    for workers in (3, 0, 2):
        assert sorted(joined(run(DataLoader(rows, None, num_workers=workers)))) == ALL


def test_several_epochs_in_one_pass_and_endless_ones(folder):
    rows, single = (dataset(folder / "rows.lmdb", 60, epochs=n, **SHUFFLED) for n in (2, 1))
    expected = [batch for _ in range(4) for batch in run(single)]
    assert run(rows) + run(rows) == expected and len(rows) == 4
    endless = dataset(folder / "rows.lmdb", 60, epochs=None, **SHUFFLED)
    assert not hasattr(endless, "__len__")
    assert run(islice(DataLoader(endless, None, num_workers=3), 8)) == expected
    with pytest.raises(UsageError, match="for ever"):
        next(iter(dataset(X, ROWS + 1, epochs=None, drop_last=True)))


def saved(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_loader_goes_on_from_any_point(uri, workers, persistent):
    def make():
        rows = dataset(uri, 20, **SHUFFLED)
        return StatefulDataLoader(rows, None, num_workers=workers, persistent_workers=persistent)

    loader, batches, states = make(), [], []
    run(loader)
    for batch in loader:
        batches.append(check_rows(batch))
        states.append(saved(loader.state_dict()))
    finished, following = saved(loader.state_dict()), run(loader)
    for done in (1, len(batches) - 1, len(batches)):
        loader = make()
        loader.load_state_dict(states[done - 1])
        assert [run(loader), run(loader)] == [batches[done:], following]
    loader.load_state_dict(finished)
    assert run(loader) == following


def test_a_state_carries_a_drawn_seed_and_refuses_other_settings(folder):
    first, second = (dataset(folder / "rows.lmdb", 20, shuffle=True) for _ in range(2))
    batches = iter(first)
    next(batches)
    state = first.state_dict()
    second.load_state_dict(state)
    second.set_epoch(0)  # as a training loop does, whether or not it has resumed
    assert run(copy.deepcopy(second)) == run(batches)
    with pytest.raises(UsageError, match="num_workers=1, and this has num_workers=2"):
        run(DataLoader(second, None, num_workers=2))
    with pytest.raises(UsageError, match="batch_size=20, and this has batch_size=10"):
        dataset(folder / "rows.lmdb", 10, shuffle=True).load_state_dict(state)


def test_a_state_taken_between_epochs_loses_none(uri):
    first, second, third = (dataset(uri, 20, **SHUFFLED) for _ in range(3))
    run(first)
    state = saved(first.state_dict())
    following = [run(first), run(first)]
    second.load_state_dict(state)
    assert [run(second), run(second)] == following
    second.load_state_dict(state)
    assert sorted(n for batch in run(DataLoader(second, None, num_workers=2)) for n in batch) == ALL
    third.load_state_dict(state)
    third.set_epoch(0)  # a loop that goes back to the epoch that it saved
    assert [run(third), run(third)] == [[], following[0]]


def test_one_ranks_state_serves_another_only_if_they_have_one_seed(folder):
    def make(rank, seed):
        return dataset(folder / "rows.lmdb", 20, shuffle=True, seed=seed, worker=rank, workers=2)

    next(iter(first := make(0, seed=1)))
    (second := make(1, seed=1)).load_state_dict(first.state_dict())
    assert run(second) == run(make(1, seed=1))[1:]
    with pytest.raises(UsageError, match="rank 1 was given the state of rank 0"):
        make(1, seed=2).load_state_dict(first.state_dict())


def test_amounts_stay_floats_where_a_file_has_only_whole_ones(tmp_path):
    (tmp_path / "1.csv").write_text("x,price\n1,0.5\n")
    (tmp_path / "2.csv").write_text("x,price\n1,2\n")
    labels = [batch.labels for batch in dataset(tmp_path, 1, label_column="price")]
    assert [(each.item(), each.dtype) for each in labels] == [(n, torch.float64) for n in (0.5, 2)]


def test_given_shares_stand_in_for_ranks(uri):
    shares = [dataset(uri, 50, worker=n, workers=2, shuffle=True) for n in range(2)]
    batches = [run(share) for share in shares]
    assert [sorted(map(len, own)) for own in batches] == [[1, 49], [1, 50]]
    assert sorted(joined(joined(batches))) == ALL and list(map(len, shares)) == [2, 2]


@pytest.mark.parametrize("name", ["rows.lmdb", "stores"])
@pytest.mark.parametrize("form", [{}, {"dense": True}, {"bags": True}])
def test_a_sampler_draws_rows_by_number(folder, name, form):
    rows = map_dataset(folder / name, **form)
    drawn = list(WeightedRandomSampler(torch.ones(ROWS), 300))
    assert len(rows) == ROWS
    assert joined(run(DataLoader(rows, 64, sampler=drawn, num_workers=1))) == drawn
    assert check_rows(rows[[100, -1, 40, 0]]) == [100, 100, 40, 0]
    assert check_rows(copy.deepcopy(rows)[39:42]) == [39, 40, 41]
    mixed = ConcatDataset([Subset(rows, [7, 3]), rows])
    assert run(DataLoader(mixed, 4, sampler=range(4))) == [[7, 3, 0, 1]]
    (samples,) = DataLoader(rows, 2, sampler=[50, 9], collate_fn=list)
    assert [sample[-1].item() for sample in samples] == [50, 9]
    if "bags" not in form:
        assert rows[50][0].to_dense().tolist() == X.toarray()[50].tolist()
    with pytest.raises(IndexError, match="no row 101 among 101"):
        rows[ROWS]


def test_a_map_takes_a_split_and_labels_but_no_stream(folder):
    options = {"split": (0.9, 1), "labels": np.arange(ROWS)[::-1]}
    (part,) = sw.iter_batches(X, ROWS, **options)
    rows = map_dataset(folder / "stores", **options)
    assert [label.item() for _, label in rows] == part.labels.tolist()
    with pytest.raises(UsageError, match="Convert it to an LMDB"):
        map_dataset(folder / "shards")


def test_stores_of_a_set_are_matched_by_their_columns_names(tmp_path):
    for name, columns in (("1.mdb", ["a", "b"]), ("2.mdb", ["b", "a"])):
        sw.write(sw.Rows(np.array([[1.0, 2.0]]), feature_names=columns), tmp_path / name)
    assert map_dataset(tmp_path)[:].tolist() == [[1, 2], [2, 1]]
    sw.write(sw.Rows(np.ones((1, 2)), None, [1], ["a", "b"]), tmp_path / "3.mdb")
    with pytest.raises(sw.DataError, match="two data sets mixed"):
        map_dataset(tmp_path)


def test_ragged_columns_are_values_with_offsets(folder):
    seen = []
    for batch in DataLoader(ragged_dataset(folder / "ragged", 16, **SHUFFLED), None, num_workers=2):
        values, offsets = batch["tokens"]
        rows = [row.tolist() for row in values.tensor_split(offsets[1:-1])]
        assert rows == [[n] * (n % 3) for n in batch["n"].tolist()] and offsets[-1] == len(values)
        assert not values.is_shared()  # which would cost a file and a connection
        seen += batch["n"].tolist()
    assert sorted(seen) == ALL != seen
    with pytest.raises(UsageError, match="batch_size=None"):
        next(iter(DataLoader(ragged_dataset(folder / "ragged", 16))))


# The ranks are forks, so that only the one pair of spawned workers has to import torch again.
TWO_RANKS = """
import json, sys, torch, torch.distributed as dist, torch.multiprocessing as mp
from torch.utils.data import ChainDataset, DataLoader
from sparsewire.torch import dataset

def train(rank, folder, early):
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(12, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    both = ChainDataset([early, dataset(f"{folder}/shards", 10, shuffle=True, dense=True)])
    start = "spawn" if rank else "fork"
    loader = DataLoader(
        both, None, num_workers=2, multiprocessing_context=start, persistent_workers=True
    )
    if rank == 0:
        next(iter(loader))  # a look at the data puts this rank an epoch ahead
    epochs = [[], []]
    for seen in epochs:
        for features, labels in loader:
            optimizer.zero_grad()
            (model(features)[:, 0] - labels).square().mean().backward()
            optimizer.step()
            seen.append(labels.tolist())
    weights = model.module.weight.tolist()
    with open(f"{folder}/rank{rank}", "w") as file:
        json.dump({"epochs": epochs, "len": len(loader), "weights": weights}, file)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)], 1)  # its imports take seconds, so the ranks share them
    folder = sys.argv[1]
    early = dataset(f"{folder}/rows.lmdb", 10, shuffle=True, dense=True, labels=range(-101, 0))
    mp.start_processes(train, (folder, early), nprocs=2, start_method="fork")
"""


def test_two_ranks_train_in_step_with_forked_and_spawned_workers(folder, tmp_path):
    (tmp_path / "train.py").write_text(TWO_RANKS)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, tmp_path / "train.py", folder], env=variables, check=True)
    ranks = [json.loads((folder / f"rank{rank}").read_text()) for rank in range(2)]
    for epoch in range(2):
        batches = [batch for rank in ranks for batch in rank["epochs"][epoch]]
        assert sorted(joined(batches)) == list(range(-ROWS, ROWS))
    for rank in ranks:
        assert list(map(len, rank["epochs"])) == [rank["len"]] * 2 == [12, 12]
        assert rank["epochs"][0][0] != rank["epochs"][1][0]
    assert ranks[0]["weights"] == ranks[1]["weights"]
