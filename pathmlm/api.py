"""The Python interface."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import torch

from pathmlm.decoding import generation, infilling, scoring
from pathmlm.decoding.generation import Generation
from pathmlm.decoding.settings import Decoding, Scoring, settings_from
from pathmlm.errors import InputError, first_line, unknown
from pathmlm.model.network import Network
from pathmlm.model.prepacked import prepack
from pathmlm.model.storage import load_network

__all__ = ["Generation", "PathMLM", "load"]

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}


class PathMLM:
    """A masked LM that generates, fills and scores. Get one from `load`."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def mask_token(self) -> str:
        """What stands for a token to fill, such as `<mask>` or `[MASK]`."""
        return self._network.layout.tokenizer.mask_token

    def generate(self, sources: str | Iterable[str], **settings: Any) -> list[Generation]:
        """One text per source. The settings are the flags of `pathmlm generate`: steps, paths, lengths, order, ..."""
        return list(generation.generate(self._network, _texts(sources), settings_from(Decoding, settings)))

    def fill(self, texts: str | Iterable[str], *, source: str = "", **settings: Any) -> list[Generation]:
        """Each text with one token in place of each mask token. `source` is what all of them follow."""
        return infilling.fill(self._network, _texts(texts), source, settings_from(Decoding, settings))

    def score(self, context: str, continuations: str | Iterable[str], **settings: Any) -> list[float]:
        """The log-score of each continuation after the context. The main setting is `scorer`."""
        how = settings_from(Scoring, settings)
        texts, _ = scoring.prepare(self._network.layout, [(context, text) for text in _texts(continuations)], how)
        return [score.logp for score in scoring.score(self._network, texts, how)]


def load(model: str | PathLike[str], *, device: str | torch.device = "auto", precision: str = "fp32") -> PathMLM:
    """Open a model folder, or any masked LM by its hub id.

    `device` is a torch device, or `auto` for a GPU where there is one. `precision` is `fp32` or `bf16`.
    """
    return PathMLM(open_network(str(model), device, precision))


def open_network(model: str, device: str | torch.device, precision: str) -> Network:
    if precision not in PRECISIONS:
        raise InputError(unknown("precision", precision, PRECISIONS))
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use device '{device}': {first_line(error)[:120]}. Try cpu or cuda.") from error
    return prepack(load_network(model, PRECISIONS[precision]).to(device))


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}. Give a string or a list of strings.")
    return listed
