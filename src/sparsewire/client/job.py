"""Job: following, stopping, resuming and collecting, the same way on either runner."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Self

from sparsewire import storage
from sparsewire.client import destination, results
from sparsewire.client.collect import collect, record_written
from sparsewire.client.explain import explain
from sparsewire.client.local.runner import LocalRunner, jobs_folder
from sparsewire.client.manifest import FILE_NAME, Manifest, absolute, load, save, snapshot
from sparsewire.client.runner import Runner, Status
from sparsewire.errors import JobError, SparsewireError
from sparsewire.formats.predictions import Predictions, concat_predictions, deferred_predictions
from sparsewire.progress import progress

logger = logging.getLogger(__name__)


class Job:
    """A job that has been submitted. `submit` and `Job.attach` make one.

    Attributes
    ----------
    name : what `Job.attach` and `sparsewire job` know it by.
    folder : the folder or S3 prefix that holds its manifest and its own files.
    """

    def __init__(self, manifest: Manifest, runner: Runner) -> None:
        self.name = manifest.name
        self.folder = manifest.folder
        self._manifest = manifest
        self._runner = runner
        self._tidied = 0  # the latest attempt that has been tidied

    @property
    def output(self) -> str | None:
        """The file or folder that the job was asked to write, if any."""
        return self._manifest.destination

    def __repr__(self) -> str:
        return f"<Job {self.name}: {self._manifest.rows:,} rows, in {self.folder}>"

    @classmethod
    def attach(cls, name: str | os.PathLike[str]) -> Self:
        """The job with this name, on this machine or else on SageMaker, or the one in this folder.

        Raises
        ------
        JobError
            If there is no such job.
        """
        manifest = _find(storage.as_uri(name))
        if manifest.runner == LocalRunner.name:
            return cls(manifest, LocalRunner())
        from sparsewire.client.sagemaker.runner import SageMakerRunner

        return cls(manifest, SageMakerRunner.restore(manifest))

    def status(self) -> str:
        """One of "InProgress", "Completed", "Failed", "Stopping" and "Stopped"."""
        with self._runner.session():
            self._reload()
            return self._status().state

    def wait(self, *, logs: bool = False) -> Self:
        """Wait for as long as the job takes, showing its progress, or with `logs` its log.

        Ctrl-C stops a job that runs in this process, and leaves any other running.

        Raises
        ------
        JobError
            If the job failed or was stopped. If a row was to blame, it is also a `DataError`.
        ModelError
            If the model could not be served by this process.
        """
        with self._runner.session():
            self._reload()
            try:
                for line in self._runner.logs(self._manifest, follow=True) if logs else ():
                    print(line, file=sys.stderr, flush=True)
                if not self._status().ended:
                    self._follow()
            except KeyboardInterrupt:
                self._interrupted()
                raise
            self._raise_unless_completed()
        return self

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """The lines of the latest attempt's log so far, or with `follow` until it ends."""
        with self._runner.session():
            self._reload()
            lines = self._runner.logs(self._manifest, follow=follow)
        while True:
            with self._runner.session():  # it must not stay in force between lines
                line = next(lines, None)
            if line is None:
                return
            yield line

    def stop(self) -> None:
        """Ask the job to stop. The shards that it has finished are kept for `resume`."""
        with self._runner.session():
            self._reload()
            self._runner.stop(self._manifest)
            self._status()

    def resume(self) -> Self:
        """Start again on the shards that have no whole output, and return at once.

        It does nothing if the job is running, or if every output is whole.

        Raises
        ------
        JobError
            If the model or the input has changed since the job was submitted.
        """
        with self._runner.session():
            self._reload()
            if (manifest := next_attempt(self)) is not None:
                launch(self, manifest)
        return self

    def results(
        self,
        output: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
        exact_text: bool = False,
    ) -> Predictions:
        """Wait for the job, check each shard's answers, and write the output if there is one.

        Parameters
        ----------
        output : as for `transform`. By default, the one that the job was submitted with.
        overwrite, exact_text : as for `transform`. The job's own settings hold for its own output.

        Raises
        ------
        JobError
            If the job did not succeed, or a shard's output is missing, short or damaged.
        """
        self.wait()
        with self._runner.session():
            self._manifest = collect(
                self._manifest,
                self._runner,
                None if output is None else destination.as_destination(output),
                is_running,
                overwrite=overwrite,
                exact_text=exact_text,
            )
            if output is None and self._manifest.destination is None:
                return self._load(summary=True)
        return deferred_predictions(self._load, self._manifest.rows)

    def _load(self, *, summary: bool = False) -> Predictions:
        with self._runner.session():
            return concat_predictions(results.iter_predictions(self._manifest, summary=summary))

    def _reload(self) -> None:
        """Another process may have resumed or collected the job."""
        self._manifest = _required(self.folder)

    def _runs_here(self) -> bool:
        return isinstance(self._runner, LocalRunner) and self._runner.attempt is not None

    def _status(self) -> Status:
        manifest = self._manifest
        status = self._runner.status(manifest) if manifest.pending else Status("Completed")
        if status.ended and self._tidied < manifest.attempt:
            self._runner.tidy(manifest)
            self._tidied = manifest.attempt
        if status.ended and manifest.writes_to_destination:
            self._reload()
            self._note_outputs(status)
        return status

    def _note_outputs(self, status: Status) -> None:
        """Record which files in the user's folder are ours. Only a part-full one stays marked."""
        manifest = self._manifest
        if destination.owns(manifest, manifest.output):
            present = results.present_outputs(manifest)
            self._manifest = record_written(manifest, present, self._runner.kms_key)
            if len(present) == len(manifest.shards) or (status.state == "Failed" and not present):
                destination.release(manifest.output)

    def _follow(self) -> None:
        manifest = self._manifest
        shown = 0
        with progress("Scoring", manifest.rows) as advance:
            while not (status := self._runner.status(manifest)).ended:
                if status.rows_done is None:
                    present = results.present_outputs(manifest)
                    done = sum(shard.rows for shard in manifest.shards if shard.output in present)
                else:
                    done = manifest.rows - sum(shard.rows for shard in manifest.pending_shards)
                    done += status.rows_done
                advance(done - shown)
                shown = done
                time.sleep(self._runner.poll_seconds)
            if status.state == "Completed":
                advance(manifest.rows - shown)
        self._reload()

    def _raise_unless_completed(self) -> None:
        status = self._status()
        if status.state != "Completed":
            raise explain(self._manifest, self._runner, status)
        results.require_outputs(self._manifest)

    def _interrupted(self) -> None:
        if not self._runs_here():
            logger.warning(
                "The job goes on running.\n  To follow it again: sparsewire job wait %s\n"
                "  or, in Python:      sw.Job.attach(%r).wait()\n"
                "  To stop it:         sparsewire job stop %s",
                *[self.name] * 3,
            )
            return
        self._runner.stop(self._manifest)
        logger.warning("%s", explain(self._manifest, self._runner, self._status()))


