"""Engine: a model and its settings, and the three stages of every answer.

    body > decode > Batch > score > Predictions, in slices > encode > Reply

A caller that has rows already starts at `score`. A user's hooks come in as `Stages`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from sparsewire.core.names import listed
from sparsewire.core.predictions import Predictions
from sparsewire.core.settings import Settings
from sparsewire.core.statistics import Statistics
from sparsewire.core.takes import Takes
from sparsewire.engine import decoding, encoding
from sparsewire.engine.batch import Batch
from sparsewire.engine.exchange import Exchange, Reply
from sparsewire.errors import DataError, UsageError
from sparsewire.formats.table import Format
from sparsewire.model import structure
from sparsewire.model.inputs.checks import columns_for
from sparsewire.model.inputs.usage import Usage, usage_of
from sparsewire.model.loading import load_model, load_skipped_steps
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.scoring.reasons import Explainer
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import check_probes, start_scorer


class Stages(Protocol):
    """The steps of one request, each given the last one's result. An Engine has the usual ones."""

    def reply_type(self, accept: str | None, /) -> str: ...
    def decode(self, body: bytes, content_type: str | None, /) -> Any: ...
    def score(self, decoded: Any, /) -> Iterator[Any]: ...
    def encode(self, answers: Iterable[Any], reply_type: str, /) -> Reply: ...


class Engine:
    """Answers with one model. Making one predicts nothing, and takes any object as the model.

    Attributes
    ----------
    model_columns : the names that the model was fitted with, or None.
    input_columns : the names of the columns of rows that bring none, if not the model's.
    counts : whether answers carry statistics, for a job's summary.
    proven : whether `prove` has passed.
    """

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        self.model_columns = structure.feature_names(model)
        self.input_columns = _read_columns_file(settings) if self.model_columns else None
        width = len(self.input_columns) if self.input_columns else structure.n_features(model)
        self.reading = settings.reading(width)
        self.counts = settings.statistics or settings.pieces is not None
        self.proven = False

    @classmethod
    def open(cls, settings: Settings, *, in_child: bool = False, trial: bool = True) -> Engine:
        """Load the folder's model, and refuse it unless it answers as when it was packaged.

        Parameters
        ----------
        in_child : predict only in a throwaway process, as one that forks workers must.
        trial : False if hooks decide what the model is given, so that no row can be made up.
        """
        folder = settings.model_dir
        model = load_model(folder, allow_version_mismatch=settings.allow_version_mismatch)
        engine = cls(model, settings)
        if trial:
            engine.prove(folder, in_child=in_child)
        else:
            check_probes(model, folder, in_child=in_child)
        return engine

    def prove(self, folder: str | None = None, *, in_child: bool = False) -> None:
        """Try the model on made-up rows, and on the probes of the folder that it came from."""
        kernel = self.settings.linear_kernel
        self.scorer = start_scorer(
            self.model, folder, kernel=kernel, in_child=in_child, **self._scoring_options()
        )
        columns_for(self.scorer.info, self.input_columns)  # a missing one fails now
        self.proven = True

    @cached_property
    def scorer(self) -> Scorer:
        """Made when first needed: a model that only a hook calls need not be an estimator."""
        return Scorer(self.model, **self._scoring_options())

    @cached_property
    def usage(self) -> Usage:
        return self.scorer.caller.usage if self.proven else usage_of(self.model)

    @property
    def takes(self) -> Takes:
        return self.usage.takes

    def _scoring_options(self) -> dict[str, Any]:
        info, _ = read_manifest(Path(self.settings.model_dir))
        return {
            "method": self.settings.method,
            "top_k": self.settings.top_k,
            "on_error": self.settings.on_error,
            "input_layout": self.settings.input_layout or (info.input_layout if info else None),
            "column_dtypes": info.column_dtypes if info else None,
            "input_names": self.input_columns,
            "explainer": self._make_explainer(),
            "counts": self.counts,
        }

    def _make_explainer(self) -> Explainer | None:
        k, folder = self.settings.explain, self.settings.model_dir
        return Explainer(self.model, k, load_skipped_steps(folder)) if k else None

    @cached_property
    def reorders_columns(self) -> bool:
        """Whether the input has the model's columns in another order."""
        given, wanted = self.input_columns or (), self.model_columns or ()
        shared = set(given) & set(wanted)
        return [n for n in given if n in shared] != [n for n in wanted if n in shared]

    def require_model_order(self) -> None:
        """For rows that pass through a hook, and so lose their columns' names."""
        if self.reorders_columns:
            raise UsageError(
                f"the input's columns are {listed(self.input_columns or ())}, but the model was "
                f"fitted with {listed(self.model_columns or ())}. Its script gets the rows without "
                "their names, so state the order that the script expects with columns= (--columns)."
            )

    def answer(self, exchange: Exchange, stages: Stages | None = None) -> Reply:
        """One request, from its body to its reply."""
        stages = stages or self
        reply_type = stages.reply_type(exchange.accept)
        decoded = stages.decode(exchange.body, exchange.content_type)
        exchange.lap("decode")
        reply = stages.encode(exchange.stamp(exchange.tally(stages.score(decoded))), reply_type)
        return encoding.note_request(reply, exchange) if self.settings.count_requests else reply

    def reply_type(self, accept: str | None) -> str:
        return encoding.reply_type(accept, self.settings)

    def decode(self, body: bytes, content_type: str | None, *, any_width: bool = False) -> Batch:
        """A body's rows. `any_width` is for a hook, which may reshape them for the model."""
        format = decoding.request_format(content_type)
        if any_width and not self.usage.takes_numbers and format.decoder:
            with suppress(DataError):  # a hook may make the model's text of numbers
                return self._decode_matrix(body, format, any_width)
        table = decoding.decode_table(
            body, content_type or "", format, self.reading, self.takes, self.model_columns
        )
        return self._decode_matrix(body, format, any_width) if table is None else table

    def _decode_matrix(self, body: bytes, format: Format, any_width: bool) -> Batch:
        reading = format.settle_request(body, self.reading, self.model_columns)
        mark = self.settings.on_error == "mark"
        return decoding.decode(
            body, format, reading, mark=mark, any_width=any_width, labels=self.counts
        )

    def score(self, batch: Batch) -> Iterator[Predictions]:
        """An answer or an error for each record, with its id, in slices of bounded size."""
        if batch.errors and self.settings.on_error != "mark":
            record, cause = min(batch.errors.items())
            raise DataError(cause, record=record)
        answered = 0
        try:
            for answers in batch.align(self.scorer.iter_scores(batch.rows)):
                answered += len(answers)
                if self.counts:
                    answers.statistics = answers.statistics or Statistics()
                    answers.statistics.count_rows(answers)
                yield answers
        except DataError as error:
            raise batch.locate(error) from None
        batch.check_count(answered)

    def encode(self, answers: Iterable[Predictions], reply_type: str) -> Reply:
        return Reply(encoding.encode_slices(answers, reply_type), reply_type)


def _read_columns_file(settings: Settings) -> list[str] | None:
    """The input's column names, from a job whose client could not read the model's."""
    if not settings.columns_file:
        return None
    file = Path(settings.model_dir, settings.columns_file)
    try:
        return [str(name) for name in json.loads(file.read_bytes())]
    except (OSError, ValueError, TypeError):
        raise UsageError(
            f"SPARSEWIRE_COLUMNS_FILE names {file}, which is not a JSON list of column names."
        ) from None
