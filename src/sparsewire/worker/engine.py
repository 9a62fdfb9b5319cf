"""Engine: a model and its settings, and the three stages of every answer.

    body > decode > Batch > score > Predictions, in slices > encode > Reply

A caller that has rows already starts at `score`. A user's hooks come in as `Stages`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from sparsewire.batch.batch import Batch, counting_bad_rows, good_positions, without_errors
from sparsewire.batch.names import listed
from sparsewire.batch.rows import Rows, raise_first, take_arrow, take_errors
from sparsewire.batch.signature import Signature
from sparsewire.common.documents import load_json
from sparsewire.errors import DataError, ModelError, UsageError
from sparsewire.formats.registry import Format
from sparsewire.model import structure
from sparsewire.model.further_models import FurtherModels
from sparsewire.model.inputs.checks import columns_for
from sparsewire.model.inputs.usage import Usage, usage_of
from sparsewire.model.loading import load_skipped_steps, load_steps, require_model
from sparsewire.model.package.manifest import read_manifest
from sparsewire.model.scoring.reasons import Explainer
from sparsewire.model.scoring.scorer import Scorer
from sparsewire.model.startup import check_probes, start_scorer
from sparsewire.results.frames import RESULT_TYPE
from sparsewire.results.predictions import Predictions, with_failures
from sparsewire.results.statistics import Statistics
from sparsewire.worker import decoding, encoding
from sparsewire.worker.exchange import Exchange, Reply
from sparsewire.worker.settings import Settings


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

    def __init__(
        self,
        model: Any,
        settings: Settings,
        skipped: list[Any] | None = None,
        further: FurtherModels | None = None,
    ) -> None:
        self.model, self._further = model, further
        self._skipped = skipped if settings.explain else None  # the steps before `from_step`
        self.settings = settings
        self.model_columns = (
            further.info.feature_names if further else structure.feature_names(model)
        )
        self.input_columns = read_columns_file(settings) if self.model_columns else None
        if further and self.model_columns:  # each model takes its own of them
            self.input_columns = self.input_columns or list(self.model_columns)
        width = len(self.input_columns) if self.input_columns else structure.n_features(model)
        self.reading = settings.reading(width)
        self.counts = settings.statistics or settings.tasks is not None
        self.proven = False

    @classmethod
    def open(
        cls, settings: Settings, *, in_child: bool = False, trial: bool = True, whole: Any = None
    ) -> Engine:
        """Load the folder's model, and refuse it unless it answers as when it was packaged.

        Parameters
        ----------
        in_child : predict only in a throwaway process, as one that forks workers must.
        trial : False if hooks decide what the model is given, so that no row can be made up.
        whole : the folder's pickle, if it has been loaded already.
        """
        folder = settings.model_dir
        skipped, model = load_steps(
            folder, settings.allow_version_mismatch, whole, settings.input_layout
        )
        info, further = read_manifest(Path(folder))[0], None
        if info and info.also:
            further = FurtherModels(
                model, folder, info.also, settings.allow_version_mismatch, settings.input_layout
            )
        engine = cls(model, settings, skipped, further)
        if trial:
            require_model(model, folder)
            engine.prove(folder, in_child=in_child)
        else:
            check_probes(model, folder, in_child=in_child)
        return engine

    def prove(self, folder: str | None = None, *, in_child: bool = False) -> None:
        """Try the model on made-up rows, and on the probes of the folder that it came from."""
        kernel, options = self.settings.linear_kernel, self._scoring_options()
        self.scorer = start_scorer(self.model, folder, kernel=kernel, in_child=in_child, **options)
        if self._further:
            layout = self.settings.input_layout
            self._further.start(self.scorer, options, layout, kernel=kernel, in_child=in_child)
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
    def signature(self) -> Signature:
        return (self._further and self._further.info.signature) or self.usage.signature

    def _scoring_options(self) -> dict[str, Any]:
        info, _ = read_manifest(Path(self.settings.model_dir))
        return {
            "method": self.settings.method,
            "top_k": self.settings.top_k,
            "threshold": self.settings.threshold,
            "on_error": self.settings.on_error,
            "input_layout": self.settings.input_layout or (info.input_layout if info else None),
            "column_dtypes": info.column_dtypes if info else None,
            "input_names": self.input_columns,
            "explainer": self._make_explainer(),
            "counts": self.counts,
            "one_call": self.settings.batch_size is not None,
            "in_job": self.settings.batch,
        }

    def _make_explainer(self) -> Explainer | None:
        if not self.settings.explain:
            return None
        folder = self.settings.model_dir
        skipped = load_skipped_steps(folder) if self._skipped is None else self._skipped
        return Explainer(self.model, self.settings.explain, skipped)

    @cached_property
    def reorders_columns(self) -> bool:
        """Whether the input has the model's columns in another order."""
        given, wanted = self.input_columns or (), self.model_columns or ()
        shared = set(given) & set(wanted)
        return [n for n in given if n in shared] != [n for n in wanted if n in shared]

    def require_model_order(self) -> None:
        """For rows that pass through a hook, and so lose their columns' names."""
        remedy = (
            "Its script gets the rows without their names, so state the order that the script "
            "expects with columns= (--columns)."
        )
        if self.reorders_columns:
            raise UsageError(
                f"the input's columns are {listed(self.input_columns or ())}, but the model was "
                f"fitted with {listed(self.model_columns or ())}. {remedy}"
            )
        if self.settings.columns_file and not self.model_columns:
            info, _ = read_manifest(Path(self.settings.model_dir))
            if info and not info.plain:  # it may hold names that cannot be read
                raise UsageError(f"the model does not state the order of its columns. {remedy}")

    def answer(self, exchange: Exchange, stages: Stages | None = None) -> Reply:
        """One request, from its body to its reply."""
        stages = stages or self
        reply_type = stages.reply_type(exchange.accept)
        decoded = stages.decode(exchange.body, exchange.content_type)
        exchange.lap("decode")
        # The rows that a script's hook decodes need not be the body's records.
        offsets = decoding.adding_offsets(exchange.body, exchange.content_type)
        with offsets if isinstance(decoded, Rows) else nullcontext():
            reply = stages.encode(exchange.tally(stages.score(decoded)), reply_type)
        return encoding.end_result(reply, exchange) if reply_type == RESULT_TYPE else reply

    def reply_type(self, accept: str | None) -> str:
        return encoding.reply_type(accept, self.settings)

    def decode(self, body: bytes, content_type: str | None, *, any_width: bool = False) -> Batch:
        """A body's rows. `any_width` is for a hook, which may reshape them for the model."""
        format = decoding.request_format(content_type, body)
        if any_width and not self.usage.takes_numbers and format.decoder:
            with suppress(DataError):  # a hook may make the model's text of numbers
                return self._decode_matrix(body, format, any_width)
        table = decoding.decode_table(
            body, content_type or "", format, self.reading, self.signature, self.model_columns
        )
        return self._decode_matrix(body, format, any_width) if table is None else table

    def _decode_matrix(self, body: bytes, format: Format, any_width: bool) -> Batch:
        reading = format.infer_request(body, self.reading, self.model_columns)
        mark = self.settings.on_error == "mark"
        return decoding.decode(
            body, format, reading, mark=mark, any_width=any_width, labels=self.counts
        )

    def score(self, batch: Batch) -> Iterator[Predictions]:
        """An answer or an error for each row, with its id and kept cells, in bounded slices."""
        if self.settings.on_error != "mark":
            raise_first(batch.errors)
        answered = 0
        for answers in self._score_calls(batch):
            answered += len(answers)
            if self.counts:
                answers.statistics = answers.statistics or Statistics()
                answers.statistics.count_rows(answers)
            if path := self.settings.progress_file:  # a local client sums its lines
                with suppress(OSError), open(path, "ab") as file:
                    file.write(b"%d\n" % len(answers))
            yield answers
        check_count(batch, answered)

    def _score_calls(self, batch: Batch) -> Iterator[Predictions]:
        """Each run of `batch_size` rows apart. Bad rows count, so that they shift no other."""
        further, size = self._further, self.settings.batch_size
        score = partial(further.iter_scores, self.scorer) if further else self.scorer.iter_scores
        size = size if isinstance(size, int) else len(batch) or 1
        for start in range(0, len(batch) or 1, size):
            part = batch if size >= len(batch) else batch[start : start + size]
            try:
                yield from _align(part, score(without_errors(part)))
            except DataError as error:
                raise error.within(records=start) from None

    def encode(self, answers: Iterable[Predictions], reply_type: str) -> Reply:
        return Reply(encoding.encode_slices(answers, reply_type), reply_type)


