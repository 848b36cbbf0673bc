from functools import cache
from itertools import permutations, product

import pytest

from pathmlm import InputError, PathMLM
from pathmlm.inference import continuations
from pathmlm.inference.devices import Executor
from pathmlm.model.io.folder import load_network
from pathmlm.model.runtime import memory
from pathmlm.scoring.config import Scoring
from pathmlm.scoring.scorers import SCORERS
from tests.tiny import Plain, as_pair_model, as_suffix_model

OPTIONS = [" rain", " sun in Rome", " wind on"]


@pytest.fixture(params=list(product(["bert", "roberta"], ["text", "pair", "suffix"])), ids=str)
def any_network(request, tiny):
    architecture, kind = request.param
    return {"pair": as_pair_model, "text": load_network, "suffix": as_suffix_model}[kind](tiny(architecture))


def plain_scores(network, context, option):
    tokenizer, plain = network.layout.tokenizer, Plain(network)
    source, gold = tokenizer(context).input_ids, tokenizer(option).input_ids[1:]
    tail = []
    if network.layout.kind == "text":
        source, gold, tail = source[:-1], gold[:-1], [tokenizer.mask_token_id] * 2 + [tokenizer.sep_token_id]
    if network.layout.kind == "suffix":
        source, gold = source[:-1], gold[:-1]
    n = len(gold)

    @cache
    def logp(i, masked):
        state = [tokenizer.mask_token_id if j in masked else token for j, token in enumerate(gold)]
        return plain.logp(source, state + tail)[i, gold[i]].item()

    def chain(order):
        return sum(logp(i, frozenset(order[t:])) for t, i in enumerate(order))

    easiest_first = []
    while rest := frozenset(range(n)) - set(easiest_first):
        easiest_first.append(max(rest, key=lambda i: logp(i, rest)))
    return [
        ({"scorer": "left_to_right"}, chain(range(n))),
        ({"scorer": "path"}, chain(easiest_first)),
        ({"scorer": "path", "orders": 50}, max(map(chain, permutations(range(n))))),
        ({"scorer": "span"}, sum(logp(i, range(i, i + 3)) for i in range(n))),
        ({"scorer": "span", "span": 1}, sum(logp(i, (i,)) for i in range(n))),
    ]


@pytest.mark.parametrize("context", ["Expect", ""])
def test_each_scorer_equals_its_plain_form(any_network, context):
    for cases in zip(*(plain_scores(any_network, context, option) for option in OPTIONS), strict=True):
        ours = PathMLM(any_network).score(context, OPTIONS, **cases[0][0])
        assert ours == pytest.approx([value for _, value in cases], abs=5e-4), cases[0][0]


@pytest.mark.parametrize("scorer", SCORERS)
def test_scores_do_not_depend_on_batching_or_neighbours(any_network, scorer, monkeypatch):
    settings = Scoring(scorer, orders=2)
    pairs = [(context, option) for context in ("Oslo", "It will be rainy, expect") for option in OPTIONS]
    texts, _ = continuations.prepare(any_network.layout, pairs, settings)
    together = [score.logp for score in continuations.score(texts, settings, Executor(any_network))]
    monkeypatch.setattr(memory, "CPU_BYTES", 1)
    assert together == pytest.approx(
        [next(continuations.score([t], settings, Executor(any_network))).logp for t in texts], abs=5e-4
    )


def test_greedy_tells_whether_every_token_ranks_first(tiny):
    network = load_network(tiny("bert"))
    network.backbone.get_output_embeddings().bias.data[network.layout.encode(["rain"])[0][0]] = 50
    texts, _ = continuations.prepare(network.layout, [("Oslo", " rain rain"), ("Oslo", " sun rain")], Scoring())
    assert [score.greedy for score in continuations.score(texts, Scoring(), Executor(network))] == [True, False]


def test_a_long_context_is_refused_or_loses_its_left_end(tiny):
    lm, end = PathMLM(load_network(tiny("bert"))), " rain" * 59
    with pytest.raises(InputError, match="truncate"):
        lm.score("Oslo sun" + end, " wind")
    assert lm.score("Oslo sun" + end, " wind", truncate=True) == lm.score(end, " wind")


@pytest.mark.parametrize("scorer", SCORERS)
def test_an_empty_continuation_is_certain_and_leaves_its_neighbours_alone(tiny, scorer):
    lm = PathMLM(as_suffix_model(tiny("bert")))
    assert lm.score("Oslo", "", scorer=scorer) == [0]
    assert lm.score("Oslo", ["", " rain"], scorer=scorer) == [0, *lm.score("Oslo", " rain", scorer=scorer)]


@pytest.mark.parametrize("settings", [{"orders": 4}, {"scorer": "left_to_right", "span": 1}])
def test_a_setting_of_another_scorer_is_refused(network, settings):
    with pytest.raises(InputError, match="applies only to scorer"):
        PathMLM(network).score("Expect", OPTIONS, **settings)
