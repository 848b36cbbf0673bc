"""The CRF, against listing every chain."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from pathmlm import PathMLM
from pathmlm.data.cache.store import Example
from pathmlm.data.collate import Collator
from pathmlm.decoding.config import Decoding
from pathmlm.model.heads.crf import Lattice, _facts
from pathmlm.objectives.masking import uniform
from tests.tiny import SOURCES, Plain, as_pair_model, assert_same_results, with_crf_head


def all_chains(unary, transitions):
    """Each chain's log-probability."""
    chains = list(product(range(unary.shape[1]), repeat=len(unary)))
    scores = [
        sum(unary[i, a] for i, a in enumerate(c)) + sum(transitions[i, c[i], c[i + 1]] for i in range(len(c) - 1))
        for c in chains
    ]
    return dict(zip(chains, torch.stack(scores).log_softmax(0).tolist(), strict=True))


@pytest.fixture
def field():
    torch.manual_seed(0)
    return Field(torch.zeros(6, 4, 3), torch.randn(6, 4, 3).log_softmax(-1) - 0.1, 2 * torch.randn(6, 3, 3, 3))


def test_the_best_chain_and_the_marginals(field):
    chosen, marginals = choose_chain(field, Decoding(), None)
    assert not chosen.equal(field.unary.argmax(-1))
    for row in range(6):
        chains = all_chains(field.unary[row], field.transitions[row])
        assert tuple(chosen[row].tolist()) == max(chains, key=chains.get)
        shares = [[sum(np.exp(p) for c, p in chains.items() if c[i] == a) for a in range(3)] for i in range(4)]
        assert marginals[row].numpy() == pytest.approx(np.log(shares) - 0.1, abs=1e-4)


def test_samples_follow_the_distribution_of_chains(field):
    many = Field(*(part[:1].expand(20_000, *part.shape[1:]) for part in field))
    counts = Counter(map(tuple, choose_chain(many, Decoding(temperature=1), torch.rand(20_000, 4))[0].tolist()))
    for chain, logp in all_chains(field.unary[0], field.transitions[0]).items():
        assert counts[chain] / 20_000 == pytest.approx(np.exp(logp), abs=0.012)


def test_the_head_is_told_of_repeats_and_of_pairs_from_the_source():
    lattice = Lattice(None, torch.tensor([[[5, 6], [6, 9]]]), torch.tensor([[7, 5, 6, -1]]))
    assert _facts(lattice)[0, 0].int().tolist() == [[[0, 1, 1], [0, 0, 0]], [[1, 0, 1], [0, 0, 0]]]


def test_the_loss_is_that_of_the_gold_chain_whatever_the_padding_and_trains_only_the_head(tiny, monkeypatch):
    monkeypatch.setattr(crf, "OPTIONS", 3)
    network = with_crf_head(as_pair_model(tiny("bert")))
    layout, collator = network.layout, Collator(network.layout, uniform, 0, 2)
    examples = list(map(Example, layout.sources(SOURCES[:2]), layout.targets(["rain in oslo today", "sun"])))
    rows = collator.mask(Step([([example], (0, i), ()) for i, example in enumerate(examples)], None))
    batch = collator.micro_batch(Part(rows, Totals.of(rows))).tensors
    output = network(batch.inputs, read_gold_and_rivals(batch.gold), hidden=True)
    losses = crf_loss(network, output, batch)
    for row, ((source, target), masked, *_) in enumerate(rows):
        logp, options = Plain(network).logp(source, masked.inputs), []
        for gold, own, hidden in zip(target, logp, masked.chosen, strict=True):
            rivals = [token for token in own.argsort(descending=True).tolist() if token != gold]
            options.append([gold, *(rivals[:2] if hidden else [gold] * 2)])
        unary = logp.gather(1, torch.tensor(options))
        unary[~torch.tensor(masked.chosen), 1:] = -torch.inf
        alone = Lattice(output.hidden[None, row, : len(target)], torch.tensor([options]), torch.tensor([source]))
        expected = -all_chains(unary, network.transitions(alone)[0])[(0,) * len(target)]
        assert losses[row].item() == pytest.approx(expected, abs=1e-3)
    losses.sum().backward()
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
