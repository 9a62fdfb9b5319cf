"""Input that travels as pieces: the workers read the files, and write the answers, themselves."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsewire import storage
from sparsewire.core.settings import PIECE_TYPE, Settings
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import PieceList, cut_pieces, dump_list, piece_request
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.data.source import Source
from sparsewire.jobs.delivery.inventory import Inventory
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.manifest.piece_list import list_uri
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.replies.parts import PART_TYPES
from sparsewire.storage import FileInfo
from sparsewire.storage.paths import changed_error
from sparsewire.storage.shards import part_name


@dataclass(frozen=True)
class Pieces:
    pieces: PieceList  # over the files where they are now
    inventory: Inventory
    copies: Sequence[str] = ()  # where each file must be put, if the workers cannot read it there

    @property
    def description(self) -> str:
        return "pieces of copies" if self.copies else "pieces, read by the workers"

    def write(self, kms_key: str | None) -> Inventory:
        source, inventory = self.pieces.source, self.inventory
        assert inventory.pieces is not None
        threads = THREADS if storage.is_remote(inventory.pieces) else 1

        def copy(file: int) -> FileInfo:
            return put_copy(source.files[file], self.copies[file], kms_key, not inventory.sources)

        def write_request(number: int) -> None:
            uri = inventory.shards[number].uri
            storage.write_bytes(uri, piece_request(number), overwrite=True, kms_key=kms_key)

        pieces = self.pieces
        if self.copies:
            copies = list(map_ahead(copy, range(len(self.copies)), min(threads, 4)))
            origins = [file.uri for file in inventory.sources]
            pieces = replace(pieces, source=source.with_copies(copies), origins=origins)
        storage.write_bytes(inventory.pieces, dump_list(pieces), overwrite=True, kms_key=kms_key)
        list(map_ahead(write_request, inventory.pending or range(len(inventory.shards)), threads))
        return inventory


def put_copy(file: FileInfo, uri: str, kms_key: str | None, is_ours: bool) -> FileInfo:
    if is_ours and not storage.is_remote(uri):
        os.makedirs(os.path.dirname(uri), exist_ok=True)
        shutil.move(file.uri, uri)
    else:
        with storage.open_raw(file) as old, storage.atomic_write(uri, kms_key=kms_key) as new:
            shutil.copyfileobj(old, new, storage.files.COPY_BYTES)
    if (copy := storage.stat(uri)) is None:
        raise changed_error(uri)
    return copy


def split_files(
    request: Request,
    package: Package,
    source: Source,
    rows: Sequence[int | None] = (),
    *,
    settled: bool = False,
) -> Pieces:
    """Pieces of the user's files; or of temporary ones, with so many `rows` where that is known.

    The columns of a `settled` source stay as they are, whatever the server learns of the model.
    """
    runner, run, info = request.runner, request.run, package.info
    source = source.with_copies([file._replace(uri=absolute(file.uri)) for file in source.files])
    cuts = cut_pieces(source, runner.instances * runner.cpus)
    if request.output_format is None:  # the names are those that staged shards would give
        suffix = f"{request.dataset.wire.suffixes[0]}.out"
    else:
        suffix = PART_TYPES[request.output_format].suffix
    count = len(cuts)
    names = [part_name(run, n, n == count - 1, suffix, count) for n in range(count)]
    pieces = PieceList(
        source,
        cuts,
        parts=[request.output_folder + name for name in names],
        receipts=storage.join(request.folder, f"receipts-{run}/"),
        part_type=request.output_format or package.accept,
        kms_key=runner.kms_key,
        exact_text=request.collecting.exact_text,
        settle_again=not settled and info.takes is None and (info.scripted or not info.plain),
        root=request.dataset.root and absolute(request.dataset.root),
    )
    in_place = not rows and all(runner.reaches(file.uri) for file in source.files)
    inventory = replace(
        describe_pieces(request, pieces, rows),
        sources=[] if rows else [File(*file, rows=None) for file in source.files],
        reads_sources=in_place,
    )
    copies = [f"{request.copies_folder}{number:05d}" for number in range(len(source.files))]
    return Pieces(pieces, inventory, () if in_place else copies)


def describe_pieces(
    request: Request, pieces: PieceList, rows: Sequence[int | None] = ()
) -> Inventory:
    """A shard for each piece: a tiny file with its number."""
    uri = list_uri(request.folder, request.run, request.attempt)
    shards = [
        Shard(
            f"{request.staging_folder}piece-{number:06d}",
            rows=rows[piece.file] if rows else None,
            output=storage.basename(pieces.parts[number]),
        )
        for number, piece in enumerate(pieces.pieces)
    ]
    return Inventory(
        PIECE_TYPE,
        environment={Settings.variable("pieces"): uri} | request.runner.worker_environment(),
        shards=shards,
        size=sum(file.size for file in pieces.source.files),
        pieces=uri,
        parts_folder=pieces.parts[0].removesuffix(shards[0].output),
    )
