"""A causal or encoder-decoder model, through transformers' own `generate`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessor, LogitsProcessorList

from pathmlm.decoding.config import Decoding
from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import sample
from pathmlm.model.autoregressive import AutoregressiveNetwork
from pathmlm.model.network import Network
from pathmlm.model.packed.packing import first, lengths_of, pad
from pathmlm.model.runtime.memory import Cost, check_fit, inference_cost
from pathmlm.model.runtime.transfer import download, upload
from pathmlm.randomness import rng_at
from pathmlm.text.tokenizer import Ids

log = logging.getLogger(__name__)

CPU_BATCH = 64


class Autoregressive(DecodingMethod):
    network: AutoregressiveNetwork

    def __init__(self, network: Network, settings: Decoding) -> None:
        if network.device.type == "cpu":  # a step has one token for each row, so the usual batch would be too small
            settings = replace(settings, batch_size=settings.batch_size or CPU_BATCH)
        super().__init__(network, settings)

    @property
    def room(self) -> int:
        """An encoder-decoder's target has positions of its own."""
        return min(self.most_tokens(()), self.layout.max_length // 2) if self.network.decoder_start is None else 0

    def most_tokens(self, source: Ids) -> int:
        """Half again the longest training target, as far as the model's positions last."""
        free = self.layout.max_length - len(source) * (self.network.decoder_start is None)
        return min(self.network.layout.longest_target * 3 // 2, free)

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        config, beams, target = self.network.backbone.config, self.settings.beams, target or self.most_tokens(())
        tokens, one_pass = inference_cost(config, False, source, target, beams)
        cache = 16 * config.hidden_size * config.num_hidden_layers * (source + target)
        scores = 4 * config.vocab_size * (8 + target * (beams > 1))  # a beam search keeps every step's
        cost = Cost(tokens, one_pass + beams * (cache + scores))
        check_fit(cost, device, f"one row, with {beams} beams of {source + target} tokens,", "Lower beams.")
        return cost

    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        written, beams = self.write(jobs), self.settings.beams
        if cut := sum(tokens[-1] != self.layout.sep_id for tokens, _ in written):
            log.warning("%d of %d texts had not ended at the model's limit, and are cut there.", cut, len(written))
        return [
            Generation(self.layout.codec.decode(tokens, job.source), score, 1 + beams * (len(tokens) - 1), ())
            for job, (tokens, score) in zip(jobs, written, strict=True)
        ]

    @torch.no_grad()
    def write(self, jobs: Sequence[Job]) -> list[tuple[list[int], float]]:
        """Each job's tokens and score. A batch has its longest source's room, so a text that needs more runs again."""
        count, end = min(self.most_tokens(job.source) for job in jobs), self.layout.sep_id
        ids, scores = self._generate(jobs, count)
        texts = [row[: row.index(end) + 1] if end in row else row for row in ids.tolist()]
        written = [(text, fmean(own[: len(text)])) for text, own in zip(texts, scores.tolist(), strict=True)]
        again = [at for at, job in enumerate(jobs) if texts[at][-1] != end and self.most_tokens(job.source) > count]
        for at, longer in zip(again, self.write([jobs[at] for at in again]) if again else [], strict=True):
            written[at] = longer
        return written

    def _generate(self, jobs: Sequence[Job], count: int) -> list[np.ndarray]:
        """The new tokens [jobs, tokens], and values [jobs, any] whose mean over a text's own is its score."""
        device, causal, sources = self.network.device, self.network.decoder_start is None, [job.source for job in jobs]
        ids = pad([source[::-1] if causal else source for source in sources])
        mask = first(lengths_of(sources), ids.shape[1]).astype(np.int64)
        if causal:  # it goes on from the right end
            ids, mask = ids[:, ::-1].copy(), mask[:, ::-1].copy()
        chooser = TokenChooser(self.settings, [job.seed for job in jobs], count, device)
        searches = self.settings.beams > 1
        output = self.network.backbone.generate(  # type: ignore[operator]
            input_ids=upload(ids, device),
            attention_mask=upload(mask, device),
            max_new_tokens=count,
            num_beams=self.settings.beams,
            logits_processor=LogitsProcessorList([] if searches else [chooser]),
            output_scores=searches,
            return_dict_in_generate=True,
        )
        scores = output.sequences_scores[:, None] if searches else torch.stack(chooser.logp, dim=1)
        return download(output.sequences[:, ids.shape[1] if causal else 1 :], scores.float())


class TokenChooser(LogitsProcessor):
    """Picks each token and notes its log-probability. transformers' sampling would make a text depend on its batch."""

    def __init__(self, settings: Decoding, seeds: list[int], tokens: int, device: torch.device) -> None:
        self.settings = settings
        self.logp: list[Tensor] = []
        if settings.sampling_temperature:
            self.uniforms = upload(np.stack([rng_at(seed).random(tokens, "f") for seed in seeds]), device)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        settings, logp = self.settings, scores.log_softmax(-1)
        if temperature := settings.sampling_temperature:
            token = sample(logp, self.uniforms[:, len(self.logp)], temperature, settings.top_k, settings.top_p)
        else:
            token = logp.argmax(-1)
        self.logp.append(logp.gather(1, token[:, None])[:, 0])
        return torch.full_like(scores, -torch.inf).scatter_(1, token[:, None], 0.0)
