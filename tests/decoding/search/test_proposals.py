from itertools import combinations

import pytest
import torch

import pathmlm
from pathmlm.decoding.search.proposals import PROPOSALS, swap
from tests.tiny import SOURCES, assert_same_results


@pytest.mark.parametrize("k", [1, 2, 5, 40])
def test_proposals_equal_brute_force(k):
    generator = torch.Generator().manual_seed(k)
    priority = torch.randn(60, 7, generator=generator)
    priority[:, 2:][torch.rand(60, 5, generator=generator) < 0.3] = torch.inf
    size = (torch.rand(60, generator=generator) * priority.isfinite().sum(1)).long() + 1
    sets, valid = swap(priority, size, k)
    for row, values in enumerate(priority.tolist()):
        allowed = [i for i, value in enumerate(values) if value < torch.inf]
        best = sorted(combinations(allowed, size[row]), key=lambda subset: sum(values[i] for i in subset))
        best = [subset for subset in best if len(set(subset) - set(best[0])) <= 1]
        assert [tuple(found.nonzero()[:, 0].tolist()) for found in sets[row][valid[row]]] == best[:k]


def test_windows_are_the_greedy_set_and_stretches_of_what_may_be_masked():
    priority = torch.tensor([[3, 0, torch.inf, 5, 4, 1, 6, torch.inf]])
    sets, valid = PROPOSALS["windows"].propose(priority, torch.tensor([2]), 4)
    assert [own.nonzero()[:, 0].tolist() for own in sets[0]] == [[1, 5], [0, 1], [3, 4], [5, 6]] and valid.all()


def test_short_and_long_texts_keep_their_windows_in_any_batch(network):
    lm, settings = pathmlm.PathMLM(network), {"steps": 3, "paths": 9, "lengths": 8, "proposals": "windows"}
    assert_same_results(lm.generate(SOURCES, **settings), lm.generate(SOURCES, batch_size=1, **settings))
