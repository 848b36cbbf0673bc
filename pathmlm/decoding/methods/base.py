"""What every way of writing a text has in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch

from pathmlm.data.schema.prompts import Source
from pathmlm.decoding.config import Decoding, RowConstraints
from pathmlm.decoding.results import Generation
from pathmlm.model.network import Network
from pathmlm.model.runtime.memory import Cost, check_fit, inference_cost
from pathmlm.text.tokenizer import Ids


class Job(NamedTuple):
    """A source with its masked target, or None where the method finds the length."""

    source: Ids
    target: Ids | None
    seed: int = 0
    traced: bool = False
    """Whether its result can be drawn."""
    prompt: Source = ""
    """The source as it was written, for a judge with another tokenizer."""
    rivals: tuple[Ids, ...] = ()
    """Further masked targets, which compete with `target`."""
    constraints: RowConstraints | None = None
    """Its own, beside those of the settings."""


class DecodingMethod(ABC):
    """A network with settings that suit it. Making one refuses those that do not."""

    def __init__(self, network: Network, settings: Decoding) -> None:
        self.network, self.layout, self.settings = network, network.layout, settings

    @property
    def target(self) -> Ids | None:
        """The masked target of every job, if the settings fix one."""
        return self.layout.blank(self.settings.length) if self.settings.length else None

    @property
    def room(self) -> int:
        """How many tokens a source must leave free."""
        return len(self.target or ())

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Tokenise prompts as sources."""
        return self.layout.prompts(texts)

    def cost(self, source: int, target: int, device: torch.device) -> Cost:
        """The cost of a job with these lengths. Refuses one that cannot be made to fit the device."""
        config, beams = self.network.backbone.config, self.settings.beams
        cost = inference_cost(config, self.layout.attention == "prefix", source, target, beams)
        check_fit(
            cost, device, f"one row, with {beams} beams of {source + target} tokens,", "Lower beams, or shorten it."
        )
        return cost

    @abstractmethod
    def decode(self, jobs: Sequence[Job]) -> list[Generation]:
        """Decode one batch."""
