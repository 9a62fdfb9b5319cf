"""A conversion's pieces as a job on SageMaker. It is launched and followed as any other."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sparsewire import storage
from sparsewire.core.settings import PIECE_TYPE, Settings
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import PieceList, dump_list, piece_request
from sparsewire.data.pieces.receipts import THREADS
from sparsewire.data.source import Source
from sparsewire.data.write.destination import Destination
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.delivery.as_pieces import put_copy
from sparsewire.jobs.lifecycle import show_progress, store_attempt
from sparsewire.jobs.manifest import CONVERTS, File, Manifest, Shard, Transport, load_manifest
from sparsewire.jobs.manifest.piece_list import list_uri
from sparsewire.jobs.request import check_name
from sparsewire.jobs.runners.lookup import choose_runner
from sparsewire.jobs.runners.protocol import Status
from sparsewire.jobs.runners.sagemaker.target import SageMaker
from sparsewire.model.package import archive
from sparsewire.model.package.tarball import pack
from sparsewire.replies import JSON
from sparsewire.storage.paths import parent, resolved
from sparsewire.storage.scratch import Scratch


class JobWorkers:
    """The `Workers` of a conversion. Each call of `do_pieces` is one attempt of the job."""

    def __init__(self, on: SageMaker, name: str | None) -> None:
        self.runner = choose_runner(on)
        self.count = self.runner.instances * self.runner.cpus
        self.kms_key = self.runner.kms_key
        self._name = check_name(name)
        self._run = storage.shards.new_run()
        self._latest: Manifest | None = None

    def check(self, target: Destination) -> None:
        runner = self.runner
        if runner.obstacle:
            raise UsageError(f"the workers must read and write the data, but {runner.obstacle}.")
        if not runner.reaches(target.uri):
            raise UsageError(f"{runner.place} cannot write to {target.uri}. Give a folder on S3.")
        self._folder, self._fingerprint = runner.folder(self._name), {CONVERTS: target.uri}
        with suppress(storage.Denied):  # S3's answer for an absent key, to those who may not list
            self._latest = load_manifest(self._folder)
        if self._latest and self._latest.fingerprint != self._fingerprint:
            raise JobError(f"there is already another job named {self._name}. Choose another name.")
        if self._latest:
            self._run = self._latest.run
            self._follow(self._latest)

    def reach(self, source: Source) -> Source:
        def copy(file: storage.FileInfo) -> storage.FileInfo:
            if self.runner.reaches(file.uri):
                return file
            version = hashlib.sha256(ascii((resolved(file.uri), file.etag)).encode()).hexdigest()
            uri = storage.join(self._folder, f"copies-{self._run}", version[:16])
            return storage.stat(uri) or put_copy(file, uri, self.kms_key, is_ours=False)

        self.runner.make_folder(self._folder)
        return source.with_copies(list(map_ahead(copy, source.files, 4)))

    def do_pieces(self, pieces: PieceList, pending: Sequence[int]) -> None:
        with Scratch() as scratch:
            manifest = self._plan(pieces, pending, scratch.path)
            self.runner.check(manifest)
            storage.copy(
                scratch.path / "model.tar.gz",
                manifest.model.uri,
                overwrite=True,
                kms_key=self.kms_key,
            )
        files = {manifest.shards[number].uri: piece_request(number) for number in pending}
        files[str(manifest.pieces)] = dump_list(pieces)

        def write(uri: str) -> None:
            storage.write_bytes(uri, files[uri], overwrite=True, kms_key=self.kms_key)

        list(map_ahead(write, files, THREADS))
        with store_attempt(manifest, self.kms_key):
            self.runner.launch(manifest)
        self._latest = manifest
        if (status := self._follow(manifest)).state != "Completed":
            failed = self.runner.first_failure(manifest, manifest.pending_shards)
            reason = failed[1].message if failed else status.reason
            raise JobError(f"job {self._name} ended as {status.state}: {reason}".rstrip(": "))

    def _plan(self, pieces: PieceList, pending: Sequence[int], scratch: Path) -> Manifest:
        from sklearn.dummy import DummyClassifier

        runner, run = self.runner, self._run
        attempt = self._latest.attempt + 1 if self._latest else 1
        # No row goes through it. An image is chosen for a model, and a server starts with one.
        info = archive.stage(DummyClassifier().fit([[0]], [0]), scratch / "model")
        options = runner.resolve_options(info)
        runner.equip_model(str(scratch / "model"), info, options)
        pack(scratch / "model", str(scratch / "model.tar.gz"), overwrite=False)
        listed = list_uri(self._folder, run, attempt)
        requests = storage.join(self._folder, f"input-{run}-{attempt}")
        transport = Transport(
            PIECE_TYPE,
            "None",
            JSON,
            strategy=runner.strategy,
            max_payload_mb=runner.choose_payload_mb(0, pieces=True),
            environment={Settings.variable("pieces"): listed} | runner.worker_environment(),
        )
        return Manifest(
            name=self._name,
            folder=self._folder,
            run=run,
            runner=runner.name,
            runner_options=options,
            model=File(storage.join(self._folder, f"model-{run}-{attempt}.tar.gz")),
            transport=transport,
            shards=[
                Shard(f"{requests}/piece-{number:06d}", rows=None, output=storage.basename(part))
                for number, part in enumerate(pieces.parts)
            ],
            pending=list(pending),
            output=parent(pieces.parts[0]),
            fingerprint=self._fingerprint,
            attempt=attempt,
            pieces=listed,
            verified=True,  # that is for the conversion to do, before it puts the shards in place
        )

    def _follow(self, manifest: Manifest) -> Status:
        try:
            if not self.runner.status(manifest).ended:
                show_progress(manifest, self.runner)
        except KeyboardInterrupt:  # its finished pieces stay, and nobody else would publish them
            self.runner.stop(manifest)
            raise
        self.runner.tidy(manifest)
        return self.runner.status(manifest)
