from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pathmlm.data.cache.store import Example, Store
from pathmlm.data.collate import MaskedExample, by_length, equal_parts
from pathmlm.data.sampling import shuffling as order
from pathmlm.data.sampling.shuffling import Shuffle


@pytest.fixture
def store():
    store = Store.create()
    for i in range(60):
        store.add(Example((i % 10,), (i,)))
    return store.finish()


@pytest.mark.parametrize("window", [100, 16])
@pytest.mark.parametrize("together", [1, 4])
def test_each_epoch_is_a_new_permutation_that_can_be_entered_anywhere(store, monkeypatch, together, window):
    monkeypatch.setattr(order, "WINDOW", window)
    monkeypatch.setattr(order, "RUN", 7)
    whole = Shuffle(store, together, 0)
    first, second = ([whole[place][1] for place in range(start, start + 60)] for start in (0, 60))
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second
    assert [Shuffle(store, together, 0)[60 + i] for i in range(60)] == [(1, index) for index in second]
    assert [Shuffle(store, together, 1)[place][1] for place in range(60)] != first


def test_targets_of_one_source_follow_each_other(store):
    shuffled = Shuffle(store, 3, 0)
    runs = groupby(store[shuffled[place][1]][0].source for place in range(60))
    assert all(len(list(run)) % 3 == 0 for _, run in runs)


def test_examples_are_sorted_by_length():
    rows = [MaskedExample((i,), (0,) * n, (0,) * (n + 1), None) for i, n in enumerate([9, 1, 8, 2, 7, 3])]
    assert [row.source[0] for row in by_length(rows)] == [1, 3, 5, 4, 2, 0]


@given(st.lists(st.integers(1, 500), min_size=4), st.integers(1, 4))
def test_equal_parts_hold_everything_once_and_none_is_empty(sizes, count):
    parts = [sizes[part] for part in equal_parts(sizes, count)]
    assert len(parts) == count and all(parts) and [size for part in parts for size in part] == sizes
    assert max(map(sum, parts)) <= sum(sizes) / count + count * max(sizes)
