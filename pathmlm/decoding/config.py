"""The settings of generating. The field docstrings are the help text, and importing this loads no torch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Protocol, runtime_checkable

from pathmlm import plugins
from pathmlm.errors import InputError, at_least, refuse, unknown

DEFAULT_STEPS = 8
ORDER_NAMES = ("confidence", "margin", "entropy", "left_to_right", "random", "spaced", "learned")
PROPOSAL_NAMES = ("forks", "swap", "windows")
CHOICE_NAMES = ("stored", "consensus")

SEARCH = ("steps", "paths", "order", "proposals", "choice", "samples")
CONSTRAINTS = ("starts_with", "ends_with", "include", "exclude")
RowConstraints = Mapping[str, Any]
"""One input's own values of some `CONSTRAINTS`."""
USED_BY = {
    "parallel": (*SEARCH, "length", "lengths", "crf", "shortlist", "blank_penalty", "judge", "n_best", *CONSTRAINTS),
    "blocks": (*SEARCH, "block", "max_tokens", "stop", "skip_blank"),
    "left_to_right": ("beams", "max_tokens", "stop", "skip_blank", "trailing_masks"),
    "gibbs": ("length", "sites", "iterations"),
    "autoregressive": ("beams",),
}
"""The methods, each with the settings that not all of them use."""
NOT_FOR_FILLING: tuple[str, ...] = ("length", "lengths", "truncate", "method", "starts_with", "ends_with", "include")
NOT_FOR_FILLING += tuple({name for names in USED_BY.values() for name in names} - set(USED_BY["parallel"]))
LISTS = ("stop", "include", "exclude")
SITES = ("random_site", "sequential", "parallel")

LIMITS = dict.fromkeys(("paths", "lengths", "samples", "n_best", "beams", "orders", "trailing_masks"), 1024)
LIMITS |= dict.fromkeys(("steps", "length", "max_tokens", "block", "batch_size", "iterations"), 100_000)
MAX_CANDIDATES = 4096
MAX_PHRASES = 8


@runtime_checkable
class LoadedModel(Protocol):
    """What `pathmlm.load` gives."""

    _network: Any


