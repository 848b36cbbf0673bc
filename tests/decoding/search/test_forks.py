"""The search by forks, against one sequence at a time through transformers' own forward pass."""

import numpy as np
import pytest
import torch

from pathmlm import InputError, PathMLM
from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import Job
from pathmlm.decoding.methods.parallel import Parallel
from pathmlm.decoding.search.forks import LATENESS, ForkingEngine
from pathmlm.decoding.search.state import Start
from pathmlm.model.usage import Usage
from pathmlm.views.frames import Frame, PathFrames, lead
from tests.counting import counted
from tests.tiny import (
    ROWS,
    SOURCES,
    Plain,
    as_copying_model,
    as_pair_model,
    assert_same_results,
    with_crf_head,
    with_recurrent_head,
    with_value_head,
)


def outcomes(network, **settings):
    method = Parallel(network, Decoding(**settings))
    return method.search([Job(source, method.target) for source in network.layout.sources(SOURCES)])


def test_forks_change_the_greedy_text_at_its_closest_calls(network):
    layout, length = network.layout, 5
    for outcome in outcomes(network, length=length, steps=1, paths=3, proposals="forks"):
        logp = Plain(network).logp(outcome.best.source, layout.blank(length)).numpy()
        allowed = np.isin(np.arange(logp.shape[1]), layout.ordinary_ids) + np.zeros((length, 1), bool)
        allowed[-1, layout.sep_id] = True
        ranked = np.where(allowed, -logp, np.inf).argsort(1)
        greedy = ranked[:, 0].tolist()
        gaps = {
            (at, token): logp[at, greedy[at]] - logp[at, token] for at in range(length) for token in ranked[at, 1:4]
        }
        closest = sorted(gaps, key=lambda call: gaps[call] + LATENESS * (call[0] + 1) / length)[:5]
        forks = [(*greedy[:at], token, *greedy[at + 1 :]) for at, token in sorted(closest, key=gaps.get)[:2]]
        assert [path.tokens for path in outcome.ranked] == [tuple(greedy), *forks] and outcome.passes == 1


@pytest.mark.parametrize("attention", ["prefix", "full"])
def test_lengths_share_a_beam_and_each_state_is_predicted_as_if_alone(tiny, attention):
    network, moved = with_value_head(as_pair_model(tiny("roberta"), attention)), 0
    for outcome in outcomes(network, steps=3, paths=4):
        assert len(outcome.starts) == 1 and outcome.passes == 12
        assert [path.score for path in outcome.ranked] == sorted((p.score for p in outcome.candidates), reverse=True)
        for path in outcome.candidates:
            tokens, masked = path.steps.tokens[-1], path.steps.masked[-1]
            logp = Plain(network).logp(path.source, np.where(masked, network.layout.mask_id, tokens).tolist())
            expected = logp[np.arange(path.length), tokens].numpy()
            assert path.steps.logp[-1][masked] == pytest.approx(expected[masked], abs=1e-4)
            moved += path.last and path.length < max(
                map(len, (outcome.starts[0].start.target, *outcome.starts[0].start.rivals))
            )
    assert moved


def test_more_lengths_than_paths_may_start(tiny):
    network = with_value_head(as_pair_model(tiny("roberta")))
    for source in SOURCES:
        assert PathMLM(network).generate(source, steps=2, paths=2, lengths=12)[0].passes == 12 + 2


@pytest.fixture(scope="module", params=[with_recurrent_head, with_crf_head])
def lm(request, tiny):
    return PathMLM(with_value_head(request.param(as_copying_model(tiny("roberta", num_hidden_layers=1)))).optimized())


def test_results_do_not_depend_on_the_batch_and_follow_the_value(lm):
    found = lm.generate(SOURCES, steps=2, paths=4, n_best=3)
    assert_same_results(found, lm.generate(SOURCES, steps=2, paths=4, n_best=3, batch_size=1), 1e-3)
    for one in found:
        scores = [own.score for own in (one, *one.alternatives)]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True) and "The winner led" in one._repr_html_()


def test_constraints_hold_on_every_path(lm):
    for one in lm.generate(SOURCES, steps=2, n_best=4, starts_with="expect", include="rain", exclude="in"):
        for text in (own.text for own in (one, *one.alternatives)):
            assert text.startswith("expect") and "rain" in text and "in" not in text.split()


def test_it_adds_no_wait_and_no_work_for_each_row(lm):
    counts = []
    for rows, paths in ((4, 1), (4, 3), (32, 3)):
        with counted() as own:
            lm.generate([row["source"] for row in ROWS[:rows]], length=6, steps=3, paths=paths)
        counts.append(own)
    assert {len(own.waits) for own in counts} == {1} and counts[2].operations <= 1.5 * counts[1].operations


def test_it_runs_on_the_meta_device(tiny):
    """There, reading any value raises, and so does mixing in a tensor of the CPU."""
    network = with_value_head(with_recurrent_head(as_copying_model(tiny("roberta", num_hidden_layers=1)))).to("meta")
    engine, layout = ForkingEngine(network, Decoding(2, 3, top_k=5)), network.layout
    sources, starts = (
        network.sources(layout.sources(SOURCES))[0],
        [Start(0, layout.blank(5), rivals=(layout.blank(7),))],
    )
    with torch.no_grad():
        states = list(engine._steps(*(engine._planner(sources, starts, rows) for rows in (2, 3))))
    assert [(state.value.is_meta, state.tokens.shape) for state in states] == [(True, (3, 7))] * 2


def test_a_new_value_head_gives_the_summed_log_probability(tiny):
    network = as_pair_model(tiny("bert"))
    network.add_head("value")
    with torch.no_grad():
        best = outcomes(network, steps=2, paths=2)[0].best
    assert best.score == pytest.approx(best.steps.logp[-1].sum(), abs=1e-4)


def test_the_page_tells_where_the_winner_pulled_ahead():
    def path(last, *values):
        return PathFrames((Frame(("Rain", last), (), ()),) * len(values), values[-1], True, values)

    assert lead(path(" today", 1, 2, 5), [path(" <b>", 3, 1), path(" now", 0)]) == (
        "The winner led from step 2 on. It ends 4.00 ahead of the next path, and has “today” where that has “<b>”."
    )


def test_the_paths_of_a_one_step_model_are_forks(tiny):
    network = as_copying_model(tiny("roberta"))
    network.usage = Usage(steps=1)
    found = PathMLM(network).generate(SOURCES, n_best=3)
    assert all(one.alternatives for one in found)
    assert found == PathMLM(network).generate(SOURCES, n_best=3, proposals="forks")


@pytest.mark.parametrize("setting", [{"order": "left_to_right"}, {"proposals": "windows", "paths": 2}])
def test_a_one_step_model_refuses_settings_of_remasking_until_it_is_given_steps(tiny, setting):
    network = as_copying_model(tiny("roberta"))
    network.usage = Usage(steps=1)
    with pytest.raises(InputError, match="Raise steps"):
        PathMLM(network).generate(SOURCES, **setting)
    assert all(one.path for one in PathMLM(network).generate(SOURCES, steps=2, **setting))
