import itertools

import pytest

from sparsewire.batch.bisection import isolate
from sparsewire.errors import DataError


def search(bad, count, placed):
    tried = []

    def attempt(start, stop):
        tried.append(stop - start)
        if found := [at for at in range(start, stop) if at in bad]:
            raise DataError(f"bad {found[0]}", record=found[0] - start if placed else None)
        return list(range(start, stop))

    return list(isolate(attempt, count)), tried


@pytest.mark.parametrize("placed", [True, False])
def test_every_record_is_in_one_run_or_is_one_error(placed):
    for count in range(9):
        for flags in itertools.product([False, True], repeat=count):
            seen = []
            for start, stop, found in search(
                set(itertools.compress(range(9), flags)), count, placed
            )[0]:
                part = [found.cause] if isinstance(found, DataError) else found
                assert (start, stop) == (len(seen), len(seen) + len(part))
                seen += part
            assert seen == [f"bad {at}" if flag else at for at, flag in enumerate(flags)]


@pytest.mark.parametrize("placed", [True, False])
@pytest.mark.parametrize(
    ("step", "most"), [(1, 4200), (2, 6200), (3, 6200), (64, 1000), (4096, 30)]
)
def test_the_work_is_linear_however_many_are_bad(step, most, placed):
    _, tried = search(set(range(step // 3, 4096, step)), 4096, placed)
    assert len(tried) <= most
    assert sum(tried) <= 4 * 4096
