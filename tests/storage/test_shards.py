from sparsewire.storage import shards


def test_the_names_of_very_many_parts_sort_in_row_order():
    numbers = [0, 99_999, 100_000]
    names = [shards.part_name("a0000000", n, n == 100_000, ".csv", 100_001) for n in numbers]
    assert [shards.parse_part(name).number for name in sorted(names)] == numbers
