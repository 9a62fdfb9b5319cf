"""A conversion's tasks as a job on SageMaker, whose workers write the shards."""

from __future__ import annotations

from dataclasses import replace

from sparsewire import storage
from sparsewire.data.write.destination import Destination
from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.delivery.reading import plan_reading
from sparsewire.jobs.lifecycle import follow_job, launch_attempt, refresh_job, removing_copies
from sparsewire.jobs.lookup import choose_runner
from sparsewire.jobs.manifest import (
    Manifest,
    Plan,
    State,
    Transport,
    name_task_list,
    require_manifest,
)
from sparsewire.jobs.request import Workspace, check_name, find_earlier_job
from sparsewire.jobs.runner import Status
from sparsewire.jobs.sagemaker.target import SageMaker
from sparsewire.model.package.manifest import ModelInfo
from sparsewire.model.package.versions import versions_here
from sparsewire.results.replies import JSON
from sparsewire.storage import FileInfo
from sparsewire.storage.scratch import Scratch
from sparsewire.storage.shards import new_run
from sparsewire.worker.cutting import mend_cuts
from sparsewire.worker.receipts import Receipt, find_fault, find_pending, load_receipts
from sparsewire.worker.settings import TASK_TYPE
from sparsewire.worker.tasks import TaskList, save_tasks


class ConversionJob:
    """Each run is one attempt. It is planned anew, since a bad file may have been mended."""

    def __init__(self, on: SageMaker, name: str | None) -> None:
        self.runner, self._name = choose_runner(on), check_name(name)
        self._earlier: Manifest | None = None

    def attach(self, target: Destination, *, as_runs: bool) -> None:
        """Refuse what the workers cannot do, and wait for an attempt that is still running."""
        machines = self.runner.machines
        if as_runs or not target.is_folder:
            raise UsageError(
                "other machines each write shards of their own, so the destination must be a "
                "folder (ending in /) of recordio, tfrecord, libsvm or lmdb, without shards= "
                "(--shards) or zlib."
            )
        if machines.obstacle:
            raise UsageError(f"the workers must read and write the data, but {machines.obstacle}.")
        if not machines.reach(target.uri):
            raise UsageError(f"SageMaker cannot write to {target.uri}. Give a folder on S3.")
        self._earlier = earlier = find_earlier_job(self.runner.folder(self._name))
        if earlier and earlier.plan.converts_to != target.uri:
            raise JobError(f"there is already another job named {self._name}. Choose another name.")
        if earlier and not refresh_job(earlier.folder, self.runner)[1].ended:
            self._earlier = self._follow(earlier)[0]

    def do_tasks(self, uncut: TaskList, destination: str) -> tuple[TaskList, dict[int, Receipt]]:
        """Cut the list's source into tasks, and have those done that are not yet."""
        assert uncut.source
        runner, earlier = self.runner, self._earlier
        folder = runner.folder(self._name)
        space = Workspace(folder, earlier.plan.run if earlier else new_run(), runner.machines)
        delivery = plan_reading(space, uncut.source, None)
        assert delivery.source and delivery.write
        tasks = replace(
            uncut, tasks=delivery.tasks, files=delivery.source.files, source=delivery.source
        )
        receipts = load_receipts(tasks)
        while mended := mend_cuts(tasks, receipts):  # as an earlier attempt found them
            tasks, receipts = mended, load_receipts(mended)
        if not (pending := find_pending(tasks, receipts)):
            return tasks, receipts
        plan = Plan(
            name=self._name,
            run=space.run,
            runner=runner.name,
            model=None,
            transport=Transport(TASK_TYPE, "None", JSON),
            most_payload_mb=1,  # a request is only a number
            converts_to=destination,
        )
        attempt = earlier.state.attempt + 1 if earlier else 1
        state = State(
            tasks=name_task_list(folder, space.run, attempt),
            # The image is that of a plain scikit-learn model which was saved on this machine.
            options=runner.configure(ModelInfo(versions=versions_here()), earlier),
            strategy=runner.machines.strategy,
            max_payload_mb=runner.machines.choose_payload_mb(plan),
            attempt=attempt,
            pending=pending,
        )
        manifest = self._prepare_folder(Manifest(folder, plan, state, tasks), space)
        save_tasks(tasks := replace(tasks, source=delivery.write().source), state.tasks)
        manifest, status = self._follow(launch_attempt(replace(manifest, tasks=tasks), runner))
        tasks, receipts = manifest.tasks, load_receipts(manifest.tasks)
        if fault := find_fault(tasks, receipts):
            raise fault
        if pending := find_pending(tasks, receipts):
            failed = runner.first_failure(manifest, pending)
            reason = failed[1].message if failed else status.reason
            raise JobError(f"job {self._name} ended as {status.state}: {reason}".rstrip(": "))
        return tasks, receipts

    def remove_copies(self) -> None:
        """Once the output is in place, the copies of local files or of a stream are of no use."""
        if manifest := find_earlier_job(self.runner.folder(self._name)):
            space = Workspace(manifest.folder, manifest.plan.run, self.runner.machines)
            with removing_copies():
                storage.remove_many(file.uri for file in storage.list_files(space.copies))

    def _prepare_folder(self, manifest: Manifest, space: Workspace) -> Manifest:
        """Check the job and make its folder. The stock image finds our code in an archive there."""
        runner, uri = self.runner, f"{space.model}.tar.gz"
        needs = ModelInfo(
            extra_requirements=("lmdb",) if manifest.tasks.part_type == "lmdb" else ()
        )

        def with_archive(file: FileInfo | None) -> Manifest:
            return replace(manifest, plan=replace(manifest.plan, model=file))

        with Scratch() as scratch:
            (folder := scratch.path / "model").mkdir()
            archive = runner.pack_model(str(folder), needs, manifest.state.options)
            bundled = any(folder.iterdir())
            runner.check(with_archive(FileInfo(uri, 0, "") if bundled else None))
            runner.folder(self._name, create=True)
            if not bundled:
                return manifest
            storage.copy(archive, uri, overwrite=True, kms_key=runner.machines.kms_key)
        return with_archive(storage.stat(uri))

    def _follow(self, manifest: Manifest) -> tuple[Manifest, Status]:
        try:
            return follow_job(manifest.folder, self.runner)
        except KeyboardInterrupt:  # its finished tasks stay, and nobody else would commit them
            self.runner.stop(require_manifest(manifest.folder))
            raise
