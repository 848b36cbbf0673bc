"""The Python interface."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import torch

from pathmlm.data.conversations import is_conversation
from pathmlm.data.prompts import Source, source_from
from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding, settings_from
from pathmlm.errors import InputError
from pathmlm.inference import infilling
from pathmlm.inference.continuations import prepare, score
from pathmlm.inference.devices import Executor
from pathmlm.inference.generator import Generator
from pathmlm.inference.loading import choose_placement, open_network
from pathmlm.model.autoregressive import require_masked
from pathmlm.model.network import Network
from pathmlm.scoring.settings import Scoring

if TYPE_CHECKING:
    from lm_eval.api.model import LM

__all__ = ["Generation", "PathMLM", "load"]

Messages = Sequence[Mapping[str, object]]


class PathMLM:
    """A masked LM that generates, fills and scores. Get one from `load`."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def mask_token(self) -> str:
        """What stands for a token to fill, such as `<mask>` or `[MASK]`."""
        return self._network.layout.tokenizer.mask_token

    def generate(self, sources: str | Messages | Iterable[str | Messages], **settings: object) -> list[Generation]:
        """One text per source, which is a string or a list of messages with `role` and `content`.

        The settings are the flags of `pathmlm generate`: steps, paths, lengths, order, ...
        """
        generator = Generator(Executor(self._network), settings_from(Decoding, settings))
        encoded = list(generator.encode(_sources(sources)))
        generator.check_encoded(enumerate(encoded, 1))
        return list(generator.run(encoded, traced=True))

    def fill(
        self, texts: str | Iterable[str], *, source: str | Messages | Iterable[str | Messages] = "", **settings: object
    ) -> list[Generation]:
        """Each text with one token in place of each mask token. It follows `source`: one for all, or one for each."""
        return infilling.fill(self._network, _texts(texts), _sources(source), settings_from(Decoding, settings))

    def score(self, context: str | Messages, continuations: str | Iterable[str], **settings: object) -> list[float]:
        """The log-score of each continuation after the context. The main setting is `scorer`."""
        how, source = settings_from(Scoring, settings), source_from(context, "the context")
        texts, _ = prepare(
            require_masked(self._network, "score").layout, [(source, text) for text in _texts(continuations)], how
        )
        return [found.logp for found in score(texts, how, Executor(self._network))]

    def harness(self, **settings: object) -> "LM":
        """This model for `lm_eval.simple_evaluate(model=...)`. The settings are those of `score` and `generate`."""
        from pathmlm.evaluation.harness import HarnessModel

        scored = {name: value for name, value in settings.items() if hasattr(Scoring, name)}
        decoded = {name: value for name, value in settings.items() if hasattr(Decoding, name) or name not in scored}
        return HarnessModel(Executor(self._network), settings_from(Scoring, scored), settings_from(Decoding, decoded))


def load(
    model: str | PathLike[str], *, device: str | torch.device = "auto", precision: str = "auto", compile: bool = False
) -> PathMLM:
    """Open a model folder, a run folder, a checkpoint, or any masked LM by its hub id.

    `device` is a torch device, or `auto` for a GPU where there is one. `precision` is `fp32`, `bf16`, `int8`, or `auto`
    for bf16 on a GPU that has it and fp32 elsewhere. With `compile`, the search runs through torch.compile, and on a
    GPU through CUDA graphs.
    """
    return PathMLM(open_network(str(model), choose_placement(device, precision, compile)))


def _sources(given: str | Iterable[object]) -> list[Source]:
    listed: list[object] = [given] if isinstance(given, str) or is_conversation(given) else list(given)
    return [source_from(source, f"source {number}") for number, source in enumerate(listed, 1)]


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}. Give a string or a list of strings.")
    return listed
