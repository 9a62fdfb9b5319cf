"""`transform`, `submit` and `prepare`: from a model and data to a running job."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

from sparsewire.errors import UsageError
from sparsewire.jobs.job import Job, collect_once
from sparsewire.jobs.request import Path, check_arguments
from sparsewire.jobs.submit import submit_job
from sparsewire.results.predictions import Predictions


@overload
def transform(
    model: Any, data: Any, output: Path | None = ..., *, dry_run: Literal[True], **options: Any
) -> None: ...
@overload
def transform(model: Any, data: Any, output: Path | None = ..., **options: Any) -> Predictions: ...
def transform(
    model: Any, data: Any, output: Path | None = None, **options: Any
) -> Predictions | None:
    """Score every row of `data` with `model`, on this machine or on SageMaker.

    This is `submit`, then `Job.wait`, then `Job.results`. A local job without a `name` keeps
    nothing once its results are no longer in use, so it cannot be resumed.

    Parameters
    ----------
    model : a fitted estimator, a saved file, a folder or a `model.tar.gz`; an MLflow URI, or the
        ARN of a SageMaker model package or group.
    data : what the model's own `predict` takes (a SciPy matrix, an array, a DataFrame, a Series,
        a list of strings or of dicts), an Arrow table or `Rows`; or files, as `read` takes them.
    output : a .csv, .jsonl, .parquet or .npy file, or a folder for the raw `.out` files.
    ids : text or integers, one per row, which come back with the answers.
    keep : columns of the input that are carried to the output, with their types.
    output_format : "parquet", "csv" or "jsonl": the output folder gets finished parts, which are
        one table, in place of `.out` files.
    method : any method that answers for each row, such as "predict_proba"; or "predict" and one
        other, as a list or with a comma between them. By default, "predict" or MLflow's predict_fn.
        "kneighbors" gives a NearestNeighbors' reference rows as labels, and distances as scores.
    top_k : answer with the k best classes or columns of a transform, or the k nearest references.
    threshold : for a binary classifier: predict the second class from this score on, by
        `predict_proba` or else `decision_function`.
    explain : add `reasons`: the k features that pushed most toward each row's predicted class.
        For linear, naive Bayes and tree models.
    batch_size : for a model whose answers depend on the other rows of a batch: "all" for one call
        on all the rows, or the number of consecutive rows in each call. One worker does them all.
    on_error : "fail" stops a shard at a bad row; "mark" gives that row an error and goes on.
    max_errors : with on_error="mark", fail and write no output if more rows than this are marked:
        a count, or a fraction below 1. By default, if all of them are.
    report : an .html file for the job's summary and plots.
    wire_format : "recordio" or "tfrecord", for rows that must be encoded. Files in either format
        are sent as they are. So are the lines of any files, with "csv", "libsvm" or "jsonlines".
    on : a `SageMaker`, or None for this machine.
    name : the job's name. Submitting the same name and inputs again attaches to the job, or
        resumes it.
    overwrite : replace the output, or the `.out` files or parts in it.
    format : that of the files. By default their content tells it.
    before : fitted steps and functions that rows pass before the model, in order. Each is an
        object, a file, or `FILE:NAME`: a key, index or attribute of a pickle, or a function of a
        .py file. A function is called on each text, or on the DataFrame of a table.
    class_names : a LabelEncoder, a MultiLabelBinarizer or a list that names the model's classes,
        given in the same ways. So can the model be.
    also : further models by name, which score the same rows in the same pass. `{"new": model}`
        adds the columns `new_predicted_label` and `new_score_...`.
    code, requirements, from_step, input_layout : as for `sparsewire package`.
    environment : further variables for the server.
    accept : the type of the replies in an output folder. By default, JSON Lines.
    exact_text : for text in a CSV output that a spreadsheet would run as a formula. True keeps it,
        and False puts an apostrophe before it. None does that too, but refuses an id or a class.
    rehearse : try the first rows on this machine before starting a job on SageMaker.
    dry_run : make every check, print the plan and the requests, create nothing, and return None.
    **reading : `index_base`, `id_column`, `columns`, `text_column` and the rest, as for `read`.

    Returns
    -------
    Predictions, one per row and in order. With an output, its arrays are read on first use.

    Raises
    ------
    DataError
        If a row is bad. It names the file, record and byte, or the row of the matrix.
    ModelError
        If the model cannot be loaded, or cannot do what was asked.
    JobError
        If the job cannot start, fails or is stopped.
    """
    temporary = options.get("name") is None
    job = submit_job(check_arguments(temporary, model, data, output, **options))
    return None if job is None else collect_once(job)


@overload
def submit(
    model: Any, data: Any, output: Path | None = ..., *, dry_run: Literal[True], **options: Any
) -> None: ...
@overload
def submit(model: Any, data: Any, output: Path | None = ..., **options: Any) -> Job: ...
def submit(model: Any, data: Any, output: Path | None = None, **options: Any) -> Job | None:
    """Start the job that `transform` would run, and return it without waiting.

    The arguments are those of `transform`. A local job runs in this process, which waits for it
    before it exits. An output file is written by `Job.results`.
    """
    return submit_job(check_arguments(False, model, data, output, **options))


@overload
def prepare(
    model: Any, data: Any, output: Path | None = ..., *, dry_run: Literal[True], **options: Any
) -> None: ...
@overload
def prepare(model: Any, data: Any, output: Path | None = ..., **options: Any) -> Job: ...
def prepare(model: Any, data: Any, output: Path | None = None, **options: Any) -> Job | None:
    """Check and stage the SageMaker job that `submit` would start, and leave the launch to others.

    The arguments are those of `transform`. `Job.requests` are the two calls that launch it, under
    any name, and `Job.results` then collects it. The job is fixed to the input files as they are
    now: a later launch does not see new ones.
    """
    if options.get("on") is None:
        raise UsageError("only a job on SageMaker can be prepared. Give on= (--sagemaker).")
    request = check_arguments(False, model, data, output, **options)
    return submit_job(replace(request, prepare=True))


# The options and their defaults are written once, and `help` shows them for each function.
_SIGNATURE = inspect.signature(partial(check_arguments, False))
vars(transform)["__signature__"] = _SIGNATURE.replace(return_annotation="Predictions | None")
vars(submit)["__signature__"] = _SIGNATURE.replace(return_annotation="Job | None")
vars(prepare)["__signature__"] = vars(submit)["__signature__"]
