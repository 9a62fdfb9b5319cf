"""Job: following, stopping, resuming and collecting, the same way on either runner."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from sparsewire.core.predictions import Predictions, concat_predictions, deferred_predictions
from sparsewire.errors import JobError
from sparsewire.jobs.failures import diagnose_job
from sparsewire.jobs.housekeeping import describe_status
from sparsewire.jobs.lifecycle import follow_job, refresh_job, resume_job
from sparsewire.jobs.manifest import Manifest, require_manifest
from sparsewire.jobs.outputs.answers import read_predictions, require_outputs
from sparsewire.jobs.outputs.collect import collect_results, preload_writer
from sparsewire.jobs.outputs.destination import as_destination
from sparsewire.jobs.runners.lookup import find_manifest, restore_runner
from sparsewire.jobs.runners.protocol import Runner, Status
from sparsewire.jobs.summary import TooManyErrors, announce_outcome, find_outcome, find_summary
from sparsewire.jobs.summary_file import Outcome

logger = logging.getLogger(__name__)


class Job:
    """A job that has been submitted. `submit`, `prepare` and `Job.attach` make one.

    Attributes
    ----------
    name : what `Job.attach` and `sparsewire job` know it by.
    folder : the folder or S3 prefix that holds its manifest and its own files.
    """

    def __init__(
        self,
        manifest: Manifest,
        runner: Runner,
        index: Any = None,
        check_input: Callable[[], None] | None = None,
    ) -> None:
        self.name = manifest.name
        self.folder = manifest.folder
        self._manifest = manifest
        self._asked = manifest  # another process may submit the job again, with another output
        self._runner = runner
        self._index = index  # that of the DataFrame or Series that is scored
        self._check_input = check_input  # checks that need the model, left until the job fails

    @property
    def output(self) -> str | None:
        """The file or folder that the job was asked to write, if any."""
        return self._asked.destination

    @property
    def requests(self) -> dict[str, dict[str, Any]]:
        """The arguments of CreateModel and CreateTransformJob, as "Model" and "Transform"."""
        with self._runner.session():
            calls = self._runner.requests(self._manifest) if self._manifest.pending else {}
        if not calls:
            why = "runs on this machine" if self._manifest.pending else "has no rows left to score"
            raise JobError(f"job {self.name} {why}, so it has no requests.")
        return {"Model": calls["CreateModel"], "Transform": calls["CreateTransformJob"]}

    def __repr__(self) -> str:
        job = self._manifest
        size = f"{job.rows:,} rows" if job.counted else f"{len(job.shards):,} {job.unit}"
        return f"<Job {self.name}: {size}, in {self.folder}>"

    @classmethod
    def attach(cls, name: str | os.PathLike[str]) -> Self:
        """The job with this name, on this machine or else on SageMaker, or the one in this folder.

        Raises
        ------
        JobError
            If there is no such job.
        """
        manifest = find_manifest(name)
        return cls(manifest, restore_runner(manifest))

    def status(self) -> str:
        """One of "InProgress", "Completed", "Failed", "Stopping" and "Stopped"."""
        with self._runner.session():
            return self._refresh().state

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
                preload_writer(self.output)
                if logs:
                    for line in self.logs(follow=True):
                        print(line, file=sys.stderr, flush=True)
                self._manifest, status = follow_job(self.folder, self._runner)
            except KeyboardInterrupt:
                self._handle_interrupt()
                raise
            if status.state == "Failed" and self._check_input:
                self._check_input()
            if status.state != "Completed":
                raise diagnose_job(self._manifest, self._runner, status)
            require_outputs(self._manifest)
        return self

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """The lines of the latest attempt's log so far, or with `follow` until it ends."""
        with self._runner.session():
            lines = self._runner.logs(require_manifest(self.folder), follow=follow)
        while True:
            with self._runner.session():  # it must not stay in force between lines
                line = next(lines, None)
            if line is None:
                return
            yield line

    def stop(self) -> None:
        """Ask the job to stop. The outputs that it has stored are kept for `resume`."""
        with self._runner.session():
            self._runner.stop(require_manifest(self.folder))
            self._refresh()

    def resume(self) -> Self:
        """Start again on the shards or pieces that have no whole output, and return at once.

        It does nothing if the job is running, or if every output is whole.

        Raises
        ------
        JobError
            If the model or the input has changed since the job was submitted.
        """
        with self._runner.session():
            resume_job(self.folder, self._runner)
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
            target = self.output if output is None else as_destination(output)
            if target is None:
                return replace(self._load(notices=True), summary=announce_job(self))
            kms_key = self._runner.kms_key
            asked = self._asked.collecting if target == self.output else None
            collect_results(
                self._manifest, target, asked, kms_key, overwrite=overwrite, exact_text=exact_text
            )
        return deferred_predictions(
            self._load, self._manifest.rows, summary=announce_job(self), index=self._index
        )

    def summary(self) -> dict[str, Any]:
        """Wait for the job, and give its counts, metrics and warnings as a dict that JSON can hold.

        A job that failed only by `max_errors` has one too.

        Raises
        ------
        JobError
            If some rows are not done.
        """
        return await_outcome(self).summarize()

    def _load(self, *, notices: bool = False) -> Predictions:
        with self._runner.session():
            found = concat_predictions(read_predictions(self._manifest, summary=notices))
        return replace(found, index=self._index)

    def _refresh(self) -> Status:
        self._manifest, status = refresh_job(self.folder, self._runner)
        return status

    def _handle_interrupt(self) -> None:
        if not self._runner.launched_here:
            logger.warning(
                "The job goes on running.\n  To follow it again: sparsewire job wait %s\n"
                "  or, in Python:      sw.Job.attach(%r).wait()\n"
                "  To stop it:         sparsewire job stop %s",
                *[self.name] * 3,
            )
            return
        self._runner.stop(self._manifest)
        logger.warning("%s", diagnose_job(self._manifest, self._runner, self._refresh()))


# The command line needs these too. They are not methods, since those of a Job are public.


def await_outcome(job: Job) -> Outcome:
    with suppress(TooManyErrors):
        job.wait()
    with job._runner.session():
        return find_outcome(job._manifest)


def announce_job(job: Job) -> dict[str, Any] | None:
    """Log a finished job's summary, and write its report."""
    with job._runner.session():
        return announce_outcome(job._manifest, job._runner.kms_key)


def describe_job(job: Job) -> dict[str, Any]:
    """Its status and summary as they are now, for JSON."""
    with job._runner.session():
        status = job._refresh()
        summary = find_summary(job._manifest, status)
    return {**describe_status(job._manifest, status), "summary": summary}


def is_detached(job: Job) -> bool:
    """Whether it goes on without this process."""
    return job._runner.detached
