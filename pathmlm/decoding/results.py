"""What generating gives."""

from collections.abc import Callable, Sequence
from dataclasses import InitVar, asdict, dataclass
from functools import cached_property

from pathmlm.errors import check_number
from pathmlm.views.frames import Drawing, PathFrames
from pathmlm.views.page import notebook_view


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
    _draw: InitVar[Callable[[], list[PathFrames]] | None] = None
    """Builds the frames of its own path, then of those that lost. It is called once they are looked at."""
    _others: InitVar[Sequence["Generation"]] = ()

    def __post_init__(self, _draw: Callable[[], list[PathFrames]] | None, _others: Sequence["Generation"]) -> None:
        check_number(self.score)
        vars(self).update(_draw=_draw, _others=tuple(_others))

    @property
    def alternatives(self) -> tuple["Generation", ...]:
        """With `n_best`, the next best texts that differ from this one and from each other."""
        return vars(self).get("_others", ())

    def _as_json(self, with_alternatives: bool) -> dict[str, object]:
        others = [{"text": one.text, "score": one.score, "path": one.path} for one in self.alternatives]
        return asdict(self) | ({"alternatives": others} if with_alternatives else {})

    @cached_property
    def _drawing(self) -> Drawing:
        draw = vars(self)["_draw"]
        return Drawing(tuple(draw()) if draw else (), self.score, self.passes)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the frames, and not the tokenizer that builds them."""
        return vars(self) | {"_drawing": self._drawing, "_draw": None}

    def _repr_html_(self) -> str | None:
        return notebook_view(self._drawing) if self._drawing.paths else None
