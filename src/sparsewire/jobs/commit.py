"""The commit stage: a job's verified answers become the file or folder that was asked for.

Until then they are drafts in the job's own folder, where no reader of the output sees them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import BinaryIO, cast

from sparsewire import storage
from sparsewire.common.threads import count_cores, map_ahead
from sparsewire.data.lakehouse.iceberg import is_iceberg
from sparsewire.errors import UsageError
from sparsewire.formats.arrow import pa
from sparsewire.jobs.destination import (
    find_earlier,
    fit_name,
    format_by_name,
    is_folder,
    make_taken_error,
    protect_inputs,
    refuse_tables_around,
)
from sparsewire.jobs.manifest import Manifest, Output, State, update_state
from sparsewire.jobs.summary import check_errors
from sparsewire.jobs.tables.commit import commit_table
from sparsewire.jobs.verify import Finished
from sparsewire.results.csv import Apostrophes
from sparsewire.results.replies import JSONLINES
from sparsewire.results.writers import PART_SUFFIXES, check_apostrophes, write_file, write_part
from sparsewire.storage import FileInfo
from sparsewire.storage.locks import locked
from sparsewire.storage.replacement import Replacement
from sparsewire.storage.scratch import Scratch
from sparsewire.storage.shards import part_name
from sparsewire.worker.receipts import StoredFile, count_threads, read_crc

# Lies in a folder while its files are swapped, and names the job. After a kill there, that job
# knows the files for its own.
MARKER = "_UNFINISHED"


def preload_writer(output: str | None) -> None:
    """Spend the wait for a job on the imports that writing its output will need."""
    if output is not None and output.endswith(".parquet"):
        pa.array([""])  # its first array makes pyarrow import pandas, which takes 0.3 s


def commit_output(
    finished: Finished,
    output: str,
    asked: Output | None,
    *,
    overwrite: bool,
    exact_text: bool | None,
) -> None:
    """Write `output`, as the job was `asked` to if it was. What it wrote before is left alone."""
    manifest = finished.manifest
    if output == manifest.tasks.folder:  # a job of version 1 or 2 wrote straight into it
        return
    own = output == manifest.state.output.uri
    if own and manifest.plan.has_increment:
        given = asked.exact_text if exact_text is None and asked else exact_text
        commit_table(finished, output, given)
        return
    if is_iceberg(output):
        raise UsageError(f"only the job's own output can be {output}. Submit a job that has it.")
    written = manifest.state.output.written if own else {}
    is_done = written and exact_text is None and _find_etags(output, list(written)) == written
    if is_done and not (is_folder(output) and _find_owner(output) == manifest.plan.run):
        return
    if exact_text is None and asked:
        exact_text = asked.exact_text
    check_errors(manifest, output)
    refuse_tables_around(output)

    def check(earlier: Sequence[FileInfo]) -> None:
        model = manifest.state.model_source
        inputs = [file.uri for file in manifest.tasks.files]
        protect_inputs(output, earlier, inputs, [model and model.uri])
        if not overwrite:
            _check_replaceable(manifest, output, earlier, asked, written)

    def record(names: list[str]) -> None:
        def change(now: State) -> State:
            if now.output.uri != output:  # it was submitted again meanwhile
                return now
            return replace(now, output=replace(now.output, written=_find_etags(output, names)))

        if own and not manifest.plan.temporary:
            update_state(manifest, change)

    def write(uri: str, *, overwrite: bool = False) -> None:
        write_file(
            finished.read_answers(),
            uri,
            overwrite=overwrite,
            marking=manifest.plan.marking,
            exact_text=exact_text,
            kms_key=manifest.tasks.kms_key,
            provenance=manifest.tasks.provenance,
        )

    if is_folder(output):
        part_type, names = _name_parts(manifest, output, asked)
        with _replacing_answers(manifest, output, part_type, names, check, record) as replacement:
            _add_parts(finished, replacement, part_type, names, exact_text)
        return
    earlier = find_earlier(output, None, ())[0]
    try:
        check(earlier)
    except storage.AlreadyExists:
        # A client of this job may have been killed between writing the file and recording that.
        if not (own and not written and _holds_same(earlier[0], write)):
            raise
    else:
        write(output, overwrite=overwrite or bool(earlier))
    record([storage.basename(output)])


def _name_parts(manifest: Manifest, folder: str, asked: Output | None) -> tuple[str, list[str]]:
    """Their type and names: the job's own, unless another folder's name says a format."""
    tasks, count = manifest.tasks, len(manifest.tasks)
    named = None if asked else format_by_name(folder)
    if named is None or named == tasks.part_type:
        return tasks.part_type or JSONLINES, [fit_name(folder, task.output) for task in tasks]
    run, suffix = manifest.plan.run, PART_SUFFIXES[named]
    return named, [part_name(run, n, n == count - 1, suffix, count) for n in range(count)]


def _add_parts(
    finished: Finished,
    replacement: Replacement,
    part_type: str,
    names: list[str],
    exact_text: bool | None,
) -> None:
    """Copy the parts that are ready, and write the others.

    A task without any answer could only guess at the columns, so its part takes another's.
    """
    tasks, plan, receipts = finished.manifest.tasks, finished.manifest.plan, finished.receipts
    answered = [n for n in range(len(tasks)) if plan.raw or finished.count_answers(n)]
    ready: dict[int, StoredFile] = {}
    same_text = part_type != "csv" or bool(exact_text) == tasks.exact_text
    if part_type == (tasks.part_type or JSONLINES) and same_text and not tasks.in_path:
        ready = {n: part for n in answered or range(len(tasks)) if (part := receipts[n].part)}
    others = [n for n in range(len(tasks)) if n not in ready]
    like = finished.find_answered() if others else None

    def write(number: int) -> Apostrophes:
        tables, draft = finished.read_result(number), replacement.open(names[number])
        apostrophes = write_part(
            cast(BinaryIO, draft),
            tables,
            part_type,
            marking=plan.marking,
            exact_text=bool(exact_text),
            like=like,
            provenance=tasks.provenance,
        )
        replacement.finish(draft)
        return apostrophes

    counts = [Apostrophes(receipts[n].apostrophes, receipts[n].apostrophes_in_keys) for n in ready]
    check_apostrophes([*counts, *map_ahead(write, others, count_cores())], exact_text)
    sources = [tasks.folder + part.name for part in ready.values()]
    replacement.copy(sources, [names[number] for number in ready], link=plan.temporary)


def _holds_same(file: FileInfo, write: Callable[[str], object]) -> bool:
    """Whether a file has the very bytes that `write` would give it."""
    with Scratch() as scratch:
        write(trial := str(scratch.path / storage.basename(file.uri)))
        made = storage.stat(trial)
        return made is not None and made.size == file.size and read_crc(made) == read_crc(file)


def _check_replaceable(
    manifest: Manifest,
    output: str,
    earlier: Sequence[FileInfo],
    asked: Output | None,
    written: dict[str, str],
) -> None:
    """`overwrite` covers the files that were there when it was given, and no later ones."""
    known = {*written.items(), *asked.replaces.items()} if asked else set()
    newer = [file for file in earlier if (storage.basename(file.uri), file.etag) not in known]
    if newer and asked and asked.overwrite:
        raise storage.AlreadyExists(
            f"{newer[0].uri} was written after job {manifest.name} was submitted, so it may hold "
            "newer answers, and stays. To replace it all the same, submit the job again, or for a "
            f"job with a name: sparsewire job results {manifest.name} --overwrite"
        )
    if newer:
        raise make_taken_error(output, newer)


@contextmanager
def _replacing_answers(
    manifest: Manifest,
    folder: str,
    part_type: str,
    names: list[str],
    check: Callable[[Sequence[FileInfo]], None],
    record: Callable[[list[str]], None],
) -> Iterator[Replacement]:
    """Put files in a folder, in place of the answers there if `check` allows it."""
    kms_key, is_new = manifest.tasks.kms_key, not os.path.exists(folder)
    table_format = part_type if part_type in PART_SUFFIXES else None
    marker, run = folder + MARKER, manifest.plan.run

    def find() -> list[FileInfo]:
        return find_earlier(folder, table_format, set(names))[0]

    with locked(folder):
        owner, earlier = _find_owner(folder), find()
        if owner != run:
            check(earlier)
            storage.write_bytes(marker, run.encode(), overwrite=owner is not None, kms_key=kms_key)
        try:
            with Replacement(folder, earlier, find, kms_key, overwrite=owner == run) as replacement:
                yield replacement
        except BaseException:
            with suppress(OSError):
                if owner is None and find() == earlier:
                    storage.remove(marker)
                    if is_new:  # pandas would read it as a table without rows
                        os.rmdir(folder)
            raise
        record(names)  # until then, only the marker shows that the files are the job's own
        storage.remove(marker)


def _find_owner(folder: str) -> str | None:
    """The run that the folder's marker names, if it has one."""
    with suppress(storage.NotFound):  # its owner may remove it at any time
        if storage.stat(marker := folder + MARKER):
            return storage.read_bytes(marker).decode(errors="replace")
    return None


def _find_etags(output: str, names: list[str]) -> dict[str, str]:
    folder = output[: output.rfind("/") + 1]
    found = map_ahead(storage.stat, [folder + name for name in names], count_threads(output))
    return {name: file.etag for name, file in zip(names, found, strict=True) if file}
