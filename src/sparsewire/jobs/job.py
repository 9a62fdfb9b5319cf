"""Job: following, stopping, resuming and collecting, the same way on either runner."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from sparsewire.errors import JobError, UsageError
from sparsewire.jobs.commit import commit_output, preload_writer
from sparsewire.jobs.destination import as_destination
from sparsewire.jobs.failures import diagnose_job
from sparsewire.jobs.housekeeping import describe_status
from sparsewire.jobs.lifecycle import follow_job, refresh_job, resume_job
from sparsewire.jobs.lookup import choose_runner, find_manifest, restore_runner
from sparsewire.jobs.manifest import Manifest, require_manifest, save_manifest
from sparsewire.jobs.runner import Runner, Status
from sparsewire.jobs.summary import TooManyErrors, announce_outcome, find_outcome
from sparsewire.jobs.verify import Finished, verify_job
from sparsewire.results.predictions import Predictions, deferred_predictions
from sparsewire.results.summary import Outcome
from sparsewire.results.table import from_arrow
from sparsewire.results.writers import ExactTextUndecided

logger = logging.getLogger(__name__)


class Job:
    """A job that has been submitted. `submit`, `prepare` and `Job.attach` make one.

    Attributes
    ----------
    name
        What `Job.attach` and `sparsewire job` know it by.
    folder
        The folder or S3 prefix that holds the job's plan, model and answers.

    Notes
    -----
    A name has up to 63 letters, digits and inner hyphens. A job knows that an input file has
    changed by its ETag, or locally by its size and time.

    A local job's folder is under `$XDG_STATE_HOME/sparsewire/jobs`, by default in `~/.local/state`.
    A SageMaker job's is `WORKSPACE/NAME`. Any copy of the input is removed from it once the job is
    seen to be complete. If its answers are lost after that, delete the job and submit it again.

    SageMaker never lets a job's name be used again, so its console shows a resumed job as
    `NAME-RUN-2`, where RUN is a random token. The SageMaker model is deleted when a client first
    sees that the job has ended. A prepared job keeps its model and its copy of the input until you
    delete the job.
    """

    __module__ = "sparsewire"

    def __init__(self, manifest: Manifest, runner: Runner, index: Any = None) -> None:
        self.name = manifest.name
        self.folder = manifest.folder
        self._manifest = manifest
        self._asked = manifest.state.output  # another process may submit it again, with another
        self._runner = runner
        self._index = index  # that of the DataFrame or Series that is scored

    @property
    def output(self) -> str | None:
        """The file or folder that the job was asked to write, if any."""
        return self._asked.uri

    @property
    def requests(self) -> dict[str, dict[str, Any]]:
        """The arguments of CreateModel and CreateTransformJob, as "Model" and "Transform"."""
        if self._manifest.old:
            raise JobError(
                f"job {self.name} is from an earlier sparsewire, so it has no requests. Prepare "
                "it again under a new name."
            )
        with self._runner.session():
            calls = self._runner.requests(self._manifest) if self._manifest.state.pending else {}
        if not calls:
            why = (
                "runs on this machine"
                if self._manifest.state.pending
                else "has no rows left to score"
            )
            raise JobError(f"job {self.name} {why}, so it has no requests.")
        return {"Model": calls["CreateModel"], "Transform": calls["CreateTransformJob"]}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).attach, (self.folder,)

    def __repr__(self) -> str:
        rows, tasks = self._manifest.rows, len(self._manifest.tasks)
        size = f"{tasks:,} tasks" if rows is None else f"{rows:,} rows"
        return f"<Job {self.name}: {size}, in {self.folder}>"

    @classmethod
    def attach(cls, name: str | os.PathLike[str]) -> Self:
        """Find a job by its folder, or by its name: first on this machine, then on SageMaker.

        A job's folder can make sparsewire run code, so attach only to folders that you trust.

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
        """Wait with no time limit. It shows the job's progress, or its log with `logs=True`.

        Ctrl-C stops a job that runs in this process, and leaves any other running.

        Raises
        ------
        JobError
            If the job failed or was stopped. If a row was to blame, it is also a `DataError`.
        ModelError
            If the model could not be served by this process.
        """
        self._refuse_conversion()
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
            if status.state != "Completed":
                raise diagnose_job(self._manifest, self._runner, status)
        return self

    def logs(self, *, follow: bool = False) -> Iterator[str]:
        """The lines of the latest attempt's log. `follow=True` waits for more until it ends."""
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
        """Start again on the tasks that are not done, and return at once.

        It does nothing if the job is running, or if every task is done.

        Raises
        ------
        JobError
            If the model or the input has changed since the job was submitted.
        """
        self._refuse_conversion()
        with self._runner.session():
            resume_job(self.folder, self._runner)
        return self

    def results(
        self,
        output: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
        exact_text: bool | None = None,
    ) -> Predictions:
        """Wait for the job, check each task's answers, and write the output if there is one.

        Parameters
        ----------
        output
            As for `transform`. By default, the one that the job was submitted with.
        overwrite
            As for `transform`. The job's original output keeps the setting that it was given.
        exact_text
            As for `transform`. The job's original output keeps the setting that it was given.

        Raises
        ------
        JobError
            If the job did not succeed, or a task's output is missing, short or damaged.
        """
        self.wait()
        with self._runner.session():
            target = self.output if output is None else as_destination(output)
            finished = verify_job(self._manifest)
            if target is None:
                return replace(self._load(finished), summary=announce_outcome(finished))
            asked = self._asked if target == self.output else None
            try:
                commit_output(finished, target, asked, overwrite=overwrite, exact_text=exact_text)
            except ExactTextUndecided as question:
                self._keep()
                raise UsageError(
                    f"{question}\nThe answers are kept, until you delete job {self.name}. To "
                    f"write them: sparsewire job results {self.name} --exact-text\n"
                    f"or, in Python: sw.Job.attach({self.name!r}).results(exact_text=True)"
                ) from None
            summary = announce_outcome(finished)
        load = partial(self._load, finished)
        return deferred_predictions(load, finished.rows, summary=summary, index=self._index)

    def summary(self) -> dict[str, Any]:
        """Wait for the job, and give its counts, metrics and warnings as a dict that JSON can hold.

        A job that failed only because too many rows were marked also has a summary.

        Raises
        ------
        JobError
            If some rows are not done.

        Notes
        -----
        The summary does not depend on how the job was split, except for `time`. Its keys are:

        - `rows`, `marked`, `marked_by_cause`, `first_marked`: counts, and the first bad rows.
        - `labels`: the number of rows in each class.
        - `scores`: the spread of each row's best score, with estimated percentiles.
        - `empty_rows`: the number of rows with no feature that the model knows.
        - `unseen`: new categories by column, naming the first 20 in alphabetical order.
        - `metrics`: if the input has labels. For a classifier, `accuracy`, `classes` and
          `confusion` (up to 100 classes). For a regressor, `mae`, `rmse` and `r2`. The label "1"
          matches the class 1, and missing labels are skipped. A binary classifier's scores add
          `thresholds`, with exact precision, recall, F1 and false positive rate. They also add
          `roc_auc` and `average_precision`, which are estimates if a class has over 512 different
          scores.
        - `agreement`: for each model in `also`, the share of answered rows on which it agrees with
          the first. Classifiers agree if they give the same class or tags. Numbers agree if they
          differ by at most 1% of the larger. It is None for `transform`, for a classifier beside a
          regressor, and for models with no class in common.
        - `also`: each further model's `labels`, `scores` and `metrics`. Classifiers also have
          `agreement_by_class` and the commonest `differences`.
        - `model`: its `type`, its registry `version`, and the `digest` of its packaged files.
        - `settings`: the method, and the arguments that were not the default.
        - `input`: its `name`, number of `files` and `snapshot`.
        - `warnings`: sentences about input that does not seem to suit the model.
        - `time`: `seconds` from launch to end, `scoring_seconds` and `rows_per_second` without
          start-up, and the time of each stage.
        """
        return await_outcome(self).summarize()

    def _load(self, finished: Finished) -> Predictions:
        with self._runner.session():
            return replace(from_arrow(finished.read_answers()), index=self._index)

    def _keep(self) -> None:
        """Make a temporary job one that lasts."""
        if self._manifest.plan.temporary:
            runner = choose_runner(None)
            folder = runner.folder(self.name, create=True)
            for path in Path(self.folder).iterdir():
                shutil.move(path, folder)
            self._runner = runner  # only now, as the temporary folder goes with the old one
            self.folder, moved = folder, require_manifest(folder)
            self._manifest = replace(moved, plan=replace(moved.plan, temporary=False))
            save_manifest(self._manifest, overwrite=True)

    def _refuse_conversion(self) -> None:
        if destination := self._manifest.plan.converts_to:
            raise JobError(
                f"job {self.name} converts data to {destination}. To follow or finish it, run "
                f"that conversion again with the name {self.name}."
            )

    def _refresh(self) -> Status:
        self._manifest, status = refresh_job(self.folder, self._runner)
        return status

    def _handle_interrupt(self) -> None:
        if self._runner.machines.remote or not self._runner.status(self._manifest).in_process:
            logger.warning(
                "The job goes on running.\n  To follow it again: sparsewire job wait %s\n"
                "  or, in Python:      sw.Job.attach(%r).wait()\n"
                "  To stop it:         sparsewire job stop %s",
                *[self.name] * 3,
            )
            return
        self._runner.stop(self._manifest)
        logger.warning("%s", diagnose_job(self._manifest, self._runner, self._refresh()))


