"""Histograms and sums equal a plain computation, however the values were split."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsewire._native.common.totals import MAX_BINS, count_bins, exact_sum
from sparsewire.results.sketches import Histogram

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(size=2000)


@given(st.lists(st.floats(), max_size=40), st.integers(0, 2000), st.sampled_from([1e-9, 1, 1e200]))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_histograms_and_sums_do_not_depend_on_the_split(odd, cut, scale):
    values = np.append(odd, NORMAL * scale)
    whole, joined = Histogram.of(values), Histogram.of(values[cut:])
    joined.add(Histogram.of(values[:cut]))
    finite = values[np.isfinite(values)]
    assert joined == whole and len(whole.keys) <= MAX_BINS and sum(whole.counts) == len(finite)
    assert exact_sum(finite[:100]) == sum(map(Fraction, finite[:100].tolist()))


def test_sums_are_exact_at_the_ends_of_the_range():
    most = np.finfo(float).max
    values = np.array([most, most, 5e-324, -1e-310, 2.3e-308, -0.0, -1 / 3] * 1000)
    assert exact_sum(values) == 1000 * sum(map(Fraction, values[:7].tolist()))
    assert exact_sum(values[:0]) == 0
    with pytest.raises(ValueError, match="not finite"):
        exact_sum(np.array([1, np.inf]))


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(0),
        np.arange(MAX_BINS),
        np.arange(MAX_BINS + 1),
        np.arange(-3000, 3000) << 40,
        np.append(np.zeros(5000, int), RANDOM.integers(-(2**63), 2**63, 3000)),
    ],
)
def test_bins_drop_the_fewest_bits(keys):
    fewest = next(bits for bits in range(64) if len(np.unique(keys >> bits)) <= MAX_BINS)
    expected, sizes = np.unique(keys >> fewest, return_counts=True)
    for weights, each in ((None, 1), (np.full(len(keys), 2**40), 2**40)):
        shift, found, counts = count_bins(keys, weights)
        assert shift == fewest
        assert dict(zip(found, counts, strict=True)) == dict(
            zip(expected, sizes * each, strict=True)
        )