def _align(batch: Batch, slices: Iterable[Predictions]) -> Iterator[Predictions]:
    """The good rows' answers, slice by slice, with the bad rows, ids and kept columns put back."""
    good = good_positions(batch) if batch.errors else range(len(batch))
    start = answered = 0
    with counting_bad_rows(batch.errors):
        for answers in slices:
            first, answered = answered, answered + len(answers)
            rows = slice(start, int(good[answered]) if answered < len(good) else len(batch))
            unread = take_errors(batch.errors, len(batch), rows)
            rejected = {int(good[first + row]) - start: why for row, why in answers.errors.items()}
            whole = with_failures(answers, unread, None if batch.ids is None else batch.ids[rows])
            errors = dict(sorted((unread | rejected).items()))
            yield replace(whole, errors=errors, kept=take_arrow(batch.kept, rows))
            start = rows.stop


def check_count(batch: Batch, answers: int) -> None:
    if answers != len(batch):
        raise ModelError(
            f"there are {answers:,} answers for {len(batch):,} rows. The model, and any "
            "input_fn and predict_fn, must give exactly one for each row, in order."
        )


def read_columns_file(settings: Settings) -> list[str] | None:
    """The input's column names, from a job whose client could not read the model's."""
    if not settings.columns_file:
        return None
    file = Path(settings.model_dir, settings.columns_file)
    try:
        return [str(name) for name in load_json(file.read_bytes(), list[Any])]
    except (OSError, ValueError):
        raise UsageError(
            f"SPARSEWIRE_COLUMNS_FILE names {file}, which is not a JSON list of column names."
        ) from None
