"""The zero-shot peers read a question once, and must score as if they read it for each option."""

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import GPT2Config, GPT2LMHeadModel

from tests.tiny import save_tiny_t5, tokenizer_for

PAIRS = [("Oslo is", " cold"), ("Oslo is", " warm and dry"), ("a", " b"), ("rain " * 300, " in Oslo")]


def requests(pairs):
    return [Instance("loglikelihood", {}, pair, at) for at, pair in enumerate(pairs)]


def test_the_causal_peer_scores_as_the_harness_does(module, tmp_path):
    (tokenizer := tokenizer_for(True)).save_pretrained(tmp_path)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.5}
    GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path)
    usual, ours = HFLM(str(tmp_path), device="cpu"), module("common.answering").Causal(str(tmp_path))
    expected, found = ([logp for logp, _ in model.loglikelihood(requests(PAIRS))] for model in (usual, ours))
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_prompted_peer_scores_each_option_after_the_list_of_all(module, tmp_path):
    save_tiny_t5(tmp_path)
    peer = module("common.answering").Prompted(str(tmp_path), "text")
    source = peer.tokenizer("Question: Oslo?\n\nOPTIONS:\n- cold\n- warm and dry", return_tensors="pt")
    options = ["warm and dry", "cold"]
    found = peer.loglikelihood(requests([("Question: Oslo?\nAnswer:", f" {option}") for option in options]))
    for option, (logp, _) in zip(options, found, strict=True):
        labels = peer.tokenizer(option, return_tensors="pt").input_ids
        with torch.no_grad():
            assert logp == pytest.approx(-peer.model(**source, labels=labels).loss.item() * labels.numel(), abs=1e-3)
