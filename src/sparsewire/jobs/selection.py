"""The select stage: the files that a job is to score, in a form that its readers take."""

from __future__ import annotations

from dataclasses import replace

from sparsewire.batch.names import folded
from sparsewire.data.lakehouse.listing import Listing, fetch_files
from sparsewire.data.source.partitions import select_examples
from sparsewire.formats.columns.selection import chosen_columns, id_and_label
from sparsewire.jobs.inputs.dataset import NO_FILES, Dataset
from sparsewire.jobs.lookup import choose_runner
from sparsewire.jobs.package import Package
from sparsewire.jobs.provenance import describe_provenance
from sparsewire.jobs.request import Request, check_name
from sparsewire.jobs.tables.increment import Increment, plan_increment
from sparsewire.jobs.tables.record import normalize_uri
from sparsewire.storage.listing import require_restored
from sparsewire.storage.paths import Archived


def select_files(request: Request, package: Package) -> Request:
    """With its provenance. For a table that has answers already, only the new files are left."""
    request = replace(request, provenance=describe_provenance(request, package))
    dataset, earlier, increment = request.dataset, request.earlier, None
    if request.table:
        increment = plan_increment(
            request.table,
            dataset.listing,
            dataset.root,
            request.provenance,
            columns=_find_used_columns(dataset, package),
            run=request.space.run,
            earlier_run=earlier.plan.run if earlier else None,
            overwrite=request.output.overwrite,
            kms_key=request.space.machines.kms_key,
        )
    if increment:
        dataset = _narrow_dataset(dataset, increment)
    if dataset.files:
        listing = fetch_files(dataset.listing, _find_used_columns(dataset, package))
        dataset = replace(dataset, listing=listing)
    is_idle = request.dataset.listing is not NO_FILES and not dataset.files
    request = replace(request, dataset=dataset, increment=increment, is_idle=is_idle)
    if earlier and increment and request.is_idle and not increment.removed:
        # The earlier job keeps its name, and so its report.
        name, is_local = check_name(None), not request.space.machines.remote
        runner = choose_runner(None, temporary=True) if is_local else request.runner
        space = replace(request.space, folder=runner.folder(name))
        request = replace(
            request, name=name, runner=runner, space=space, earlier=None, temporary=is_local
        )
    return request


def _narrow_dataset(dataset: Dataset, increment: Increment) -> Dataset:
    listing, reading = dataset.listing, dataset.reading
    if increment.format == "iceberg" and (names := list(increment.partition_types)):
        others = [name for name in reading.keep or () if folded(name) not in map(folded, names)]
        reading = replace(reading, keep=(*others, *names))  # Iceberg has them in its files too
    new = require_restored([f for f in listing.files if normalize_uri(f.uri) in increment.files])
    samples = []
    if new and dataset.wire.framed and not listing.snapshots:
        # A full run takes its columns from the first file, and types its partitions by all paths.
        readable = [file for file in listing.files if not isinstance(file, Archived)]
        telling = {*(file.uri for file in readable[:1]), *select_examples(f.uri for f in readable)}
        samples = [file for file in readable if file.uri in telling and file not in new]
    narrowed = Listing([*samples, *new], listing.snapshots)
    return replace(dataset, reading=reading, listing=narrowed, samples=len(samples))


def _find_used_columns(dataset: Dataset, package: Package) -> list[str] | None:
    """None if the model's columns are not known by name."""
    reading, signature = dataset.reading, package.info.signature
    chosen = chosen_columns(reading)
    if chosen is None and signature and not (signature.underscores or signature.by_position):
        chosen = signature.columns
    return None if chosen is None else [*chosen, *id_and_label(reading), *(reading.keep or ())]


def is_next_run(request: Request, fingerprint: dict[str, str]) -> bool:
    """Whether the job with this name has ended, and this one carries on with the same table."""
    earlier, table = request.earlier, request.table
    if not (earlier and table and request.increment and earlier.plan.has_increment):
        return False
    known = earlier.plan.fingerprint
    changed = {what for what in fingerprint if known.get(what) != fingerprint[what]}
    if earlier.state.output.uri != table.uri or not changed:
        return False
    has_ended = not earlier.state.pending or request.runner.status(earlier).ended
    return has_ended and bool(table.incremental or changed == {"output"})
