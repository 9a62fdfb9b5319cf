"""sparsewire convert"""

from __future__ import annotations

from typing import Any

import click

from sparsewire.cli.reading import reading_options
from sparsewire.cli.sagemaker import sagemaker_options


@click.command("convert", short_help="Convert data to RecordIO, TFRecord, LMDB, libsvm or npz.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest")
@click.option(
    "--format",
    metavar="F",
    help="What to write: recordio, tfrecord, lmdb, libsvm, npz or npy. "
    "By default DEST's suffix decides, and failing that it is recordio.",
)
@click.option("--input-format", metavar="F", help="What to read, if content and name do not tell.")
@click.option(
    "--compression", metavar="gzip|zlib|bz2|xz|zstd|none", help="By default DEST's suffix decides."
)
@click.option("--shards", type=int, metavar="N", help="Make a folder of N even shards.")
@click.option("--dtype", metavar="TYPE", help="Convert the values, such as to float32.")
@click.option("--overwrite", is_flag=True, help="Replace DEST, once the new data is whole.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Threads; by default one per core."
)
@click.option("--name", help="That of the job on SageMaker.")
@reading_options
@sagemaker_options
def command(sources: tuple[str, ...], dest: str, **options: Any) -> None:
    """Convert each SOURCE, in order, into DEST.

    A SOURCE is a file, a folder, a quoted glob or a shard spec. DEST is a file, or a folder of
    shards if it ends in a slash. Either may be local, s3:// or gs://. If the command is
    interrupted, run it again and it carries on.

    \b
    sparsewire convert 'data/*.csv' train.lmdb --label-column y
    sparsewire convert tfidf.pkl s3://bucket/input/ --format tfrecord
    sparsewire convert s3://bucket/csv/ s3://bucket/records/ --sagemaker --instances 20

    Finished tasks are kept in .DEST.staging beside DEST (.sparsewire-staging inside a mount point,
    or if the parent is read-only). Those of a remote folder are in DEST/_convert, and those of
    other remote output on this machine. Remove that folder to give up. After you mend a bad file,
    the tasks before it are kept. If an option or sparsewire's version has changed, it starts again.

    Name a single LMDB NAME.lmdb, as NAME/ is a set of them. libsvm is scanned on every run unless
    --index-base and --n-features are both given.
    """
    from sparsewire.common.malloc import keep_freed_memory, share_one_heap
    from sparsewire.jobs.convert import run_conversion

    share_one_heap()
    keep_freed_memory()
    done = run_conversion(list(sources), dest, **options)
    click.echo(f"Wrote {done.rows:,} rows of {done.width:,} columns to {dest} as {done.format}.")
