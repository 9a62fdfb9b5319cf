import copy
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from sparsewire.training.sampling import Share
from sparsewire.training.torch.passes import EpochCounter

ARRIVALS = st.integers(1, 4).flatmap(lambda workers: st.permutations(range(workers)))


@settings(deadline=None, max_examples=50, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), ARRIVALS), max_size=6))
def test_the_workers_of_a_pass_agree_in_whatever_order_and_number_they_come(passes):
    counter = EpochCounter(5)
    for epoch, (name, order) in enumerate(passes, 5):
        assert {counter.begin(1, name, Share(n, len(order)), 1) for n in order} == {epoch}


def test_a_late_worker_joins_its_own_pass_and_undoes_no_set_epoch():
    counter = EpochCounter(0)
    assert counter.begin(1, "a", Share(0, 2), 1) == 0
    counter.set(1, 7)
    assert counter.begin(1, "a", Share(0, 2), 1) == 7
    assert [counter.begin(1, "a", Share(1, 2), 1) for _ in range(2)] == [0, 7]
    assert counter.peek(1) == 8


def test_a_worker_that_never_came_does_not_upset_the_next_pass():
    counter = EpochCounter(0)
    counter.begin(1, "a", Share(0, 2), 3)
    assert [counter.begin(1, "b", Share(n, 2), 3) for n in (1, 0)] == [3, 3]


def test_other_trainers_and_copies_count_by_themselves():
    counter, me = EpochCounter(0), os.getpid()
    assert [counter.begin(trainer, "", Share(), 1) for trainer in (me, me + 1)] == [0, 0]
    assert copy.deepcopy(counter).begin(me, "", Share(), 1) == counter.peek(me) == 1
