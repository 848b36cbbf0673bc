"""An autoregressive model as the reranker (noisy parallel decoding; Gu et al. 2018)."""

import logging
from collections.abc import Sequence
from os import PathLike, fspath
from weakref import WeakKeyDictionary

import numpy as np
import torch

from pathmlm.data.schema.prompts import Source, prompt_for
from pathmlm.decoding.config import LoadedModel
from pathmlm.errors import InputError
from pathmlm.model.autoregressive import AutoregressiveNetwork, pack_sequences
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.model.runtime.memory import Cost, batch_limit, inference_cost
from pathmlm.model.runtime.transfer import download, to_device
from pathmlm.plugins import Candidate
from pathmlm.sequences import batched_within
from pathmlm.text.tokenizer import Ids

log = logging.getLogger(__name__)

_opened: WeakKeyDictionary[Network, dict[str, AutoregressiveNetwork]] = WeakKeyDictionary()


def judge_for(network: Network, given: str | PathLike[str] | LoadedModel) -> AutoregressiveNetwork:
    """A named model is opened on the network's device and in its precision, and stays open as long as that does."""
    if isinstance(given, LoadedModel):
        return checked_judge(given._network, "that was given")
    judges, name = _opened.setdefault(network, {}), fspath(given)
    if name not in judges:
        judge = checked_judge(load_any(name, network.backbone.dtype, autoregressive=True), name)
        judge.fingerprint = fingerprint(judge) if network.fingerprint else ""
        judges[name] = judge.to(network.device).optimized()
    return judges[name]


def checked_judge(judge: Network, name: str) -> AutoregressiveNetwork:
    if not isinstance(judge, AutoregressiveNetwork) or not judge.layout.trained:
        raise InputError(f"the judge {name} is not a model of `stage: autoregressive`. Train one on the same data.")
    return judge


def judged(
    judge: AutoregressiveNetwork, prompts: Sequence[Source], pools: Sequence[Sequence[Candidate]]
) -> list[tuple[list[float], int]]:
    """The judge's mean log-probability of each text's tokens. Equal texts share a pass, and a lone one needs none."""
    distinct = [list(dict.fromkeys(text for text, _ in pool)) for pool in pools]
    asked = [(row, text) for row, pool in enumerate(distinct) if len(pool) > 1 for text in pool]
    sources = judge.layout.sources([prompt_for(judge.layout, prompts[row]).text for row, _ in asked])
    targets = judge.layout.codec.encode([text for _, text in asked], sources)
    pairs = _fitted(judge, list(zip(sources, targets, strict=True)))
    means = dict(zip(asked, _mean_logp(judge, pairs), strict=True))
    return [
        ([means.get((row, text), 0.0) for text, _ in pool], len(own) * (len(own) > 1))
        for row, (pool, own) in enumerate(zip(pools, distinct, strict=True))
    ]


def _fitted(judge: AutoregressiveNetwork, pairs: list[tuple[Ids, Ids]]) -> list[tuple[Ids, Ids]]:
    layout = judge.layout
    if long := sum(len(source) + len(target) > layout.max_length for source, target in pairs):
        log.warning("%d candidates are over the judge's %d tokens. It sees their sources cut.", long, layout.max_length)
    return [(layout.shorten(source, layout.max_length - len(target), "start"), target) for source, target in pairs]


@torch.no_grad()
def _mean_logp(judge: AutoregressiveNetwork, pairs: list[tuple[Ids, Ids]]) -> list[float]:
    config, device = judge.backbone.config, judge.device

    def limit(source: Ids, target: Ids) -> int:
        tokens, layers = inference_cost(config, False, len(source), len(target))
        return batch_limit(Cost(tokens, layers + 8 * config.vocab_size * len(target)), device)

    batches = batched_within((pair, limit(*pair)) for pair in pairs)
    packed = (pack_sequences([s for s, _ in batch], [t for _, t in batch], judge.decoder_start) for batch in batches)
    if not (parts := [judge.teacher_forced(to_device(batch, device))["logp"] for batch in packed]):
        return []
    lengths = np.array([len(target) for _, target in pairs])
    return (np.add.reduceat(download(torch.cat(parts))[0], lengths.cumsum() - lengths) / lengths).tolist()
