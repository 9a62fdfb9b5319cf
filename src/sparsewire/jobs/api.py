"""`transform`, `submit` and `prepare`: from a model and data to a running job."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from types import SimpleNamespace
from typing import Any, Literal, ParamSpec, TypeVar

from sparsewire.batch.reading import check_option_names
from sparsewire.errors import UsageError
from sparsewire.jobs.job import Job, collect_once
from sparsewire.jobs.request import Path, Request, check_arguments
from sparsewire.jobs.sagemaker.target import SageMaker
from sparsewire.jobs.submit import submit_job
from sparsewire.results.predictions import Predictions

P = ParamSpec("P")
T = TypeVar("T")


def _explains_typos(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def checked(*arguments: P.args, **options: P.kwargs) -> T:
        check_option_names(options, list(_SIGNATURE.parameters))
        return function(*arguments, **options)

    return checked


# A dry run gives None. "| Any" allows for that, and spares every other caller a check for it.
@_explains_typos
def transform(
    model: Any,
    data: Any,
    output: Path | Any | None = None,
    *,
    # The model
    before: Any = None,
    class_names: Any = None,
    also: Mapping[str, Any] | None = None,
    code: Path | Sequence[Path] | None = None,
    requirements: Path | None = None,
    from_step: str | None = None,
    input_layout: Literal["sparse", "dense"] | None = None,
    # The answers
    method: str | Sequence[str] | None = None,
    top_k: int | None = None,
    threshold: float | None = None,
    explain: int | None = None,
    batch_size: int | Literal["all"] | None = None,
    on_error: Literal["fail", "mark"] = "fail",
    max_errors: float | None = None,
    # The columns
    text_column: str | None = None,
    columns: Sequence[str] | None = None,
    features_column: str | Sequence[str] | None = None,
    id_column: str | None = None,
    ids: Any = None,
    label_column: str | None = None,
    keep: str | Sequence[str] | None = None,
    # The output
    output_format: Literal["parquet", "csv", "jsonl", "delta", "iceberg"] | None = None,
    incremental: Literal["mirror", "append"] | None = None,
    partition_by: str | Sequence[str] | None = None,
    overwrite: bool = False,
    report: Path | None = None,
    exact_text: bool | None = None,
    accept: str | None = None,
    # The job
    on: SageMaker | None = None,
    name: str | None = None,
    dry_run: bool = False,
    rehearse: bool = True,
    environment: Mapping[str, str] | None = None,
    wire_format: str = "recordio",
    # Reading files
    format: str | None = None,
    n_features: int | None = None,
    missing: float | None = None,
    encoding: str | None = None,
    header: int | None = None,
    footer: int | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    text_labels: bool = False,
    sheet: str | int | None = None,
    index_base: int | None = None,
    labelled: bool | None = None,
    indices_feature: str = "indices",
    values_feature: str = "values",
    shape_feature: str = "shape",
) -> Predictions | Any:
    """Score every row of `data` with `model`, on this machine or on SageMaker.

    This is `submit`, then `Job.wait`, then `Job.results`.

    Parameters
    ----------
    model
        A fitted estimator, a saved file, a folder or a `model.tar.gz`. Or an MLflow URI, or the
        ARN of a SageMaker model package or group. `FILE:NAME` is one part of a pickle.
    data
        Files, as `read` takes them, or a Delta or Iceberg table. Or what the model's own `predict`
        takes: a SciPy matrix, an array, a DataFrame, a Series, a list of strings or of dicts. Or
        `Rows`, an Arrow table or any Arrow stream.
    output
        A .csv, .jsonl, .parquet or .npy file. Or a folder: with `output_format` it holds one table
        in that format, and otherwise `.out` files as SageMaker writes them. Or an Iceberg table:
        `iceberg://CATALOG/db.table`, or pyiceberg's `Table`.
    before
        Fitted steps and functions that run before the model, in order. Each is an object, a file,
        or `FILE:NAME`: a key, index or attribute of a pickle, or a function of a .py file. A
        function is called on each text, or on the DataFrame of a table.
    class_names
        A LabelEncoder, a MultiLabelBinarizer or a list that names the model's classes. It can be
        given in the same ways as `before`.
    also
        Further models by name, which score the same rows in the same pass. `{"new": model}` adds
        the columns `new_predicted_label` and `new_score_...`.
    code
        Files or folders of your own code that the model needs.
    requirements
        A requirements.txt with further libraries that the model needs.
    from_step
        Start a pipeline at this step, because the data has already been through the earlier ones.
    input_layout
        Whether the model was fitted on sparse or on dense rows. XGBoost answers them differently.
    method
        Any method that answers for each row, such as "predict_proba". For labels and scores, give
        "predict" and one other, as a list or with a comma between them. "kneighbors" gives the
        nearest reference rows as labels, and their distances as scores. The default is "predict",
        or an MLflow model's `predict_fn`.
    top_k
        Answer with the k best classes, the k largest columns of a transform, or the k nearest rows.
    threshold
        For a binary classifier: predict the second class if its score is at least this high. The
        score comes from `predict_proba`, or else from `decision_function`.
    explain
        Add `reasons`: the k features that pushed most toward each row's predicted class. For
        linear, naive Bayes and tree models.
    batch_size
        For a model whose answers depend on the other rows of a batch. "all" makes one call on all
        the rows, and a number makes each call on that many consecutive rows. Either way, one worker
        does the whole job.
    on_error
        "fail" ends the job at a bad row. "mark" gives that row an error, and goes on.
    max_errors
        With `on_error="mark"`, fail and write no output if more rows than this are marked. It is a
        count, or a fraction below 1. By default the job fails only if all rows are marked.
    text_column
        The column of raw text, for a model that starts with a vectorizer.
    columns
        The columns that the model gets, in order. By default, those that it was fitted on.
    features_column
        The column that holds each row's features, as a Spark ML vector or a list. Several such
        columns are joined into one row.
    id_column
        The column whose text or integers come back with the answers, as `id`. Ids from a CSV file
        stay text.
    ids
        Text or integers, one per row, in place of `id_column`.
    label_column
        The column of true labels. The summary and the report then have metrics.
    keep
        Columns of the input that are carried to the output.
    output_format
        The format of the table in an output folder.
    incremental
        Score only the input files that earlier runs have not scored into this output. "mirror" also
        scores changed files again, and drops the answers of files that have gone. "append" keeps
        those answers, and refuses a changed file.
    partition_by
        Partitions of the input, such as "dt" for folders like `dt=2026-05-01/`. The output gets the
        same partitions. An ordinary column is refused.
    overwrite
        Replace the output. With `incremental`, score every file again.
    report
        An .html file for the job's summary and plots.
    exact_text
        For text in a CSV output that a spreadsheet would run as a formula. True keeps it, and False
        puts an apostrophe before it. None adds the apostrophe too, but raises an error if that
        would change an id or a class name.
    accept
        The content type of the `.out` files in an output folder. By default, JSON Lines.
    on
        A `SageMaker`, or None for this machine.
    name
        The job's name. The same call with the same name attaches to the job, or resumes it. A local
        job without a name keeps nothing, so it cannot be resumed.
    dry_run
        Make every check, print the plan and its estimate, create nothing, and return None.
    rehearse
        Try the first rows on this machine before starting a job on SageMaker.
    environment
        Further environment variables for the server that runs the model.
    wire_format
        "recordio" or "tfrecord", for rows that must be encoded. Files in either format are sent as
        they are. With "csv", "libsvm" or "jsonlines", the lines of the input files are sent
        unchanged.
    format
        The format of the files. By default their content tells it.
    n_features
        The number of columns that the rows must have. It is also used for data that does not state
        its own.
    missing
        The number that an empty cell, a null or an absent named feature stands for.
    encoding
        The encoding of a text file that is not UTF-8 and has no byte-order mark.
    header
        The number of the line that names a CSV file's columns, counted from 1. Give 0 if there is
        no header.
    footer
        How many lines to drop at the end of each CSV or text file.
    delimiter
        What separates a CSV file's cells.
    quote
        The quote character of a CSV file, if it is not `"`. Give an empty string if cells are never
        quoted.
    escape
        The character that escapes a quote inside a CSV cell, such as Spark's backslash.
    decimal
        A CSV file's decimal mark.
    thousands
        The mark that groups digits in CSV, as in 1,234.50.
    date_format
        How dates in text are written, in strptime's codes, such as "%d/%m/%Y".
    text_labels
        Whether a CSV file's labels are text, although they look like numbers.
    sheet
        The sheet of a workbook, if several have data: its name, or its position from 0.
    index_base
        0 or 1: what libsvm indices count from.
    labelled
        Whether libsvm lines start with a label.
    indices_feature
        The feature of a tf.Example that holds a sparse row's indices.
    values_feature
        The feature of a record that holds a row's values.
    shape_feature
        The feature of a tf.Example that holds a row's width.

    Returns
    -------
    Predictions
        One per row that was scored, in order. With an output, its arrays are read on first use.

    Raises
    ------
    DataError
        If a row is bad. It names the file, record and byte, or the row of the matrix.
    ModelError
        If the model cannot be loaded, or cannot do what was asked.
    JobError
        If the job cannot start, fails or is stopped.
    """
    job = submit_job(check_arguments(SimpleNamespace(**locals()), temporary=name is None))
    return None if job is None else collect_once(job)


_SIGNATURE = inspect.signature(transform)


def make_request(temporary: bool, /, *arguments: Any, **options: Any) -> Request:
    """Check arguments that `transform` would take."""
    bound = _SIGNATURE.bind(*arguments, **options)
    bound.apply_defaults()
    return check_arguments(SimpleNamespace(**bound.arguments), temporary=temporary)


def _takes_arguments_of(_: Callable[P, Any]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Shows the parameters of `transform` to editors, and to `help`."""

    def decorate(function: Callable[..., T]) -> Callable[P, T]:
        returns = function.__annotations__["return"]
        vars(function)["__signature__"] = _SIGNATURE.replace(return_annotation=returns)
        return _explains_typos(function)

    return decorate


@_takes_arguments_of(transform)
def submit(*arguments: Any, **options: Any) -> Job | Any:
    """Start the job that `transform` would run, and return it without waiting.

    The arguments are those of `transform`. A local job runs in this process, which waits for it
    before it exits. The output is written by `Job.results`.
    """
    return submit_job(make_request(False, *arguments, **options))


@_takes_arguments_of(transform)
def prepare(*arguments: Any, **options: Any) -> Job | Any:
    """Check a SageMaker job and upload its files, but do not start it.

    The arguments are those of `transform`. `Job.requests` holds the two SageMaker requests that
    start the job. Your scheduler sends them, and may change the job's name. `Job.results` then
    writes the output. The job scores the input files as they are now, and does not see files that
    are added later.
    """
    if options.get("on") is None:
        raise UsageError("only a job on SageMaker can be prepared. Give on= (--sagemaker).")
    return submit_job(replace(make_request(False, *arguments, **options), prepare=True))
