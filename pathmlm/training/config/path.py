"""The settings of path optimisation. The field docstrings are the help text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pathmlm.decoding.config import Decoding
from pathmlm.errors import InputError, at_least

SEARCH = ("steps", "paths", "lengths", "order", "choice")


@dataclass
class TeacherConfig:
    """Distillation: how a teacher decodes the targets that the model then learns."""

    model: str | None = None
    """A model that was trained on pairs, with any tokenizer, such as one of `stage: autoregressive`. Default: the
    starting model."""
    sources: int | None = None
    """How many training sources to decode. Default: all. 0 trains on the data's own targets."""
    new_sources: int = 0
    """How many more to make, by swapping between the sources the names and values that their targets copy."""
    steps: int = 8
    """As for `generate`."""
    paths: int = 1
    """As for `generate`."""
    beams: int = 1
    """For an autoregressive teacher, in place of steps, paths, lengths, order and choice."""
    lengths: int = 3
    """As for `generate`."""
    order: str = "spaced"
    """As for `generate`."""
    choice: str = "reward"
    """As for `generate`, or `reward`: the candidate with the best reward on the source's references."""
    cache_dir: str = "runs/teacher-cache"
    """Where the outputs are kept. Runs may share it, and all ranks must see it."""

    def autoregressive_decoding(self) -> Decoding:
        if idle := [name for name in SEARCH if getattr(self, name) != getattr(TeacherConfig, name)]:
            raise InputError(f"path.teacher.{idle[0]} does not apply to an autoregressive teacher. Leave it out.")
        return Decoding(beams=self.beams, truncate=True)

    def decoding(self) -> Decoding:
        choice = "stored" if self.choice == "reward" else self.choice
        return Decoding(
            self.steps, self.paths, self.lengths, order=self.order, choice=choice, beams=self.beams, truncate=True
        )


@dataclass
class PathConfig:
    """Path optimisation (`stage: path`)."""

    steps: int | None = 4
    """The number of decoding steps that validation uses, and that the model then takes by default. At 1, most
    targets are masked whole. Default: 1 with the recurrent head, unless path.pairs or `elbo` weighting need more; else
    4."""
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    reward: str = "bleu"
    """What ranks paths: bleu, chrf, rouge, exact_match, or your own module.function."""
    pairs: Literal["random", "confidence"] | None = None
    """Train on Xiao et al.'s preferences between two two-step paths: two `random` ones, or the most and the least
    confident. Default: no preferences."""
    pair_every: int = 8
    """Roll out a pair of paths for every so-manyth example of a step."""
    order_head: bool = False
    """Keep the starting model's order head as it is, though training outdates it."""
    preference_weight: float = 0.5
    """The weight of the preference loss."""
    likelihood: Literal["masked", "path"] = "masked"
    """Where a path's tokens are scored: all in the first masked state, as published, or each in the state in which
    the path predicted it."""
    beta: float = 0.1
    """The scale of the preference margin."""
    penalty: float = 10.0
    """The weight of a path's tokens becoming less likely than under the reference."""

    @property
    def learns_preferences(self) -> bool:
        return self.pairs is not None and self.preference_weight > 0

    def problems(self) -> Iterator[str]:
        yield from at_least(1, self, "steps", "pair_every", prefix="path.")
        yield from at_least(0, self, "preference_weight", "beta", "penalty", prefix="path.")
        yield from at_least(0, self.teacher, "sources", "new_sources", prefix="path.teacher.")
        if (self.teacher.model or self.teacher.new_sources) and self.teacher.sources == 0:
            yield "the teacher would decode no sources. Leave out path.teacher.sources, or raise it."
        if not self.pairs and (
            self.likelihood != "masked" or self.preference_weight not in (0, PathConfig.preference_weight)
        ):
            yield "path.likelihood and path.preference_weight need pairs of paths. Set path.pairs, or leave them out."
        try:
            self.teacher.decoding()
        except InputError as error:
            yield f"in path.teacher: {error}"


@dataclass
class PreferenceConfig:
    """Learning which whole paths to prefer (`stage: preference`)."""

    steps: int = 2
    """The decoding steps of a rollout, and of validation. Default: 1 for a model that takes one step, else 2."""
    paths: int = 6
    """The beam of a rollout."""
    sources: int | None = None
    """How many training sources to roll out. Default: all."""
    new_sources: int = 0
    """How many more to make, as for path.teacher.new_sources. The model has not trained on these."""
    reward: str = "chrf"
    """As path.reward. Default: `rouge` in a new run. `chrf` favours long texts, and `bleu` those that leave out a fact
    which references word freely."""
    fault_price: float = 0.1
    """Taken from the reward of a text that is not `complete`, and again if it is `repeating`."""
    judge: str | None = None
    """A model of `stage: autoregressive`, such as the teacher. Its mean log-probability of a text adds to the reward,
    and its own text is learnt wherever no path beats it."""
    judge_weight: float = 0.5
    """The weight of that log-probability."""
    winner_weight: float | None = None
    """The weight of learning to write each source's winning path. At 0 only the value head is trained. Default: 1 with
    a judge, else 0."""
    cache_dir: str = TeacherConfig.cache_dir
    """Where the judge's texts are kept, as for path.teacher.cache_dir."""

    @property
    def winners(self) -> float:
        return float(bool(self.judge)) if self.winner_weight is None else self.winner_weight

    def problems(self) -> Iterator[str]:
        yield from at_least(2, self, "paths", prefix="preference.")
        yield from at_least(1, self, "steps", "sources", prefix="preference.")
        yield from at_least(
            0, self, "new_sources", "fault_price", "judge_weight", "winner_weight", prefix="preference."
        )
