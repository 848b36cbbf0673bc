import math
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pathmlm import InputError, PathMLM
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.search.engine import Engine
from pathmlm.decoding.search.orders import ORDERS
from pathmlm.decoding.similarity import bleu
from pathmlm.inference.batching import seeded
from pathmlm.model.heads.base import Ranking
from pathmlm.model.io.folder import load_network
from tests.tiny import SOURCES, Plain, as_pair_model, text_in, with_order_head


class PlainDecoder:
    """A state is a list with (token, log-probability, distribution) or None at each position."""

    def __init__(self, network, text):
        self.plain, self.layout, self.source = Plain(network), network.layout, network.layout.sources([text])[0]

    def fill(self, state):
        logp = self.plain.logp(self.source, [self.layout.mask_id if slot is None else slot[0] for slot in state])
        for token in self.layout.tokenizer.all_special_ids:
            logp[: -1 if token == self.layout.sep_id else None, token] = -torch.inf
        return [slot or (int(row.argmax()), float(row.max()), row.exp()) for slot, row in zip(state, logp, strict=True)]

    def mask_predict(
        self, n, steps, worst_first=lambda state, fresh: sorted(range(len(state)), key=lambda i: state[i][1])
    ):
        steps, state, path = min(steps, n), [None] * n, []
        for t in range(1, steps + 1):
            fresh = [slot is None for slot in state]
            state = self.fill(state)
            if t < steps:
                path.append(tuple(sorted(worst_first(state, fresh)[: n * (steps - t) // steps])))
                state = [None if i in path[-1] else slot for i, slot in enumerate(state)]
        return state, tuple(path)

    def beam(self, n, steps, k):
        states, passes = [[None] * n], 0
        for t in range(1, steps):
            passes += len(states)
            options = []
            for state in map(self.fill, states):
                sets = sorted(
                    combinations(range(n), n * (steps - t) // steps), key=lambda s: sum(state[i][1] for i in s)
                )
                sets = [chosen for chosen in sets if len(set(chosen) - set(sets[0])) <= 1]
                options += [[None if i in chosen else slot for i, slot in enumerate(state)] for chosen in sets[:k]]
            merged = {}
            for state in sorted(options, key=lambda state: -self.total(state)):
                merged.setdefault(tuple(slot and slot[0] for slot in state), state)
            states = list(merged.values())[:k]
        return max(map(self.fill, states), key=self.total), passes + len(states)

    def total(self, state):
        return sum(slot[1] for slot in state if slot)

    def check(self, result, state):
        assert result.text == text_in(self.layout, [slot[0] for slot in state])
        assert result.score == pytest.approx(self.total(state) / len(state), abs=1e-4)


def outcomes(network, **options):
    settings = Decoding(**options)
    target = settings.length and network.layout.blank(settings.length)
    jobs = seeded((Job(source, target) for source in network.layout.sources(SOURCES)), settings)
    return Parallel(network, settings).search(list(jobs))


@pytest.mark.parametrize("proposals", ["swap", "windows"])
@pytest.mark.parametrize(("length", "steps"), [(9, 1), (9, 4), (10, 10), (3, 8), (1, 2)])
def test_one_path_is_mask_predict(network, length, steps, proposals):
    results = PathMLM(network).generate(SOURCES, length=length, steps=steps, proposals=proposals)
    for source, result in zip(SOURCES, results, strict=True):
        plain = PlainDecoder(network, source)
        state, path = plain.mask_predict(length, steps)
        plain.check(result, state)
        assert (result.path, result.passes) == (path, min(length, steps))


@pytest.mark.parametrize(("length", "steps", "paths"), [(7, 4, 3), (6, 3, 2), (4, 4, 500)])
def test_path_selection_equals_a_plain_beam_and_with_room_for_all_paths_brute_force(network, length, steps, paths):
    results = PathMLM(network).generate(SOURCES, length=length, steps=steps, paths=paths)
    for source, result in zip(SOURCES, results, strict=True):
        plain = PlainDecoder(network, source)
        state, passes = plain.beam(length, steps, paths)
        plain.check(result, state)
        assert result.passes == passes


def by_margin(state, fresh):
    return sorted(range(len(state)), key=lambda i: -state[i][2].topk(2).values.diff().item())


def by_entropy(state, fresh):
    return sorted(range(len(state)), key=lambda i: -torch.distributions.Categorical(state[i][2]).entropy().item())


def by_spacing(state, fresh):
    kept = []
    while len(kept) < len(state):
        worth = {
            i: slot[1] - sum({1: 2, 2: 1}.get(abs(i - j), 0) for j in kept if fresh[i] and fresh[j])
            for i, slot in enumerate(state)
            if i not in kept
        }
        kept.append(max(worth, key=worth.get))
    return kept[::-1]


@pytest.mark.parametrize(
    ("order", "worst_first"),
    [
        ("margin", by_margin),
        ("entropy", by_entropy),
        ("spaced", by_spacing),
        ("left_to_right", lambda state, fresh: range(len(state))[::-1]),
    ],
)
def test_orders_equal_their_plain_form(network, order, worst_first):
    for source, result in zip(
        SOURCES, PathMLM(network).generate(SOURCES, length=11, steps=4, order=order), strict=True
    ):
        assert result.path == PlainDecoder(network, source).mask_predict(11, 4, worst_first)[1]


def test_the_length_beam_returns_the_best_of_the_likeliest_lengths(network):
    lm = PathMLM(network)
    for source, result in zip(SOURCES, lm.generate(SOURCES, steps=3, lengths=3), strict=True):
        logits = Engine(network, Decoding()).length_logits(network.sources(network.layout.sources([source]))[0])[0]
        singles = [lm.generate(source, steps=3, length=n)[0] for n in logits.topk(3).indices.tolist()]
        assert (result.text, result.passes) == (max(singles, key=lambda single: single.score).text, 9)


@pytest.mark.parametrize(
    "options",
    [
        *({"order": order, "paths": 2} for order in ORDERS),
        {"paths": 3, "lengths": 2, "proposals": "windows", "order": "confidence"},
        {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "paths": 2},
        {"samples": 3, "choice": "consensus"},
        {"lengths": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize(("architecture", "attention"), [("roberta", "prefix"), ("deberta-v2", "full")])
def test_results_do_not_depend_on_batch_size_or_neighbours(tiny, architecture, attention, options):
    lm = PathMLM(with_order_head(as_pair_model(tiny(architecture), attention)))
    alone = [lm.generate(source, steps=5, **options)[0] for source in SOURCES]
    for results in (
        lm.generate(SOURCES, steps=5, **options),
        lm.generate(SOURCES[::-1], steps=5, batch_size=3, **options)[::-1],
    ):
        assert [(r.text, r.path, r.passes) for r in results] == [(r.text, r.path, r.passes) for r in alone]
        assert [r.score for r in results] == pytest.approx([r.score for r in alone], abs=1e-4)


def test_samples_follow_the_seed_and_a_repeated_prompt_gets_new_ones(network):
    def texts(seed):
        return [result.text for result in PathMLM(network).generate(["Oslo"] * 3, top_k=50, seed=seed)]

    assert texts(0) == texts(0)
    assert len({*texts(0), *texts(1)}) == 6


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0}])
def test_special_tokens_stay_out_and_the_closing_one_comes_only_last(tiny, options):
    network = as_pair_model(tiny("bert"))
    layout = network.layout
    network.backbone.get_output_embeddings().bias.data[layout.special_ids] = 30
    for outcome in outcomes(network, steps=3, paths=2, **options):
        assert outcome.best.tokens[-1] == layout.sep_id
        assert not set(outcome.best.tokens[:-1]) & set(layout.special_ids)


def test_consensus_picks_the_candidate_closest_to_the_others(network):
    for outcome in outcomes(network, steps=2, samples=5, top_k=3, choice="consensus"):
        texts = [text_in(network.layout, candidate.tokens) for candidate in outcome.candidates]
        agreement = {text: sum(bleu(text, [other]) for other in texts) for text in texts}
        assert agreement[text_in(network.layout, outcome.best.tokens)] == pytest.approx(max(agreement.values()))


def test_a_long_source_is_refused_or_cut_with_a_count(network, caplog):
    lm, sources = PathMLM(network), ["Oslo", "rain " * 80]
    with pytest.raises(InputError, match=r"1 of 2 rows \(row 2\).*truncate"):
        lm.generate(sources)
    assert lm.generate(sources, truncate=True, length=10)[1].text == lm.generate("rain " * 52, length=10)[0].text
    assert "1 of 2 rows" in caplog.text


def test_an_untouched_model_given_a_length_continues_the_prompt_in_parallel(tiny):
    network = load_network(tiny("bert"))
    with pytest.raises(InputError, match="--length"):
        PathMLM(network).generate("Oslo", method="parallel")
    layout = network.layout
    logp = Plain(network).logp(layout.tokenizer("Oslo").input_ids[:-1], [layout.mask_id] * 3 + [layout.sep_id])[:3]
    logp[:, layout.special_ids] = -torch.inf
    assert PathMLM(network).generate("Oslo", length=3, steps=1)[0].text == text_in(layout, logp.argmax(-1).tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "spacd"}, "Did you mean 'spaced'"),
        ({"step": 3}, "Did you mean 'steps'"),
        ({"steps": 0, "top_p": 2}, "2 problems"),
        ({"order": "learned"}, "no order head"),
        ({"steps": 2.5}, "whole number"),
        ({"length": 4, "lengths": 2}, "one of them"),
        ({"length": 400}, "does not fit"),
    ],
)
def test_bad_settings_are_refused(network, options, message):
    with pytest.raises(InputError, match=message):
        PathMLM(network).generate("Oslo", **options)


def test_a_new_order_head_is_the_confidence_order_and_with_its_spacing_the_spaced_one(tiny):
    network = as_pair_model(tiny("bert"))
    head, lm = network.add_head("order"), PathMLM(network)
    assert lm.generate(SOURCES, steps=4, paths=2) == lm.generate(SOURCES, steps=4, paths=2, order="confidence")
    head.spacing.data.copy_(torch.tensor([2.0, 1.0]))
    assert lm.generate(SOURCES, steps=4, paths=2) == lm.generate(SOURCES, steps=4, paths=2, order="spaced")


def test_the_order_head_can_take_back_a_token_that_confidence_would_keep(tiny, monkeypatch):
    network = as_pair_model(tiny("bert"))
    monkeypatch.setattr(
        network.add_head("order"),
        "rank",
        lambda filled: Ranking(filled.logp - 100.0 * ~filled.masked, torch.zeros(2)),
    )
    first, second = PathMLM(network).generate("Oslo", length=9, steps=3)[0].path
    assert set(second) == set(range(9)) - set(first)


@given(
    length=st.integers(1, 14),
    steps=st.integers(1, 9),
    paths=st.integers(1, 4),
    order=st.sampled_from(sorted(set(ORDERS) - {"learned"})),
    source=st.text(max_size=12),
)
def test_any_search_follows_its_schedule_and_accounts_for_every_pass(network, length, steps, paths, order, source):
    (result,) = PathMLM(network).generate(source, length=length, steps=steps, paths=paths, order=order, truncate=True)
    steps = min(steps, length)
    assert [len(remasked) for remasked in result.path] == [length * (steps - t) // steps for t in range(1, steps)]
    assert steps <= result.passes <= 1 + paths * (steps - 1)
    assert "[MASK]" not in result._drawing.paths[0].frames[-1].tokens and -math.inf < result.score <= 0
    states = {trail.frames[:t] for trail in result._drawing.paths for t in range(1, len(trail.frames) + 1)}
    assert len(states) == result.passes
    assert all(trail.finished == (len(trail.frames) == steps) for trail in result._drawing.paths)
