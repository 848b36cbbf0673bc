"""The peers that answer multiple-choice questions. Each reads a question once for all its options."""

from itertools import groupby
from string import ascii_uppercase
from typing import Any

import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from pathmlm.evaluation.harness.models import CountingModel
from pathmlm.evaluation.harness.options import as_question, options_together
from pathmlm.model.runtime.optimize import optimize

FORMS = ("text", "letter")
"""What a prompted model answers with."""


class Causal(HFLM):
    """The harness's own backend, but for the context's keys and values, which that computes anew for each option."""

    def __init__(self, name: str) -> None:
        super().__init__(name, device="cpu", dtype="float32")
        optimize(self.model)

    @torch.no_grad()
    def _loglikelihood_tokens(self, requests: list[Any], **_: object) -> list[tuple[float, bool]]:
        found = []
        for context, group in groupby(requests, key=lambda request: request[1]):
            options = [torch.tensor([context[-1], *option]) for *_, option in group]
            tokens, cache = pad_sequence(options, batch_first=True), None
            if kept := context[:-1][tokens.shape[1] - self.max_length - 1 :]:
                cache = self.model.base_model(torch.tensor([kept]), use_cache=True).cache
                cache.batch_repeat_interleave(len(options))
            logp = self.model(tokens[:, :-1], cache=cache).logits.log_softmax(-1)
            each = logp.gather(-1, tokens[:, 1:, None])[..., 0]
            found += [(own[: len(option) - 1].sum().item(), False) for own, option in zip(each, options, strict=True)]
        return found


class OptionPicker(CountingModel):
    """A baseline for multiple-choice tasks alone."""

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise TypeError("this baseline only picks options")

    generate_until = loglikelihood_rolling


class Prompted(OptionPicker):
    """An instruction-tuned T5 with the options in its prompt, as in its tuning (Longpre et al. 2023)."""

    def __init__(self, name: str, form: str) -> None:
        super().__init__(None)
        self.model, self.tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        self.form = form
        optimize(self.model)

    def scores(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        found = {}
        for group in options_together(requests):
            prompt, options = as_question([request.args for request in group])
            logp = self.log_probabilities(prompt, sorted(set(options)))  # SciQ's right answer always comes last
            found |= {id(request): logp[option] for request, option in zip(group, options, strict=True)}
        return [(found[id(request)], False) for request in requests]

    @torch.no_grad()
    def log_probabilities(self, prompt: str, options: list[str]) -> dict[str, float]:
        letters = [f"({letter})" for letter in ascii_uppercase[: len(options)]]
        bullets, answers = (letters, letters) if self.form == "letter" else ("-" * len(options), options)
        listed = "\n".join(f"{bullet} {option.strip()}" for bullet, option in zip(bullets, options, strict=True))
        asked = prompt.removesuffix("Answer:") if prompt.endswith(":") else f"How does this go on?\n{prompt}"
        source = self.tokenizer(f"{asked}\nOPTIONS:\n{listed}", return_tensors="pt")
        states = self.model.encoder(**source).last_hidden_state.expand(len(options), -1, -1)
        targets = self.tokenizer([answer.strip() for answer in answers], padding=True, return_tensors="pt")
        logits = self.model(encoder_outputs=(states,), labels=targets.input_ids).logits
        each = logits.log_softmax(-1).gather(-1, targets.input_ids[..., None])[..., 0]
        return dict(zip(options, (each * targets.attention_mask).sum(-1).tolist(), strict=True))
