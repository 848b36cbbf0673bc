from itertools import combinations

import pytest
import torch

from pathmlm.decoding.proposals import exact, swap


@pytest.mark.parametrize("k", [1, 2, 5, 40])
@pytest.mark.parametrize("propose", [exact, swap])
def test_proposals_equal_brute_force(propose, k):
    generator = torch.Generator().manual_seed(k)
    priority = torch.randn(60, 7, generator=generator)
    priority[:, 2:][torch.rand(60, 5, generator=generator) < 0.3] = torch.inf
    size = (torch.rand(60, generator=generator) * priority.isfinite().sum(1)).long() + 1
    sets, valid = propose(priority, size, k)
    for row, values in enumerate(priority.tolist()):
        allowed = [i for i, value in enumerate(values) if value < torch.inf]
        best = sorted(combinations(allowed, size[row]), key=lambda subset: sum(values[i] for i in subset))
        if propose is swap:
            best = [subset for subset in best if len(set(subset) - set(best[0])) <= 1]
        assert [tuple(found.nonzero()[:, 0].tolist()) for found in sets[row][valid[row]]] == best[:k]