@dataclass(frozen=True)
class Decoding:
    """How to decode."""

    steps: int | None = None
    """Decoding steps, at most one per token. Default: the model's own, or else 8."""
    paths: int | None = None
    """Paths that compete in a beam. One path is Mask-Predict. Default: the model's own, unless it samples or is given
    `lengths`; else 1."""
    lengths: int = 1
    """How many of the most probable lengths to decode. With a value head, `paths` brings its own."""
    length: int | None = None
    """Decode exactly this many tokens; a pair model's closing token is one of them."""
    order: str | plugins.Order | None = None
    """What to keep first: confidence, spaced, margin, entropy, left_to_right, random, learned, or your own
    module.function. Default: learned if the model has an order head, else confidence."""
    proposals: str | None = None
    """How a path branches: `forks` fills a pass in several ways, `swap` exchanges one kept token for another, and
    `windows` re-masks whole stretches. Default: forks if the model has a value head or was trained for one step,
    else swap."""
    choice: str | plugins.Choice = "stored"
    """How the final text is picked among the candidates: stored, consensus or your own module.function."""
    samples: int = 1
    """Candidates to sample independently for each length."""
    temperature: float | None = None
    """Sample at this temperature. Default: 1 with `top_k`, `top_p` or `samples`, else 0, the most probable token."""
    top_k: int | None = None
    """Sample among this many most probable tokens."""
    top_p: float | None = None
    """Sample among the most probable tokens that make up this much probability."""
    seed: int = 0
    """Decides samples and the random order."""
    batch_size: int | None = None
    """The most inputs to decode together. Default: as many as fill the device, counted in tokens."""
    truncate: bool = False
    """Cut a source that is too long, instead of refusing it."""
    method: str | None = None
    """parallel, blocks, left_to_right or gibbs. Default: parallel with a `length` or after training on pairs, blocks
    after `prefix_suffix` training, and else left_to_right. An autoregressive model has only `autoregressive`."""
    max_tokens: int = 48
    """`blocks`, `left_to_right`: the most tokens to write."""
    stop: Sequence[str] = ()
    """`blocks`, `left_to_right`: end the text before any of these strings. In a flag, \\n is a newline."""
    block: int = 16
    """`blocks`: the tokens in one block."""
    beams: int = 1
    """`left_to_right`, `autoregressive`: the width of the beam."""
    trailing_masks: int = 2
    """`left_to_right`, and scoring: masks before the closing token, so that the text need not look like an ending."""
    sites: str = "random_site"
    """`gibbs`: what an iteration resamples: random_site, sequential, or parallel for all tokens."""
    iterations: int = 500
    """`gibbs`: the first half draw on the full distribution, and the rest on `top_k`, by default 100."""
    skip_blank: bool = False
    """`blocks`, `left_to_right`: ignore stop strings, such as a newline, in the blank space before the first word."""
    crf: bool = True
    """Let the model's CRF or recurrent head, if it has one, choose among each position's likeliest slots."""
    shortlist: bool = True
    """Write only the tokens of the training targets, if the model has such a list. Given phrases need not be on it."""
    blank_penalty: float = 1.5
    """Taken from a blank slot's logit, where the model has those. More gives longer texts."""
    judge: str | PathLike[str] | LoadedModel | None = None
    """A model of `stage: autoregressive`, by name or loaded, which picks the final text in one pass of each."""
    n_best: int = 1
    """Give up to this many different texts; all but the best are its `alternatives`. Without several paths, lengths or
    samples, it also sets `paths`."""
    starts_with: str = ""
    """The text must begin with this."""
    ends_with: str = ""
    """The text must end with this."""
    include: Sequence[str] = ()
    """Phrases that the text must hold. Placing them takes one more pass."""
    exclude: Sequence[str] = ()
    """Words or phrases that the text must not hold, in any case."""

    def __post_init__(self) -> None:
        for name in LISTS:
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        if isinstance(self.n_best, int) and self.n_best > self.beam == self.lengths == self.samples == 1:
            object.__setattr__(self, "paths", self.n_best)
        refuse(self._problems())

    @property
    def beam(self) -> int:
        return self.paths or 1

    def with_constraints(self, own: RowConstraints | None) -> "Decoding":
        """For one input. Its phrases add to those of all inputs, and its start or end takes their place."""
        given: dict[str, Any] = {
            name: (*getattr(self, name), *value) if name in LISTS else value
            for name, value in (own or {}).items()
            if value
        }
        return replace(self, **given) if given else self

    def with_defaults(self, steps: int | None, paths: int | None) -> "Decoding":
        """With a model's own `steps` and `paths`, where none were given. A beam would make samples alike."""
        if steps == 1 and not self.steps and self.shapes_remasking:
            raise InputError(
                "this model takes one step and re-masks nothing, so order, and the proposals swap and windows, would "
                "change nothing. Raise steps, or leave them out."
            )
        is_plain = self.lengths == 1 and not self.is_random
        return replace(self, steps=self.steps or steps, paths=self.paths or (paths if is_plain else None) or 1)

    @property
    def shapes_remasking(self) -> bool:
        """Whether a setting was given that only acts between two steps."""
        return self.order is not None or self.proposals in ("swap", "windows")

    @property
    def is_random(self) -> bool:
        return bool(self.sampling_temperature) or self.order == "random" or self.method == "gibbs"

    def idle_under(self, method: str) -> Iterator[str]:
        """A message for each setting that was changed but that this method does not use."""
        for name in dict.fromkeys(name for names in USED_BY.values() for name in names):
            is_implied = name == "paths" and self.paths in (1, self.n_best)
            if name not in USED_BY[method] and getattr(self, name) != getattr(Decoding, name) and not is_implied:
                other = ", or set length (--length N)" if name in USED_BY["parallel"] else ", or set method"
                yield f"{name} does not apply to method `{method}`. Leave it out{other * (method != 'autoregressive')}."

    @property
    def sampling_temperature(self) -> float:
        if self.temperature is not None:
            return self.temperature
        return float(self.top_k is not None or self.top_p is not None or self.samples > 1)

    def _problems(self) -> Iterator[str]:
        counts: tuple[str, ...] = ("steps", "paths", "lengths", "length", "samples", "top_k", "batch_size")
        counts += "max_tokens", "block", "beams", "iterations", "n_best"
        if wrong := [name for name in counts if not isinstance(getattr(self, name), int | None)]:
            yield f"{', '.join(wrong)}: give a whole number."
            return
        yield from at_least(1, self, *counts)
        yield from at_least(0, self, "temperature", "trailing_masks")
        yield from over_limits(self)
        if self.beam * self.lengths * self.samples > MAX_CANDIDATES:
            yield f"paths × lengths × samples can be at most {MAX_CANDIDATES}. Lower one of them."
        if self.top_p is not None and not 0 < self.top_p <= 1:
            yield f"top_p must lie above 0 and at most at 1, not {self.top_p}."
        if not 0 <= self.blank_penalty <= 10:
            yield f"blank_penalty must lie between 0 and 10, not {self.blank_penalty}."
        yield from plugins.problems("order", self.order, ORDER_NAMES)
        yield from plugins.problems("choice", self.choice, CHOICE_NAMES)
        tables: dict[str, Collection[str]] = {"proposals": PROPOSAL_NAMES, "method": USED_BY, "sites": SITES}
        for name, table in tables.items():
            if (value := getattr(self, name)) is not None and value not in table:
                yield unknown(name, value, table)
        if self.length is not None and self.lengths > 1:
            yield "length fixes the length, and lengths tries several. Give one of them."
        if self.judge is not None and not isinstance(self.judge, str | PathLike | LoadedModel):
            yield f"judge is a {type(self.judge).__name__}. Give a model's folder, or what pathmlm.load returns."
        if self.judge and self.choice != "stored":
            yield "judge and choice both pick the final text. Give one of them."
        if self.judge and self.beam * self.lengths * self.samples == 1:
            yield "judge has only one candidate to pick from. Raise lengths, paths or samples."
        if self.temperature == 0 and self.samples > 1:
            yield "at temperature 0 all samples are the same. Raise temperature, or drop samples."
        if self.beams > 1 and self.sampling_temperature:
            yield "beams finds the likeliest text, and sampling draws one. Give one of them."
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            yield "stop takes strings that are not empty."
        if not all(isinstance(phrase, str) and phrase.strip() for phrase in (*self.include, *self.exclude)):
            yield "include and exclude take strings that are not blank."
        if not isinstance(self.starts_with, str) or not isinstance(self.ends_with, str):
            yield "starts_with and ends_with each take one string, for all sources."
        if len(self.include) > MAX_PHRASES:
            yield f"include takes at most {MAX_PHRASES} phrases."
        if self.n_best > max(1, self.beam * self.lengths * self.samples):
            yield f"n_best is {self.n_best}, but there are fewer candidates. Raise paths, lengths or samples."
        if self.method == "gibbs" and self.temperature == 0:
            yield "method `gibbs` samples. Raise temperature."


def over_limits(settings: object) -> Iterator[str]:
    for name, limit in LIMITS.items():
        if (getattr(settings, name, None) or 0) > limit:
            yield f"{name} can be at most {limit}, not {getattr(settings, name)}."
