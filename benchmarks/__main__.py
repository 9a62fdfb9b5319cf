"""Runs each section in a process of its own, so that none inherits another's threads or heap."""

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benchmarks import report
from sparsewire.workload import ROWS
from support.isolation import isolate

SECTIONS = (
    "codecs",
    "serving",
    "pipelines",
    "matching",
    "trees",
    "table_steps",
    "readers",
    "summaries",
    "tables",
    "commands",
    "jobs",
    "nights",
    "training",
)
ENVIRONMENTS = {"training": "torch"}  # the others run in this one
PACKAGES = (
    "numpy scipy scikit-learn sagemaker protobuf tensorflow-cpu pandas pyarrow gunicorn "
    "skl2onnx onnxruntime"
)


def main():
    parser = argparse.ArgumentParser("scripts/benchmark")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section named {unknown.pop()}. There are: {', '.join(SECTIONS)}.")

    isolate()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    print(f"{options.rows:,} rows; {os.cpu_count()} CPUs ({cpu[1] if cpu else platform.machine()})")
    print(f"Python {platform.python_version()}, {versions}", flush=True)
    for section in options.sections or SECTIONS:
        print(f"\n{section}\n\n{report.HEADER}", flush=True)
        python = sys.executable
        if section in ENVIRONMENTS:
            python = subprocess.check_output(["scripts/env", ENVIRONMENTS[section]]).strip()
        arguments = [section, str(options.rows), str(options.rounds)]
        subprocess.run([python, "-m", "benchmarks.section", *arguments], check=True)


if __name__ == "__main__":
    main()
