"""Scoring further models (also=) on the first model's rows, and joining their answers to its."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparsewire.batch.batch import Batch
from sparsewire.errors import DataError
from sparsewire.model.facts import facts_of
from sparsewire.model.further_facts import (
    FURTHER,
    PREFIX,
    choose_answers,
    join_inputs,
    naming_model,
)
from sparsewire.model.inputs.checks import columns_for
from sparsewire.model.loading import load_model
from sparsewire.model.package.manifest import ModelInfo, read_manifest
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import check_probes, start_scorer
from sparsewire.model.structure import is_chain
from sparsewire.results import outputs
from sparsewire.results.agreement import Agreement
from sparsewire.results.predictions import (
    Predictions,
    answer_columns,
    from_columns,
    map_columns,
    with_failures,
)
from sparsewire.results.statistics import Statistics


class FurtherModels:
    """The further models of a folder, whose first model is `first`.

    Attributes
    ----------
    info : the first model's facts, for the input that all of the models need.
    """

    def __init__(
        self,
        first: Any,
        folder: str,
        also: dict[str, int],
        allow_version_mismatch: bool,
        layout: str | None,
    ) -> None:
        self._folder, self._also = Path(folder, FURTHER), also
        self._models: dict[str, tuple[Any, Any]] = {}  # as packaged, and behind the shared parts
        self._scorers: dict[str, Scorer] = {}
        self._shared: dict[bytes, bytes] = {}
        self.info = facts_of(first)
        for name, shared_parts in also.items():
            with naming_model(name):
                model = whole = load_model(
                    self._folder / name, allow_version_mismatch=allow_version_mismatch
                )
                if is_chain(first):
                    stored = read_manifest(self._folder / name)[0] or ModelInfo()
                    whole = first.lend_parts(model, shared_parts, layout or stored.input_layout)
                self._models[name] = model, whole
                if not shared_parts:
                    self.info = join_inputs(self.info, facts_of(model))

    def start(
        self, first: Scorer, options: dict[str, Any], layout: str | None, **how: bool
    ) -> None:
        """Prove each model. `options` are the first's, and `how` is as for `start_scorer`."""
        asked = [options[name] for name in ("method", "top_k", "threshold")]
        for name, (model, whole) in self._models.items():
            with naming_model(name):
                check_probes(model, self._folder / name, in_child=how["in_child"])
                stored = read_manifest(self._folder / name)[0] or ModelInfo()
                own = options | choose_answers(first.info, facts_of(whole), *asked)
                own |= {"explainer": None, "counts": False}
                own["input_layout"] = layout or stored.input_layout
                self._scorers[name] = start_scorer(whole, None, **how, **own)
                columns_for(self._scorers[name].info, options["input_names"])
        if count := min(self._also.values()):
            for scorer in (first, *self._scorers.values()):
                scorer.caller.change_twins(
                    lambda twin, watched: twin.sharing(count, self._shared, always_runs=watched)
                )

    def iter_scores(self, first: Scorer, rows: Batch) -> Iterator[Predictions]:
        """As `Scorer.iter_scores`, with the further columns."""
        start = 0
        try:
            for answers in first.iter_scores(rows, counted=False):
                try:
                    yield self._join(first, answers, rows[start : start + len(answers)])
                except DataError as error:
                    raise error.within(records=start) from None
                start += len(answers)
                self._shared.clear()
        finally:
            self._shared.clear()

    def _join(self, first: Scorer, answers: Predictions, rows: Batch) -> Predictions:
        statistics, errors, further = answers.statistics, answers.errors, {}
        for name, scorer in self._scorers.items():
            with naming_model(name):
                further[name] = found = scorer.score(rows)
            errors = {row: PREFIX.format(name) + why for row, why in found.errors.items()} | errors
        # A row that one model rejects has no answer from any, so that all are judged alike.
        good = np.delete(np.arange(len(rows)), list(errors)) if errors else slice(None)
        take = partial(outputs.take, which=good)
        columns, truth = map_columns(answers, take), take(rows.labels)
        ours = first.count(statistics, from_columns(columns), truth) if statistics else None
        for name, found in further.items():
            scorer, found = self._scorers[name], from_columns(map_columns(found, take))
            columns += [each._replace(name=f"{name}_{each.name}") for each in answer_columns(found)]
            if statistics and len(found):
                own = statistics.further[name] = Statistics()
                theirs = scorer.count(own, found, truth)
                if (first.classes is None) == (scorer.classes is None):
                    own.agreement = Agreement.of(ours, theirs, scorer.classes)
        return with_failures(from_columns(columns, statistics=statistics), errors)
