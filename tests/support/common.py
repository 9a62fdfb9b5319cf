"""Small helpers that tests of every part use."""

import subprocess
import sys

import numpy as np
import scipy.sparse as sp


def random_csr(rows=50, columns=40, density=0.2, dtype=np.float32, seed=0):
    """A canonical csr_matrix with values from 1 to 10 and int32 indices."""
    rng = np.random.default_rng(seed)
    kept = rng.random((rows, columns)) < density
    return sp.csr_matrix((kept * rng.uniform(1, 10, (rows, columns))).astype(dtype))


def assert_same_matrix(actual, expected):
    """Equal in shape, dtype and every stored entry, explicit zeros included."""
    expected = sp.csr_matrix(expected, copy=True)
    expected.sum_duplicates()
    assert (actual.format, actual.shape, actual.dtype) == ("csr", expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual.indptr, expected.indptr)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_array_equal(actual.data, expected.data)


def command(*arguments):
    return [sys.executable, "-m", "sparsewire", *map(str, arguments)]


def run_cli(*arguments, check=True, **options):
    """Run the command in a process of its own. It never ends in a traceback."""
    done = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done