def next_attempt(job: Job) -> Manifest | None:
    """The manifest of an attempt on what is left to do; None if there is nothing to start."""
    status = job._status()
    if not status.ended:
        return None
    manifest = job._manifest
    _refuse_changes(manifest)
    present = results.present_outputs(manifest)
    pending = [
        position
        for position, shard in enumerate(manifest.shards)
        if shard.output not in present or not results.is_whole(manifest, shard)
    ]
    if pending:
        logger.info(
            "Resuming job %s: %d of %d shards", job.name, len(pending), len(manifest.shards)
        )
        return replace(manifest, attempt=manifest.attempt + 1, pending=pending)
    if status.state != "Completed":  # it was stopped or killed with nothing left to do
        job._manifest = replace(manifest, pending=[])
        save(job._manifest, overwrite=True, kms_key=job._runner.kms_key)
    return None


def launch(job: Job, manifest: Manifest) -> None:
    """Store the manifest and start its attempt."""
    runner, again = job._runner, manifest.attempt > 1
    claim: AbstractContextManager[None] = nullcontext()
    if manifest.writes_to_destination:
        overwrite = manifest.collecting.overwrite
        claim = destination.claiming(
            manifest, manifest.output, is_running, overwrite=overwrite, kms_key=runner.kms_key
        )
    with claim:
        if again:
            for shard in manifest.pending_shards:
                storage.remove(manifest.output_of(shard))
        try:
            save(manifest, overwrite=again, kms_key=runner.kms_key)
        except storage.AlreadyExists:
            raise JobError(
                f"another process has just submitted job {job.name}. Submit again to attach to it."
            ) from None
        job._manifest = manifest
        runner.launch(manifest)


def is_running(folder: str) -> bool:
    """Whether the job in this folder may still write. Asking changes nothing."""
    if load(folder) is None:
        return False
    job = Job.attach(folder)
    return not job._runner.status(job._manifest).ended


def _refuse_changes(manifest: Manifest) -> None:
    # The job has copies of the originals that it does not use in place, so those may be absent.
    needed = {manifest.model.uri, *(shard.uri for shard in manifest.shards)}
    models = [manifest.model, *filter(None, [manifest.model_source])]
    files = {file.uri: file for file in (*manifest.sources, *manifest.shards, *models)}
    for uri, file in files.items():
        now = snapshot(uri)
        if now.etag != file.etag if now else uri in needed:
            what = "model" if file in models else "input"
            raise JobError(
                f"job {manifest.name} cannot be resumed: its {what} has changed since it was "
                f"submitted ({uri} {'differs' if now else 'is gone'}), so old and new answers "
                "would be mixed. Submit a job with a new name."
            )


def _required(folder: str) -> Manifest:
    manifest = load(folder)
    if manifest is None:
        raise JobError(f"there is no job in {folder}: it has no {FILE_NAME}.")
    return manifest


def _find(name: str) -> Manifest:
    if "/" in name:
        return _required(absolute(name).removesuffix(f"/{FILE_NAME}").rstrip("/"))
    if manifest := load(str(jobs_folder() / name)):
        return manifest
    from sparsewire.client.sagemaker.runner import find_folder

    missing = f"there is no job named {name!r} on this machine (in {jobs_folder()})"
    try:
        folder = find_folder(name)
    except SparsewireError as error:
        raise JobError(f"{missing}, and SageMaker could not be asked: {error}") from error
    if folder is None:
        raise JobError(f"{missing}, nor on SageMaker in this region. Give its name or its folder.")
    return _required(folder.rstrip("/"))
