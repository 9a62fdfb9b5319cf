"""A request that holds a task's number. The reply only says that the task is done."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sparsewire import storage
from sparsewire.common.documents import dump_json
from sparsewire.data.source.source import infer_for_model
from sparsewire.results.replies import JSON
from sparsewire.results.statistics import Statistics
from sparsewire.worker.converting import convert_task
from sparsewire.worker.engine import Engine
from sparsewire.worker.errors import Refusal
from sparsewire.worker.exchange import Done, Reply
from sparsewire.worker.scoring import score_task
from sparsewire.worker.tasks import TaskList, decode_number, load_tasks
from sparsewire.worker.work import Work, check_access, do_task, naming_action


def open_tasks(uri: str) -> TaskList:
    """Load a job's tasks, and check that this machine can read and write their files."""
    with naming_action("s3:GetObject", "kms:Decrypt", uri):
        tasks = load_tasks(uri)
    check_access(tasks)
    return tasks


class TaskStages:
    def __init__(self, tasks: TaskList, engine: Engine) -> None:
        if engine and tasks.source and tasks.infer_below is not None:
            signature, fitted = engine.signature, engine.model_columns
            source = infer_for_model(tasks.source, signature, tasks.infer_below, fitted)
            tasks = replace(tasks, source=source)
        self.tasks, self.engine = tasks, engine

    def reply_type(self, accept: str | None) -> str:
        return JSON

    def decode(self, body: bytes, content_type: str | None) -> int:
        return decode_number(body, self.tasks)

    def score(self, number: int) -> Iterator[Done]:
        tasks = self.tasks
        assert tasks.source is not None
        uris = (tasks.source.files[each.file].uri for each in tasks[number].ranges)
        write: Callable[[Work], dict[str, Any]] = partial(score_task, self.engine)
        if tasks.conversion:
            write = convert_task
        try:
            with naming_action("s3:GetObject", "kms:Decrypt", *uris):
                receipt = do_task(tasks, number, write)
        except storage.Changed as error:  # trying again would not help
            raise Refusal(409, str(error)) from None
        marked = Statistics.from_json(receipt.statistics).causes.total
        yield Done(number, receipt.rows or 0, marked)

    def encode(self, answers: Iterable[Done], reply_type: str) -> Reply:
        [done] = answers
        return Reply(dump_json(done._asdict()) + b"\n", reply_type)
