"""The stored jobs of version 2, put where a test can use them."""

import hashlib
import json
import os
import shutil
from pathlib import Path

STORED = Path(__file__).parents[1] / "stored"
HOME = "/home/user/analytics"  # where the stored jobs say that they ran


def restore_jobs(home):
    """Copy the jobs, their inputs and their outputs to `home`, as if they had run there.

    Returns the value for XDG_STATE_HOME. Git keeps no times, but a local ETag holds one.
    """
    shutil.copytree(STORED / "jobs-v2", home, ignore=shutil.ignore_patterns("__pycache__"))
    for name, time in json.loads((home / "times.json").read_text()).items():
        path = home / name
        if path.suffix == ".json":
            path.write_bytes(path.read_bytes().replace(HOME.encode(), bytes(home)))
        os.utime(path, ns=(time, time))
    for path in home.glob("state/sparsewire/jobs/unfinished-*/job.json"):
        job = json.loads(path.read_text())
        listing = [(file["uri"], file["etag"]) for file in job["sources"]]
        job["fingerprint"]["input"] = hashlib.sha256(repr(listing).encode()).hexdigest()
        path.write_text(json.dumps(job))
    return str(home / "state")
