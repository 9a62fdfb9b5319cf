import logging
import sys
import warnings
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report import table_row
from sparsewire.workload import bag_of_words


def run_section(name, rows, rounds):
    warnings.filterwarnings("ignore", module="sklearn")  # how well the models fit does not matter
    logging.disable(logging.INFO)
    with TemporaryDirectory() as folder:
        section = import_module(f"benchmarks.{name}")
        for result in section.run(bag_of_words(rows), Path(folder), rounds):
            print(table_row(result), flush=True)


if __name__ == "__main__":
    run_section(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
