"""`sparsewire demo`."""

from __future__ import annotations

import click


@click.command("demo")
@click.option("--rows", type=click.IntRange(min=10), help="A smaller matrix. [default: 252,772]")
def command(rows: int | None) -> None:
    """Score a large made-up matrix here, and check the answers."""
    from sparsewire.demo import run_demo
    from sparsewire.workload import ROWS

    run_demo(rows or ROWS, click.echo)
