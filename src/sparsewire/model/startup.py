"""Proving a model before it answers anyone: its recorded probes, and a trial on made-up rows.

The process that forks the workers must never predict: OpenMP hangs in a child whose parent has
used it. So there a throwaway child does the trying, and reports what it found.
"""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sparsewire.common.threads import on_new_thread
from sparsewire.errors import ModelError, UsageError
from sparsewire.model import probes
from sparsewire.model.loading import Folder
from sparsewire.model.package.manifest import MANIFEST, ModelInfo, Probes, read_manifest
from sparsewire.model.package.versions import (
    BUILD_AN_IMAGE,
    PYTHON,
    installed_version,
    list_versions,
)
from sparsewire.model.scoring.calling import DENSE_BYTES, Caller, Quirks
from sparsewire.model.scoring.comparison import RANDOM, is_random
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.results.predictions import Predictions

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class Findings:
    """What a trial showed, which a child passes on to its parent."""

    quirks: Quirks
    checks_batches: bool
    blank: Predictions | None = None
    warnings: list[str] = field(default_factory=list)


def check_probes(model: Any, folder: Folder, *, in_child: bool = True) -> None:
    """Refuse a model from `load_model` that does not answer as it did when it was packaged."""
    info, recorded = read_manifest(Path(folder))
    if info and recorded:
        run_guarded(partial(_replay, model, info, recorded), in_child=in_child)


def start_scorer(
    model: Any,
    folder: Folder | None = None,
    *,
    kernel: bool = True,
    in_child: bool = True,
    **options: Any,
) -> Scorer:
    """A Scorer with these options that has answered. `folder` is for `check_probes`."""
    if folder is not None:
        check_probes(model, folder, in_child=in_child)
    scorer = Scorer(model, **options)
    if kernel:
        for note in scorer.caller.use_kernels():  # before any fork, so that the workers share them
            logger.info("%s", note)
    findings = run_guarded(partial(_try_out, scorer), in_child=in_child)
    scorer.caller.quirks, scorer.blank = findings.quirks, findings.blank
    scorer.batch_check.wanted = findings.checks_batches
    for warning in findings.warnings:
        logger.warning("%s", warning)
    if findings.quirks.dense_only:
        logger.info(
            "The model needs dense input: sparse rows are made dense %d MB at a time.",
            DENSE_BYTES >> 20,
        )
    return scorer


def _try_out(scorer: Scorer) -> Findings:
    findings = Findings(scorer.caller.quirks, scorer.batch_check.wanted)
    X = probes.run_trial(scorer.answer, scorer.caller.usage, scorer.info, findings.warnings.append)
    if X is None:
        return findings
    findings.blank = scorer.blank
    caller, method = scorer.caller, scorer.methods[-1]
    if not all(probes.is_steady(partial(caller, name), X) for name in scorer.methods):
        by_chance = any(is_random(partial(caller, name), X) for name in scorer.methods)
        findings.checks_batches = not by_chance
        findings.warnings += [RANDOM] if by_chance else []
    elif caller.input_layout is None and probes.layout_matters(caller, method, X):
        findings.warnings.append(
            "The model answers differently for sparse and for dense rows, and gets them as they "
            "are sent. To fix one layout, set SPARSEWIRE_INPUT_LAYOUT to sparse or dense."
        )
    return findings


def _replay(model: Any, info: ModelInfo, recorded: Probes) -> None:
    difference = probes.replay(Caller(model), recorded)
    if difference is None:
        return
    then = list_versions(info.python, info.versions)
    now = list_versions(PYTHON, {name: installed_version(name) for name in info.versions})
    replaced = f" If the model's files were changed since, package it again without its {MANIFEST}."
    raise ModelError(
        f"the model does not answer as it did when it was packaged: {difference}. It was packaged "
        f"with {then}, and here are {now}. {BUILD_AN_IMAGE}.{replaced if then == now else ''}"
    )


def run_guarded(work: Callable[[], T], *, in_child: bool) -> T:
    """Do work that calls the model. Whatever goes wrong is raised as one of our errors."""
    outcome = _run_in_child(work) if in_child else _catch_error(work)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _run_in_child(work: Callable[[], T]) -> T | Exception:
    reading, writing = os.pipe()
    child = on_new_thread(_fork, work, writing)  # a model_fn may have predicted on this one
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            report = pipe.read()
    except BaseException:  # such as Ctrl-C, while a model hangs
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status or not report:
        how = f"was killed by signal {-status}" if status < 0 else "ended its process"
        raise ModelError(f"the model {how} in a trial prediction. Has it enough memory?")
    outcome: T | Exception = pickle.loads(report)
    return outcome


def _fork(work: Callable[[], object], writing: int) -> int:
    """Start a child that writes its outcome to this descriptor."""
    sys.stdout.flush()
    sys.stderr.flush()
    if child := os.fork():
        return child
    try:
        with open(writing, "wb") as pipe:
            pickle.dump(_catch_error(work), pipe)
    finally:
        os._exit(0)


def _catch_error(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except ModelError as error:
        return ModelError(str(error))
    except UsageError as error:
        return UsageError(str(error))
    except Exception as error:
        return ModelError(f"a trial prediction failed with {type(error).__name__}: {error}")
