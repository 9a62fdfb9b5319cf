"""Input that travels as pieces: the workers read the files, and write the answers, themselves."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsewire import storage
from sparsewire.core.settings import Settings
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import PIECE_TYPE, PieceList, cut_pieces, dump_list, piece_request
from sparsewire.data.source import Source
from sparsewire.jobs.delivery.inventory import THREADS, Inventory
from sparsewire.jobs.manifest import File, Shard, absolute
from sparsewire.jobs.manifest.piece_list import list_uri
from sparsewire.jobs.package import Package
from sparsewire.jobs.request import Request
from sparsewire.replies.parts import PART_TYPES
from sparsewire.storage import FileInfo
from sparsewire.storage.paths import changed


@dataclass(frozen=True)
class Pieces:
    pieces: PieceList  # over the files where they are now
    inventory: Inventory
    copies: Sequence[str]  # where each file must be put, if the workers cannot read it there
    settle_again: bool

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

        pieces = replace(self.pieces, settle_again=self.settle_again)
        if self.copies:
            copies = list(map_ahead(copy, range(len(self.copies)), min(threads, 4)))
            origins = [file.uri for file in inventory.sources]
            pieces = replace(pieces, source=source.with_copies(copies), origins=origins)
        storage.write_bytes(inventory.pieces, dump_list(pieces), overwrite=True, kms_key=kms_key)
        list(map_ahead(write_request, range(len(inventory.shards)), threads))
        return inventory


def put_copy(file: FileInfo, uri: str, kms_key: str | None, is_ours: bool) -> FileInfo:
    if is_ours and not storage.is_remote(uri):
        os.makedirs(os.path.dirname(uri), exist_ok=True)
        shutil.move(file.uri, uri)
    else:
        with storage.open_raw(file) as old, storage.atomic_write(uri, kms_key=kms_key) as new:
            shutil.copyfileobj(old, new, storage.files.COPY_BYTES)
    if (copy := storage.stat(uri)) is None:
        raise changed(uri)
    return copy


def split_files(
    request: Request, package: Package, source: Source, rows: Sequence[int | None] = ()
) -> Pieces:
    """Pieces of the user's files; or of temporary ones, with so many `rows` where that is known."""
    runner, run, info = request.runner, request.run, package.info
    source = source.with_copies([file._replace(uri=absolute(file.uri)) for file in source.files])
    pieces = cut_pieces(source, runner.instances * runner.cpus)
    if request.output_format is None:  # the names are those that staged shards would give
        suffix = f"{request.dataset.wire.suffixes[0]}.out"
    else:
        suffix = PART_TYPES[request.output_format].suffix
    shards = [
        Shard(
            f"{request.staging_folder}piece-{number:06d}",
            rows=rows[piece.file] if rows else None,
            output=storage.shards.part_name(
                run, number, number == len(pieces) - 1, suffix, len(pieces)
            ),
        )
        for number, piece in enumerate(pieces)
    ]
    in_place = not rows and all(runner.reaches(file.uri) for file in source.files)
    copies = [f"{request.copies_folder}{number:05d}" for number in range(len(source.files))]
    uri = list_uri(request.folder, run, 1)
    return Pieces(
        PieceList(
            source,
            pieces,
            parts=[request.output_folder + shard.output for shard in shards],
            receipts=storage.join(request.folder, f"receipts-{run}/"),
            part_type=request.output_format or package.accept,
            kms_key=runner.kms_key,
            exact_text=request.exact_text,
            root=request.dataset.root and absolute(request.dataset.root),
        ),
        Inventory(
            PIECE_TYPE,
            environment={Settings.variable("pieces"): uri} | runner.worker_environment(),
            shards=shards,
            sources=[] if rows else [File(*file, rows=None) for file in source.files],
            size=sum(file.size for file in source.files),
            reads_sources=in_place,
            pieces=uri,
        ),
        copies=[] if in_place else copies,
        settle_again=info.takes is None and (info.scripted or not info.plain),
    )
