"""Continuing a prompt for an open length: token by token, or block by block."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from pathmlm.decoding.methods.parallel import Job, search_jobs
from pathmlm.decoding.results import Generation
from pathmlm.decoding.sampling import sample
from pathmlm.decoding.search import Search
from pathmlm.decoding.settings import Decoding
from pathmlm.model.batch import Batch, Ids
from pathmlm.model.layout import Layout
from pathmlm.model.network import Network, Reader
from pathmlm.randomness import rng_at, seed_at
from pathmlm.views.trails import Frame, Trail


class Text(NamedTuple):
    """A continuation so far."""

    tokens: Ids = ()
    logp: tuple[float, ...] = ()
    ended: bool = False


def with_literal_newlines(layout: Layout, prompt: str) -> str:
    """A tokenizer that has no newline gets a backslash and an n (Samuel 2024)."""
    return prompt if layout.has_newline else prompt.replace("\n", "\\n ")


@torch.no_grad()
def left_to_right(network: Network, settings: Decoding, jobs: Sequence[Job]) -> list[Generation]:
    """Append a few masks, read the first, and repeat (Samuel 2024). Ended texts keep their place in a beam."""
    layout, beams, passes = network.layout, [[Text()] for _ in jobs], [0] * len(jobs)
    tail, cache = layout.blank(1 + settings.trailing_masks), None
    while going := [(row, text) for row, beam in enumerate(beams) for text in beam if not text.ended]:
        batch = Batch.of([jobs[r].source for r, _ in going], [text.tokens + tail for _, text in going], network.device)
        if cache is None or cache[0] != {row for row, _ in going}:
            cache = {row for row, _ in going}, network(batch.source).cache
        uniforms = [rng_at(jobs[row].seed, len(text.tokens)).random() for row, text in going]
        where = batch.target.positions == len(going[0][1].tokens)
        read = network(batch, where, _next_tokens(network, settings, uniforms), cache=cache[1]).read
        beams = [[text for text in beam if text.ended] for beam in beams]
        for (row, text), tokens, logps in zip(
            going, *(read[k][where].tolist() for k in ("token", "logp")), strict=True
        ):
            passes[row] += 1
            beams[row] += [_grown(layout, settings, text, (t,), (logp,)) for t, logp in zip(tokens, logps, strict=True)]
        beams = [sorted(beam, key=lambda text: -sum(text.logp))[: settings.beams] for beam in beams]
    results = []
    for job, beam, count in zip(jobs, beams, passes, strict=True):
        best = max(beam, key=lambda text: fmean(text.logp))
        trails = (_token_by_token(layout, best),) if job.traced else ()
        results.append(Generation(_spelt(layout, settings, best)[0].strip(), fmean(best.logp), count, (), trails))
    return results


def blocks(network: Network, settings: Decoding, jobs: Sequence[Job]) -> list[Generation]:
    """Search one block after another. Each joins the source of the next, until one ends the text."""
    layout, search = network.layout, Search(network, settings)
    search.closes_anywhere = True
    texts, passes = [Text() for _ in jobs], [0] * len(jobs)
    paths: list[list[tuple[int, ...]]] = [[] for _ in jobs]
    frames: list[list[Frame]] = [[] for _ in jobs]
    while going := [row for row, text in enumerate(texts) if not text.ended]:
        done = len(texts[going[0]].tokens)
        blank = layout.blank(min(settings.block, settings.max_tokens - done))
        block_jobs = [Job(jobs[row].source + texts[row].tokens, blank, seed_at(jobs[row].seed, done)) for row in going]
        for row, (best, _, _, count) in zip(going, search_jobs(search, block_jobs), strict=True):
            kept = best.tokens.index(layout.sep_id) + 1 if layout.sep_id in best.tokens else len(blank)
            texts[row] = _grown(
                layout, settings, texts[row], best.tokens[:kept], tuple(best.steps[-1].logp[:kept].tolist())
            )
            passes[row] += count
            paths[row] += [tuple(done + position for position in step) for step in best.path]
            if jobs[row].traced:
                past = frames[row][-1]._replace(fresh=(False,) * done) if done else Frame((), (), ())
                frames[row] += [Frame(*map(tuple.__add__, past, frame)) for frame in best.trail(layout).frames]  # type: ignore[arg-type]
    return [
        Generation(
            _spelt(layout, settings, text)[0].strip(),
            fmean(text.logp),
            count,
            tuple(path),
            (Trail(tuple(own), fmean(text.logp)),) if own else (),
        )
        for text, count, path, own in zip(texts, passes, paths, frames, strict=True)
    ]


def _next_tokens(network: Network, settings: Decoding, uniforms: list[float]) -> Reader:
    draws = torch.tensor(uniforms, device=network.device)

    def reader(logits: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
        logp = network.allowed(logits.log_softmax(-1), closing=torch.ones_like(rows, dtype=torch.bool))
        if temperature := settings.sampling_temperature:
            token = sample(logp, draws[rows], temperature, settings.top_k, settings.top_p)[:, None]
        else:
            token = logp.topk(min(settings.beams, len(network.layout.ordinary_ids))).indices
        return {"token": token, "logp": logp.gather(1, token)}

    return reader


def _grown(layout: Layout, settings: Decoding, text: Text, tokens: Ids, logp: tuple[float, ...]) -> Text:
    text = Text(text.tokens + tokens, text.logp + logp)
    ended = tokens[-1] == layout.sep_id or len(text.tokens) >= settings.max_tokens
    return text._replace(ended=ended or (bool(settings.stop) and _spelt(layout, settings, text)[1]))


def _spelt(layout: Layout, settings: Decoding, text: Text) -> tuple[str, bool]:
    """The text before its first stop string, and whether it has one."""
    spelt = layout.detokenize(text.tokens, skip_special_tokens=True)
    if not layout.has_newline:
        spelt = re.sub(r" ?\\ ?n\b ?", "\n", spelt)
    return before_stop(spelt.lstrip() if settings.skip_blank else spelt, settings.stop)


def before_stop(text: str, stops: Sequence[str]) -> tuple[str, bool]:
    end = min((text.index(stop) for stop in stops if stop in text), default=None)
    return text[:end], end is not None


def _token_by_token(layout: Layout, text: Text) -> Trail:
    pieces, confidence = layout.pieces(text.tokens), tuple(torch.tensor(text.logp).exp().tolist())
    frames = (Frame(pieces[:n], confidence[:n], (False,) * (n - 1) + (True,)) for n in range(1, len(pieces) + 1))
    return Trail(tuple(frames), fmean(text.logp))
