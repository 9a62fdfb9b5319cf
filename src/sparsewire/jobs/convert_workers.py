"""A conversion's pieces as a job on SageMaker: packaged, planned and staged as any other."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from sparsewire import storage
from sparsewire.core.reading import Reading
from sparsewire.core.threads import map_ahead
from sparsewire.data.pieces import PieceList
from sparsewire.data.source import Source
from sparsewire.data.write.destination import Destination
from sparsewire.errors import JobError, UsageError
from sparsewire.formats.table import FORMATS
from sparsewire.jobs.delivery.as_pieces import Pieces, describe_pieces, put_copy
from sparsewire.jobs.inputs.dataset import Dataset
from sparsewire.jobs.inputs.record_stream import FileRecords
from sparsewire.jobs.lifecycle import show_progress
from sparsewire.jobs.manifest import Manifest
from sparsewire.jobs.package import package_model
from sparsewire.jobs.plan import Rehearsal, plan_job
from sparsewire.jobs.request import Request, check_name, find_earlier_job
from sparsewire.jobs.runners.lookup import choose_runner
from sparsewire.jobs.runners.protocol import Status
from sparsewire.jobs.runners.sagemaker.target import SageMaker
from sparsewire.jobs.submit import stage_job
from sparsewire.storage.paths import resolve_uri
from sparsewire.storage.scratch import Scratch


class JobWorkers:
    """The `Workers` of a conversion. Each call of `do_pieces` is one attempt of the job.

    The conversion itself checks the receipts and puts the shards in place. Unlike scoring, it may
    carry on after a bad file was mended, so each attempt is planned anew.
    """

    def __init__(self, on: SageMaker, name: str | None) -> None:
        self.runner = choose_runner(on)
        self.count = self.runner.instances * self.runner.cpus
        self.kms_key = self.runner.kms_key
        self._name = check_name(name)

    def check(self, source: Source, target: Destination) -> None:
        from sklearn.dummy import DummyClassifier

        runner = self.runner
        if runner.obstacle:
            raise UsageError(f"the workers must read and write the data, but {runner.obstacle}.")
        if not runner.reaches(target.uri):
            raise UsageError(f"{runner.place} cannot write to {target.uri}. Give a folder on S3.")
        folder = runner.folder(self._name)
        if earlier := find_earlier_job(folder):
            if earlier.converts_to != target.uri:
                raise JobError(
                    f"there is already another job named {self._name}. Choose another name."
                )
            self._follow(earlier)
        self._request = Request(
            name=self._name,
            runner=runner,
            folder=folder,
            run=earlier.run if earlier else storage.shards.new_run(),
            earlier=earlier,
            # No row goes through it. An image is chosen for a model, and a server starts with one.
            model=DummyClassifier().fit([[0]], [0]),
            dataset=Dataset(None, None, FORMATS["recordio"], Reading(), {}, files=source.files),
            converts_to=target.uri,
        )

    def reach(self, source: Source) -> Source:
        def copy(file: storage.FileInfo) -> storage.FileInfo:
            if self.runner.reaches(file.uri):
                return file
            # Named by its version, so that a later attempt finds it, and its receipts hold.
            version = hashlib.sha256(ascii((resolve_uri(file.uri), file.etag)).encode()).hexdigest()
            uri = self._request.copies_folder + version[:16]
            return storage.stat(uri) or put_copy(file, uri, self.kms_key, is_ours=False)

        self.runner.make_folder(self._request.folder)
        return source.with_copies(list(map_ahead(copy, source.files, 4)))

    def do_pieces(self, pieces: PieceList, pending: Sequence[int]) -> None:
        request = self._request
        opened = FileRecords(request.dataset.wire, request.dataset.files)
        delivery = Pieces(pieces, replace(describe_pieces(request, pieces), pending=pending))
        with Scratch() as scratch:
            plan = plan_job(request, package_model(request, scratch.path), opened, delivery)
            with stage_job(plan, Rehearsal()) as manifest:
                self.runner.launch(manifest)
        self._request = replace(request, earlier=manifest)
        if (status := self._follow(manifest)).state != "Completed":
            failed = self.runner.first_failure(manifest, manifest.pending_shards)
            reason = failed[1].message if failed else status.reason
            raise JobError(f"job {self._name} ended as {status.state}: {reason}".rstrip(": "))

    def _follow(self, manifest: Manifest) -> Status:
        try:
            if not self.runner.status(manifest).ended:
                show_progress(manifest, self.runner)
        except KeyboardInterrupt:  # its finished pieces stay, and nobody else would publish them
            self.runner.stop(manifest)
            raise
        self.runner.tidy(manifest)
        return self.runner.status(manifest)
