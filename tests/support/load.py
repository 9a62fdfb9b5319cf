"""What scripts/load runs. Every reply is compared with the one that its request must get."""

import gzip
import io
import json
import random
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPException
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory

import click
import numpy as np
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import LinearSVC

import sparsewire as sw
from support.server import JSONLINES, RECORDIO, TFRECORD, Server, model_folder, running

MB = 2**20
WIDTH = 20_000
PING_SECONDS = 2
GROWTH = 1.1  # of the last quarter's median memory over the second quarter's


@dataclass
class Case:
    name: str
    body: bytes
    content_type: str
    status: int = 200
    is_right: Callable[[bytes], bool] = lambda reply: "error" in json.loads(reply)
    headers: dict = field(default_factory=dict)
    chunked: bool = False
    rows: int = 0


def make_cases(model, X):
    """Good requests of many sizes, each with rows and ids of its own, and their damaged twins."""
    rng = np.random.default_rng(0)
    for size in (1, 1, 7, 300, 2000, X.shape[0]):
        ids = rng.permutation(X.shape[0])[:size]
        rows, labels = X[ids], model.predict(X[ids]).tolist()
        lines = "".join(f"{n},{label}\n" for n, label in zip(ids, labels, strict=True)).encode()
        with_ids = {"is_right": lines.__eq__, "rows": size}
        bare = {"is_right": lambda reply, wanted=labels: json.loads(reply) == wanted, "rows": size}
        csv, zipped = {"Accept": "text/csv"}, {"Accept": "text/csv", "Content-Encoding": "gzip"}
        with_nan = rows.copy()
        with_nan.data[-1] = np.nan
        for kind in (RECORDIO, TFRECORD):
            body = sw.encode(rows, kind, ids=ids)
            yield Case("records", body, kind, headers=csv, **with_ids)
            yield Case("records", body, kind, **bare)
            yield Case("chunked", body, kind, headers=csv, chunked=True, **with_ids)
            yield Case("gzip", gzip.compress(body, 1), kind, headers=zipped, **with_ids)
            yield Case("cut record", body[:-1], kind, 400, _blames(size - 1))
            yield Case("NaN", sw.encode(with_nan, kind), kind, 400, _blames(size - 1))
            yield Case("wrong width", sw.encode(rows[:, :-1], kind), kind, 400, _blames(0))
        if size <= 300:
            dump_svmlight_file(rows, labels, libsvm := io.BytesIO())
            sp.save_npz(npz := io.BytesIO(), rows)
            tensors = ({"keys": r.indices.tolist(), "values": r.data.tolist()} for r in rows)
            objects = "\n".join(json.dumps({"data": {"features": t}}) for t in tensors)
            yield Case("libsvm", libsvm.getvalue(), "text/libsvm", **bare)
            yield Case("npz", npz.getvalue(), "application/x-npz", **bare)
            yield Case("JSON Lines", objects.encode(), JSONLINES, **bare)
    for kind in (RECORDIO, TFRECORD, JSONLINES, "text/csv", "application/x-npy"):
        yield Case("noise", rng.bytes(100_000), kind, 400)
    yield Case("empty", b"", RECORDIO, is_right=b"".__eq__)
    yield Case("unknown type", body, "image/png", 415)
    yield Case("unknown accept", body, TFRECORD, 406, headers={"Accept": "image/png"})
    yield Case("too large", bytes(20 * MB), RECORDIO, 413)
    yield Case("too large", bytes(20 * MB), RECORDIO, 413, chunked=True)
    yield Case("hung up", body, TFRECORD)


def _blames(record):
    return lambda reply: json.loads(reply)["record"] == record


