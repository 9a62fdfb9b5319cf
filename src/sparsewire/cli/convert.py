"""sparsewire convert"""

from __future__ import annotations

from typing import Any

import click

from sparsewire.cli.help import Command, section
from sparsewire.cli.reading import reading_options
from sparsewire.cli.sagemaker import sagemaker_options

EXAMPLES = {
    "Join CSV files into one LMDB for training": (
        "sparsewire convert 'data/*.csv' train.lmdb --label-column y"
    ),
    "Turn a saved matrix into a folder of TFRecord files on S3": (
        "sparsewire convert tfidf.npz s3://lake/tfidf/ --format tfrecord"
    ),
    "Convert a large folder to RecordIO on 20 machines": (
        "sparsewire convert s3://lake/csv/ s3://lake/records/ --sagemaker --role MyRole "
        "--instances 20"
    ),
}


@click.command(
    "convert",
    cls=Command,
    examples=EXAMPLES,
    short_help="Convert data to RecordIO, TFRecord, LMDB, libsvm or npz.",
    epilog="""Finished tasks are kept in .DEST.staging beside DEST (.sparsewire-staging inside a
    mount point, or if the parent is read-only). Those of a remote folder are in DEST/_convert, and
    those of other remote output on this machine. To abandon a conversion, remove that folder. After
    you fix a bad file, the tasks before it are kept. If an option or sparsewire's version has
    changed, it starts again.

    Name a single LMDB NAME.lmdb, as NAME/ is a set of them. libsvm is scanned on every run unless
    --index-base and --n-features are both given.""",
)
@click.argument("sources", metavar="INPUT...", nargs=-1, required=True)
@click.argument("dest")
@section(
    "Writing DEST",
    click.option(
        "--format",
        metavar="NAME",
        help="recordio, tfrecord, lmdb, libsvm, npz or npy. "
        "[default: by DEST's suffix, or else recordio]",
    ),
    click.option(
        "--compression",
        metavar="NAME",
        help="gzip, zlib, bz2, xz, zstd or none. [default: by DEST's suffix]",
    ),
    click.option("--shards", type=int, metavar="N", help="Write a folder of N files of even size."),
    click.option("--dtype", metavar="TYPE", help="Convert the values, such as to float32."),
    click.option("--overwrite", is_flag=True, help="Replace DEST, once the new data is whole."),
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="The number of threads. [default: one for each core]",
    ),
)
@section(
    "Reading the data",
    click.option(
        "--input-format",
        metavar="NAME",
        help="The format of INPUT, such as csv or libsvm. [default: found from its content]",
    ),
)
@reading_options
@section(
    "SageMaker",
    sagemaker_options,
    click.option("--name", metavar="NAME", help="The job's name."),
)
def command(sources: tuple[str, ...], dest: str, **options: Any) -> None:
    """Convert each INPUT, in order, into DEST.

    An INPUT is a file, a folder or a glob in quotes. DEST is a file, or a folder of files if it
    ends in a slash. Either may be local, s3:// or gs://. If the command is interrupted, run it
    again and it carries on.
    """
    from sparsewire.common.malloc import keep_freed_memory, share_one_heap
    from sparsewire.jobs.convert import run_conversion

    share_one_heap()
    keep_freed_memory()
    done = run_conversion(list(sources), dest, **options)
    click.echo(f"Wrote {done.rows:,} rows of {done.width:,} columns to {dest} as {done.format}.")