# These are not methods, since those of a Job are public.


def collect_once(job: Job) -> Predictions:
    """Its results. A temporary job's files go now, unless the answers are yet to be read."""
    unread = False
    try:
        answers, unread = job.results(), job.output is not None
        return answers
    finally:
        if job._manifest.plan.temporary and not unread:
            shutil.rmtree(job.folder, ignore_errors=True)


def await_outcome(job: Job) -> Outcome:
    with suppress(TooManyErrors):
        job.wait()
    with job._runner.session():
        return find_outcome(verify_job(job._manifest))


def announce_job(job: Job) -> dict[str, Any] | None:
    """Log a finished job's summary, and write its report."""
    with job._runner.session():
        return announce_outcome(verify_job(job._manifest))


def describe_job(job: Job) -> dict[str, Any]:
    """Its status and summary as they are now, for JSON."""
    with job._runner.session():
        status, summary = job._refresh(), None
        if status.state == "Completed" or isinstance(status.error, TooManyErrors):
            with suppress(JobError, UsageError):  # its answers are gone, or cannot be read
                summary = find_outcome(verify_job(job._manifest)).summarize()
    return {**describe_status(job._manifest, status), "summary": summary}


def is_detached(job: Job) -> bool:
    """Whether it goes on without this process."""
    return job._runner.machines.remote
