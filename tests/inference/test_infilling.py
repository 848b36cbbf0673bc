import pytest
import torch

import pathmlm
from pathmlm.model.io.folder import load_network
from tests.tiny import Plain


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_one_step_fills_what_transformers_predicts(tiny, architecture):
    network = load_network(tiny(architecture))
    layout, lm = network.layout, pathmlm.PathMLM(network)
    ids = layout.tokenizer(f"Expect{lm.mask_token}{lm.mask_token} in Oslo{lm.mask_token}.").input_ids
    logp = Plain(network).logp([], ids)
    logp[:, layout.special_ids] = -torch.inf
    result = lm.fill(f"Expect {lm.mask_token} {lm.mask_token} in Oslo {lm.mask_token}.", steps=1)[0]
    assert result.score == pytest.approx(logp[torch.tensor(ids) == layout.mask_id].amax(-1).mean().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("architecture", "token", "text", "filled"),
    [
        ("bert", "rain", "Expect _ _ in OSLO,  ☂ _.", "Expect rain rain in OSLO,  ☂ rain."),
        ("bert", "##s", "Two Monday_ on", "Two Mondays on"),
        ("roberta", "Ġrain", "_ in Oslo:\n_, _ _!", "rain in Oslo:\nrain, rain rain!"),
    ],
)
def test_the_users_own_characters_come_back_unchanged(tiny, architecture, token, text, filled):
    network = load_network(tiny(architecture))
    network.backbone.get_output_embeddings().bias.data[network.layout.tokenizer.get_vocab()[token]] = 50
    lm = pathmlm.PathMLM(network)
    assert lm.fill(text.replace("_", lm.mask_token), steps=2, paths=2)[0].text == filled


def test_given_tokens_are_never_re_masked(network):
    result = pathmlm.PathMLM(network).fill("[MASK] in [MASK] [MASK] on [MASK]", source="Oslo", steps=4, paths=3)[0]
    assert [len(positions) for positions in result.path] == [3, 2, 1]
    assert set().union(*result.path) <= {0, 2, 3, 5}


def test_a_text_without_the_mask_token_is_refused(network):
    with pytest.raises(pathmlm.InputError, match=r"row 1.*\[MASK\]"):
        pathmlm.PathMLM(network).fill("Expect <mask>.")


def test_a_gap_of_one_length_and_gaps_that_are_refused_at_once(tiny):
    lm = pathmlm.load(tiny("bert"))
    assert lm.fill("in [MASK]{3} .") == lm.fill("in [MASK][MASK][MASK] .")
    for text, message in (
        ("[MASK]{1,4000}", "more than 256"),
        ("[MASK]{2,}", "no length"),
        ("a\ud800 [MASK]", "surrogate"),
    ):
        with pytest.raises(pathmlm.InputError, match=message):
            lm.fill(text)
