"""The pairs of paths that Xiao et al.'s preferences compare."""

import numpy as np
import pytest
import torch
from more_itertools import batched

from pathmlm.data.collate import Batch, Counts, MaskedExample
from pathmlm.training.config.path import PathConfig
from pathmlm.training.stages.path.pairs import PathPairs, path_likelihood
from tests.tiny import Plain, targets_of

TARGETS = ["It will be rainy and 12 degrees in Oslo on Monday.", "Expect rain in Oslo on Monday."]


def rolled_out(network, targets, first_seed=0, pairs="random"):
    """Two paths for each target, all but the first token of which is masked."""
    (source,), rows = network.layout.sources(["Oslo, rain"]), []
    for seed, target in enumerate(targets_of(network.layout, targets), first_seed):
        rows.append(MaskedExample(source, target, (), np.arange(len(source + target)) > len(source), seed=seed))
    batch = Batch(rows, Counts.of(rows), Counts.of(rows))
    return [beam.finished[0] for beam in PathPairs(network, batch, PathConfig(pairs=pairs)).trace.beams()]


def test_tokens_are_scored_where_the_path_last_predicted_them_or_in_the_first_state(network):
    paths, expected = rolled_out(network, TARGETS), []
    assert path_likelihood(network, paths, True).tolist() == pytest.approx([path.score for path in paths], abs=1e-4)
    for path in paths:
        logp = Plain(network).logp(path.source, path.tokens[:1] + network.layout.blank(path.length - 1))
        expected.append(logp[range(path.length), path.tokens][1:].mean())
    torch.testing.assert_close(path_likelihood(network, paths, False), torch.stack(expected))


def test_a_rollout_does_not_depend_on_its_neighbours(network):
    together, alone = ([path.path for path in rolled_out(network, TARGETS[skip:], skip)[-2:]] for skip in (0, 1))
    assert together == alone and alone[0] != alone[1]


@pytest.mark.parametrize("pairs", ["random", "confidence"])
def test_both_paths_keep_the_same_share_of_the_masks_in_two_steps(network, pairs):
    sizes = set()
    for pair in batched(rolled_out(network, TARGETS[:1] * 40, pairs=pairs), 2):
        (first,), (second,) = (path.path for path in pair)
        worst_first = (pair[0].steps.logp[0, 1:].argsort() + 1).tolist()
        assert len(first) == len(second) and 0 not in first + second
        if pairs == "confidence":
            assert (set(first), set(second)) == (set(worst_first[: len(first)]), set(worst_first[-len(first) :]))
        sizes.add(len(first))
    assert len(sizes) > 5 and sizes <= set(range(2, 11))  # of 12 masks
