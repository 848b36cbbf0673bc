"""The Python interface."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import torch

from pathmlm.decoding.results import Generation
from pathmlm.decoding.settings import Decoding, settings_from
from pathmlm.errors import InputError, first_line, unknown
from pathmlm.inference import infilling
from pathmlm.inference import scorer as scoring
from pathmlm.inference.devices import here
from pathmlm.inference.generator import Generator
from pathmlm.model.cpu.prepacked import prepack
from pathmlm.model.io.checkpoint import load_any
from pathmlm.model.io.folder import fingerprint
from pathmlm.model.network import Network
from pathmlm.scoring.settings import Scoring

__all__ = ["Generation", "PathMLM", "load"]

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}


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
        generator, texts = Generator(self._network, settings_from(Decoding, settings)), _texts(sources)
        generator.check(enumerate(texts, 1))
        return list(generator.run(texts, traced=True))

    def fill(self, texts: str | Iterable[str], *, source: str = "", **settings: Any) -> list[Generation]:
        """Each text with one token in place of each mask token. `source` is what all of them follow."""
        return infilling.fill(self._network, _texts(texts), source, settings_from(Decoding, settings))

    def score(self, context: str, continuations: str | Iterable[str], **settings: Any) -> list[float]:
        """The log-score of each continuation after the context. The main setting is `scorer`."""
        how = settings_from(Scoring, settings)
        texts, _ = scoring.prepare(self._network.layout, [(context, text) for text in _texts(continuations)], how)
        return [score.logp for score in scoring.score(texts, how, here(self._network))]

    def harness(self, **settings: Any) -> Any:
        """This model for `lm_eval.simple_evaluate(model=...)`. The settings are those of `score` and `generate`."""
        from pathmlm.evaluation.harness import HarnessModel

        scored = {name: value for name, value in settings.items() if hasattr(Scoring, name)}
        decoded = {name: value for name, value in settings.items() if hasattr(Decoding, name) or name not in scored}
        return HarnessModel(self._network, Scoring(**scored), settings_from(Decoding, decoded))


def load(
    model: str | PathLike[str], *, device: str | torch.device = "auto", precision: str = "fp32", compile: bool = False
) -> PathMLM:
    """Open a model folder, a run folder, a checkpoint, or any masked LM by its hub id.

    `device` is a torch device, or `auto` for a GPU where there is one. `precision` is `fp32`, `bf16` or `int8`.
    With `compile`, a model that was trained on pairs decodes through torch.compile, and on a GPU through CUDA graphs.
    """
    return PathMLM(open_network(str(model), device, precision, compile))


def open_network(
    model: str, device: str | torch.device, precision: str, compile: bool = False, identified: bool = False
) -> Network:
    """Ready for inference. If `identified`, with its `fingerprint`."""
    device = check_device(device, precision)
    network = load_any(model, PRECISIONS[precision])
    network.fingerprint = fingerprint(network) if identified else ""
    if compile and (network.layout.attention != "prefix" or precision == "int8"):
        raise InputError("compile needs a model with prefix attention, in fp32 or bf16. Leave it out.")
    network.compiles = compile
    return network.to(device) if compile else prepack(network.to(device), int8=precision == "int8")


def check_device(device: str | torch.device, precision: str) -> torch.device:
    if precision not in PRECISIONS:
        raise InputError(unknown("precision", precision, PRECISIONS))
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and precision != "int8" else "cpu"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use device '{device}': {first_line(error)[:120]}. Try cpu or cuda.") from error
    return torch.device(device)


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed, 1):
        if not isinstance(text, str):
            raise InputError(f"text {number} is a {type(text).__name__}. Give a string or a list of strings.")
    return listed