def hang_up(server, case):
    """Go away in the middle of the body, or without reading the reply."""
    head = f"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: {case.content_type}\r\n"
    sent = case.body[: random.choice([len(case.body), len(case.body) // 2])]
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(case.body)}\r\n\r\n".encode() + sent)


def client(server, cases, deadline, seed):
    """How often each case was sent, and each fault was seen."""
    sent, faults, rng = Counter(), Counter(), random.Random(seed)
    with closing(server.connect()) as connection:
        while time.monotonic() < deadline:
            case = rng.choice(cases)
            sent.update({case.name: 1, "rows": case.rows})
            if case.name == "hung up":
                hang_up(server, case)
                continue
            try:
                body = iter([case.body]) if case.chunked else case.body
                headers = {"Content-Type": case.content_type, **case.headers}
                connection.request("POST", "/invocations", body, headers)
                response = connection.getresponse()
                reply = response.read()
            except (OSError, HTTPException) as error:
                faults[f"{case.name}: {error!r}"] += 1
                connection.close()
                continue
            if response.status != case.status:
                faults[f"{case.name}: status {response.status}, not {case.status}"] += 1
            elif not case.is_right(reply):
                faults[f"{case.name}: wrong answer"] += 1
            if rng.random() < 0.05:
                connection.close()
    return sent, faults


def ping(port, seconds):
    """Ping times. This has a process of its own, so that the clients' GIL is not counted."""
    server, times = Server(port, None, None), []
    deadline = time.monotonic() + seconds
    while (start := time.monotonic()) < deadline:
        times.append(time.monotonic() - start if server.is_up() else float("inf"))
        time.sleep(0.1)
    return times


@click.command()
@click.option("--seconds", type=click.IntRange(10), default=600, show_default=True)
@click.option("--clients", type=click.IntRange(1), default=8, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=2, show_default=True)
def main(seconds, clients, workers):
    X = sp.random(7500, WIDTH, 0.005, "csr", np.float32, np.random.default_rng(0))
    model = LinearSVC().fit(X[:2000], np.arange(2000) % 20)
    cases = list(make_cases(model, X))
    variables = {"SAGEMAKER_MODEL_SERVER_WORKERS": workers, "SPARSEWIRE_INDEX_BASE": 0}
    with (
        TemporaryDirectory() as folder,
        running(model_folder(folder, model), **variables) as server,
        ProcessPoolExecutor(1, get_context("spawn")) as pinger,
        ThreadPoolExecutor(clients) as pool,
    ):
        pinger.submit(ping, server.port, 0).result()  # its start-up is over before the load begins
        first_workers = server.workers()
        deadline = time.monotonic() + seconds
        pinging = pinger.submit(ping, server.port, seconds)
        running_clients = [pool.submit(client, server, cases, deadline, n) for n in range(clients)]
        memory = []
        while time.monotonic() < deadline:
            memory.append(sum(worker.memory_info().rss for worker in server.workers()) / MB)
            time.sleep(0.25)
        results = [future.result() for future in running_clients]
        sent, faults = (sum(counts, Counter()) for counts in zip(*results, strict=True))
        pings = pinging.result()
        if server.workers() != first_workers:
            faults["a worker was replaced"] += 1
        faults["5xx in the server's log"] += server.log().count("status=5")
        faults["traceback in the server's log"] += server.log().count("Traceback")

    quarters = [median(part) for part in np.array_split(memory, 4)]
    faults["memory grew"] += quarters[3] > GROWTH * quarters[1]
    faults[f"ping failed, or took {PING_SECONDS} s"] += sum(took >= PING_SECONDS for took in pings)
    rows = sent.pop("rows")
    print(f"{seconds} s, {clients} clients, {workers} workers")
    print(f"{sent.total():,} requests, {rows:,} rows scored and checked")
    print("  " + ", ".join(f"{name} {count:,}" for name, count in sent.most_common()))
    usual, worst = 1000 * median(pings), 1000 * max(pings)
    print(f"{len(pings):,} pings: median {usual:.0f} ms, worst {worst:.0f} ms")
    medians = ", ".join(f"{size:.0f}" for size in quarters)
    print(f"Workers' resident MB, median by quarter: {medians}; peak {max(memory):.0f}")
    for fault, count in (+faults).items():
        print(f"FAULT, {count} times: {fault}")
    if +faults:
        sys.exit(1)
    print("No fault.")


if __name__ == "__main__":
    main()
