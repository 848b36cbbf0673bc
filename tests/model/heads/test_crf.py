"""The CRF, against listing every chain."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from pathmlm import PathMLM
from pathmlm.data.cache.store import Example
from pathmlm.model.heads.base import Features
from pathmlm.model.heads.crf import Lattice, _facts
from pathmlm.objectives.masked_lm import masked_lm_losses, pack_masked
from pathmlm.objectives.masking import uniform
from pathmlm.training.config.train import ObjectiveConfig
from tests.tiny import SOURCES, Plain, as_pair_model, assert_same_results, targets_of, with_crf_head


def all_chains(unary, transitions):
    """Each chain's log-probability."""
    chains = list(product(range(unary.shape[1]), repeat=len(unary)))
    scores = [
        sum(unary[i, a] for i, a in enumerate(c)) + sum(transitions[i, c[i], c[i + 1]] for i in range(len(c) - 1))
        for c in chains
    ]
    return dict(zip(chains, torch.stack(scores).log_softmax(0).tolist(), strict=True))


@pytest.fixture
def lattice():
    torch.manual_seed(0)
    return Lattice(torch.randn(6, 4, 3).log_softmax(-1) - 0.1, 2 * torch.randn(6, 3, 3, 3))


def test_the_best_chain_and_the_marginals(lattice):
    chosen, marginals = lattice.decode(None)
    assert not chosen.equal(lattice.unary.argmax(-1))
    for row in range(6):
        chains = all_chains(lattice.unary[row], lattice.transitions[row])
        assert tuple(chosen[row].tolist()) == max(chains, key=chains.get)
        shares = [[sum(np.exp(p) for c, p in chains.items() if c[i] == a) for a in range(3)] for i in range(4)]
        assert marginals[row].numpy() == pytest.approx(np.log(shares) - 0.1, abs=1e-4)


def test_samples_follow_the_distribution_of_chains(lattice):
    many = Lattice(*(part[:1].expand(20_000, *part.shape[1:]) for part in lattice))
    counts = Counter(map(tuple, many.decode(lambda scores, _: scores.softmax(-1).multinomial(1)[:, 0])[0].tolist()))
    for chain, logp in all_chains(lattice.unary[0], lattice.transitions[0]).items():
        assert counts[chain] / 20_000 == pytest.approx(np.exp(logp), abs=0.012)


def test_the_head_is_told_of_repeats_and_of_pairs_from_the_source():
    candidates, source = torch.tensor([[[5, 6], [6, 9]]]), torch.tensor([[7, 5, 6, -1]])
    assert _facts(candidates, candidates[:, :1], candidates[:, 1:], source)[0, 0].int().tolist() == [
        [[0, 1, 1], [0, 0, 0]],
        [[1, 0, 1], [0, 0, 0]],
    ]


def test_the_loss_is_that_of_the_gold_chain_whatever_the_padding_and_trains_only_the_head(tiny, monkeypatch):
    monkeypatch.setattr("pathmlm.Head.candidates", 3)
    network, rng, expected = with_crf_head(as_pair_model(tiny("bert"))), np.random.default_rng(0), 0
    layout, embed = network.layout, network.backbone.get_input_embeddings()
    examples = map(Example, layout.sources(SOURCES[:2]), targets_of(layout, ["rain in oslo today", "sun"]))
    rows = [uniform(example, layout, rng) for example in examples]
    for row in rows:
        tensors, chosen = pack_masked(layout, [row]), torch.from_numpy(row.chosen[None, len(row.source) :])
        logp, candidates = Plain(network).logp(row.source, row.inputs[len(row.source) :]), []
        for gold, own, masked in zip(row.target, logp, chosen[0], strict=True):
            rivals = [token for token in own.argsort(descending=True).tolist() if token != gold]
            candidates.append([gold, *(rivals[:2] if masked else [gold] * 2)])
        unary, output = logp.gather(1, torch.tensor(candidates)), network(tensors.inputs, hidden=True)
        unary[~chosen[0], 1:] = -torch.inf
        alone = Features(tensors.labels, chosen, tensors.real, hidden=output.hidden, source=output.source, embed=embed)
        alone = alone._replace(candidates=torch.tensor([candidates]), candidate_logp=unary[None])
        expected -= all_chains(unary, network.heads["crf"].lattice(alone).transitions[0])[(0,) * len(row.target)]
    loss = masked_lm_losses(network, pack_masked(layout, rows), ObjectiveConfig())["crf_loss"].total
    assert loss.item() == pytest.approx(expected, abs=1e-3)
    loss.backward()
    assert all(name.startswith("heads.crf") == (w.grad is not None) for name, w in network.named_parameters())


@pytest.mark.parametrize("settings", [{}, {"paths": 3, "lengths": 2, "order": "margin"}, {"samples": 2}], ids=str)
def test_a_new_head_changes_nothing_a_trained_one_does_and_no_text_depends_on_its_batch(tiny, settings):
    network = as_pair_model(tiny("roberta"))
    lm, settings = PathMLM(network), {"steps": 3} | settings
    plain = lm.generate(SOURCES, **settings)
    network.add_head("crf")
    if not settings.keys() & {"samples", "order"}:  # those see only the options
        assert_same_results(lm.generate(SOURCES, **settings), plain)
    with_crf_head(network)
    together = lm.generate(SOURCES, **settings)
    assert [r.text for r in together] != [r.text for r in plain]
    assert_same_results(together, [lm.generate(source, **settings)[0] for source in SOURCES])
    assert_same_results(lm.generate(SOURCES, crf=False, **settings), plain)
