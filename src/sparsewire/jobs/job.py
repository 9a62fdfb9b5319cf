"""Job: following, stopping, resuming and collecting, the same way on either runner."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from sparsewire import storage
from sparsewire.core.predictions import Predictions, concat_predictions, deferred_predictions
from sparsewire.core.progress import progress
from sparsewire.errors import JobError, SparsewireError
from sparsewire.jobs import attempts, destination, results
from sparsewire.jobs.collect import collect
from sparsewire.jobs.explain import explain
from sparsewire.jobs.manifest import FILE_NAME, Manifest, absolute, load, required
from sparsewire.jobs.runners.local.runner import LocalRunner, is_temporary, jobs_folder
from sparsewire.jobs.runners.protocol import Runner, Status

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
        return cls(manifest, attempts.runner_of(manifest))

    def status(self) -> str:
        """One of "InProgress", "Completed", "Failed", "Stopping" and "Stopped"."""
        with self._runner.session():
            return self._observe().state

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
            try:
                if logs:
                    for line in self.logs(follow=True):
                        print(line, file=sys.stderr, flush=True)
                while not (status := self._observe()).ended:
                    self._follow()
            except KeyboardInterrupt:
                self._interrupted()
                raise
            if status.state != "Completed":
                raise explain(self._manifest, self._runner, status)
            results.require_outputs(self._manifest)
        return self

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """The lines of the latest attempt's log so far, or with `follow` until it ends."""
        with self._runner.session():
            lines = self._runner.logs(required(self.folder), follow=follow)
        while True:
            with self._runner.session():  # it must not stay in force between lines
                line = next(lines, None)
            if line is None:
                return
            yield line

    def stop(self) -> None:
        """Ask the job to stop. The outputs that it has stored are kept for `resume`."""
        with self._runner.session():
            self._runner.stop(required(self.folder))
            self._observe()

    def resume(self) -> Self:
        """Start again on the shards that have no whole output, and return at once.

        It does nothing if the job is running, or if every output is whole.

        Raises
        ------
        JobError
            If the model or the input has changed since the job was submitted.
        """
        with self._runner.session():
            attempts.resume(self.folder, self._runner)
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
                overwrite=overwrite,
                exact_text=exact_text,
            )
            if output is None and self._manifest.destination is None:
                return self._load(summary=True)
        return deferred_predictions(self._load, self._manifest.rows)

    def _load(self, *, summary: bool = False) -> Predictions:
        with self._runner.session():
            return concat_predictions(results.iter_predictions(self._manifest, summary=summary))

    def _observe(self) -> Status:
        self._manifest, status = attempts.observe(self.folder, self._runner)
        if status.ended and self._tidied < self._manifest.attempt:
            self._runner.tidy(self._manifest)
            self._tidied = self._manifest.attempt
        return status

    def _follow(self) -> None:
        manifest, shown = self._manifest, 0
        earlier = manifest.rows - sum(shard.rows for shard in manifest.pending_shards)
        # If this process dies, the name is what the user needs.
        label = "Scoring" if is_temporary(self._runner) else f"Job {self.name}"
        with progress(label, manifest.rows) as advance:
            while not (status := self._runner.status(manifest)).ended:
                done = shown if status.rows_done is None else earlier + status.rows_done
                if status.rows_done is None:
                    with suppress(OSError):  # progress is not worth giving up the wait for
                        present = results.present_outputs(manifest)
                        done = sum(s.rows for s in manifest.shards if s.output in present)
                advance(done - shown)
                shown = done
                time.sleep(self._runner.poll_seconds)
            if status.state == "Completed":
                advance(manifest.rows - shown)

    def _interrupted(self) -> None:
        if not (isinstance(self._runner, LocalRunner) and self._runner.attempt):
            logger.warning(
                "The job goes on running.\n  To follow it again: sparsewire job wait %s\n"
                "  or, in Python:      sw.Job.attach(%r).wait()\n"
                "  To stop it:         sparsewire job stop %s",
                *[self.name] * 3,
            )
            return
        self._runner.stop(self._manifest)
        logger.warning("%s", explain(self._manifest, self._runner, self._observe()))


def _find(name: str) -> Manifest:
    if "/" in name:
        return required(absolute(name).removesuffix(f"/{FILE_NAME}").rstrip("/"))
    if manifest := load(str(jobs_folder() / name)):
        return manifest
    from sparsewire.jobs.runners.sagemaker.runner import find_folder

    missing = f"there is no job named {name!r} on this machine (in {jobs_folder()})"
    try:
        folder = find_folder(name)
    except SparsewireError as error:
        raise JobError(f"{missing}, and SageMaker could not be asked: {error}") from error
    if folder is None:
        raise JobError(f"{missing}, nor on SageMaker in this region. Give its name or its folder.")
    return required(folder.rstrip("/"))
