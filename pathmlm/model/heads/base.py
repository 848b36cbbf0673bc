"""What a head is: a small module beside the masked LM, with losses of its own and a part in its predictions."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

from pathmlm.model.projection import CANDIDATES, Offer

ABSENT: Any = None
"""The value of a feature that a pass does not have."""

Draw = Callable[[Tensor, int], Tensor]
"""Samples an index [rows] from log-scores [rows, n], with the random numbers of the given position."""


class Sizes(NamedTuple):
    """The masked LM's sizes, from which a head makes its weights."""

    hidden: int
    embedding: int
    vocabulary: int
    max_length: int


class ExampleLengths(NamedTuple):
    """The lengths of the training examples, in tokens."""

    target_counts: Tensor
    """[different lengths, 2]: each length of a target, and how many targets have it."""
    sample: Tensor
    """[examples, 2]: the source's and the target's length in a sample of the examples."""


class SourceStates(NamedTuple):
    """The source of each target."""

    ids: Tensor
    """[rows, source width], padded with −1."""
    hidden: Tensor = ABSENT
    """[rows, source width, hidden size], in fp32 and zero at padding."""
    flags: Tensor = ABSENT
    """[rows, source width]: where spans may begin and end, for a model that copies."""

    def mean(self) -> Tensor:
        """The mean hidden state, [rows, hidden size]."""
        return self.hidden.sum(1) / (self.ids >= 0).sum(1, keepdim=True)


class Features(NamedTuple):
    """One pass, as a head sees it. Tensors are [rows, width] unless said."""

    tokens: Tensor
    """In training, the labels. In decoding, the present tokens."""
    masked: Tensor
    """The positions that this pass predicts."""
    real: Tensor
    """False for padding."""
    logp: Tensor = ABSENT
    """The log-probability that each token had when it was last predicted."""
    hidden: Tensor = ABSENT
    """[rows, width, hidden size]"""
    source: SourceStates = ABSENT
    candidates: Tensor = ABSENT
    """[rows, width, candidates]: the likeliest tokens at each mask. In training, the label is the first."""
    candidate_logp: Tensor = ABSENT
    length_logits: Tensor = ABSENT
    """[rows, max_length + 1], in training."""
    lengths: Tensor = ABSENT
    """[rows]: in training, the targets' lengths without blanks."""
    embed: Callable[[Tensor], Tensor] = ABSENT
    """Gives the masked LM's embeddings of token ids, without a gradient. A span gets the mask's."""
    memo: dict[str, Any] | None = None
    """Where `choose` is called twice on one pass, a head may keep here what both calls need."""


class Loss(NamedTuple):
    """A sum over one micro-batch. The step's loss gets `weight` times it, over the whole step's count of `per`."""

    total: Tensor | float
    per: Literal["examples", "masks", "target_tokens"] = "examples"
    weight: float = 1.0
    """At 0 it is only logged."""
    divisor: Tensor | int | None = None
    """What the logged value is divided by, where that is not the micro-batch's count of `per`."""


class Ranking(NamedTuple):
    """What the `learned` order keeps tokens by."""

    priority: Tensor
    """Keep-priority of each position, [rows, width]. The lowest are masked again."""
    spacing: Tensor
    """[2]: what a token loses at distance 1 and 2 from one that is kept in the same step."""


class Head(nn.Module):
    """A subclass makes its weights from `Sizes`, and overrides the methods that it needs. They run without autocast."""

    needs: tuple[Literal["hidden", "source", "candidates"], ...] = ()
    """The features that cost extra: the targets' hidden states, the sources' hidden states, and the candidates."""
    candidates = CANDIDATES
    """How many it is shown, if it needs them."""
    loss_names: tuple[str, ...] = ()
    """The keys of `losses`, so that a setting that names one can be checked before training."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()

    def start(self, lengths: ExampleLengths, objective: Any) -> None:
        """Set a new head's weights from the training data. `objective` holds the run's `objective.*` settings."""

    def prepare(self, embeddings: Tensor) -> None:
        """Precompute what speeds up inference, once the weights are final. `embeddings` are the masked LM's."""

    def losses(self, features: Features, objective: Any) -> dict[str, Loss]:
        """Its losses on a training batch, each under the name that it is logged by."""
        return {}

    def length_logits(self, source: SourceStates) -> Tensor:
        """What it adds to the logits of the target's length, [rows, max_length + 1]."""
        raise NotImplementedError

    def token_logits(self, hidden: Tensor, rows: Tensor, source: SourceStates) -> Tensor:
        """What it adds to the logits, [n, vocabulary], at n positions with these `hidden` states in these `rows`."""
        raise NotImplementedError

    def embed_spans(self, slots: Tensor, source: Tensor) -> Tensor:
        """The inputs [rows, width, embedding size] of those `slots` that are spans, from the source's embeddings."""
        raise NotImplementedError

    def offer(self, features: Features, first_logits: Tensor, labels: Tensor | None) -> Offer:
        """The best spans at each position, with any `labels` among them.

        `first_logits` [rows, width, source width] are the masked LM's own for the source's tokens.
        """
        raise NotImplementedError

    def choose(self, features: Features, draw: Draw | None, ways: int) -> tuple[Tensor, Tensor]:
        """Pick or `draw` a candidate at each position. Returns its index, and all candidates' log-probabilities.

        Each row is chosen for in so many `ways`, which stand side by side in the result and in what `draw` is given.
        """
        raise NotImplementedError

    def rank(self, features: Features) -> Ranking:
        """Rank the tokens of filled targets, for the `learned` order."""
        raise NotImplementedError

    def value(self, features: Features) -> Tensor:
        """How good each filled target is, [rows]. Only the differences between one source's targets count.

        The fills of one pass stand side by side, and share one row of `hidden` and of `source`.
        """
        raise NotImplementedError

    def forward(self, method: str, *arguments: object) -> Any:
        """Call one of the methods above. ZeRO-3 gathers a module's weights only for its `forward`."""
        return getattr(self, method)(*arguments)


def unit(vectors: Tensor) -> Tensor:
    """Scale vectors to a fixed length before a linear layer, so that their many dimensions do not drown a few facts."""
    vectors = vectors.float()
    return vectors * (3 / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-12))
