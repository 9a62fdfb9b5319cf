"""Times a model through sw.load beside its own method, once their bits agree."""

import sparsewire as sw
from benchmarks.timing import compare
from support.kernels import assert_same_bits


def beside(work, model, method, X, rounds, target=None):
    ours, theirs = getattr(sw.load(model), method), getattr(model, method)
    return compare(
        work,
        lambda: ours(X),
        f"its own {method}",
        lambda: theirs(X),
        check=assert_same_bits,
        rounds=rounds,
        target=target,
    )
