from itertools import groupby

import pytest

from pathmlm.data.examples import Example
from pathmlm.data.order import Stream, micro_batches

EXAMPLES = [Example((i % 10,), (i,)) for i in range(60)]


@pytest.mark.parametrize("together", [1, 4])
def test_each_epoch_is_a_new_permutation_that_can_be_entered_anywhere(together):
    stream = Stream(EXAMPLES, 0, together)
    first, second = ([stream[place][1] for place in range(start, start + 60)] for start in (0, 60))
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second
    assert Stream(EXAMPLES, 0, together)[77] == (1, second[17])
    assert [Stream(EXAMPLES, 1, together)[place][1] for place in range(60)] != first


def test_targets_of_one_source_follow_each_other():
    stream = Stream(EXAMPLES, 0, together=3)
    runs = groupby(EXAMPLES[stream[place][1]].source for place in range(60))
    assert all(len(list(run)) % 3 == 0 for _, run in runs)


def test_micro_batches_hold_similar_lengths():
    examples = [Example((i,), (0,) * length) for i, length in enumerate([9, 1, 8, 2, 7, 3])]
    assert micro_batches(examples, 3) == [[1, 3, 5], [4, 2, 0]]
