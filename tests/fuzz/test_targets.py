"""A quick seeded pass over every fuzz target, which also keeps scripts/fuzz working."""

import random

import pytest

from support.fuzzing import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_seeds_read_rightly_or_raise(name):
    check, make_seeds = TARGETS[name]
    seeds, chance = list(make_seeds()), random.Random(0)
    for seed in seeds:
        check(seed)
    for _ in range(500):
        data = bytearray(chance.choice(seeds))
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 8])] = chance.randbytes(chance.choice([0, 1, 1]))
        check(bytes(data))
