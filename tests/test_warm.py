"""A fork from tests/support/warm.py must be like the new interpreter that it stands for."""

import json
import os
import subprocess
import sys

import pytest

REPORT = """
import json, os, sys
print(json.dumps({
    "forked": "sklearn" in sys.modules,
    "ours": [name for name in sys.modules if name.startswith("sparsewire")],
    "parent": os.getppid(),
    "leads": os.getsid(0) == os.getpid(),
    "folder": os.getcwd(),
    "arguments": sys.argv[1:],
    "variable": os.environ["SPARSEWIRE_METHOD"],
    "input": sys.stdin.read(),
    "passed": os.read(int(sys.argv[1]), 9).decode(),
}))
sys.exit("the end")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(
    ("variables", "forked"),
    [
        ({}, True),
        ({"OMP_NUM_THREADS": "7"}, False),
        pytest.param({}, False, marks=pytest.mark.cold),
    ],
)
def test_a_child_gets_what_it_was_given(variables, forked, tmp_path):
    (tmp_path / "sparsewire_report.py").write_text(REPORT)
    (tmp_path / "passed").write_text("a file")
    with open(tmp_path / "passed") as file:
        number = file.fileno()
        done = subprocess.run(
            [sys.executable, "-m", "sparsewire_report", str(number)],
            env={**os.environ, "SPARSEWIRE_METHOD": "transform", **variables},
            cwd=tmp_path,
            input="typed",
            pass_fds=[number],
            start_new_session=True,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stderr) == (1, "the end\n")
    assert json.loads(done.stdout) == {
        "forked": forked,
        "ours": [],
        "parent": os.getpid(),
        "leads": True,
        "folder": str(tmp_path),
        "arguments": [str(number)],
        "variable": "transform",
        "input": "typed",
        "passed": "a file",
    }
