"""Tables for workers that cannot fetch them: small Parquet objects, each of them one request."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparsewire import storage
from sparsewire.core.settings import MB, Settings
from sparsewire.core.table import Table
from sparsewire.jobs.delivery.inventory import Inventory
from sparsewire.jobs.inputs.table_stream import ID_COLUMN, LABEL_COLUMN, TableStream, encode_request
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.request import Request

PARQUET = "application/x-parquet"
LEAST_BYTES = 2**14


@dataclass(frozen=True)
class StagedTables:
    request: Request
    stream: TableStream
    inventory: Inventory
    description = "or more Parquet requests, to be written"

    def write(self, kms_key: str | None) -> Inventory:
        runner, files = self.request.runner, self.stream.files
        most = (runner.choose_payload_mb(0) or 1) * 10**6  # SageMaker's MB may be no more
        share = self.inventory.size // (runner.instances * runner.cpus * runner.shards_each)
        shards: list[Shard] = []
        rows, largest = [0] * len(files or [None]), 0

        def store(count: int, body: bytes, last: bool) -> None:
            shard = _name_shard(self.request, len(shards), last)
            storage.write_bytes(shard.uri, body, overwrite=True, kms_key=kms_key)
            _, size, etag = storage.stat(shard.uri) or (None, 0, "")
            shards.append(replace(shard, size=size, etag=etag, rows=count))

        held = None  # until it is known whether it is the last
        for source, table in self.stream.tables():
            rows[source] += len(table)
            for count, body in _encode_within(table, max(LEAST_BYTES, min(share, 4 * MB)), most):
                if held:
                    store(*held, False)
                held, largest = (count, body), max(largest, len(body))
        if held:
            store(*held, True)
        return replace(
            self.inventory,
            shards=shards,
            sources=[File(absolute(f.uri), *f[1:], n) for f, n in zip(files, rows, strict=False)],
            rows=sum(rows),
            largest_record=largest,
        )


def _encode_within(table: Table, wanted: int, most: int) -> Iterator[tuple[int, bytes]]:
    """Bodies of about `wanted` bytes before compression. Only a single row's may exceed `most`."""
    step = max(1, wanted * len(table) // max(1, table.features.nbytes))
    for start in range(0, len(table), step):
        part = table[start : start + step]
        body = encode_request(part)
        if len(body) <= most or len(part) == 1:
            yield len(part), body
        else:
            for half in (part[: len(part) // 2], part[len(part) // 2 :]):
                yield from _encode_within(half, wanted, most)


def _name_shard(request: Request, number: int, last: bool) -> Shard:
    # The runner names each output after its input, and users know those names by this suffix.
    name = storage.shards.part_name(request.run, number, last, request.dataset.wire.suffixes[0])
    return Shard(request.staging_folder + name, output=f"{name}.out")


def request_environment(has_ids: bool, has_labels: bool) -> dict[str, str]:
    return Settings(
        id_column=ID_COLUMN if has_ids else None,
        metrics_column=LABEL_COLUMN if has_labels else None,
    ).to_environ()


def stage_tables(request: Request, stream: TableStream) -> StagedTables:
    table, dataset = stream.table, request.dataset
    has_ids = dataset.ids is not None or dataset.reading.id_column is not None
    inventory = Inventory(
        PARQUET,
        environment=request_environment(has_ids, dataset.reading.label_column is not None),
        shards=[_name_shard(request, number, False) for number in range(request.runner.instances)],
        rows=None if table is None else len(table),
        size=sum(file.size for file in stream.files) if table is None else table.features.nbytes,
    )
    return StagedTables(request, stream, inventory)
