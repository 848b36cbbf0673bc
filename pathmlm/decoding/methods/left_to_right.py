"""Continuing a prompt token by token: append a few masks, read the first, and repeat (Samuel 2024)."""

from collections.abc import Sequence
from functools import partial
from math import exp

import numpy as np
import torch
from torch import Tensor

from pathmlm.decoding.methods.base import DecodingMethod, Job
from pathmlm.decoding.methods.hypothesis import Hypothesis
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import AllowedTokens, sample
from pathmlm.model.packed.packing import Sources, pad
from pathmlm.model.projection import Prediction
from pathmlm.model.runtime.transfer import download, to_device, upload
from pathmlm.randomness import rng_at
from pathmlm.text.stops import Stops
from pathmlm.text.tokenizer import Ids
from pathmlm.views.frames import Frame, PathFrames


class LeftToRight(DecodingMethod):
    """Stop strings are found in text, so the host reads each token. Ended texts keep their place in a beam."""

    @property
    def room(self) -> int:
        return self.settings.max_tokens + len(self.layout.blank(self.settings.trailing_masks))

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """A tokenizer that has no newline gets a backslash and an n."""
        return super().encode(texts if self.layout.has_newline else [text.replace("\n", "\\n ") for text in texts])

    @torch.no_grad()
    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        settings = self.settings
        stops = Stops(self.layout, settings.stop, settings.skip_blank)
        sources, source_index = self.network.sources([job.source for job in jobs])
        beams, passes = [[Hypothesis(job.source)] for job in jobs], [0] * len(jobs)
        while going := [(row, text) for row, beam in enumerate(beams) for text in beam if not text.ended]:
            rows, texts = [row for row, _ in going], [text for _, text in going]
            tokens, logps = self._next_tokens(sources, source_index[rows], texts, [jobs[row].seed for row in rows])
            beams = [[text for text in beam if text.ended] for beam in beams]
            for row, text, *options in zip(rows, texts, tokens.tolist(), logps.tolist(), strict=True):
                passes[row] += 1
                beams[row] += [
                    text.extended((t,), (logp,), stops, settings.max_tokens) for t, logp in zip(*options, strict=True)
                ]
            beams = [sorted(beam, key=lambda text: -sum(text.logp))[: settings.beams] for beam in beams]
        best = [max(beam, key=lambda text: text.score) for beam in beams]
        return [
            Generation(text.text(stops), text.score, count, (), partial(self._frames, text) if job.traced else None)
            for job, text, count in zip(jobs, best, passes, strict=True)
        ]

    def _next_tokens(
        self, sources: Sources, source_index: np.ndarray, texts: list[Hypothesis], seeds: list[int]
    ) -> list[np.ndarray]:
        """The tokens that may follow each text, and their log-probabilities: [texts, beams] each."""
        network, settings, done = self.network, self.settings, len(texts[0].tokens)
        targets = pad([text.tokens + self.layout.blank(1 + settings.trailing_masks) for text in texts])
        width = targets.shape[1]

        def reader(prediction: Prediction, cells: Tensor) -> dict[str, Tensor]:
            logp = AllowedTokens(network).logp(prediction, may_close=True)
            if temperature := settings.sampling_temperature:
                draws = upload(np.array([rng_at(seed, done).random() for seed in seeds], np.float32), network.device)
                column = sample(logp, draws[cells], temperature, settings.top_k, settings.top_p)[:, None]
            else:
                column = logp.topk(min(settings.beams, len(self.layout.ordinary_ids))).indices
            return {"token": network.projection.ids[column], "logp": logp.gather(1, column)}

        batch = sources.pack(source_index, np.full(len(texts), width), width).with_targets(torch.from_numpy(targets))
        first_mask = batch._replace(places=batch.places[:, done, None].contiguous())
        batch = to_device(first_mask.reading(torch.ones(len(texts), 1, dtype=torch.bool), len(texts)), network.device)
        records = sources.prefix and sources.cache is None
        output = network(batch, reader, sources.cache, record_cache=records)
        sources.cache = output.cache if records else sources.cache
        return download(output.values["token"][:, 0], output.values["logp"][:, 0])

    def _frames(self, text: Hypothesis) -> list[PathFrames]:
        pieces, confidence = self.layout.pieces(text.tokens), tuple(map(exp, text.logp))
        frames = (Frame(pieces[:n], confidence[:n], (False,) * (n - 1) + (True,)) for n in range(1, len(pieces) + 1))
        return [PathFrames(tuple(frames), text.score)]
