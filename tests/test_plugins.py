import json
import runpy
import sys
from functools import partial

import numpy as np
import pytest
import torch

import pathmlm
from pathmlm.data.cache.store import Example
from pathmlm.objectives.masking import masking_for
from pathmlm.plugins import code_hash, problems
from pathmlm.training.stages.rewards import find_reward
from tests.tiny import ROOT, SOURCES, assert_same_results, write_rows


def confidence(state):
    return state.logp


def chain_rule(text):
    return text.logp(torch.ones(len(text.tokens), len(text.tokens), dtype=torch.bool).triu()).diagonal().sum()


def source_length(text, references, source):
    return len(source)


@pytest.mark.parametrize("name", ["order", "scorer", "choice", "masking", "reward", "metric"])
def test_each_example_is_short_and_runs(name, pair_folder, tmp_path, monkeypatch, capsys):
    file = ROOT / f"examples/{name}.py"
    assert len(file.read_text().splitlines()) < 30
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(file), pair_folder])
    runpy.run_path(str(file), run_name="__main__")
    assert capsys.readouterr().out.strip()
    if name == "metric":
        assert "validation/names_the_city" in (tmp_path / "runs/city/metrics.csv").read_text()


def test_a_function_and_an_import_path_give_what_the_built_in_gives(network):
    lm = pathmlm.PathMLM(network)
    expected = lm.generate(SOURCES, steps=3, paths=2, lengths=2)
    for order in (confidence, f"{__name__}.confidence", f"{__name__}:confidence"):
        assert_same_results(lm.generate(SOURCES, steps=3, paths=2, lengths=2, order=order), expected)
    by_score = lm.generate(SOURCES, steps=3, paths=2, lengths=2, choice=lambda _, own: [one.score for one in own])
    assert_same_results(by_score, expected)
    score = partial(lm.score, "Oslo", [" rain in oslo", " sun"])
    assert score(scorer=chain_rule) == pytest.approx(score(scorer="left_to_right"), abs=1e-4)


def test_functions_of_one_name_are_told_apart(network):
    lm, signed = pathmlm.PathMLM(network), [lambda state, sign=sign: sign * state.logp for sign in (1, -1)]
    held = [lm.harness(order=order) for order in signed]
    assert held[0].decoding.order != held[1].decoding.order
    assert len({lm.generate("Oslo", steps=2, order=model.decoding.order)[0].path for model in held}) == 2


def test_a_reward_may_see_the_source():
    assert find_reward(f"{__name__}.source_length")("a", ["b"], "four") == 4


def test_a_wrong_result_gets_the_shape_that_is_wanted(network):
    lm = pathmlm.PathMLM(network)
    for call, message in (
        (partial(lm.generate, "Oslo", length=5, order=lambda state: state.logp.sum(1)), r"shape \[1\].*shape \[1, 5\]"),
        (partial(lm.generate, "Oslo", order=lambda state: state.logits), r"test_plugins.py, line \d+: AttributeError"),
        (partial(lm.generate, "Oslo", lengths=3, choice=lambda source, own: 0), r"shape \[3\]"),
        (partial(lm.generate, "Oslo", order="no_module.order"), "cannot import order"),
        (partial(lm.score, "Oslo", " rain", scorer=lambda text: text.tokens), "a finite number"),
        (partial(lm.score, "Oslo", " rain", scorer=lambda text: text.logp(text.tokens > 0)), r"\[rows, 2\]"),
    ):
        with pytest.raises(pathmlm.InputError, match=message):
            call()
    with pytest.raises(pathmlm.InputError, match=r"booleans of shape \[3\]"):
        masking_for(pathmlm.plugins.register(lambda tokens, rng: [0, 2]), 0)(
            Example((), (5, 6, 7)), network.layout, np.random
        )


def test_an_order_in_the_working_folder_reaches_every_process(cli, pair_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "folder_orders.py").write_text("def leftmost(state):\n    return -state.real.cumsum(1)\n")
    command = "generate", pair_folder, "--input", write_rows(tmp_path / "in.jsonl", [{"source": s} for s in SOURCES])
    own = cli(*command, "--order", "folder_orders.leftmost", "--devices", 2, "--batch_size", 2)
    assert (
        own == cli(*command, "--order", "left_to_right", "--batch_size", 2) and json.loads(own.splitlines()[0])["path"]
    )


def test_stored_results_are_not_continued_once_the_plug_in_has_changed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = set()
    for body in ("state.logp", "-state.logp"):
        (tmp_path / "changing.py").write_text(f"def order(state):\n    return {body}\n")
        hashes.add(pathmlm.plugins.code_hash("changing.order"))
    assert len(hashes) == 2 and pathmlm.plugins.code_hash("confidence", None) == ""


def test_the_arguments_of_a_partial_are_part_of_its_hash():
    hashes = [code_hash(partial(round, ndigits=digits)) for digits in (1, 2, 1)]
    assert hashes[0] == hashes[2] != hashes[1]


def test_messages_list_choices_only_where_there_are_any(refused, pair_folder):
    assert "Choose from: int8." in refused("export", "a", "b", "--force")
    assert "Choose from" not in str(problems("metric", "mine", ()))
