"""What generating gives."""

from dataclasses import dataclass, field

from pathmlm.views.page import notebook_view
from pathmlm.views.trails import Drawing, Trail


@dataclass(frozen=True)
class Generation:
    """A generated text. In a notebook it shows how it filled in."""

    text: str
    score: float
    """The mean log-probability that its tokens had when they were last predicted."""
    passes: int
    """How many target states were filled for this input, over all lengths, paths and samples."""
    path: tuple[tuple[int, ...], ...]
    """The token positions that were re-masked after each step but the last."""
    _trails: tuple[Trail, ...] = field(default=(), repr=False, compare=False)
    """Its own path first, then those that lost."""

    @property
    def _drawing(self) -> Drawing:
        return Drawing(self._trails, self.score, self.passes)

    def _repr_html_(self) -> str | None:
        return notebook_view(self._drawing) if self._trails else None
