"""Shuffled batches into PyTorch, as EmbeddingBag takes them. It runs in the torch environment."""

import sys
import warnings
from functools import partial

import numpy as np
import torch
from tfrecord.tools.tfrecord2idx import create_index
from tfrecord.torch.dataset import TFRecordDataset
from torch.utils.data import DataLoader

import sparsewire as sw
from benchmarks.commands import growth
from benchmarks.timing import compare
from sparsewire.torch import dataset

BATCH = 256
FEATURES = {"indices": "int", "values": "float", "label": "int"}

ONE_EPOCH = f"""
import sys, torch, sparsewire.torch
rows = sparsewire.torch.dataset(sys.argv[1], {BATCH}, shuffle=True, bags=True)
loader = torch.utils.data.DataLoader(rows, batch_size=None)
assert sum(len(batch.labels) for batch in loader) == int(sys.argv[2])
"""


def join_records(records):
    indices, weights, labels = ([record[name] for record in records] for name in FEATURES)
    offsets = np.cumsum([0, *map(len, indices[:-1])])
    arrays = np.concatenate(indices), offsets, np.concatenate(weights), np.concatenate(labels)
    return tuple(map(torch.from_numpy, arrays))


def load_theirs(path, workers):
    records = TFRecordDataset(str(path), f"{path}.index", FEATURES, shuffle_queue_size=10_000)
    return DataLoader(records, BATCH, num_workers=workers, collate_fn=join_records)


def load_ours(path, workers):
    rows = dataset(path, BATCH, shuffle=True, seed=0, bags=True)
    return DataLoader(rows, batch_size=None, num_workers=workers)


def run_epoch(load, path, workers):
    for _ in (loader := load(path, workers)):
        pass
    return loader


def check_rows(X, *loaders):
    """Each gives every row once, out of order, beside its own label, which is its number."""
    embedding = np.random.default_rng(0).normal(size=(X.shape[1], 1))
    bag = torch.nn.EmbeddingBag.from_pretrained(torch.from_numpy(embedding), mode="sum")
    for loader in loaders:
        pairs = [(bag(at, offsets, weights.double()), y) for at, offsets, weights, y in loader]
        sums, numbers = (np.concatenate(side) for side in zip(*pairs, strict=True))
        assert sorted(numbers) == list(range(X.shape[0])) != numbers.tolist()
        np.testing.assert_allclose(sums, (X @ embedding)[numbers], atol=1e-6)


def run(X, folder, rounds):
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Number of elements")  # the peer's, on small data
    count = X.shape[0]
    rows = sw.Rows(X, labels=np.arange(count))
    records = folder / "once.tfrecord"
    sw.write(rows, records)
    sw.write(rows, folder / "once.lmdb")
    create_index(str(records), f"{records}.index")
    # Workers have no target: an idle DataLoader and its pipe cost more than our reading does.
    for workers, named, target in ((0, "", 10), (2, ", two workers", None)):
        for kind, path in (("TFRecord", records), ("LMDB", folder / "once.lmdb")):
            yield compare(
                f"Shuffled batches into PyTorch from {kind}{named}",
                partial(run_epoch, load_ours, path, workers),
                "the tfrecord package",
                partial(run_epoch, load_theirs, records, workers),
                check=partial(check_rows, X),
                rounds=rounds,
                target=target,
            )

    # The pages of an LMDB are the system's file cache, though they count as resident.
    for kind, memory in (("tfrecord", "VmHWM"), ("lmdb", "RssAnon")):
        sw.write([rows] * 10, folder / f"tenfold.{kind}")

        def one_epoch(name, kind=kind):
            expected = count * (1 if name == "once" else 10)
            return [sys.executable, "-c", ONE_EPOCH, folder / f"{name}.{kind}", str(expected)]

        yield from growth(f"PyTorch from {kind}", one_epoch, rounds, memory)
