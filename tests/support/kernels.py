"""Comparing a twin with its model, bit for bit."""

import warnings
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp

from sparsewire.model.kernels import accelerate


def _scipy_fuses():
    rows = sp.csr_matrix(np.random.default_rng(0).random((50, 9)))
    return (rows @ np.full(9, 0.1)).tolist() != [np.cumsum(0.1 * r.data)[-1] for r in rows]


FUSES = _scipy_fuses()
needs_plain_rounding = pytest.mark.skipif(
    FUSES, reason="this SciPy fuses multiply and add, so the kernels stay off"
)


def assert_same_bits(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same_bits(one, other)
    elif sp.issparse(expected):
        assert actual.shape == expected.shape
        for part in ("indptr", "indices", "data"):
            assert_same_bits(getattr(actual, part), getattr(expected, part))
    elif hasattr(expected, "iloc"):
        assert actual.equals(expected)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist()
        else:
            assert actual.tobytes() == expected.tobytes()


def native_twin(model):
    twin, notes = accelerate(model)
    assert notes
    assert all(note.native for note in notes), notes
    return twin


@contextmanager
def without(owner, name):
    """A twin that falls back on this method fails, where it would agree for no good reason."""
    with patch.object(owner, name, side_effect=AssertionError(f"{name} was called")):
        yield


def assert_same_refusal(ours, theirs, X):
    with pytest.raises(Exception) as expected:
        theirs(X)
    with pytest.raises(expected.type) as actual:
        ours(X)
    assert str(actual.value) == str(expected.value)


def quietly(function, *given):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*given)
